"""`Model`: what leaves and proposers talk to."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakValueDictionary

from bt_harness.errors import ConfigurationError, InputError, ModelError
from bt_harness.files import cache_directory
from bt_harness.models.answers import Shape, without_reasoning
from bt_harness.models.cache import CallFile, Samples
from bt_harness.models.ceiling import Ceiling
from bt_harness.models.exchange import Adapter, Completion, Message, Reply, Request
from bt_harness.models.limiter import RateLimit
from bt_harness.models.prices import Price, noon
from bt_harness.models.providers import locate, split_name
from bt_harness.models.route import Route, encodable
from bt_harness.runtime.loops import Task, on_shared_loop, refuse_to_block, shared_loop
from bt_harness.runtime.usage import Metered, ModelCall, Usage

if TYPE_CHECKING:
    import trio

T = TypeVar("T")
DEFAULT_MODEL = "deepseek-v4-flash"

_in_flight: WeakValueDictionary[tuple[int, str], trio.Lock] = WeakValueDictionary()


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
        recorded = {"file": str(replay)}
        if replay:
            create_adapter, adapter_config = _replay_miss, recorded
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
            if replay:
                found = replace(found, endpoint=None, create_adapter=_replay_miss, adapter_config=recorded)
            self._routes.setdefault(found.name, found)
        recording = record or replay
        self._recording = CallFile(Path(recording).absolute()) if recording else None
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
        return self if ceiling in self._ceilings else self._view(_ceilings=(*self._ceilings, ceiling))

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
        return await on_shared_loop(lambda: self._answer(route, request, shape))

    async def complete(self, request: Request) -> Completion:
        """Sends a request as it is, and leaves the reply unread. So one model can be another's adapter."""
        route = self._routes[self.name]
        completion, _ = await on_shared_loop(lambda: self._metered(route, request))
        return completion

    async def _answer(self, route: Route, request: Request, shape: Shape | None) -> Reply:
        total, cached, problem = Usage(), True, None
        for _ in ("the answer", "one repair"):
            completion, hit = await self._metered(route, request, total)
            if completion.cut_off:
                raise ModelError(f"{route.name}: the reply was cut off; raise max_tokens", code="cut_off")
            text, cached = without_reasoning(completion.text), cached and hit
            if not text and not shape:
                raise ModelError(f"{route.name}: the reply is empty", code="bad_answer")
            try:
                return Reply(
                    text, shape.read(text) if shape else text, total.tokens, total.usd, route.name, cached
                )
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
            f"{route.name}: the reply {text[:200]!r} does not fit the schema, even after a repair: {problem}",
            code="bad_answer",
        )

    async def _metered(self, route: Route, request: Request, *more: Usage) -> tuple[Completion, bool]:
        await route.prepare()
        completion, hit = await self._complete_watched(route, request)
        # Cached views compare specs, so the hour and the provider's own cache must not count.
        steady = replace(completion, cached_input_tokens=0)
        usd = route.cost(steady, noon()) if self._samples else route.cost(completion)
        self._report(completion.tokens, usd, *more)
        return completion, hit

    async def _complete_watched(self, route: Route, request: Request) -> tuple[Completion, bool]:
        provider = route.endpoint.provider.name if route.endpoint else "adapter"
        call = ModelCall(
            provider, route.endpoint.model if route.endpoint else route.name, request, time.time()
        )
        try:
            call.completion, call.cached = await self._complete(route, request)
            return call.completion, call.cached
        except BaseException as error:
            call.error = error
            raise
        finally:
            call.ended = time.time()
            for usage in self._meters:
                if usage.on_call:
                    usage.on_call(call)

    async def _complete(self, route: Route, request: Request) -> tuple[Completion, bool]:
        """The completion, and whether it came from the cache."""
        import trio

        if self._samples is None:
            return await route.send(request, self._ceilings, self._report), False
        store, origin = self._store(route)
        key = self._samples.key(origin, request)
        async with _in_flight.setdefault((os.getpid(), key), trio.Lock()):
            if completion := store.get(key):
                if request.on_text and not completion.cut_off:
                    request.on_text(completion.text)
                return completion, True
            return store.setdefault(key, await route.send(request, self._ceilings, self._report)), False

    def _store(self, route: Route) -> tuple[CallFile | dict[str, Completion], str]:
        """Where this route's replies are kept, and under which name."""
        if self._recording:
            return self._recording, route.name
        if not route.endpoint:
            # Nothing tells two adapters apart, so they stay out of the cache that all programs share.
            return self._cache or route.remembered, route.name
        origin = f"{route.endpoint.address.rstrip('/')} {route.endpoint.model}"
        return self._cache or CallFile(cache_directory() / "calls.sqlite"), origin

    def _report(self, tokens: int | None, usd: float | None, *more: Usage) -> None:
        for usage in (*self._meters, *more):
            usage.add(tokens, usd)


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
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    rules, turns = [system] if system else [], []
    for message in given:
        role, content = (
            (message.get("role"), message.get("content")) if isinstance(message, dict) else (None, None)
        )
        if role not in ("system", "user", "assistant") or not isinstance(content, str):
            raise InputError(
                f"a message needs a role (system, user or assistant) and text content: {message!r:.100}"
            )
        if role == "system":
            rules.append(content)
        else:
            turns.append({"role": role, "content": encodable(content)})
    if not turns:
        raise InputError("there is no message to answer")
    if shape:
        rules.append(shape.instruction("\n".join(rules + [turn["content"] for turn in turns])))
    return [{"role": "system", "content": encodable("\n\n".join(rules))}, *turns] if rules else turns


def _replay_miss(config: dict[str, Any]) -> Adapter:
    def refuse(request: Request) -> str:
        last = request.messages[-1]["content"]
        raise ModelError(f"{config['file']} has no reply to {last[:80]!r}; record again", code="replay_miss")

    return refuse
