"""A model for other processes. Its requests travel home, where the key, ceilings, limiter and cache are."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Self

from bt_harness.errors import HarnessError
from bt_harness.models.exchange import Request
from bt_harness.models.fetching import Fetched
from bt_harness.models.model import Model
from bt_harness.models.route import Route
from bt_harness.runtime.usage import Usage


@dataclass(frozen=True)
class RelayedRequest:
    """Asks for the reply to `request` or, with `forget`, that the reply under its key be dropped."""

    request: Request
    cache_key: str | None
    forget: bool = False


@dataclass(frozen=True)
class RelayedReply:
    """`lost` is what was paid for requests that gave no completion."""

    result: Fetched | HarnessError | None
    lost: Usage


class RelayedModel(Model):
    """It can be pickled, and holds no key. Use it `through` a carrier, and `cached` or in a scope."""

    _carry: Callable[[RelayedRequest], Awaitable[RelayedReply]]

    def __init__(self, model: Model) -> None:
        self.name = model.name
        self._origins = {name: model._origin(route) for name, route in model._routes.items()}
        self._routes = {
            name: replace(route, endpoint=None, create_adapter=None, adapter_config={}, extra_headers={})
            for name, route in model._routes.items()
        }

    def through(self, carry: Callable[[RelayedRequest], Awaitable[RelayedReply]]) -> Self:
        return self._view(_carry=carry)

    def _origin(self, route: Route) -> str:
        return self._origins[route.name]

    async def _fetch(self, route: Route, request: Request, key: str | None) -> Fetched:
        reply = await self._carry(RelayedRequest(replace(request, model=route.name, on_text=None), key))
        if reply.lost.calls:
            self._report(reply.lost.tokens, reply.lost.usd)
        if isinstance(reply.result, HarnessError):
            raise reply.result
        assert reply.result
        if request.on_text and not reply.result.completion.cut_off:
            request.on_text(reply.result.completion.text)
        return reply.result

    async def _forget(self, route: Route, key: str) -> None:
        await self._carry(RelayedRequest(Request(route.name, []), key, forget=True))


async def answer_at_home(model: Model, relayed: RelayedRequest) -> RelayedReply:
    """Serve a worker's request with the real model. Call it on the shared loop."""
    lost = Usage()
    route = model._routes[relayed.request.model]
    try:
        if relayed.forget and relayed.cache_key:
            await model._forget(route, relayed.cache_key)
            return RelayedReply(None, lost)
        view = model._view(_meters=(*model._meters, lost))
        fetched = await view._fetch(route, relayed.request, relayed.cache_key)
    except HarnessError as error:
        return RelayedReply(error, lost)
    model._report(fetched.completion.tokens, fetched.usd)
    return RelayedReply(fetched, lost)
