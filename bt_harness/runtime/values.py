"""Holding values to their declared types as they enter a run or a symbol."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from enum import Enum
from functools import partial
from types import GenericAlias
from typing import Any

from bt_harness.errors import InputError
from bt_harness.images import Image
from bt_harness.runtime.validation import Validator
from bt_harness.spec import Expr, Parameter, Range, Tree, Type, literal
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.types import ANY, DICT, IMAGE

Converter = Callable[[Any], Any]
Records = Mapping[str, Any]
"""Pydantic models by name."""


def converter(declared: Type, records: Records, what: str, bounds: Range | None = None) -> Converter:
    """Gives the value in its declared form, or raises `InputError`. Lists and dicts come back as copies.

    A value that already has that form is passed at once. Only the others need pydantic, or load it.
    """
    if declared.item:
        return _list_converter(declared, declared.item, records, what)
    if declared.name in records:
        return _record_converter(records[declared.name], what)
    if declared == IMAGE:
        return partial(_image, what)
    if declared == ANY and not bounds:
        return _unchanged
    exact: Any = _EXACT.get(declared.name)

    def convert(value: Any) -> Any:
        if type(value) is not exact:
            value = _basic(value, declared, what)
        elif exact is dict:
            return value.copy()
        if bounds and value not in bounds:
            raise InputError(f"{what} must be {bounds}, not {value}")
        return value

    return convert


def argument_converter(parameter: Parameter, records: Records) -> Converter:
    """The converter that holds an argument to its parameter's type and range."""
    convert = converter(parameter.type, records, f"'{parameter.name}'", parameter.range)
    return or_null(convert) if parameter.nullable else convert


def or_null(convert: Converter) -> Converter:
    """A converter like this one, which also lets None pass."""
    return lambda value: None if value is None else convert(value)


_EXACT: dict[str, type] = {"str": str, "int": int, "float": float, "bool": bool, "dict": dict}
_VALIDATORS = {name: Validator(kind, "the value") for name, kind in _EXACT.items()}
_EXACT_AS_FLOAT = 2**53
_SLICE = 65_536
_NULL = literal(None)


def _unchanged(value: Any) -> Any:
    return value


def _image(what: str, value: Any) -> Image:
    try:
        return value if isinstance(value, Image) else Image(value)
    except InputError as error:
        raise InputError(f"{what} must be an image: {error.message}") from None


def _record_converter(model: type, what: str) -> Converter:
    validate = Validator(model, what)
    return lambda value: value if type(value) is model else validate(value)


def _list_converter(declared: Type, item: Type, records: Records, what: str) -> Converter:
    convert_item = converter(item, records, f"an item of {what}")
    holds_anything = item == ANY
    # A dict in a list must be copied too.
    exact = set() if item == DICT else {_EXACT.get(item.name)}

    def convert(value: Any) -> Any:
        if type(value) is list and (holds_anything or _all_of(exact, value)):
            return value.copy()
        items = _plain(value)
        if not isinstance(items, list | tuple):
            raise _misfit(value, declared, what)
        return [convert_item(part) for part in items]

    return convert


def _all_of(kinds: set[Any], items: list[Any]) -> bool:
    if len(items) <= _SLICE:
        return kinds.issuperset(map(type, items))
    # In slices, so that other threads get their turns.
    return all(_all_of(kinds, items[start : start + _SLICE]) for start in range(0, len(items), _SLICE))


def _basic(value: Any, declared: Type, what: str) -> Any:
    """Numbers convert where nothing is lost. Text is never a number, and neither is a bool."""
    if declared.name == "float" and type(value) is int and abs(value) <= _EXACT_AS_FLOAT:
        return float(value)
    plain = _plain(value)
    if declared.name == ANY.name or declared.offers(plain):
        return plain
    if declared.name in ("dict", "error") and type(plain) is dict:
        return plain
    if declared.name == "str" and isinstance(plain, str):
        return plain  # A subclass may carry more, as a prompt does its images.
    if declared.name == "int" and isinstance(plain, float) and plain.is_integer():
        return int(plain)
    validator = _VALIDATORS.get(declared.name)
    if validator is None or not validator.accepts_exactly(plain):
        raise _misfit(value, declared, what)
    return validator(plain)


