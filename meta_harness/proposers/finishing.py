"""The last touches to an offline edit, before it is proposed."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import pairwise

from bt_harness.runtime import Registry
from bt_harness.spec import Node, Signature, Spec
from bt_harness.spec.kinds import is_reactive, options
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.mutation.sensors import Sensors

MOST_PASSES = 100
_COUNTS = {"loop": "max", "retry": "times"}
_FAIL_WITH_A_CHILD = ("sequence", "loop", "case", "default", "try", "scope", "each")


def finished(search: SearchView, spec: Spec) -> Spec:
    """An evaluator that reads only outputs would not notice a tree that now fails, but its callers would."""
    spec, signatures = Sensors.of(search).supplied(spec), search.library.signatures
    base, root = search.base.spec.entry, spec.entry.root
    if base.outputs and can_fail(root, signatures) and not can_fail(base.root, signatures):
        return spec.with_root(Node("optional", children=(root,)))
    return spec


def is_sensible(search: SearchView, spec: Spec) -> bool:
    """Loops within loops cost a few nodes, and could make one evaluation take hours."""
    passes = max(_passes(tree.root) for tree in spec.trees)
    if passes > MOST_PASSES and passes > max(_passes(tree.root) for tree in search.base.spec.trees):
        return False
    if _starts_over(search, spec) and not _starts_over(search, search.base.spec):
        return False
    outputs = spec.entry.outputs
    if outputs and _guesses(spec.entry.root, outputs) and not _guesses(search.base.spec.entry.root, outputs):
        return False
    return search.is_admissible(spec)


def _starts_over(search: SearchView, spec: Spec) -> bool:
    """A reactive node would start an async leaf anew on each tick, and so halt the later child for ever."""
    leaves = search.library.leaves if isinstance(search.library, Registry) else {}
    waiting = {leaf.name for leaf in search.leaves if leaf.name in leaves and leaves[leaf.name].is_async}
    if not waiting:
        return False
    reactive = [node for tree in spec.trees for _, node in tree.root.walk() if is_reactive(node)]
    return any(
        part.name in waiting for node in reactive for child in node.children[:-1] for _, part in child.walk()
    )


def _guesses(node: Node, outputs: Sequence[str]) -> bool:
    """It answers first and tests afterward, which may save a node, in a tree that nobody can follow."""
    for child, after in pairwise(node.children if node.kind == "sequence" else ()):
        is_answer = child.kind == "set" and child.targets[0] in outputs and child.expressions()[0].is_literal
        if is_answer and after.kind in ("condition", "check", "invert"):
            return True
    return any(_guesses(child, outputs) for child in node.children)


def _passes(node: Node) -> int:
    """How often its busiest leaf can run."""
    count = options(node)[_COUNTS[node.kind]].value if node.kind in _COUNTS else 1
    return (count if type(count) is int else 1) * max(map(_passes, node.children), default=1)


def can_fail(node: Node, signatures: Mapping[str, Signature]) -> bool:
    kind, children = node.kind, node.children
    if kind == "action":
        return node.name not in signatures or signatures[str(node.name)].can_fail
    if kind in ("selector", "retry"):
        return all(can_fail(child, signatures) for child in children)
    if kind == "branch" and len(children) == 3:
        children = children[1:]
    elif (kind not in _FAIL_WITH_A_CHILD or node.option("until")) and not _has_default(node):
        return kind not in ("set", "optional")
    return any(can_fail(child, signatures) for child in children)


def _has_default(node: Node) -> bool:
    return node.kind == "switch" and node.children[-1].kind == "default"
