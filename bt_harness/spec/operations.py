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
    """Measures parts that are shared as often as they occur, since printing or comparing them would."""
    if isinstance(value, int) and value.bit_length() > MAX_INTEGER_BITS:
        raise OverflowError(f"an integer may have at most {MAX_INTEGER_BITS} bits")
    level, size = [value], 0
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
    """A long list is mostly of one kind, and then no item needs a look of its own."""
    if len(kinds) == 1:
        return items if isinstance(items[0], wanted) else []
    return [item for item in items if isinstance(item, wanted)]


def add(left: Any, right: Any) -> Any:
    total = left + right
    return total if isinstance(total, int | float) else bounded(total)


def multiply(left: Any, right: Any) -> Any:
    product = _number(left) * _number(right)
    return product if isinstance(product, float) or abs(product) < 1 << 64 else bounded(product)


def remainder(left: Any, right: Any) -> Any:
    return _number(left) % right


def _number(value: Any) -> Any:
    # Python would repeat or format a sequence.
    if isinstance(value, str | bytes | list | tuple):
        raise TypeError(f"expected a number, not {shorten(repr(value))}")
    return value


def field(subject: Any, name: str) -> Any:
    """A key of a dict or a declared field of a record, never any other attribute."""
    kind = type(subject)
    fields = subject if isinstance(subject, Mapping) else None
    for declaration in ("model_fields", "__dataclass_fields__", "_fields"):
        fields = getattr(kind, declaration, None) if fields is None else fields
    if fields is None or name not in fields:
        advice = suggest(name, map(str, fields or ()))
        raise LookupError(f"{shorten(repr(subject), 40)} has no field '{name}'; {advice}")
    return subject[name] if fields is subject else getattr(subject, name)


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
    return json.dumps(value, ensure_ascii=False, default=to_json)


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else as_json(value)


def join_text(*parts: Any) -> str:
    text: str = bounded("".join(map(as_text, bounded(list(parts)))))
    return text


def _round(number: float, digits: int | None = None) -> float:
    return round(number, digits if digits is None else max(-300, min(digits, 300)))


class Function(NamedTuple):
    """`takes` is the type of every argument; `returns` is None when it is that of the arguments."""

    run: Callable[..., Any]
    arity: tuple[int, int]
    takes: Type
    returns: Type | None


FUNCTIONS = {
    "len": Function(len, (1, 1), ANY, INT),
    "abs": Function(abs, (1, 1), FLOAT, None),
    "min": Function(min, (1, 100), ANY, None),
    "max": Function(max, (1, 100), ANY, None),
    "sum": Function(sum, (1, 1), list_of(ANY), ANY),
    "round": Function(_round, (1, 2), FLOAT, ANY),
    "int": Function(int, (1, 1), ANY, INT),
    "float": Function(float, (1, 1), ANY, FLOAT),
    "str": Function(join_text, (1, 1), ANY, STR),
    "lower": Function(str.lower, (1, 1), STR, STR),
    "upper": Function(str.upper, (1, 1), STR, STR),
    "strip": Function(str.strip, (1, 1), STR, STR),
    "startswith": Function(str.startswith, (2, 2), STR, BOOL),
    "endswith": Function(str.endswith, (2, 2), STR, BOOL),
}
