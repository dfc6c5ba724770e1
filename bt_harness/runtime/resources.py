"""What `Res[T]` resolves to: objects given to a run, session or harness, and then factories."""

from __future__ import annotations

import contextlib
import inspect
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Literal

from bt_harness.errors import ResourceError
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.loops import LoopName, Task, finished, refuse_to_block, shared_loop

Lifetime = Literal["run", "session", "harness"]
LIFETIMES = ("run", "session", "harness")


@dataclass(frozen=True, slots=True, eq=False)
class Factory:
    """A function or class that makes a resource. `needs` has the resources that it takes, by parameter."""

    function: Callable[..., Any]
    provides: type
    needs: dict[str, type]
    lifetime: Lifetime
    loop: LoopName

    @property
    def is_async(self) -> bool:
        plain = inspect.unwrap(self.function)
        asynchronous = inspect.iscoroutinefunction(plain) or inspect.isasyncgenfunction(plain)
        return asynchronous or _only_async(self.provides)


@dataclass(frozen=True, slots=True)
class Need:
    """Who asks for a type, and the loop that it runs on if it is async."""

    leaf: str
    loop: LoopName | None = None


def plainly_supplied(kinds: tuple[type, ...], objects: Sequence[object]) -> dict[type, Any] | None:
    """The object for each needed type, if none has to be opened or made. Otherwise None.

    That is the usual case, and this is many times quicker than `Resources`.
    """
    places = _places(kinds, *map(type, objects))
    if places is None:
        return None
    supplied = {}
    for kind, index in places:
        supplied[kind] = objects[index]
    return supplied


@lru_cache(maxsize=256)
def _places(kinds: tuple[type, ...], *given: type) -> tuple[tuple[type, int], ...] | None:
    """Each needed type, with the index of the first given type that meets it."""
    members = {name for each in given for base in each.__mro__[:-1] for name in vars(base)}
    if "__enter__" in members or "__aenter__" in members:
        return None
    # Mocks and protocols match by what the object holds, which its type does not tell.
    if "__class__" in members or any(getattr(kind, "_is_protocol", False) for kind in kinds):
        return None
    places = []
    for kind in kinds:
        index = next((index for index, each in enumerate(given) if issubclass(each, kind)), None)
        if index is None:
            return None
        places.append((kind, index))
    return tuple(places)


