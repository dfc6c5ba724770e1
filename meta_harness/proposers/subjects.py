"""The values that runs and cases have shown, for edits to take their constants from."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from typing import Any, NamedTuple

from bt_harness.leaves.text import WORD
from bt_harness.spec import Expr, literal, variable

MOST_PARTS = 64


class Subject(NamedTuple):
    """A symbol, or a field or item of one, and its value on each case."""

    expr: Expr
    values: Sequence[Any]


def subjects_of(rows: Sequence[Mapping[str, Any]]) -> list[Subject]:
    """Every scalar or list that can be read from each of the rows of symbols."""
    names = [name for name in rows[0] if all(name in row for row in rows)] if rows else []
    return [found for name in names for found in _parts(variable(name), [row[name] for row in rows], 3)]


def _parts(expr: Expr, values: list[Any], depth: int) -> Iterator[Subject]:
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    if all(value is None or isinstance(value, str | int | float) for value in values):
        yield Subject(expr, values)
    elif depth and all(isinstance(value, list | tuple) for value in values):
        yield Subject(expr, values)
        lengths = [len(value) for value in values]
        if min(lengths) != max(lengths):
            yield Subject(Expr("call", (expr,), "len"), lengths)
        for index in range(min(*lengths, MOST_PARTS)):
            yield from _parts(
                Expr("index", (expr, literal(index))), [value[index] for value in values], depth - 1
            )
    elif depth:
        records = [fields_of(value) if _has_readable_fields(value) else {} for value in values]
        for name in [name for name in records[0] if all(name in record for record in records)][:MOST_PARTS]:
            is_word = isinstance(name, str) and name.isidentifier() and name.isascii() and name[0] != "_"
            if isinstance(name, str | int):
                part = Expr("field", (expr,), name) if is_word else Expr("index", (expr, literal(name)))
                yield from _parts(part, [record[name] for record in records], depth - 1)


def _has_readable_fields(value: Any) -> bool:
    return isinstance(value, dict) or hasattr(type(value), "model_fields")


def fields_of(value: Any) -> Mapping[Any, Any]:
    """The parts of a case, however its author chose to hold them."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return getattr(value, "__dict__", {})


def scalars_in(value: Any, depth: int = 3) -> Iterator[tuple[tuple[Any, ...], Any]]:
    """Each string, number or bool in a case, with the path to it."""
    if isinstance(value, str | Real):
        yield (), value.item() if hasattr(value, "item") else value
    elif depth:
        for key, part in list(fields_of(value).items())[:MOST_PARTS]:
            yield from (((key, *path), scalar) for path, scalar in scalars_in(part, depth - 1))


def words_in(text: str) -> list[str]:
    return re.findall(WORD, text[:2000].casefold())
