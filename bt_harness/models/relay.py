"""A model for other processes. Its requests travel home, where the key, ceilings, limiter and cache are."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, replace
from typing import Self

from bt_harness.errors import HarnessError
from bt_harness.models.exchange import Completion, Request
from bt_harness.models.model import Model
from bt_harness.models.route import Route
from bt_harness.runtime.usage import Usage


@dataclass(frozen=True)
class Question:
    request: Request
    cache_key: str

    def key(self, origin: str, request: Request) -> str:
        """At home it stands in for the `Samples` of the run that asked."""
        return self.cache_key


@dataclass(frozen=True)
class Answer:
    result: tuple[Completion, bool] | HarnessError
    usage: Usage


class RelayedModel(Model):
    """It can be pickled, and holds no key. Use it `through` a carrier, and `cached`."""

    _carry: Callable[[Question], Awaitable[Answer]]

    def __init__(self, model: Model) -> None:
        self.name = model.name
        self._origins = {name: model._store(route)[1] for name, route in model._routes.items()}
        self._routes = {
            name: replace(route, endpoint=None, create_adapter=None, adapter_config={})
            for name, route in model._routes.items()
        }
        self._recording = self._cache = self._samples = None
        self._meters = self._ceilings = ()

    def through(self, carry: Callable[[Question], Awaitable[Answer]]) -> Self:
        return self._view(_carry=carry)

    async def _metered(self, route: Route, request: Request, *more: Usage) -> tuple[Completion, bool]:
        return await self._view(_meters=(*self._meters, *more))._complete_watched(route, request)

    async def _complete(self, route: Route, request: Request) -> tuple[Completion, bool]:
        assert self._samples
        key = self._samples.key(self._origins[route.name], request)
        answer = await self._carry(Question(replace(request, model=route.name, on_text=None), key))
        if answer.usage.calls:
            self._report(answer.usage.tokens, answer.usage.usd)
        if isinstance(answer.result, HarnessError):
            raise answer.result
        if request.on_text and not answer.result[0].cut_off:
            request.on_text(answer.result[0].text)
        return answer.result


async def answer_at_home(model: Model, question: Question) -> Answer:
    """Runs on the shared loop."""
    usage, request = Usage(), question.request
    try:
        view = model._view(_samples=question)
        return Answer(await view._metered(model._routes[request.model], request, usage), usage)
    except HarnessError as error:
        return Answer(error, usage)