class Resources:
    """One lifetime's resources. Context managers are entered at first use, and exited by `close`."""

    def __init__(
        self,
        lifetime: Lifetime,
        given: Sequence[object],
        factories: Sequence[Factory],
        outer: Resources | None,
        borrowed: Sequence[object] = (),
    ) -> None:
        """`borrowed` objects come after all that were given, and are neither opened nor closed."""
        if not isinstance(given, list | tuple):
            raise ResourceError(f"resources are a list of objects, not {type(given).__name__}")
        self.lifetime = lifetime
        self.given = given
        self.factories = factories
        self.outer = outer
        self.borrowed = borrowed
        self.standing: tuple[object, ...] = (*given, *(outer.standing if outer else ()))
        """What was given to this lifetime and the longer ones, the nearest first."""
        self._values: Sequence[Any] | None = None
        self._made: dict[Factory, Any] = {}
        self._exits: contextlib.ExitStack | None = None
        self._lock = threading.RLock()

    def chain(self) -> Iterator[Resources]:
        """This lifetime, and then the longer ones."""
        scope: Resources | None = self
        while scope:
            yield scope
            scope = scope.outer

    @property
    def may_block(self) -> bool:
        """Whether opening or closing could run users' code."""
        return bool(self.factories) or any(hasattr(type(item), "__enter__") for item in self.standing)

    def check(self, needs: Mapping[type, Need]) -> bool:
        """Report what is missing, opening nothing. Returns whether opening needs a background loop."""
        asynchronous = any(_only_async(type(item)) for item in self.standing)
        given = (*self.standing, *self.borrowed)
        # What a `@contextmanager` gives is not known until it is entered.
        has_unopened = any(isinstance(item, contextlib._GeneratorContextManagerBase) for item in given)
        pending = [(kind, need.leaf, 0) for kind, need in needs.items()]
        for kind, asker, depth in pending:
            if any(_is_a(item, kind) for item in given):
                continue
            factory = self._factory(kind)
            if factory is None:
                if has_unopened:
                    continue
                raise _missing(kind, asker)
            if depth > len(self.factories):
                raise ResourceError(f"the factories behind {kind.__name__} need each other in a circle")
            asynchronous = asynchronous or factory.is_async
            pending += [(inner, factory.function.__name__, depth + 1) for inner in factory.needs.values()]
        return asynchronous

    def open(self, needs: Mapping[type, Need]) -> dict[type, Any]:
        """Enter all that was given, and return the object for each need."""
        for scope in self.chain():
            if scope._values is None:
                scope._opened(next((need for need in needs.values() if need.loop), Need("")))
        return {kind: self._get(kind, need) for kind, need in needs.items()}

    def close(self, error: BaseException | None = None) -> None:
        """`error` reaches the context managers, so that a transaction can roll back."""
        with self._lock:
            exits = self._exits
            self._exits = self._values = None
            self._made = {}
        if exits:
            exits.__exit__(*_exit_arguments(error))

    def _factory(self, kind: type) -> Factory | None:
        return next((f for f in reversed(self.factories) if kind in f.provides.__mro__), None)

    def _get(self, kind: type, need: Need) -> Any:
        for scope in self.chain():
            for given, value in zip(scope.given, scope._opened(need), strict=True):
                if _is_a(value, kind):
                    return value
                if _is_a(given, kind):
                    return given
        for item in self.borrowed:
            if _is_a(item, kind):
                return item
        factory = self._factory(kind)
        if factory is None:
            raise _missing(kind, need.leaf)
        if LIFETIMES.index(factory.lifetime) < LIFETIMES.index(self.lifetime):
            raise ResourceError(
                f"{need.leaf} outlives the {factory.lifetime} resource {kind.__name__} that it needs"
            )
        # A run outside any session is a session of its own.
        home = next((scope for scope in self.chain() if scope.lifetime == factory.lifetime), self)
        return home._make(factory, need)

    def _opened(self, need: Need) -> Sequence[Any]:
        with self._lock:
            if self._values is None:
                self._values = [self._enter(item, need.loop) for item in self.given]
            return self._values

    def _make(self, factory: Factory, need: Need) -> Any:
        with self._lock:
            if factory not in self._made:
                asker = Need(factory.function.__name__, need.loop)
                function = factory.function
                if inspect.isgeneratorfunction(function):
                    function = contextlib.contextmanager(function)
                elif inspect.isasyncgenfunction(function):
                    function = contextlib.asynccontextmanager(function)
                made = function(**{name: self._get(kind, asker) for name, kind in factory.needs.items()})
                loop = need.loop or factory.loop
                if inspect.iscoroutine(made):
                    made = Task(shared_loop(loop), lambda coroutine=made: coroutine).result()  # type: ignore[misc]
                self._made[factory] = self._enter(made, loop)
            return self._made[factory]

    def _enter(self, item: Any, loop: LoopName | None) -> Any:
        if _only_async(type(item)):
            manager = _held_open(item, loop or loop_of(type(item)))
        elif hasattr(type(item), "__enter__"):
            manager = item
        else:
            return item
        self._exits = self._exits or contextlib.ExitStack()
        value = self._exits.enter_context(manager)
        return item if value is None else value


def _exit_arguments(error: BaseException | None) -> tuple[Any, Any, Any]:
    return (None, None, None) if error is None else (type(error), error, error.__traceback__)


def _only_async(kind: type) -> bool:
    return hasattr(kind, "__aenter__") and not hasattr(kind, "__enter__")


def _is_a(item: object, kind: type) -> bool:
    try:
        return isinstance(item, kind)
    except TypeError:
        # A Protocol that is not runtime-checkable matches whatever has its public members.
        return all(hasattr(item, name) for name in vars(kind) if not name.startswith("_"))


def _missing(kind: type, asker: str) -> ResourceError:
    how = getattr(kind, "how_to_supply", "pass one in resources=[…], or add a @library.resource")
    return ResourceError(f"{asker} needs a {kind.__name__}, and there is none; {how}")


@contextlib.contextmanager
def _held_open(manager: Any, loop: LoopName) -> Iterator[Any]:
    """An async context manager must enter and exit in one task, so a task holds it in the background."""
    entered: Future[Any] = Future()
    released: Future[BaseException | None] = Future()

    async def hold() -> None:
        entered.set_result(await manager.__aenter__())
        await finished(released)
        await manager.__aexit__(*_exit_arguments(released.result()))

    refuse_to_block(shared_loop(loop))
    holder = Task(shared_loop(loop), hold)
    wait([entered, holder.outcome], return_when=FIRST_COMPLETED)
    try:
        yield entered.result() if entered.done() else holder.result()
    except BaseException as error:
        released.set_result(error)
        raise
    else:
        released.set_result(None)
    finally:
        holder.result()
