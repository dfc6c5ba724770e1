"""The parts of a case, however its author chose to hold them."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

FieldPath = tuple[Any, ...]
"""The keys that lead from a case to one of its parts."""

MOST_ITEMS = 64
"""Of a list. Every named field is read, however many there are."""


def fields_of(value: Any) -> Mapping[Any, Any]:
    """The items of a dict or a list, or the attributes of an object."""
    if isinstance(value, Mapping):
        return value
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "keys") and hasattr(type(value), "__getitem__"):
        return dict(value)  # Such as DSPy's Example, or a row of pandas or SQLite.
    return getattr(value, "__dict__", {})


def field_at(case: Any, path: FieldPath) -> Any:
    """The part of a case at a path, or None if it has none."""
    for key in path:
        case = fields_of(case).get(key)
    return case.item() if isinstance(case, Real) and hasattr(case, "item") else case


def scalars_in(value: Any, depth: int = 3) -> Iterator[tuple[FieldPath, Any]]:
    """Each string, number or bool in a case, with the path to it."""
    if isinstance(value, str | Real):
        yield (), value.item() if hasattr(value, "item") else value
    elif depth:
        parts = list(fields_of(value).items())
        if isinstance(value, list | tuple) and len(parts) > MOST_ITEMS:
            parts = [*parts[:MOST_ITEMS], parts[-1]]  # The answer often comes last.
        for key, part in parts:
            for path, scalar in scalars_in(part, depth - 1):
                yield (key, *path), scalar
