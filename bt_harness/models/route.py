"""The way to one model: its adapter, behind one limiter, one retry layer and one deadline."""

from __future__ import annotations

import math
import threading
import time
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import cached_property, partial
from typing import Any
from weakref import WeakKeyDictionary

from bt_harness.errors import BudgetError, ConfigurationError, HarnessError, ModelError, is_outage
from bt_harness.models.answers import without_reasoning
from bt_harness.models.cache import Store
from bt_harness.models.callbacks import call_back
from bt_harness.models.ceiling import Ceiling, Reservation, reserve
from bt_harness.models.exchange import Adapter, Completion, Reasoning, Request
from bt_harness.models.limiter import UNLIMITED, Limiter, RateLimit, jitter
from bt_harness.models.messages import encodable
from bt_harness.models.prices import Price, Tariff, listed_tariff, listed_window
from bt_harness.models.providers import Endpoint
from bt_harness.models.refusals import about_length, refusal_code
from bt_harness.models.room import LEAST_ROOM, Room
from bt_harness.models.scope import current_scope
from bt_harness.runtime.usage import charged

_FIRST_BACKOFF = 0.5
_LONGEST_BACKOFF = 30
_LONGEST_MESSAGE = 600
_MOST_TOKENS_IN_A_SECOND = 3000

Report = Callable[[int | None, float | None], object]
"""Takes the tokens and dollars of a request that was sent and yields no completion."""

_limiters: WeakKeyDictionary[object, dict[object, Limiter]] = WeakKeyDictionary()


