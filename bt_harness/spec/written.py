"""A spec's functions among one another and beside a library: what they call, and whether they may."""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from bt_harness.spec.functions import define, within
from bt_harness.spec.messages import fail, suggest
from bt_harness.spec.model import Function, Node, Spec
from bt_harness.spec.signatures import Catalog, Signature
from bt_harness.spec.subset import BUILTINS, GUIDE, MODULES


def signatures_for(spec: Spec, catalog: Catalog) -> Mapping[str, Signature]:
    """Collect all that a spec's nodes may call.

    Args:
        spec: The spec, whose own functions count.
        catalog: Its library.

    Returns:
        The signatures of the library's leaves and of the spec's functions, by name.
    """
    if not spec.functions:
        return catalog.signatures
    return catalog.signatures | {
        function.name: define(function.text).signature for function in spec.functions
    }


def functions_reached(spec: Spec, names: Iterable[str | None]) -> list[Function]:
    """The functions of these names, and all that they call, in the spec's order. Other names are ignored."""
    unreached = {function.name: function for function in spec.functions}
    pending = list(names)
    while pending:
        if function := unreached.pop(pending.pop() or "", None):
            pending += define(function.text).uses
    return [function for function in spec.functions if function.name not in unreached]


def functions_under(spec: Spec, node: Node) -> list[Function]:
    """The functions that a node or its children call, directly or through other functions."""
    leaves = [part.name for _, part in node.walk() if part.kind in ("action", "condition")]
    return functions_reached(spec, leaves)


def unused_functions(spec: Spec) -> list[Function]:
    """Find the functions that no tree calls, directly or through other functions.

    Args:
        spec: The spec.

    Returns:
        Those functions, in the spec's order.
    """
    if not spec.functions:
        return []
    used = functions_under(spec, Node("sequence", children=tuple(tree.root for tree in spec.trees)))
    names = {function.name for function in used}
    return [function for function in spec.functions if function.name not in names]


def callable_leaves(catalog: Catalog) -> list[str]:
    """The leaves that written code may call: those that are pure, take only values, and answer at once."""
    names = []
    for name, leaf in getattr(catalog, "leaves", {}).items():
        signature = leaf.signature
        takes_values = not signature.needs and all(each.direction == "in" for each in signature.parameters)
        if signature.pure and takes_values and not (leaf.is_async or leaf.is_stateful):
            names.append(name)
    return names


def describe_sandbox(catalog: Catalog) -> str:
    """Explain to a model how to write a function that the sandbox can run.

    Args:
        catalog: The library, whose pure leaves such a function may call.

    Returns:
        The text for a prompt, which ends with the names of those leaves.
    """
    return f"{GUIDE}\n- The pure leaves are: {', '.join(callable_leaves(catalog)) or 'none'}."


def check_names(spec: Spec, catalog: Catalog) -> None:
    """Refuse a function that takes a leaf's name, or uses a name that the sandbox will not have."""
    built_in = getattr(catalog, "replaceable", ())
    externs = {extern.name for extern in spec.externs}
    known = {function.name for function in spec.functions} | BUILTINS
    known.update(callable_leaves(catalog))
    known.update(name for function in spec.functions for name in define(function.text).globals)
    for function in spec.functions:
        name = function.name
        if name in externs or (name in catalog.signatures and name not in built_in):
            fail(function.source, f"there is a leaf named '{name}' already; rename this function")
        for used, position in define(function.text).uses.items():
            if used not in known:
                fail(within(function.source, position), _why_unknown(used, known, catalog, externs))


def _why_unknown(name: str, known: set[str], catalog: Catalog, externs: set[str]) -> str:
    if name in catalog.signatures or name in externs:
        return (
            f"a function cannot call '{name}', only `pure` leaves that take plain values and answer at once; "
            "call it from the tree, and pass its result in"
        )
    if name in MODULES:
        return f"'{name}' is not imported here; add `import {name}` inside this function"
    advice = suggest(name, sorted(known), "a function sees its parameters, its imports and other functions")
    return f"the sandbox has no '{name}'; {advice}"
