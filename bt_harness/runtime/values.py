"""Holding values to their declared types as they enter a run or a symbol."""

from __future__ import annotations

import sys
from collections.abc import Callable, Mapping
from enum import Enum
from numbers import Integral, Real
from typing import Any

from bt_harness.errors import InputError
from bt_harness.spec import Range, Tree, Type
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.types import ANY, DICT

Converter = Callable[[Any], Any]
Records = Mapping[str, Any]
"""Pydantic models by name."""


def converter(declared: Type, records: Records, what: str, bounds: Range | None = None) -> Converter:
    """Gives the value in its declared form, or raises `InputError`. Lists and dicts come back as copies."""
    exact = None if bounds else _EXACT.get(declared.name)
    item = declared.item and converter(declared.item, records, f"an item of {what}")
    is_free, is_record = declared == ANY and not bounds, declared.is_record
    is_dict, holds_anything = declared == DICT, declared.item == ANY
    exact_items = {_EXACT.get(declared.item.name)} if declared.item else set()

    def convert(value: Any) -> Any:
        if type(value) is exact or is_free:
            return value
        if is_dict and type(value) is dict:
            return value.copy()
        if item and type(value) is list and (holds_anything or exact_items.issuperset(map(type, value))):
            return value.copy()
        if is_record and declared.name in records:
            return _record(records[declared.name], value, what)
        plain = value.value if isinstance(value, Enum) else value
        plain = plain.tolist() if hasattr(plain, "tolist") else plain
        if item and isinstance(plain, list | tuple):
            return [item(part) for part in plain]
        if not _fits(plain, declared):
            raise InputError(f"{what} must be {shorten(declared, 200)}, not {shorten(repr(value))}")
        if bounds and plain not in bounds:
            raise InputError(f"{what} must be {bounds}, not {plain}")
        return _BUILD[declared.name](plain) if declared.name in _BUILD else plain

    return convert


_EXACT: dict[str, type] = {"str": str, "int": int, "float": float, "bool": bool}
_BUILD: dict[str, Converter] = {"int": int, "float": float, "dict": dict}


def _fits(value: Any, declared: Type) -> bool:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    match declared.name:
        case "choice":
            return declared.offers(value)
        case "int":
            return is_number and (isinstance(value, Integral) or float(value).is_integer())
        case "float":
            return is_number and not (isinstance(value, int) and abs(value) > sys.float_info.max)
        case "dict" | "error":
            return isinstance(value, Mapping)
    return declared.name == ANY.name or isinstance(value, _EXACT.get(declared.name, ()))


def _record(model: Any, value: Any, what: str) -> Any:
    try:
        return model.model_validate(value)
    except ValueError as error:
        problems: list[Any] = getattr(error, "errors", list)()
        details = "; ".join(f"{'.'.join(map(str, p['loc'])) or 'value'}: {p['msg']}" for p in problems[:3])
        raise InputError(f"{what} must be {model.__name__} ({details})") from None


def json_schema(declared: Type, records: Records) -> dict[str, Any]:
    if declared.name in records:
        schema: dict[str, Any] = records[declared.name].model_json_schema()
        return schema
    if declared.item:
        items = json_schema(declared.item, records)
        shared = {"$defs": items.pop("$defs")} if "$defs" in items else {}
        return {"type": "array", "items": items, **shared}
    names = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}
    basic = {"type": names[declared.base.name]} if declared.base.name in names else {}
    return basic | ({"enum": list(declared.choices)} if declared.choices else {})


class Header:
    """A tree's inputs, starting values and outputs."""

    def __init__(self, tree: Tree, records: Records) -> None:
        self.name, self.outputs = tree.name, tree.outputs
        self._inputs = {s.name: converter(s.type, records, f"input '{s.name}'") for s in tree.inputs}
        self._required = {s.name for s in tree.inputs if s.default is None}
        self._nullable = {s.name for s in tree.inputs if s.default and s.default.to_python() is None}
        defaults = [
            (s.name, s.default, converter(s.type, records, f"'{s.name}'"))
            for s in tree.inputs + tree.symbols
            if s.default is not None
        ]
        self._scalars = {
            name: None if default.value is None else convert(default.value)
            for name, default, convert in defaults
        }
        self._containers = [each for each in defaults if each[1].op != "const"]

    def starting_values(self) -> dict[str, Any]:
        values = self._scalars.copy()
        for name, default, convert in self._containers:
            values[name] = convert(default.to_python())
        return values

    def symbols(self, inputs: Mapping[str, Any] | None, complete: bool) -> dict[str, Any]:
        symbols = self.starting_values() if self._scalars else {}
        if inputs is not None:
            self.write(symbols, inputs)
        if complete and self._required and not self._required <= symbols.keys():
            missing = ", ".join(f"'{name}'" for name in self._inputs if name not in symbols)
            raise self._error(f"missing input {missing}")
        return symbols

    def write(self, symbols: dict[str, Any], inputs: Mapping[str, Any]) -> None:
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise self._error(f"inputs are a dict from names to values, not {type(inputs).__name__}")
        for name, value in inputs.items():
            if name not in self._inputs:
                raise self._error(f"unknown input '{shorten(name)}'; {suggest(str(name), self._inputs)}")
            try:
                symbols[name] = (
                    None if value is None and name in self._nullable else self._inputs[name](value)
                )
            except InputError as error:
                raise self._error(error.message) from None

    def _error(self, message: str) -> InputError:
        return InputError(f"tree {self.name}: {message}", context={"tree": self.name})
