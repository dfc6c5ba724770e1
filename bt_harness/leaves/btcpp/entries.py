"""Blackboard entries as symbols: their names, and text as the values that BehaviorTree.CPP reads from it."""

from __future__ import annotations

import keyword
import math
import re
from typing import Any

from bt_harness.runtime import NodeContext, Port
from bt_harness.spec import Type
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, STR

_TRUTHS = {"true": True, "True": True, "TRUE": True, "false": False, "False": False, "FALSE": False}
_NUMBER = re.compile(r"[-+]?(?:([0-9]{1,20})|(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)")


def identifier(text: str) -> str:
    """The nearest name that both a spec and a Python parameter can have. `@x` is `root_x`."""
    name = re.sub(r"\W", "_", re.sub("^@", "root_", text))
    if keyword.iskeyword(name) or name in ("true", "false", "null", "frozen"):
        return f"{name}_"
    return name if name.isidentifier() else f"_{name}"


def from_text(text: str, kind: Type = ANY) -> Any:
    """Text as a value of `kind`, or by its look if that is `any`. Text that does not fit stays text."""
    kind = kind.base
    if kind.item:
        return [from_text(part, kind.item) for part in text.split(";")] if text else []
    if kind in (BOOL, ANY) and text in _TRUTHS:
        return _TRUTHS[text]
    if kind == BOOL and text in ("0", "1"):
        return text == "1"
    if kind in (INT, FLOAT, ANY) and (number := _NUMBER.fullmatch(text)) and math.isfinite(float(text)):
        is_whole = number[1] is not None
        return int(text) if is_whole and kind != FLOAT else float(text)
    return text


def to_text(value: Any) -> str:
    if isinstance(value, list):
        return ";".join(map(to_text, value))
    return str(value).lower() if isinstance(value, bool) else str(value)


def entry(context: NodeContext, key: str) -> Port[Any]:
    """The port of a blackboard entry. In the main tree `@x` is just `x`; a subtree has it as `root_x`."""
    name = identifier(key)
    if name not in context.symbol_types:
        name = identifier(key.removeprefix("@"))
    return context.port(name)


def store(context: NodeContext, port: Port[Any], value: Any) -> None:
    """Write a value, cast to the entry's type as the blackboard would."""
    kind = context.symbol_types[port.name].base
    if kind != ANY and (isinstance(value, str) or (kind.item and isinstance(value, int | float))):
        value = from_text(to_text(value), kind)
    elif isinstance(value, int | float):
        if kind == STR:
            value = to_text(value)
        elif kind == BOOL and value in (0, 1):
            value = bool(value)
        elif kind != ANY:
            value += 0  # A bool becomes a number.
    port.set(value)


def current(context: NodeContext, argument: str, given: Any) -> Any:
    """An argument as it is now: the symbol that it names may have changed since the node started."""
    written = context.node.option(argument)
    if written and written.op == "name":
        return context.port(written.value).get()
    return given
