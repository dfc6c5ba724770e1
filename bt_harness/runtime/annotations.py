"""Reading Python annotations as spec types, ranges and injections."""

from __future__ import annotations

import collections.abc as abc
import contextlib
import inspect
import sys
import traceback
import types
import typing
from enum import Enum, Flag
from typing import Annotated, Any, Literal, Optional, TypeVar, get_args, get_origin

from py_trees.common import Status

from bt_harness.errors import ConfigurationError
from bt_harness.images import Image
from bt_harness.runtime.ports import Port
from bt_harness.runtime.validation import Validator
from bt_harness.runtime.values import Converter
from bt_harness.spec import Parameter, Range, Type
from bt_harness.spec.types import ANY, BASIC, DICT, FLOAT, IMAGE, INT, choice, list_of

T = TypeVar("T")
_RESOURCE, _TEMPLATE = object(), object()
_NONE = type(None)
_BOUNDS = ("Ge", "Gt", "Le", "Lt", "Interval")
_EARLY_VALIDATORS = ("BeforeValidator", "WrapValidator", "PlainValidator", "Json")

Res = Annotated[T, _RESOURCE]
"""Marks a leaf's parameter as a resource: `world: Res[World]` is not written in the spec.

It gets the first object of that type among the run's resources, the session's and the harness's, or else
what a factory of the library makes.
"""

Template = Annotated[str, _TEMPLATE]
"""Marks a leaf's parameter as a text whose `{symbol}` and `{symbol.field}` holes are filled in.

Only a literal in the spec is filled in, and only once, so braces in a symbol's value stay as they are.
"""


def hints_of(function: Any) -> dict[str, Any]:
    """Annotations as objects, even those that name classes local to the registering function."""
    function = inspect.unwrap(getattr(function, "func", function))
    target = function if inspect.isroutine(function) else function.__call__
    try:
        return typing.get_type_hints(target, include_extras=True)
    except NameError:
        visible: dict[str, Any] = {}
        for frame, _ in traceback.walk_stack(sys._getframe()):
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
        members, notes = [], []
        for inner_members, inner_notes in map(_members, get_args(hint)):
            members += inner_members
            notes += inner_notes
        return members, notes
    return [_NONE if hint is None else hint], []


def resource_type(hint: Any) -> type | None:
    """The `T` of `Res[T]`. None for any other hint."""
    members, notes = _members(hint)
    if not any(note is _RESOURCE for note in notes):
        return None
    kind: type = get_origin(members[0]) or members[0]
    return kind


def spec_type(hint: Any, records: dict[str, Any]) -> Type:
    """The spec's type for a Python annotation. Pydantic models that it meets are added to `records`."""
    members = [member for member in _members(hint)[0] if member not in (_NONE, Status)]
    if members and all(get_origin(member) is Literal for member in members):
        values = [value for member in members for value in get_args(member)]
        return choice(*(value.value if isinstance(value, Enum) else value for value in values))
    if len(members) != 1:
        return FLOAT if set(members) == {int, float} else ANY
    kind = get_origin(members[0]) or members[0]
    if _is_enum(kind):
        return choice(*(member.value for member in kind))
    if kind in (list, abc.Sequence):
        item = _first_argument(members[0])
        # A spec's typed lists hold no null.
        return list_of(ANY if _NONE in _members(item)[0] else spec_type(item, records))
    if kind in (dict, abc.Mapping) or typing.is_typeddict(kind):
        return DICT
    if kind is Image:
        return IMAGE
    if _is_record(kind):
        if records.setdefault(kind.__name__, kind) is not kind:
            raise ConfigurationError(f"two record types are named {kind.__name__}; rename one")
        return Type(kind.__name__)
    return BASIC[kind.__name__] if kind in (str, int, float, bool) else ANY


def parameter_of(
    written: inspect.Parameter, hint: Any, records: dict[str, Any]
) -> tuple[inspect.Parameter, Parameter]:
    """A function's parameter with the default that it is called with, and how a spec sees it.

    Raises `ConfigurationError` if pydantic cannot validate its type.
    """
    written, hint, default_factory = _without_fields(written, hint)
    members, notes = _members(hint)
    required = written.default is written.empty
    default = None if required else written.default
    if (get_origin(members[0]) or members[0]) is Port:
        held = spec_type(_first_argument(members[0]), records)
        return written, Parameter(written.name, held, required, direction="inout")

    # A validator that runs first may take any value.
    takes_anything = any(type(note).__name__ in _EARLY_VALIDATORS for note in notes)
    kind = ANY if takes_anything else spec_type(hint, records)
    nullable = _NONE in members or (not required and default is None)
    bounds = _range(notes) if kind in (INT, FLOAT) else None
    if kind.choices and isinstance(default, Enum):
        default = default.value
    return written, Parameter(
        written.name,
        kind,
        required,
        default,
        bounds,
        template=any(note is _TEMPLATE for note in notes),
        nullable=nullable,
        convert=_conversion(written.name, hint, nullable, is_bounded=bounds is not None),
        default_factory=default_factory,
    )


