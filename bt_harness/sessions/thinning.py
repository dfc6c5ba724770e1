"""Storing each checkpoint as what it does not share with the next. A history is then written only once."""

from __future__ import annotations

from operator import is_
from typing import Any

from pydantic_core import to_json

Shared = dict[str, int | None]
"""For each value that is left out: None if it is the later one, or how many of that list's first items."""


def thinned(values: dict[str, Any], later: dict[str, Any]) -> tuple[dict[str, Any], Shared]:
    """The values, with None in place of each that `later` repeats, and how to get those back."""
    shared: Shared = {}
    for name in values.keys() & later.keys():
        old, new = values[name], later[name]
        # Python holds 1, 1.0 and True equal, so values are the same objects or the same JSON.
        if isinstance(old, list) and isinstance(new, list) and len(old) <= len(new):
            if all(map(is_, old, new)) or to_json(old) == to_json(new[: len(old)]):
                shared[name] = len(old)
        elif isinstance(old, dict | str) and (old is new or to_json(old) == to_json(new)):
            shared[name] = None
    return values | dict.fromkeys(shared), shared


def filled(values: dict[str, Any], shared: Shared, later: dict[str, Any]) -> dict[str, Any]:
    """The reverse of `thinned`."""
    restored = dict(values)
    for name, count in shared.items():
        restored[name] = later[name] if count is None else later[name][:count]
    return restored