@dataclass(eq=False, kw_only=True)
class Route:
    """The fields are `Model`'s options; `endpoint` is None for an adapter. Async methods share one loop."""

    name: str
    endpoint: Endpoint | None
    create_adapter: Callable[[dict[str, Any]], Adapter] | None
    adapter_config: Mapping[str, Any] = field(repr=False)
    extra_headers: Mapping[str, str] = field(repr=False)
    extra_body: Mapping[str, Any] | None = field(repr=False)
    reasoning: Reasoning | None
    native_tools: bool
    rate_limit: RateLimit | None
    price: Price | None
    max_tokens: int | None
    context_window: int | None
    timeout: float
    retries: int

    def __post_init__(self) -> None:
        self._adapter: Callable[[Request], Awaitable[object]] | None = None
        self._preparing = threading.Lock()
        # The most by which the server has counted more input than was sent, as a hidden prompt makes it.
        self._hidden_tokens = 0
        self._room = Room()
        self.remembered = Store()

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(Route, **{name: getattr(self, name) for name in self.__dataclass_fields__}), ()

    @cached_property
    def tariff(self) -> Tariff | None:
        return self.price or listed_tariff(self.name, self.endpoint)

    @property
    def window(self) -> int | None:
        return self.context_window or self._room.window or listed_window(self.name, self.endpoint)

    async def load_prices(self) -> None:
        """In a thread, since the first time takes most of a second."""
        import trio

        if "tariff" not in vars(self) and not self.price:
            await trio.to_thread.run_sync(lambda: self.tariff, abandon_on_cancel=True)

    def check_price(self, ceiling: Ceiling) -> None:
        if ceiling.usd is not None and self.tariff is None:
            raise ConfigurationError(
                f"a budget in dollars needs the price of {self.name!r}, which is not listed; set a budget in "
                "tokens, or give dollars per million tokens as Model(..., price=Price(input, output)) or "
                f"--price {self.name}=INPUT,OUTPUT",
                code="unknown_price",
            )

    def cost(self, completion: Completion, moment: datetime | None = None) -> float | None:
        """Dollars at `moment`, by default now. None if the price or the tokens are unknown."""
        if self.tariff is None or completion.tokens is None:
            return None
        return self.tariff(completion, moment or datetime.now(UTC))

    async def send(self, request: Request, ceilings: Sequence[Ceiling], report: Report) -> Completion:
        """The model's completion, within the ceilings. Raises `ModelError` or `BudgetError`."""
        import trio

        if self._adapter is None:
            await trio.to_thread.run_sync(self._create_adapter, abandon_on_cancel=True)
        async with self._limiter().slot():
            if request.max_tokens is None and any(ceiling.has_limit for ceiling in ceilings):
                completion = await self._send_with_room(request, ceilings, report)
            else:
                completion, _ = await self._send(request, ceilings, report)
        self._room.note(request, completion)
        return completion

    def _create_adapter(self) -> None:
        with self._preparing:
            if self._adapter is not None:
                return
            if self.endpoint:
                from bt_harness.models.apis.server import ServerAdapter

                self._adapter = ServerAdapter(
                    self.endpoint, self.extra_headers, lambda headers: self._limiter().follow(headers)
                )
            elif self.create_adapter:
                adapter = self.create_adapter({"model": self.name, **self.adapter_config})
                if not callable(adapter):
                    raise ConfigurationError(
                        "create_adapter must return a function from a request to its reply"
                    )
                self._adapter = partial(call_back, adapter)

    async def _send_with_room(
        self, request: Request, ceilings: Sequence[Ceiling], report: Report
    ) -> Completion:
        """Send a request that states no token limit, under a ceiling that needs one.

        We choose the limit, so it must not be why the request fails: it is lowered while the server refuses
        it, and raised once if the reply is cut off.
        """
        wanted = None
        has_grown = False
        while True:
            try:
                completion, reservation = await self._send(request, ceilings, report, wanted)
            except ModelError as error:
                wanted = self._room.after_refusal(error, error.context.get("max_tokens"))
                if wanted is None:
                    raise
                continue
            limit = reservation.output_tokens
            # A reply well short of our limit was cut off by the server's own.
            if not completion.cut_off or (completion.output_tokens or limit) < 0.9 * limit:
                return completion
            if reservation.limited_by:
                report(completion.tokens, self.cost(completion))
                raise BudgetError(
                    f"the reply needs more than the {limit:,} tokens that the budget has room for",
                    context={"ceiling": reservation.limited_by, "text": without_reasoning(completion.text)},
                )
            wanted = self._room.after_cut_off(completion, limit)
            was_shown = request.on_text and completion.text
            if wanted is None or has_grown or was_shown:
                return completion
            report(completion.tokens, self.cost(completion))
            has_grown = True

    async def _send(
        self, request: Request, ceilings: Sequence[Ceiling], report: Report, room: int | None = None
    ) -> tuple[Completion, Reservation]:
        """Send a request, with retries. Its deadline starts when it first leaves, so a queue is no outage."""
        import trio

        limiter = self._limiter()
        deadline = trio.CancelScope()
        failures = 0
        seconds = max(self.timeout, request.timeout or 0)
        replies_at_last_failure = None
        with deadline:
            while True:
                reservation = await self._reserve(request, ceilings, room)
                try:
                    await limiter.pace()
                    left_at = trio.current_time()
                    deadline.deadline = min(deadline.deadline, left_at + seconds)
                    with trio.move_on_after(request.timeout or math.inf):
                        completion = await self._attempt(request, reservation, report)
                        limiter.note_reply()
                        return completion, reservation
                except ModelError as error:
                    is_throttled = error.retryable and error.context.get("status") == 429
                    if is_throttled:
                        limiter.slow_down(left_at)
                    # While other requests get through, being throttled is a queue and no failure.
                    if not is_throttled or replies_at_last_failure in (None, limiter.replies):
                        failures += 1
                    replies_at_last_failure = limiter.replies
                    retry_after = error.context.get("retry_after") or 0
                    wait = max(retry_after, _backoff(failures, is_throttled and not retry_after))
                    in_time = trio.current_time() + wait < deadline.deadline
                    if not error.retryable or error.context.get("streamed") or not in_time:
                        raise
                    limiter.pause(retry_after)
                    if failures > self.retries:
                        raise
                else:
                    message = f"{self.name}: no reply within {request.timeout:g} s"
                    raise ModelError(message, code="timeout", retryable=True)
                finally:
                    reservation.release()
                await trio.sleep(wait)
        raise ModelError(f"{self.name}: no reply within {seconds:g} s", code="outage", retryable=True)

    def _limiter(self) -> Limiter:
        import trio

        server: object
        if self.endpoint:
            server = self.endpoint.host
            limit = self.rate_limit or self.endpoint.rate_limit
        else:
            server = self.create_adapter
            limit = self.rate_limit or UNLIMITED
        limiters = _limiters.setdefault(trio.lowlevel.current_root_task(), {})
        if (server, limit) not in limiters:
            limiters[server, limit] = Limiter(limit)
        return limiters[server, limit]

    async def _reserve(self, request: Request, ceilings: Sequence[Ceiling], room: int | None) -> Reservation:
        if not ceilings:
            return Reservation((), 0, 0, None)
        return await reserve(
            ceilings,
            request.most_input_tokens + self._hidden_tokens,
            lambda: request.max_tokens or room or self._room.wanted(request),
            request.max_tokens or LEAST_ROOM,
            lambda read, written: self.cost(Completion("", read, written)),
        )

    async def _attempt(self, request: Request, reservation: Reservation, report: Report) -> Completion:
        """Try a request once, and settle its reservation however that ends."""
        streamed = False
        moment = datetime.now(UTC)
        began = time.monotonic()

        def on_text(piece: str) -> None:
            nonlocal streamed
            streamed = True
            assert request.on_text
            request.on_text(piece)

        def settle(known: Completion | None) -> None:
            if known and known.tokens is not None:
                reservation.settle(known.tokens, self.cost(known, moment))
                return
            written = reservation.output_tokens
            if request.max_tokens is None:
                # Our own limit is far above most replies, and a few such charges would use up a budget.
                in_time = LEAST_ROOM + int(_MOST_TOKENS_IN_A_SECOND * (time.monotonic() - began))
                written = min(written, known.most_output_tokens if known else in_time)
            most = Completion("", reservation.tokens - reservation.output_tokens, written)
            reservation.settle(most.tokens, self.cost(most, moment))

        limit = request.max_tokens
        if limit is None and any(ceiling.has_limit for ceiling in reservation.ceilings):
            limit = self._room.to_send(request, reservation.output_tokens)
        try:
            completion = await self._call(
                replace(request, max_tokens=limit, on_text=request.on_text and on_text)
            )
        except HarnessError as error:
            billed = error.context.pop("billed", streamed)
            if isinstance(billed, Completion):
                settle(billed)
                report(billed.tokens, self.cost(billed, moment))
            elif billed:
                settle(None)
                # An outage is paid for, yet it is no part of what a spec costs.
                if not error.retryable:
                    report(None, None)
            # Text that a reader has seen cannot be taken back, so such a request is not tried again.
            error.context |= {"streamed": streamed, "max_tokens": limit}
            raise
        except BaseException:
            settle(None)
            report(None, None)
            raise
        settle(completion)
        counted = completion.input_tokens or 0
        self._hidden_tokens = max(self._hidden_tokens, counted - request.most_input_tokens)
        if request.on_text and not streamed and not completion.cut_off:
            request.on_text(completion.text)
        return completion

    async def _call(self, request: Request) -> Completion:
        """Whatever the adapter does comes out as a `Completion`, or as an error with no key in it."""
        assert self._adapter
        # An adapter may ask another model. That is this same request, and must not count again.
        scope_token = current_scope.set(None)
        charged_token = charged.set(())
        try:
            result = await self._adapter(request)
        except ModelError as error:
            failure = error
        except HarnessError:
            raise
        except Exception as error:
            failure = _adapter_error(error)
        else:
            completion = Completion(result) if isinstance(result, str) else result
            if not isinstance(completion, Completion) or not isinstance(completion.text, str):
                raise ConfigurationError(
                    f"an adapter returns text or a Completion, not {type(result).__name__}"
                )
            return replace(completion, text=encodable(completion.text))
        finally:
            current_scope.reset(scope_token)
            charged.reset(charged_token)
        message = f"{self.name}: {self._redacted(failure.message)[:_LONGEST_MESSAGE]}"
        raise ModelError(
            message, code=failure.code, retryable=failure.retryable, context=dict(failure.context)
        )

    def _redacted(self, message: str) -> str:
        """A server's message without the key, and without any long word of a header, which may be a token."""
        key = self.endpoint.key if self.endpoint else self.adapter_config.get("api_key")
        tokens = [word for value in self.extra_headers.values() for word in value.split() if len(word) >= 12]
        for secret in filter(None, [key, *tokens]):
            message = message.replace(secret, "[key]")
        return message


def _adapter_error(error: Exception) -> ModelError:
    message = f"{type(error).__name__}: {error}"
    code = "outage" if is_outage(error) else "adapter"
    context: dict[str, Any] = {"billed": True} if isinstance(error, TimeoutError) else {}
    # The errors of providers' SDKs carry the status.
    if isinstance(status := getattr(error, "status_code", None), int):
        context |= {"status": status} | about_length(status, message)
        if (meant := refusal_code(status, message)) != "bad_request":
            code = meant
    return ModelError(message, code=code, retryable=code == "outage", context=context)


def _backoff(failures: int, is_throttled: bool) -> float:
    """Rates are mostly counted by the minute, so waits for one grow faster."""
    growth = 4 if is_throttled else 2
    return float(min(_FIRST_BACKOFF * growth ** min(failures - 1, 10), _LONGEST_BACKOFF) * jitter(0.5, 1))
