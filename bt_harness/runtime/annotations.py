"""Reading Python annotations as spec types, ranges and injections."""

from __future__ import annotations

import collections.abc as abc
import contextlib
import inspect
import sys
import types
import typing
from enum import Enum, EnumType
from typing import Annotated, Any, Generic, Literal, TypeVar, get_args, get_origin

from py_trees.common import Status

from bt_harness.errors import ConfigurationError
from bt_harness.runtime.sharing import home
from bt_harness.runtime.state import Frame
from bt_harness.runtime.values import Converter
from bt_harness.spec import Parameter, Range, Type
from bt_harness.spec.types import ANY, BASIC, DICT, choice, list_of

T = TypeVar("T")
_RESOURCE, _TEMPLATE = object(), object()
_NONE = type(None)

Res = Annotated[T, _RESOURCE]
"""`world: Res[World]` is injected by type, not written in the spec."""

Template = Annotated[str, _TEMPLATE]
"""A text whose `{symbol}` holes are filled in, once, when the spec gives it as a literal."""


class Port(Generic[T]):
    """A parameter that names a symbol, which the leaf may read and write."""

    def __init__(self, frame: Frame, name: str, convert: Converter) -> None:
        self.name, self._frame, self._convert = name, frame, convert

    def get(self, default: T | None = None) -> T | None:
        value: T | None = self._frame.symbols.get(self.name, default)
        return value

    def set(self, value: T) -> None:
        self._frame.symbols[self.name] = self._convert(value)
        if (memories := self._frame.state.memories) and (key := self._key()) in memories:
            memories[key] += 1

    @property
    def writes(self) -> int:
        """How often any port has written this symbol since that was first asked."""
        return int(self._frame.state.remembered(self._key(), 0))

    def _key(self) -> tuple[int, str]:
        holder, name = home(self._frame.symbols, self.name)
        return id(holder), name


def hints_of(function: Any) -> dict[str, Any]:
    """Annotations as objects, even those that name classes local to the registering function."""
    function = inspect.unwrap(getattr(function, "func", function))
    target = function if inspect.isroutine(function) else function.__call__
    try:
        return typing.get_type_hints(target, include_extras=True)
    except NameError:
        visible: dict[str, Any] = {}
        frame: types.FrameType | None = sys._getframe()
        while frame := frame and frame.f_back:
            if frame.f_globals is getattr(target, "__globals__", None):
                visible = dict(frame.f_locals) | visible
    try:
        return typing.get_type_hints(target, localns=visible, include_extras=True)
    except NameError as error:
        raise ConfigurationError(f"cannot read the annotations of {target.__qualname__}: {error}") from None


def _members(hint: Any) -> tuple[list[Any], list[Any]]:
    """The alternatives of a union, and the notes that `Annotated` puts on any of them."""
    if get_origin(hint) is Annotated:
        members, notes = _members(get_args(hint)[0])
        return members, [*notes, *get_args(hint)[1:]]
    if get_origin(hint) in (typing.Union, types.UnionType):
        parts = [_members(member) for member in get_args(hint)]
        return [m for members, _ in parts for m in members], [n for _, notes in parts for n in notes]
    return [_NONE if hint is None else hint], []


def resource_type(hint: Any) -> type | None:
    members, notes = _members(hint)
    if not any(note is _RESOURCE for note in notes):
        return None
    kind: type = get_origin(members[0]) or members[0]
    return kind


def spec_type(hint: Any, records: dict[str, Any]) -> Type:
    """Pydantic models that it meets are added to `records`."""
    members = [member for member in _members(hint)[0] if member not in (_NONE, Status)]
    if members and all(get_origin(member) is Literal for member in members):
        return choice(*(value for member in members for value in get_args(member)))
    if len(members) != 1:
        return BASIC["float"] if set(members) == {int, float} else ANY
    kind = get_origin(members[0]) or members[0]
    if _is_enum(kind):
        return choice(*(member.value for member in kind))
    if kind in (list, abc.Sequence):
        return list_of(spec_type((*get_args(members[0]), Any)[0], records))
    if kind in (dict, abc.Mapping) or typing.is_typeddict(kind):
        return DICT
    if isinstance(kind, type) and hasattr(kind, "model_validate"):
        if records.setdefault(kind.__name__, kind) is not kind:
            raise ConfigurationError(f"two record types are named {kind.__name__}; rename one")
        return Type(kind.__name__)
    return BASIC[kind.__name__] if kind in (str, int, float, bool) else ANY


def parameter_of(written: inspect.Parameter, hint: Any, records: dict[str, Any]) -> Parameter:
    members, notes = _members(hint)
    required = written.default is written.empty
    default = None if required else written.default
    if (get_origin(members[0]) or members[0]) is Port:
        held = spec_type((*get_args(members[0]), Any)[0], records)
        return Parameter(written.name, held, required, direction="inout")
    template = any(note is _TEMPLATE for note in notes)
    nullable = _NONE in members or (not required and default is None)
    kind, enum = spec_type(hint, records), next(filter(_is_enum, members), None)
    if enum and kind.choices:
        default = default.value if isinstance(default, Enum) else default
        return Parameter(written.name, kind, required, default, nullable=nullable, enum=enum)
    return Parameter(written.name, kind, required, default, _range(notes), "in", template, nullable)


def _is_enum(kind: Any) -> bool:
    """One whose values a spec can write."""
    return isinstance(kind, EnumType) and {type(m.value) for m in list[Any](kind)} in ({str}, {int}, {float})


def _range(notes: list[Any]) -> Range | None:
    """From annotated-types' markers, which pydantic's `Field` holds too."""
    notes = [inner for note in notes for inner in getattr(note, "metadata", [note])]
    bounds = {
        side: getattr(note, side)
        for note in notes
        for side in ("ge", "gt", "le", "lt")
        if getattr(note, side, None) is not None
    }
    low, high = bounds.get("gt", bounds.get("ge")), bounds.get("lt", bounds.get("le"))
    return Range(low, high, "gt" in bounds, "lt" in bounds) if bounds else None


def result_members(hint: Any) -> list[Any]:
    """What a leaf may end with, looking through generators and awaitables."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (abc.Generator, abc.Coroutine, abc.Awaitable, abc.Iterator, abc.Iterable):
        final = len(arguments) == 3 or (origin is abc.Awaitable and arguments)
        return _members(arguments[-1] if final else Any)[0]
    return _members(hint)[0]


def provided_type(hint: Any) -> Any:
    """What a resource factory supplies, looking through generators and context managers."""
    wrappers = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator)
    managers = (contextlib.AbstractContextManager, contextlib.AbstractAsyncContextManager)
    inner = get_args(hint)[0] if get_origin(hint) in wrappers + managers else hint
    return get_origin(inner) or inner
