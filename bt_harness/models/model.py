"""`Model`: what leaves and proposers talk to."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakValueDictionary

from bt_harness.errors import SPOILED_REPLY_CODES, ConfigurationError, HarnessError, InputError, ModelError
from bt_harness.files import cache_directory
from bt_harness.models.answers import Shape, without_reasoning
from bt_harness.models.cache import CallFile, Recorded, Samples, Store
from bt_harness.models.ceiling import Ceiling
from bt_harness.models.exchange import Adapter, Completion, Reply, Request
from bt_harness.models.identity import Identity, changes, identity_of
from bt_harness.models.limiter import RateLimit
from bt_harness.models.messages import Message, conversation, encodable, text_of
from bt_harness.models.prices import Price, noon
from bt_harness.models.providers import locate, split_name
from bt_harness.models.route import Route
from bt_harness.models.scope import ModelScope, current_scope
from bt_harness.runtime.loops import Task, on_shared_loop, refuse_to_block, shared_loop
from bt_harness.runtime.usage import Metered, ModelCall, Usage, add_once, charged

if TYPE_CHECKING:
    import trio

T = TypeVar("T")
DEFAULT_MODEL = "deepseek-v4-flash"

_in_flight: WeakValueDictionary[tuple[int, str], trio.Lock] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Fetched:
    """A completion with its price. It is `renewable` if it was stored earlier, and may be asked for again."""

    completion: Completion
    usd: float | None
    cached: bool = False
    renewable: bool = False


Fetch = Callable[[Request], Awaitable[Fetched]]


class Model(Metered):
    """A language model, usable from any thread and from trio or asyncio.

    `alternatives` are the only other models that `ask(model=...)` and specs may name. `max_tokens` serves
    calls that state none, and `timeout` covers a call with all its `retries`. `record` saves every call to a
    file; `replay` answers from one, offline.
    """

    how_to_supply = "pass model=…"

    def __init__(
        self,
        name: str = DEFAULT_MODEL,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        create_adapter: Callable[[dict[str, Any]], Adapter] | None = None,
        adapter_config: Mapping[str, Any] | None = None,
        alternatives: Iterable[str | Model] = (),
        price: Price | None = None,
        rate_limit: RateLimit | None = None,
        max_tokens: int | None = None,
        timeout: float = 300,
        retries: int = 4,
        record: str | Path | None = None,
        replay: str | Path | None = None,
    ) -> None:
        if not isinstance(name, str) or isinstance(alternatives, str):
            raise ConfigurationError("a model's name is a string, and alternatives are a list of names")
        if not (timeout > 0 and retries >= 0):
            raise ConfigurationError("a model's timeout must be positive, and its retries not negative")
        if replay and (record or not Path(replay).is_file()):
            raise ConfigurationError(f"{replay}: replay takes a file that record wrote in an earlier run")
        scope = current_scope.get()
        if scope and scope._recording and scope._recording.replays:
            # A judge that is made during a replay needs no key either.
            replay, record = replay or record or scope._recording.path, None
        if replay:
            create_adapter = _never_called
        given = {name: value for name, value in [("api_key", api_key), ("base_url", base_url)] if value}

        def route(other: str) -> Route:
            provider, model = split_name(other)
            same_place = provider is split_name(name)[0] or (base_url and model == other)
            access = given if same_place or create_adapter else {}
            endpoint = None if create_adapter else locate(other, **access)
            config = {**access, **(adapter_config or {})}
            limit, own_price = rate_limit if same_place else None, price if other == name else None
            return Route(
                other, endpoint, create_adapter, config, limit, own_price, max_tokens, timeout, retries
            )

        self.name = name
        self._routes = {name: route(name)}
        for other in alternatives:
            found = route(other) if isinstance(other, str) else other._routes[other.name]
            self._routes.setdefault(found.name, found)
        recording = record or replay
        self._recording = Recorded(Path(recording).absolute(), bool(replay)) if recording else None
        self._cache: CallFile | None = None
        self._samples = Samples(0) if recording else None
        self._meters: tuple[Usage, ...] = ()
        self._ceilings: tuple[Ceiling, ...] = ()

    @classmethod
    def usable(cls, name: str = DEFAULT_MODEL, **options: Any) -> bool:
        """Whether `Model(name, **options)` has a key, a server's address or an adapter. Nothing is sent."""
        try:
            cls(name, **options)
        except ConfigurationError:
            return False
        return True

    @property
    def names(self) -> tuple[str, ...]:
        """Every model that may be asked for, this one first."""
        return tuple(self._routes)

    @property
    def identity(self) -> Identity:
        """What decides the replies, as JSON data that is the same in every process and holds no key.

        For each of `names` it has the server or the adapter's code and config, and the settings.
        """
        return {name: identity_of(route) for name, route in self._routes.items()}

    def changes_since(self, identity: Identity) -> list[str]:
        """How this model differs from an earlier `identity`, in words. Empty if it is the same model."""
        return changes(identity, self.identity)

    def __repr__(self) -> str:
        return f"Model({self.name!r})"

    def metered(self, usage: Usage) -> Self:
        return self._view(
            _meters=(*self._meters, usage), _samples=self._samples and self._samples.in_run(usage)
        )

    def limited(self, ceiling: Ceiling) -> Self:
        """A view that raises `BudgetError` rather than send a request that could pass `ceiling`."""
        for route in self._routes.values():
            route.check_price(ceiling)
        return self._view(_ceilings=(*self._ceilings, ceiling))

    def cached(self, seed: int | str = 0, path: str | Path | None = None) -> Self:
        """A view that pays for each request once, keeping replies in `path`, or where they were kept.

        At temperature 0 equal requests share one reply. Otherwise the n-th equal request of a run gets
        the n-th sample of `seed`. A run is whatever the view is metered for next, so add this view last.
        """
        cache = CallFile(Path(path).absolute()) if path else self._cache
        return self._view(_samples=Samples(seed), _cache=cache)

    def _view(self, **changes: Any) -> Self:
        view = object.__new__(type(self))
        view.__dict__ = self.__dict__ | changes
        return view

    async def ask(
        self,
        prompt: str | Sequence[Message],
        *,
        system: str | None = None,
        schema: Any = None,
        temperature: float | None = None,
        max_tokens: int | None = None,
        model: str | None = None,
        on_text: Callable[[str], object] | None = None,
    ) -> Reply:
        """`schema` is a JSON schema or a type; a reply that does not fit it is sent back once.

        `on_text` gets the reply piece by piece, on a background thread, and must not block.
        """
        route = self._routes.get(model or self.name)
        if route is None:
            raise ConfigurationError(
                f"the model {model!r} is not allowed here; use {' or '.join(map(repr, self.names))}, "
                "or add it with Model(..., alternatives=[...])"
            )
        if temperature is not None:
            temperature = max(0, min(temperature, 2))
        max_tokens = route.max_tokens if max_tokens is None else max_tokens
        if max_tokens is not None and max_tokens < 1:
            raise InputError(f"max_tokens must be at least 1, not {max_tokens}")
        shape = schema if schema is None or isinstance(schema, Shape) else Shape(schema)
        messages = _conversation(prompt, system, shape)
        wire_schema = shape.wire_schema if shape else None
        request = Request(route.name, messages, wire_schema, temperature, max_tokens, on_text)
        return await self._exchange(route, lambda fetch: _answer(fetch, request, shape))

    async def complete(self, request: Request) -> Completion:
        """Sends a request as it is, and leaves the reply unread. So one model can be another's adapter."""
        received: list[Completion] = []

        async def receive(fetch: Fetch) -> Completion:
            received.append((await fetch(request)).completion)
            if not received[-1].is_whole:
                raise _Unusable
            return received[-1]

        try:
            return await self._exchange(self._routes[self.name], receive)
        except _Unusable:
            return received[-1]

    async def _exchange(self, route: Route, read: Callable[[Fetch], Awaitable[T]]) -> T:
        """Run `read` on the shared loop, under the caller's scope."""
        scope = current_scope.get()
        view = self._view(_meters=(*charged.get(), *self._meters))
        if scope:
            view = view._within(scope)
        try:
            return await on_shared_loop(lambda: view._read_usable(route, read))
        except HarnessError as error:
            if scope:
                scope._remember(error)
            raise

    def _within(self, scope: ModelScope) -> Self:
        samples = scope._samples
        if samples and (runs := charged.get()):
            samples = samples.in_run(runs[0])
        recording = self._recording or scope._recording
        if recording and not recording.replays and scope._recording and scope._recording.replays:
            recording = Recorded(recording.path, replays=True)
        cache = self._cache
        if not cache and (self._routes is scope._routes or all(r.endpoint for r in self._routes.values())):
            # Adapters are kept by name alone, so two of them must not share a file.
            cache = scope._cache
        return self._view(
            _ceilings=(*self._ceilings, *scope._ceilings),
            _meters=(*scope._meters, *self._meters),
            _samples=samples or self._samples,
            _recording=recording,
            _cache=cache,
        )

    async def _read_usable(
        self, route: Route, read: Callable[[Fetch], Awaitable[T]], again: bool = True
    ) -> T:
        """Replies that `read` cannot use leave the cache. If they came from there, they are asked again."""
        origin = self._origin(route)
        asked: list[tuple[Request, str | None, Fetched]] = []

        async def fetch(request: Request) -> Fetched:
            key = self._samples.key(origin, request) if self._samples else None
            fetched = await self._fetch_watched(route, request, key)
            asked.append((request, key, fetched))
            return fetched

        renew = False
        try:
            return await read(fetch)
        except ModelError as error:
            if error.code not in SPOILED_REPLY_CODES:
                raise
            for _, key, _ in asked:
                if key:
                    await self._forget(route, key)
            renew = again and any(fetched.renewable for _, _, fetched in asked)
            if not renew:
                raise
        finally:
            for _, _, fetched in asked:
                # A stored reply that is replaced is no part of what the run costs.
                if not (renew and fetched.cached):
                    self._report(fetched.completion.tokens, fetched.usd)
        for request, key, _ in asked:
            if self._samples and key:
                self._samples.put_back(origin, request, key)
        return await self._read_usable(route, read, again=False)

    async def _fetch_watched(self, route: Route, request: Request, key: str | None) -> Fetched:
        if route.endpoint:
            call = ModelCall(route.endpoint.provider.name, route.endpoint.model, request, time.time())
        else:
            call = ModelCall("adapter", route.name, request, time.time())
        try:
            fetched = await self._fetch(route, request, key)
            call.completion, call.cached, call.usd = fetched.completion, fetched.cached, fetched.usd
            return fetched
        except BaseException as error:
            call.error = error
            raise
        finally:
            call.ended = time.time()
            # Only the innermost node is told, or nested runs would show the call twice.
            for usage in reversed(self._meters):
                if usage.on_call:
                    usage.on_call(call)
                    break

    async def _fetch(self, route: Route, request: Request, key: str | None) -> Fetched:
        import trio

        await route.prepare()
        if key is None:
            completion = await self._send(route, request)
            return Fetched(completion, route.cost(completion))
        store = self._store(route)
        async with _in_flight.setdefault((os.getpid(), key), trio.Lock()):
            stored = store.get(key)
            completion = stored or store.keep(key, await self._send(route, request))
        if stored and request.on_text and not stored.cut_off:
            request.on_text(stored.text)
        # Cached views compare specs, so the hour and the provider's own cache must not count.
        usd = route.cost(replace(completion, cached_input_tokens=0), noon())
        return Fetched(completion, usd, bool(stored), bool(stored) and not store.is_final(key))

    async def _send(self, route: Route, request: Request) -> Completion:
        ceilings = list(dict.fromkeys(self._ceilings))
        if not (self._recording and self._recording.replays):
            for ceiling in ceilings:
                route.check_price(ceiling)
            return await route.send(request, ceilings, self._report)
        last = text_of(request.messages[-1])
        raise ModelError(
            f"{route.name}: {self._recording.path.name} has no reply to {last[:80]!r}; record again",
            code="replay_miss",
        )

    async def _forget(self, route: Route, key: str) -> None:
        self._store(route).forget(key)

    def _store(self, route: Route) -> Store:
        if self._recording:
            return self._recording
        if not route.endpoint:
            # Nothing tells two adapters apart, so they stay out of the cache that all programs share.
            return self._cache or route.remembered
        return self._cache or CallFile(cache_directory() / "calls.sqlite")

    def _origin(self, route: Route) -> str:
        """The name under which this route's replies are kept."""
        if self._recording or not route.endpoint:
            return route.name
        return f"{route.endpoint.address.rstrip('/')} {route.endpoint.model}"

    def _report(self, tokens: int | None, usd: float | None) -> None:
        add_once(self._meters, tokens, usd)


