"""Copies of cases, so that an evaluator or a leaf that changes its input changes no later evaluation."""

from __future__ import annotations

import copy
from collections import deque
from typing import Any

_IMMUTABLE = frozenset([str, int, float, bool, bytes, complex, frozenset, range, type(None)])
_DEEPEST = 100


def private_copy(case: Any) -> Any:
    """The case with its own lists, dicts, sets, arrays and records.

    Other objects, such as a client or a lock, are shared. If the case is itself such an object, and holds
    any of the former, it is copied with them.
    """
    if type(case) is dict and _IMMUTABLE.issuperset(map(type, case.values())):
        return case.copy()
    return _copied(case, {}, 0)


def _copied(value: Any, copies: dict[int, Any], depth: int) -> Any:
    if type(value) in _IMMUTABLE or depth > _DEEPEST:
        return value
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, dict):
        copies[id(value)] = new = copy.copy(value)
        for key, part in value.items():
            new[key] = _copied(part, copies, depth + 1)
        return new
    if isinstance(value, list | deque):
        copies[id(value)] = items = copy.copy(value)
        for index, part in enumerate(value):
            items[index] = _copied(part, copies, depth + 1)
        return items
    if isinstance(value, tuple):
        parts = [_copied(part, copies, depth + 1) for part in value]
        if all(new is old for new, old in zip(parts, value, strict=True)):
            return value
        return value._make(parts) if hasattr(value, "_make") else tuple(parts)
    if isinstance(value, set | bytearray) or (hasattr(value, "shape") and hasattr(value, "copy")):
        return value.copy()
    is_record = hasattr(value, "__dataclass_fields__") or hasattr(type(value), "model_fields")
    if (is_record or depth == 0) and not callable(value):
        return _copied_object(value, copies, depth)
    return value


def _copied_object(value: Any, copies: dict[int, Any], depth: int) -> Any:
    copies[id(value)] = value
    changed = {}
    for name in getattr(value, "__dict__", None) or getattr(value, "__dataclass_fields__", ()):
        part = getattr(value, name, None)
        if (new := _copied(part, copies, depth + 1)) is not part:
            changed[name] = new
    if not changed:
        return value
    twin = copy.copy(value)
    for name, new in changed.items():
        object.__setattr__(twin, name, new)  # The record may be frozen.
    return twin
