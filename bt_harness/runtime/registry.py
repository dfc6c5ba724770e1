"""The leaves, record types, resource factories and trees that specs may name."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import NoneType
from typing import Any, Protocol, TypeVar, Union, overload

from py_trees.behaviour import Behaviour
from py_trees.common import Status

from bt_harness.errors import ConfigurationError
from bt_harness.runtime.affinity import loop_of, names_used_by
from bt_harness.runtime.annotations import (
    hints_of,
    parameter_of,
    provided_type,
    resource_type,
    result_members,
    spec_type,
)
from bt_harness.runtime.loops import LoopName
from bt_harness.runtime.resources import LIFETIMES, Factory, Lifetime
from bt_harness.spec import Catalog, Parameter, Signature, Spec, load_spec

F = TypeVar("F", bound=Callable[..., Any])
M = TypeVar("M", bound=type)


@dataclass(frozen=True, slots=True, eq=False)
class Leaf:
    """A registered function. `slots` lists its parameters in order: a spec's, or a resource's type."""

    signature: Signature
    function: Callable[..., Any]
    slots: tuple[tuple[inspect.Parameter, Parameter | type], ...]
    loop: LoopName | None
    is_async: bool
    is_stateful: bool
    """A generator or a `Behaviour`: it must be told when it is halted."""
    returns_bool: bool


class Registrar(Protocol):
    """Used bare or with options: `@library.action`, `@library.action(name="go")`."""

    @overload
    def __call__(
        self, function: F, /, *, name: str | None = None, pure: bool = False, loop: LoopName | None = None
    ) -> F: ...
    @overload
    def __call__(
        self, *, name: str | None = None, pure: bool = False, loop: LoopName | None = None
    ) -> Callable[[F], F]: ...


class Registry(Catalog):
    """The leaves, record types, resource factories and trees that specs may name.

    `Library` adds the built-in leaves and plugins to it. The four decorators are used bare or with options,
    as in `@library.action(name="go")`. Each returns the function unchanged, and takes:

    - `name`: what specs call it, by default the function's own name.
    - `pure`: true if it is quick and depends on its arguments alone, so that a search may call it freely.
    - `loop`: `"trio"` or `"asyncio"`, for an async function whose code does not show which it needs.

    They raise `ConfigurationError` if the name is taken, or if a parameter's type cannot be checked.

    Attributes:
        action: Registers a leaf that does something: a function, a generator, an async function or a subclass
            of py_trees' `Behaviour`.
        condition: Registers a leaf that answers true or false.
        composite: Registers a generator whose first parameter takes a list of `Child`.
        decorator: Registers a generator whose first parameter takes one `Child`.
        signatures: The `Signature` of each leaf, composite and decorator, by name.
    """

    def __init__(self) -> None:
        super().__init__()
        self.leaves: dict[str, Leaf] = {}
        self.models: dict[str, Any] = {}
        self.factories: list[Factory] = []
        self.replaceable: set[str] = set()  # Built-in leaves, whose names a user may take over.
        self.action: Registrar = functools.partial(self._register, "action")
        self.condition: Registrar = functools.partial(self._register, "condition")
        self.composite: Registrar = functools.partial(self._register, "composite")
        self.decorator: Registrar = functools.partial(self._register, "decorator")

    def type(self, model: M) -> M:
        """Make a pydantic model a type of symbols. One that stands in a leaf's signature is so already.

        Args:
            model: The class. Specs call it by its own name.

        Returns:
            The class, so that this serves as a decorator.

        Raises:
            ConfigurationError: It is no pydantic model, or another record type has its name.
        """
        if not spec_type(model, self.models).is_record:
            raise ConfigurationError(f"library.type takes a pydantic model, not {model!r}")
        self._describe_records()
        return model

    @overload
    def resource(self, factory: F, /, *, scope: Lifetime = "run") -> F: ...
    @overload
    def resource(self, /, *, scope: Lifetime = "run") -> Callable[[F], F]: ...
    def resource(self, factory: Any = None, /, *, scope: Lifetime = "run") -> Any:
        """Register a factory, which supplies `Res[T]` wherever no object of that type was given.

        Args:
            factory: A class, or a function whose return annotation is the type. It may be async, may take
                `Res[…]` itself, and may be a generator that cleans up after its `yield`.
            scope: How long what it makes is kept: for one `"run"`, `"session"` or `"harness"`.

        Returns:
            The factory, so that this serves as a decorator. With only `scope`, such a decorator.

        Raises:
            ConfigurationError: The scope is unknown, or the function has no return annotation.
        """
        if factory is None:
            return functools.partial(self.resource, scope=scope)
        if scope not in LIFETIMES:
            raise ConfigurationError(f"a resource's scope is 'run', 'session' or 'harness', not {scope!r}")
        if inspect.isclass(factory):
            hints = hints_of(factory.__init__)
            provides = factory
        else:
            hints = hints_of(factory)
            provides = provided_type(hints.pop("return", None))
        if not inspect.isclass(provides) or provides is NoneType:
            raise ConfigurationError(
                f"resource {factory.__name__} needs a return annotation: the type it gives"
            )
        needs = {name: kind for name, hint in hints.items() if (kind := resource_type(hint))}
        self.factories.append(Factory(factory, provides, needs, scope, loop_of(factory)))
        return factory

    def add_spec(self, spec: str | Path | Spec) -> None:
        """Make another spec's trees callable with `call`.

        Args:
            spec: A `Spec`, its text or its path. A string of one line is taken as a path.

        Raises:
            SpecError: The text is not a spec.
            InputError: The file cannot be read.
            ConfigurationError: The library has another tree with the name of its entry tree.
        """
        if isinstance(spec, str) and "\n" not in spec:
            spec = Path(spec)
        loaded = load_spec(spec)
        entry = loaded.entry.name
        if self.specs.get(entry, loaded) != loaded:
            raise ConfigurationError(f"the library already has a tree named {entry}; rename one")
        for tree in loaded.trees:
            self.specs.setdefault(tree.name, loaded)

    def _register(
        self,
        kind: str,
        function: Any = None,
        /,
        *,
        name: str | None = None,
        pure: bool = False,
        loop: LoopName | None = None,
    ) -> Any:
        if function is None:
            return functools.partial(self._register, kind, name=name, pure=pure, loop=loop)
        name = name or getattr(function, "__name__", "<lambda>")
        if not callable(function) or name == "<lambda>":
            raise ConfigurationError(f'library.{kind} takes a function, and name="…" if that has no name')
        is_taken = name in self.leaves and name not in self.replaceable
        if is_taken and not _redefines(function, self.leaves[name].function):
            raise ConfigurationError(f'the library already has a leaf named {name}; pass name="…"')
        self.replaceable.discard(name)
        self.leaves[name] = _describe(kind, name, function, pure, loop, self.models)
        self.signatures[name] = self.leaves[name].signature
        self._describe_records()
        return function

    def _describe_records(self) -> None:
        while names := self.models.keys() - self.records.keys():
            for name in names:
                fields = self.models[name].model_fields.items()
                self.records[name] = {key: spec_type(field.annotation, self.models) for key, field in fields}


def _redefines(new: Any, old: Any) -> bool:
    """Whether `new` is a later definition of `old`, as when a notebook's cell is run again."""
    try:
        is_local = "<" in new.__qualname__
        return not is_local and (new.__module__, new.__qualname__) == (old.__module__, old.__qualname__)
    except AttributeError:  # A partial or a callable object has no such name.
        return False


