"""How a request gets its completion: from the cache, a recording or the server, and on whose account."""

from __future__ import annotations

import os
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Self, TypeVar
from weakref import WeakValueDictionary

from bt_harness.errors import SPOILED_REPLY_CODES, HarnessError, ModelError
from bt_harness.files import cache_directory
from bt_harness.models.cache import CallFile, Recorded, Samples, Store
from bt_harness.models.ceiling import Ceiling
from bt_harness.models.exchange import Completion, Request
from bt_harness.models.messages import text_of
from bt_harness.models.prices import noon
from bt_harness.models.route import Route
from bt_harness.models.scope import ModelScope, current_scope
from bt_harness.runtime.loops import on_shared_loop
from bt_harness.runtime.usage import ModelCall, Usage, add_once, charged

if TYPE_CHECKING:
    import trio

T = TypeVar("T")

_in_flight: WeakValueDictionary[tuple[int, object, str], trio.Lock] = WeakValueDictionary()


@dataclass(frozen=True, slots=True)
class Fetched:
    """A completion with its price. It is `renewable` if it was stored earlier, and may be asked for again."""

    completion: Completion
    usd: float | None
    cached: bool = False
    renewable: bool = False


Fetch = Callable[[Request], Awaitable[Fetched]]


class Fetcher:
    """The private half of `Model`. Its views share the routes, and differ in the other attributes."""

    _routes: dict[str, Route]
    _recording: Recorded | None = None
    _cache: CallFile | None = None
    _samples: Samples | None = None
    _meters: tuple[Usage, ...] = ()
    _ceilings: tuple[Ceiling, ...] = ()

    def _view(self, **changes: Any) -> Self:
        view = object.__new__(type(self))
        view.__dict__ = self.__dict__ | changes
        return view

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
        """A view that also has the scope's ceilings and meters, and its seed, recording and cache."""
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
        """`_fetch`, told to whoever traces the calling node."""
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

        await route.load_prices()
        if key is None:
            completion = await self._send(route, request)
            return Fetched(completion, route.cost(completion))
        store = self._store(route)
        # One cached model may be the adapter of another, with the same key in another store.
        place = getattr(store, "path", id(store))
        async with _in_flight.setdefault((os.getpid(), place, key), trio.Lock()):
            stored = store.get(key)
            completion = stored or store.keep(key, await self._send_for(key, route, request))
        if stored and request.on_text and not stored.cut_off:
            request.on_text(stored.text)
        # Cached views compare specs, so the hour and the provider's own cache must not count.
        usd = route.cost(replace(completion, cached_input_tokens=0, cache_write_tokens=0), noon())
        if stored is None:
            return Fetched(completion, usd)
        return Fetched(completion, usd, cached=True, renewable=not store.is_final(key))

    async def _send(self, route: Route, request: Request) -> Completion:
        ceilings = list(dict.fromkeys(self._ceilings))
        for ceiling in ceilings:
            route.check_price(ceiling)
        return await route.send(request, ceilings, self._report)

    async def _send_for(self, key: str, route: Route, request: Request) -> Completion:
        """The completion for a key that its store lacks. A replay sends nothing."""
        recording = self._recording
        if recording and recording.replays:
            raise recording.refusal(key) or _miss(recording, request)
        try:
            return await self._send(route, request)
        except ModelError as error:
            if recording and error.code in ("refused", "bad_request"):
                recording.keep_refusal(key, error)
            raise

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


def _miss(recording: Recorded, request: Request) -> ModelError:
    lacks = f"{request.model}: {recording.path.name} has no reply to {text_of(request.messages[-1])[:80]!r}"
    if request.tools:
        # The recorded run may have done without them, and then it has the request that follows.
        return ModelError(f"{lacks} with tools", code="no_tools")
    return ModelError(f"{lacks}; record again", code="replay_miss")
