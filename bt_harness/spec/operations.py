"""What expressions do at run time, where that is not plain Python. Every result has a bounded size."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from itertools import chain
from typing import Any, NamedTuple

from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, STR, Type, list_of

MAX_VALUE_SIZE = 10_000_000
"""Characters in a value that an expression builds, where each item of a list or dict counts as ten."""
MAX_VALUE_DEPTH = 100
MAX_INTEGER_BITS = 4096


def bounded(value: Any) -> Any:
    """The value itself. Raises `OverflowError` if it is too large or too deep.

    A part that is shared counts as often as it occurs, since printing or comparing it would cost as much.
    """
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise OverflowError(f"an integer may have at most {MAX_INTEGER_BITS} bits")
    level = [value]
    size = 0
    for _ in range(MAX_VALUE_DEPTH):
        kinds = set(map(type, level))
        containers = _those_of(list | dict, level, kinds)
        size += sum(map(len, _those_of(str, level, kinds))) + 10 * sum(map(len, containers))
        if size > MAX_VALUE_SIZE:
            raise OverflowError(
                f"a value may hold at most {MAX_VALUE_SIZE:,} characters, or a tenth as many items"
            )
        if not containers:
            return value
        level = list(chain.from_iterable(c.values() if isinstance(c, dict) else c for c in containers))
    raise OverflowError(f"a value may nest at most {MAX_VALUE_DEPTH} deep")


def _those_of(wanted: Any, items: list[Any], kinds: set[type]) -> list[Any]:
    """The items of a `wanted` type. `kinds` has their types: a long list mostly has one, which is quick."""
    if len(kinds) == 1:
        return items if isinstance(items[0], wanted) else []
    return [item for item in items if isinstance(item, wanted)]


def add(left: Any, right: Any) -> Any:
    total = left + right
    return total if isinstance(total, int | float) else bounded(total)


def multiply(left: Any, right: Any) -> Any:
    product = _number(left) * _number(right)
    if isinstance(product, float) or abs(product) < 1 << 64:
        return product
    return bounded(product)


def remainder(left: Any, right: Any) -> Any:
    return _number(left) % right


def _number(value: Any) -> Any:
    # Python would repeat or format a sequence.
    if isinstance(value, str | bytes | list | tuple):
        raise TypeError(f"expected a number, not {shorten(repr(value))}")
    return value


def field(subject: Any, name: str) -> Any:
    """A key of a dict or a declared field of a record, never any other attribute."""
    if isinstance(subject, Mapping):
        if name in subject:
            return subject[name]
        names = subject
    else:
        names = _declared_fields(type(subject))
        if name in names:
            return getattr(subject, name)
    raise LookupError(f"{shorten(repr(subject), 40)} has no field '{name}'; {suggest(name, map(str, names))}")


def _declared_fields(kind: type) -> Any:
    """The names of the fields of a pydantic model, a dataclass or a named tuple."""
    for declaration in ("model_fields", "__dataclass_fields__", "_fields"):
        if (names := getattr(kind, declaration, None)) is not None:
            return names
    return ()


def to_json(value: Any) -> Any:
    """For `json.dumps(default=…)`: records and the like become plain data."""
    from pydantic_core import to_jsonable_python

    return to_jsonable_python(value, fallback=_plain_form)


def _plain_form(value: Any) -> Any:
    """An array becomes a list, and what `dict` takes for a mapping, such as DSPy's `Prediction`, a dict."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(type(value), "keys") and hasattr(type(value), "__getitem__"):
        return dict(value)
    return str(value)


def as_json(value: Any) -> str:
    """A value as JSON text."""
    return json.dumps(value, ensure_ascii=False, default=to_json)


def as_text(value: Any) -> str:
    """A string as it is, and any other value as JSON text."""
    return value if isinstance(value, str) else as_json(value)


def _join_text(*parts: Any) -> str:
    text: str = bounded("".join(map(as_text, bounded(list(parts)))))
    return text


def _round(number: float, digits: int | None = None) -> float:
    if digits is None:
        return round(number)
    # Rounding an integer to -10**9 digits would take forever.
    return round(number, max(-300, min(digits, 300)))


class Builtin(NamedTuple):
    """A function of expressions. `takes` is every argument's type; `returns` is None if it is theirs too."""

    run: Callable[..., Any]
    arity: tuple[int, int]
    takes: Type
    returns: Type | None


FUNCTIONS = {
    "len": Builtin(len, (1, 1), ANY, INT),
    "abs": Builtin(abs, (1, 1), FLOAT, None),
    "min": Builtin(min, (1, 100), ANY, None),
    "max": Builtin(max, (1, 100), ANY, None),
    "sum": Builtin(sum, (1, 1), list_of(ANY), ANY),
    "round": Builtin(_round, (1, 2), FLOAT, ANY),
    "int": Builtin(int, (1, 1), ANY, INT),
    "float": Builtin(float, (1, 1), ANY, FLOAT),
    "str": Builtin(_join_text, (1, 1), ANY, STR),
    "lower": Builtin(str.lower, (1, 1), STR, STR),
    "upper": Builtin(str.upper, (1, 1), STR, STR),
    "strip": Builtin(str.strip, (1, 1), STR, STR),
    "startswith": Builtin(str.startswith, (2, 2), STR, BOOL),
    "endswith": Builtin(str.endswith, (2, 2), STR, BOOL),
}