def _describe(
    kind: str, name: str, function: Any, pure: bool, loop: LoopName | None, models: dict[str, Any]
) -> Leaf:
    """Read a function's signature and annotations. Record types that it names are added to `models`."""
    is_behaviour = inspect.isclass(function) and issubclass(function, Behaviour)
    if inspect.isasyncgenfunction(function):
        raise ConfigurationError(f"{name} is an async generator; make it async or a generator, not both")
    takes_children = kind in ("composite", "decorator") and not is_behaviour
    if takes_children and not inspect.isgeneratorfunction(function):
        raise ConfigurationError(
            f"{kind} {name} must be a generator that runs a child with `yield from child()`"
        )
    hints = hints_of(function.__init__ if is_behaviour else function)
    slots: list[tuple[inspect.Parameter, Parameter | type]] = []
    supplied = ("name", "child", "children") if kind in ("composite", "decorator") else ("name",)
    parameters = list(inspect.signature(function).parameters.values())
    if takes_children:
        parameters = parameters[1:]
    for written in parameters:
        if written.name == "frozen":
            raise ConfigurationError(f"{name} has a parameter named 'frozen', which specs reserve; rename it")
        variadic = written.kind in (written.VAR_POSITIONAL, written.VAR_KEYWORD)
        if not variadic and not (is_behaviour and written.name in supplied):
            hint = hints.get(written.name, Any)
            resource = resource_type(hint)
            try:
                slots.append((written, resource) if resource else parameter_of(written, hint, models))
            except ConfigurationError as error:
                raise ConfigurationError(f"{kind} {name}: {error}") from error

    results = [Status] if is_behaviour else result_members(hints.get("return", Any))
    values = [member for member in results if member not in (Status, NoneType)]
    returns = spec_type(Union[(*values, None)], models)
    is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(function.__call__)
    is_stateful = is_behaviour or inspect.isgeneratorfunction(inspect.unwrap(function))
    says_running = "RUNNING" in names_used_by(function) or (kind == "action" and Status in results)
    signature = Signature(
        kind,
        name,
        tuple(slot for _, slot in slots if isinstance(slot, Parameter)),
        returns if values and kind == "action" else None,
        inspect.cleandoc(function.__doc__ or ""),
        can_fail=kind != "action" or Status in results or Any in results,
        can_run=is_async or is_stateful or says_running,
        pure=pure,
        needs=tuple(slot for _, slot in slots if not isinstance(slot, Parameter)),
    )
    returns_bool = results == [bool] and not is_async and not is_stateful
    if is_async and not loop:
        loop = loop_of(function)
    return Leaf(signature, function, tuple(slots), loop, is_async, is_stateful, returns_bool)
