"""A written function's annotations as spec types and ranges, read from their syntax and never evaluated."""

from __future__ import annotations

import ast
import json
from typing import Any

from bt_harness.spec.signatures import Parameter, Range
from bt_harness.spec.types import ANY, BASIC, DICT, FLOAT, INT, NULL, Type, choice, common_type, list_of

_LISTS = ("list", "List", "Sequence")
_DICTS = ("dict", "Dict", "Mapping")
_OTHERS = {"Any", "object", "tuple", "Tuple", "set", "Set", "frozenset", "bytes", "Callable", "Iterable"}
_OTHERS |= {"date", "datetime", "time", "timedelta", "Decimal", "Match", "Pattern", "Counter"}
"""Types that functions may pass among themselves. To a spec each is `any`."""
_SIDES = ("ge", "gt", "le", "lt")


class RefusedHint(Exception):
    """Its arguments are the piece of syntax, and what is wrong with it."""


def read_parameter(name: str, hint: ast.expr, default: ast.expr | None) -> Parameter:
    members, notes = _members(hint)
    kind = _joined(members)
    value = None if default is None else _literal(default, "a default")
    nullable = NULL in members or (default is not None and value is None)
    bounds = _range(notes) if kind in (INT, FLOAT) else None
    if default and bounds and isinstance(value, int | float) and value not in bounds:
        raise RefusedHint(default, f"the default of '{name}' must be {bounds}")
    return Parameter(name, kind, default is None, value, bounds, nullable=nullable)


def read_result(hint: ast.expr) -> tuple[Type | None, bool]:
    """The type of what is returned, if anything is, and whether None may come in its place."""
    members, _ = _members(hint)
    if set(members) == {NULL}:
        return None, False
    return _joined(members), NULL in members


def _members(hint: ast.expr) -> tuple[list[Type], list[ast.expr]]:
    """The alternatives of a union, and the notes that `Annotated` puts on any of them."""
    name, arguments = _generic(hint)
    if isinstance(hint, ast.BinOp) and isinstance(hint.op, ast.BitOr):
        name, arguments = "Union", [hint.left, hint.right]
    if name == "Annotated" and arguments:
        members, notes = _members(arguments[0])
        return members, notes + arguments[1:]
    if name in ("Union", "Optional") and arguments:
        members = [NULL] if name == "Optional" else []
        notes = []
        for inner_members, inner_notes in map(_members, arguments):
            members += inner_members
            notes += inner_notes
        return members, notes
    if name == "Literal" and arguments:
        values = [_choice(argument) for argument in arguments]
        return [NULL if value is None else choice(value) for value in values], []
    return [_plain_type(hint, name, arguments)], []


def _plain_type(hint: ast.expr, name: str, arguments: list[ast.expr]) -> Type:
    if isinstance(hint, ast.Constant) and hint.value is None:
        return NULL
    if name in _LISTS:
        items = _members(arguments[0])[0] if arguments else [ANY]
        # A spec's typed lists hold no null.
        return list_of(ANY if NULL in items else _joined(items))
    if name in _DICTS:
        return DICT
    if name in _OTHERS:
        return ANY
    if not name or arguments or name in ("choice", "null"):
        raise RefusedHint(
            hint, 'this is no type; write one such as `str`, `list[int]` or `Literal["a", "b"]`'
        )
    return BASIC.get(name) or Type(name)


def _joined(members: list[Type]) -> Type:
    """The type of a union, without its None."""
    kinds = [member for member in dict.fromkeys(members) if member != NULL]
    if kinds and all(kind.choices for kind in kinds):
        return choice(*(kind.choices[0] for kind in kinds))
    return common_type(set(kinds))


def _generic(hint: ast.expr) -> tuple[str, list[ast.expr]]:
    """`typing.Optional[int]` gives `Optional` and `int`."""
    if isinstance(hint, ast.Subscript):
        arguments = hint.slice.elts if isinstance(hint.slice, ast.Tuple) else [hint.slice]
        return _generic(hint.value)[0], arguments
    if isinstance(hint, ast.Attribute):
        return hint.attr, []
    if isinstance(hint, ast.Name):
        return hint.id, []
    return "", []


def _range(notes: list[ast.expr]) -> Range | None:
    """From `Interval(ge=…, le=…)`, `Field(ge=…)`, or `Ge(…)` and its like."""
    bounds: dict[str, float] = {}
    for note in notes:
        if not isinstance(note, ast.Call):
            continue
        given = {keyword.arg: keyword.value for keyword in note.keywords}
        if note.args:
            given[_generic(note.func)[0].lower()] = note.args[0]
        for side in _SIDES:
            if side in given:
                bounds[side] = _literal(given[side], "a bound")
                if type(bounds[side]) not in (int, float):
                    raise RefusedHint(given[side], "a bound is a number")
    return Range.of(bounds)


def _choice(written: ast.expr) -> Any:
    value = _literal(written, "a choice")
    if isinstance(value, list | dict):
        raise RefusedHint(written, "a choice is a string, a number, True, False or None")
    return value


def _literal(written: ast.expr, what: str) -> Any:
    """The value as a spec would hold it."""
    try:
        return json.loads(json.dumps(ast.literal_eval(written), allow_nan=False))
    except (ValueError, TypeError):
        message = f"{what} must be a plain literal: a string, number, bool, None, list or dict"
        raise RefusedHint(written, message) from None
