"""What is known of a node before it runs: how often it repeats, what it restarts, whether it can fail."""

from __future__ import annotations

import math
from collections.abc import Mapping

from bt_harness.spec.kinds import KINDS, LEAF_KINDS, is_reactive, options
from bt_harness.spec.model import Expr, Node, Spec, literal
from bt_harness.spec.signatures import Catalog, Signature, bind

COUNTING_PARAMETERS = ("max", "times", "samples", "max_steps")
"""By one of these names a library's leaf, composite or decorator says how often it repeats its work."""

_FAIL_WITH_ANY_CHILD = ("sequence", "loop", "case", "default", "try", "scope", "each")

Signatures = Mapping[str, Signature]


def most_passes(node: Node, signatures: Signatures) -> int | None:
    """How many times a node may run each child, or a leaf repeat its work, once it has started.

    That is `max` of a `loop`, `times` of a `retry`, `samples` of a `vote`, and 1 for most nodes. An `each`
    counts as 1: this is the bound for one item.

    Returns:
        The bound, or None if an expression computes it as the spec runs.
    """
    passes = 1
    for count in _counts(node, signatures):
        if count.op != "const":
            return None
        if type(count.value) is int:
            passes *= count.value
    return passes


def restarted_children(node: Node) -> tuple[Node, ...]:
    """The children that a node starts afresh on every tick, for as long as a later child is running.

    A leaf among them may be called without end. If it waits, the later child is halted each time.
    """
    # A library's own composite may have the option too.
    says_reactive = node.option("reactive") not in (None, literal(False))
    if is_reactive(node) or says_reactive:
        return node.children[:-1]
    return ()


def most_model_calls(spec: Spec, catalog: Catalog, computed_passes: int = 100) -> float:
    """How many times one run of a checked spec may call a model, with one item in each list.

    Args:
        spec: The spec, whose entry tree is counted with the trees that it calls.
        catalog: The library that it was checked against.
        computed_passes: What to assume for a bound that an expression computes.

    Returns:
        The bound, which is infinite if a reactive node restarts a call.
    """

    def calls_in(node: Node, file: Spec) -> float:
        if node.kind == "call":
            if all(tree.name != node.name for tree in file.trees):
                file = catalog.specs[str(node.name)]
            return next(calls_in(tree.root, file) for tree in file.trees if tree.name == node.name)
        below = [calls_in(child, file) for child in node.children]
        if any(below[: len(restarted_children(node))]):
            return math.inf
        is_written = any(function.name == node.name for function in file.functions)
        signature = _signature(node, catalog.signatures)
        calls = sum(below)
        if signature and signature.calls_model and not is_written:
            calls += 1
        if not calls:
            return 0
        passes = most_passes(node, catalog.signatures)
        return calls * (computed_passes if passes is None else passes)

    return calls_in(spec.entry.root, spec)


def can_fail(node: Node, signatures: Signatures) -> bool:
    """Whether a node may end in FAILURE. Where that is not known, it may. An error is not a failure."""
    kind, children = node.kind, node.children
    if kind == "action":
        signature = _signature(node, signatures)
        return signature is None or signature.can_fail
    if kind in ("set", "optional"):
        return False
    if kind in ("selector", "retry"):
        return all(can_fail(child, signatures) for child in children)
    if kind == "branch" and len(children) == 3:
        return any(can_fail(child, signatures) for child in children[1:])
    if kind == "loop" and "until" in options(node):
        return True
    has_default = kind == "switch" and children[-1].kind == "default"
    if has_default or kind in _FAIL_WITH_ANY_CHILD:
        return any(can_fail(child, signatures) for child in children)
    return True


def _counts(node: Node, signatures: Signatures) -> list[Expr]:
    if counted_by := KINDS[node.kind].counted_by:
        return [options(node)[counted_by]]
    signature = _signature(node, signatures)
    if signature is None:
        return []
    counting = [parameter for parameter in signature.parameters if parameter.name in COUNTING_PARAMETERS]
    if not counting:
        return []
    given = bind(node, signature.parameters, signature.name)
    return [given.get(parameter, Expr("const", value=parameter.default)) for parameter in counting]


def _signature(node: Node, signatures: Signatures) -> Signature | None:
    return signatures.get(str(node.name)) if node.kind in LEAF_KINDS else None
