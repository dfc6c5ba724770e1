"""Listing the ways in which a leaf can be called in a tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

from bt_harness.spec import Argument, Parameter, Signature, Tree, literal, variable

_MOST_CALLS = 5000


def every_call(
    leaf: Signature, tree: Tree, free: dict[str, Sequence[Any]] | None = None
) -> Iterator[tuple[Argument, ...]]:
    """Each way to fill a leaf's parameters with symbols, choices, and the constants in `free`."""
    ways: list[list[Argument]] = []
    for position, parameter in enumerate(leaf.parameters):
        constants = parameter.type.values or (free or {}).get(parameter.name, ())
        if constants:
            ways.append([Argument(parameter.name, literal(value)) for value in constants])
        elif parameter.required:
            is_positional = position == len(ways) and not any(way and way[0].name for way in ways)
            keyword = None if is_positional else parameter.name
            ways.append([Argument(keyword, variable(name)) for name in _symbols_for(parameter, tree)])
    return islice(product(*ways), _MOST_CALLS)


def _symbols_for(parameter: Parameter, tree: Tree) -> list[str]:
    """The symbol of the parameter's own name if that fits, or else all that do. Outputs are not read."""
    unread = set(tree.outputs) - {symbol.name for symbol in tree.inputs}
    names = [
        name for name, kind in tree.types().items() if name not in unread and parameter.type.accepts(kind)
    ]
    return [parameter.name] if parameter.name in names else names
