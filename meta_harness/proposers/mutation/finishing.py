"""The last touches to an offline edit, before it is proposed."""

from __future__ import annotations

from bt_harness.runtime import Registry
from bt_harness.spec import Node, Spec, signatures_for, unused_functions
from bt_harness.spec.bounds import can_fail, most_passes, restarted_children
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.mutation.sensors import Sensors

MOST_PASSES = 100


def finished(search: SearchView, spec: Spec) -> Spec:
    """The spec with the sensors that it reads, without orphaned functions, and no more able to fail."""
    spec = Sensors.of(search).supplied(spec)
    signatures = search.library.signatures
    if spec.functions:
        orphans = set(unused_functions(spec)) - set(unused_functions(search.base.spec))
        spec = spec.without_functions(*(function.name for function in orphans))
        signatures = dict(signatures_for(spec, search.library))
    base, root = search.base.spec.entry, spec.entry.root
    # An evaluator that reads only outputs would not notice a tree that now fails, but its callers would.
    if base.outputs and can_fail(root, signatures) and not can_fail(base.root, signatures):
        return spec.with_root(Node("optional", children=(root,)))
    return spec


def is_sensible(search: SearchView, spec: Spec) -> bool:
    """Whether an offline edit is admissible, and worth an evaluation."""
    # Loops within loops cost a few nodes, and could make one evaluation take hours.
    passes = max(_passes(tree.root) for tree in spec.trees)
    if passes > MOST_PASSES and passes > max(_passes(tree.root) for tree in search.base.spec.trees):
        return False
    if _starts_over(search, spec) and not _starts_over(search, search.base.spec):
        return False
    return search.is_admissible(spec)


def _starts_over(search: SearchView, spec: Spec) -> bool:
    """A reactive node would start an async leaf anew on each tick, and so halt the later child for ever."""
    leaves = search.library.leaves if isinstance(search.library, Registry) else {}
    waiting = {leaf.name for leaf in search.leaves if leaf.name in leaves and leaves[leaf.name].is_async}
    if not waiting:
        return False
    restarted = (c for tree in spec.trees for _, node in tree.root.walk() for c in restarted_children(node))
    return any(part.name in waiting for child in restarted for _, part in child.walk())


def _passes(node: Node) -> int:
    """How often its busiest leaf can run."""
    if not node.children:
        return 1
    return (most_passes(node, {}) or 1) * max(map(_passes, node.children))