def _without_fields(written: inspect.Parameter, hint: Any) -> tuple[inspect.Parameter, Any, Any]:
    """Takes pydantic's `Field(…)` apart: its default goes to the parameter, and its limits to the hint."""
    base, *notes = get_args(hint) if get_origin(hint) is Annotated else [hint]
    if _is_field(written.default):
        notes.append(written.default)
        written = written.replace(default=written.empty)
    fields = [note for note in notes if _is_field(note)]
    if not fields:
        return written, hint, None
    default_factory = None
    for field in fields:
        if written.default is written.empty and not field.is_required():
            if field.default_factory_takes_validated_data:
                raise ConfigurationError(f"the default_factory of '{written.name}' must take no arguments")
            default_factory = field.default_factory
            written = written.replace(default=field.get_default(call_default_factory=True))
    if notes := _spread(notes):
        base = Annotated[(base, *notes)]
    return written, base, default_factory


def _conversion(name: str, hint: Any, nullable: bool, is_bounded: bool) -> Converter | None:
    """What turns a spec's value into the leaf's, unless the spec's own types say all that the hint does."""
    if _is_spec_type(hint, may_be_null=True, is_bounded=is_bounded):
        return None
    if _is_enum(hint) and not nullable:
        member_of: Converter = hint  # The spec's type has checked the value, so pydantic need not load.
        return member_of
    validator = Validator(Optional[hint] if nullable else hint, f"'{name}'")  # noqa: UP045
    validator.prepare()
    return validator


def _is_spec_type(hint: Any, may_be_null: bool = False, is_bounded: bool = False) -> bool:
    """Whether a spec's type, with its range, checks all that the hint asks for."""
    members, notes = _members(hint)
    for note in _spread(notes):
        is_remark = note is None or note is _TEMPLATE or isinstance(note, str)
        if not is_remark and not (is_bounded and type(note).__name__ in _BOUNDS):
            return False
    if may_be_null:
        members = [member for member in members if member is not _NONE]
    if all(get_origin(member) is Literal for member in members):
        return not any(isinstance(value, Enum) for member in members for value in get_args(member))
    if len(members) > 1:
        return members in ([int, float], [float, int])
    kind, arguments = get_origin(members[0]) or members[0], get_args(members[0])
    if kind in (list, abc.Sequence):
        return _is_spec_type(_first_argument(members[0]))
    if kind in (dict, abc.Mapping):
        return arguments in ((), (str, Any), (str, object), (Any, Any))
    return kind in (Any, object, str, int, float, bool, Image) or _is_record(kind)


def _first_argument(generic: Any) -> Any:
    arguments = get_args(generic)
    return arguments[0] if arguments else Any


def _is_field(note: Any) -> bool:
    """Whether it is pydantic's `Field(…)`. That goes by name, so that pydantic need not be loaded."""
    return any(base.__name__ == "FieldInfo" for base in type(note).__mro__)


def _spread(notes: list[Any]) -> list[Any]:
    """The notes, with each `Field` replaced by the limits that it holds."""
    spread = []
    for note in notes:
        if _is_field(note):
            spread += note.metadata
        else:
            spread.append(note)
    return spread


def _is_record(kind: Any) -> bool:
    return isinstance(kind, type) and hasattr(kind, "model_validate")


def _is_enum(kind: Any) -> bool:
    """Whether it is an enum whose values a spec can list. A `Flag` has more values than members."""
    if not isinstance(kind, type) or not issubclass(kind, Enum) or issubclass(kind, Flag):
        return False
    value_types = {type(member.value) for member in kind}
    return value_types in ({str}, {int}, {float})


def _range(notes: list[Any]) -> Range | None:
    """The bounds that `Interval`, `Ge`, `Field` and their like set, or None."""
    bounds = {
        side: getattr(note, side)
        for note in _spread(notes)
        for side in ("ge", "gt", "le", "lt")
        if getattr(note, side, None) is not None
    }
    return Range.of(bounds)


def result_members(hint: Any) -> list[Any]:
    """What a leaf may end with, looking through generators and awaitables."""
    origin, arguments = get_origin(hint) or hint, get_args(hint)
    if origin in (abc.Generator, abc.Coroutine, abc.Awaitable, abc.Iterator, abc.Iterable):
        names_its_result = len(arguments) == 3 or (origin is abc.Awaitable and arguments)
        hint = arguments[-1] if names_its_result else Any
    return _members(hint)[0]


def provided_type(hint: Any) -> Any:
    """What a resource factory supplies, looking through generators and context managers."""
    wrappers = (abc.Iterator, abc.Generator, abc.AsyncIterator, abc.AsyncGenerator)
    managers = (contextlib.AbstractContextManager, contextlib.AbstractAsyncContextManager)
    inner = get_args(hint)[0] if get_origin(hint) in wrappers + managers else hint
    return get_origin(inner) or inner
