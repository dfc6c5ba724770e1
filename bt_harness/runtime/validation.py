"""The one place where pydantic validates and converts: leaf arguments, symbols, replies and cells."""

from __future__ import annotations

import json
import sys
import types
import typing
from contextlib import suppress
from enum import Enum, EnumType
from functools import cached_property
from typing import Any, get_args, get_origin

from bt_harness.errors import ConfigurationError, InputError
from bt_harness.spec.messages import shorten

_PROBLEMS_SHOWN = 3
_NOT_FOR_JSON = ("needs_python_object", "json_invalid")


class Validator:
    """Converts values to the type `hint`. pydantic is slow to load, so that waits for the first use.

    `what` names the value in errors, as in `'day'`.
    """

    def __init__(self, hint: Any, what: str) -> None:
        self.hint, self._what = hint, what

    def __call__(self, value: Any) -> Any:
        """The value as that type. Raises `InputError`, naming what does not fit."""
        try:
            (converted,) = self._schema.validate_python((value,))
        except ValueError as error:
            return self._as_json(value, error)
        return value if self._needs_no_copy(value, converted) else converted

    def from_json(self, text: str) -> Any:
        """The value that JSON text stands for. Raises `InputError`, naming what does not fit."""
        try:
            return self._schema.validate_json(f"[{text}]")[0]
        except ValueError as error:
            raise self._refusal(error) from None

    def accepts_exactly(self, value: Any) -> bool:
        """Whether the value is of that type as it stands."""
        return bool(self._schema.isinstance_python((value,), strict=True))

    def knows_every_key(self, text: str) -> bool:
        """Whether a JSON value fits, and its records have no key that they would drop."""
        try:
            self._schema.validate_json(f"[{text}]", extra="forbid")
        except ValueError:
            return False
        return True

    def prepare(self) -> None:
        """Raise `ConfigurationError` now if pydantic cannot validate the type."""
        self._schema  # noqa: B018

    def __reduce__(self) -> tuple[Any, ...]:
        return Validator, (self.hint, self._what)

    @cached_property
    def _schema(self) -> Any:
        import pydantic
        from pydantic_core import SchemaError

        # A record may not be given a configuration, but a tuple that holds it may.
        holder: Any = types.GenericAlias(tuple, (_for_pydantic(self.hint),))
        try:
            adapter = pydantic.TypeAdapter(holder, config={"arbitrary_types_allowed": True})
            adapter.rebuild(raise_errors=True)
        except (TypeError, NameError, RuntimeError, SchemaError) as error:
            cause = shorten(str(error).partition("\n\n")[0], 300)
            raise ConfigurationError(f"{self._what} cannot have the type {self._name}: {cause}") from error
        return adapter.validator

    def _as_json(self, value: Any, error: Any) -> Any:
        """Try a refused value again as JSON, where even a strict date is text and a strict set is a list."""
        from pydantic import ValidationError

        try:
            return self._schema.validate_json(json.dumps([value]))[0]
        except ValidationError as refusal:
            # Unless no JSON could stand for the type, this is the error that a writer of JSON can act on.
            if all(problem["type"] not in _NOT_FOR_JSON for problem in refusal.errors()):
                error = refusal
        except (TypeError, ValueError, RecursionError):
            pass  # The value is no JSON, so the first error stands.
        raise self._refusal(error) from None

    def _refusal(self, error: Any) -> InputError:
        details = "; ".join(map(_described, error.errors()[:_PROBLEMS_SHOWN]))
        return InputError(f"{self._what} must be {self._name} ({details})")

    def _needs_no_copy(self, value: Any, converted: Any) -> bool:
        """Whether validation only copied a container. A leaf then gets the original, to change in place."""
        if converted is value or not isinstance(value, list | dict | set):
            return False
        # Arrays that were converted cannot say whether they are equal.
        with suppress(ValueError):
            return self.accepts_exactly(value) and bool(converted == value)
        return False

    @property
    def _name(self) -> str:
        return shorten(_name_of(self.hint), 200)


def _described(problem: Any) -> str:
    # The first part of the path is the tuple that holds the value.
    path = ".".join(map(str, problem["loc"][1:]))
    where = shorten(path or repr(problem["input"]), 60)
    return f"{where}: {shorten(problem['msg'], 200)}"


def _name_of(hint: Any) -> str:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is typing.Annotated:
        return _name_of(arguments[0])
    if origin in (typing.Union, types.UnionType):
        return " | ".join(map(_name_of, arguments))
    if origin and arguments:
        return f"{_name_of(origin)}[{', '.join(map(_name_of, arguments))}]"
    if hint is types.NoneType:
        return "None"
    if hint is Ellipsis:
        return "..."
    return getattr(hint, "__name__", None) or repr(hint)


def _for_pydantic(hint: Any, enclosing: tuple[Any, ...] = ()) -> Any:
    """The hint, with a stand-in for each part that pydantic would refuse, or could not make from JSON."""
    origin, arguments = get_origin(hint), get_args(hint)
    if getattr(origin or hint, "_is_protocol", False):
        return Any
    if typing.is_typeddict(hint) and sys.version_info < (3, 12):
        return dict if hint in enclosing else _backported(hint, (*enclosing, hint))
    if isinstance(hint, EnumType):
        return _taking_names(hint)
    if origin is typing.Literal:
        return _taking_values(hint)
    parts = [_for_pydantic(argument, enclosing) for argument in arguments]
    if all(part is argument for part, argument in zip(parts, arguments, strict=True)):
        return hint
    generic: Any = typing.Union if origin is types.UnionType else origin
    return generic[parts[0] if len(parts) == 1 else tuple(parts)]


def _taking_values(literal: Any) -> Any:
    """A spec writes an enum's member as its value, which pydantic does not look up inside a `Literal`."""
    from pydantic import BeforeValidator

    members = [choice for choice in get_args(literal) if isinstance(choice, Enum)]

    def member_with(value: Any) -> Any:
        return next((member for member in members if member.value == value), value)

    return typing.Annotated[literal, BeforeValidator(member_with)] if members else literal


def _taking_names(enum: Any) -> Any:
    """Where an enum's values are objects that a spec cannot write, it writes the members' names."""
    from pydantic import PlainValidator

    if all(isinstance(member.value, str | int | float) for member in enum):
        return enum

    def member_named(value: Any) -> Any:
        if isinstance(value, enum):
            return value
        if isinstance(value, str) and value in enum.__members__:
            return enum[value]
        raise ValueError(f"the names are {', '.join(enum.__members__)}")

    return typing.Annotated[enum, PlainValidator(member_named)]


def _backported(hint: Any, enclosing: tuple[Any, ...]) -> Any:
    """Before Python 3.12, pydantic takes a `TypedDict` only from typing_extensions."""
    import typing_extensions

    try:
        annotations = typing.get_type_hints(hint, include_extras=True)
    except NameError:
        return dict
    fields = {}
    for name, annotation in annotations.items():
        if get_origin(annotation) not in (typing.Required, typing.NotRequired):
            presence: Any = typing.Required if name in hint.__required_keys__ else typing.NotRequired
            annotation = presence[annotation]
        fields[name] = _for_pydantic(annotation, enclosing)
    make: Any = typing_extensions.TypedDict
    return make(hint.__name__, fields)
