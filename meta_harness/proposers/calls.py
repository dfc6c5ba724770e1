"""Listing the ways in which a leaf can be called in a tree."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice, product
from typing import Any

from bt_harness.spec import Argument, Expr, Signature, Tree, literal, variable
from bt_harness.spec.types import ANY


def every_call(
    leaf: Signature, tree: Tree, free: dict[str, Sequence[Any]] | None = None
) -> Iterator[tuple[Argument, ...]]:
    """Each way to fill a leaf's parameters with symbols, choices, and the constants in `free`."""
    ways: list[list[Argument]] = []
    for position, parameter in enumerate(leaf.parameters):
        constants = parameter.type.values or (free or {}).get(parameter.name, ())
        symbols: list[Expr] = [
            variable(name)
            for name, kind in tree.types().items()
            if name not in tree.outputs or any(symbol.name == name for symbol in tree.inputs)
            if parameter.type.accepts(kind) and (parameter.type != ANY or not constants)
        ]
        symbols = [variable(parameter.name)] if variable(parameter.name) in symbols else symbols
        if constants:
            ways.append([Argument(parameter.name, literal(value)) for value in constants])
        elif parameter.required:
            is_plain = position == len(ways) and not any(way and way[0].name for way in ways)
            ways.append([Argument(None if is_plain else parameter.name, symbol) for symbol in symbols])
    return islice(product(*ways), 5000)