class _Unusable(ModelError):
    def __init__(self) -> None:
        super().__init__("the reply is empty or cut off", code="bad_answer")


async def _answer(fetch: Fetch, request: Request, shape: Shape | None) -> Reply:
    total, cached, problem, name = Usage(), True, None, request.model
    for _ in ("the answer", "one repair"):
        fetched = await fetch(request)
        total.add(fetched.completion.tokens, fetched.usd)
        if fetched.completion.cut_off:
            raise ModelError(f"{name}: the reply was cut off; raise max_tokens", code="cut_off")
        text, cached = without_reasoning(fetched.completion.text), cached and fetched.cached
        if not text and not shape:
            raise ModelError(f"{name}: the reply is empty", code="bad_answer")
        try:
            return Reply(text, shape.read(text) if shape else text, total.tokens, total.usd, name, cached)
        except ValueError as error:
            problem = error
        repair = [
            {"role": "assistant", "content": text or "(nothing)"},
            {
                "role": "user",
                "content": f"That reply cannot be used: {problem}. Send only the corrected JSON.",
            },
        ]
        request = replace(request, messages=request.messages + repair, on_text=None)
    raise ModelError(
        f"{name}: the reply {text[:200]!r} does not fit the schema, even after a repair: {problem}",
        code="bad_answer",
    )


def blocking(call: Coroutine[Any, Any, T]) -> T:
    """Wait for an async call from synchronous code: `blocking(model.ask("Hello"))`."""
    loop = shared_loop()
    try:
        refuse_to_block(loop)
    except ConfigurationError:
        call.close()
        raise
    return Task(loop, lambda: call).result()


def _conversation(prompt: str | Sequence[Message], system: str | None, shape: Shape | None) -> list[Message]:
    """One system message, first: it is the stable part, which providers' prefix caches reward."""
    rules, turns = conversation(prompt, system)
    if shape:
        rules.append(shape.instruction("\n".join(rules + [text_of(turn) for turn in turns])))
    return [{"role": "system", "content": encodable("\n\n".join(rules))}, *turns] if rules else turns


def _never_called(config: dict[str, Any]) -> Adapter:
    """Stands in for the server during a replay, which sends nothing."""
    return lambda request: ""