def _plain(value: Any) -> Any:
    """An enum's value, an array as a list, a numpy scalar as Python's, and any mapping as a dict."""
    if type(value) in (str, int, list):
        return value
    if isinstance(value, Enum):
        value = value.value
    if isinstance(value, Mapping):
        return dict(value)
    return value.tolist() if hasattr(value, "tolist") else value


def _misfit(value: Any, declared: Type, what: str) -> InputError:
    return InputError(f"{what} must be {shorten(declared, 200)}, not {shorten(repr(value))}")


def record_annotation(declared: Type, records: Records) -> Any:
    """`Item` or `list[Item]` as Python writes it. None for a type that holds no record."""
    if declared.item is None:
        return records.get(declared.name)
    item = record_annotation(declared.item, records)
    return item and GenericAlias(list, (item,))


def json_schema(declared: Type, records: Records) -> dict[str, Any]:
    """The JSON Schema of a spec's type."""
    if declared.name in records:
        schema: dict[str, Any] = records[declared.name].model_json_schema()
        return schema
    if declared.item:
        items = json_schema(declared.item, records)
        shared = {"$defs": items.pop("$defs")} if "$defs" in items else {}
        return {"type": "array", "items": items, **shared}
    if declared == IMAGE:
        return Image.__get_pydantic_json_schema__()
    names = {"str": "string", "int": "integer", "float": "number", "bool": "boolean", "dict": "object"}
    basic: dict[str, Any] = {}
    if declared.base.name in names:
        basic["type"] = names[declared.base.name]
    if declared.choices:
        basic["enum"] = list(declared.choices)
    return basic


class Header:
    """A tree's inputs, starting values and outputs."""

    def __init__(self, tree: Tree, records: Records) -> None:
        self.name, self.outputs = tree.name, tree.outputs
        self._inputs: dict[str, Converter] = {}
        self._required = {symbol.name for symbol in tree.inputs if symbol.default is None}
        for symbol in tree.inputs:
            convert = converter(symbol.type, records, f"input '{symbol.name}'")
            self._inputs[symbol.name] = or_null(convert) if symbol.default == _NULL else convert

        # Scalars are converted once. Each run gets its own lists and dicts, in place of the None here.
        self._defaults: dict[str, Any] = {}
        self._containers: list[tuple[str, Expr, Converter]] = []
        for symbol in tree.inputs + tree.symbols:
            if symbol.default is not None:
                convert = converter(symbol.type, records, f"'{symbol.name}'")
                self._defaults[symbol.name] = or_null(convert)(symbol.default.value)
                if symbol.default.op != "const":
                    self._containers.append((symbol.name, symbol.default, convert))

    def starting_values(self) -> dict[str, Any]:
        """A new dict of the inputs and symbols that have a starting value."""
        values = self._defaults.copy()
        for name, default, convert in self._containers:
            values[name] = convert(default.to_python())
        return values

    def symbols(self, inputs: Mapping[str, Any] | None, complete: bool) -> dict[str, Any]:
        """The symbols that a run starts with. With `complete`, a missing input raises `InputError`."""
        symbols = self.starting_values() if self._defaults else {}
        if inputs is not None:
            self.write(symbols, inputs)
        if complete and self._required and not self._required <= symbols.keys():
            missing = ", ".join(f"'{name}'" for name in self._inputs if name not in symbols)
            raise self._error(f"missing input {missing}")
        return symbols

    def write(self, symbols: dict[str, Any], inputs: Mapping[str, Any]) -> None:
        """Put inputs into `symbols`, in their declared form. Raises `InputError`."""
        if type(inputs) is not dict and not isinstance(inputs, Mapping):
            raise self._error(f"inputs are a dict from names to values, not {type(inputs).__name__}")
        for name, value in inputs.items():
            if name not in self._inputs:
                raise self._error(f"unknown input '{shorten(name)}'; {suggest(str(name), self._inputs)}")
            try:
                symbols[name] = self._inputs[name](value)
            except InputError as error:
                raise self._error(error.message) from None

    def _error(self, message: str) -> InputError:
        return InputError(f"tree {self.name}: {message}", context={"tree": self.name})
