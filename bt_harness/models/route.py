"""The way to one model: its adapter, behind one limiter, one retry layer and one deadline."""

from __future__ import annotations

import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from bt_harness.errors import BudgetError, ConfigurationError, HarnessError, ModelError, is_outage
from bt_harness.models.cache import Store
from bt_harness.models.callbacks import call_back
from bt_harness.models.ceiling import Ceiling, Reservation, reserve
from bt_harness.models.exchange import Adapter, Completion, Request
from bt_harness.models.limiter import UNLIMITED, Limiter, RateLimit, jitter
from bt_harness.models.messages import encodable as encodable
from bt_harness.models.prices import Price, Tariff, listed_tariff
from bt_harness.models.providers import Endpoint
from bt_harness.models.refusals import refusal_code
from bt_harness.models.scope import current_scope
from bt_harness.runtime.usage import charged

# Under a ceiling every request needs a token limit. One that states none gets the first that fits.
_OUTPUT_LIMITS = (8192, 4096, 2048, 1024, 512, 256)
_FIRST_BACKOFF, _LONGEST_BACKOFF = 0.5, 30
_LONGEST_MESSAGE = 600

Report = Callable[[int | None, float | None], object]
"""Takes the tokens and dollars of a request that was sent and yields no completion."""

_limiters: WeakKeyDictionary[object, dict[object, Limiter]] = WeakKeyDictionary()


@dataclass(eq=False)
class Route:
    """`endpoint` is None for a user's adapter. All methods run on one trio loop."""

    name: str
    endpoint: Endpoint | None
    create_adapter: Callable[[dict[str, Any]], Adapter] | None
    adapter_config: Mapping[str, Any] = field(repr=False)
    rate_limit: RateLimit | None
    price: Price | None
    max_tokens: int | None
    timeout: float
    retries: int

    def __post_init__(self) -> None:
        self._adapter: Callable[[Request], Awaitable[object]] | None = None
        self._tariff: Tariff | None = None
        self._preparing = threading.Lock()
        # The most by which the server has counted more input than was sent, as a hidden prompt makes it.
        self._hidden_tokens = 0
        self.remembered = Store()

    def __reduce__(self) -> tuple[Any, ...]:
        return Route, tuple(getattr(self, name) for name in self.__dataclass_fields__)

    async def prepare(self) -> None:
        """Load the SDK and the prices, in a thread since that takes a second or two."""
        import trio

        if self._adapter is None:
            await trio.to_thread.run_sync(self._prepare, abandon_on_cancel=True)

    def _prepare(self) -> None:
        with self._preparing:
            if self._adapter is not None:
                return
            self._tariff = self.price or listed_tariff(self.name, self.endpoint)
            if self.endpoint:
                from bt_harness.models.chat import ChatAdapter

                self._adapter = ChatAdapter(self.endpoint)
            elif self.create_adapter:
                adapter = self.create_adapter({"model": self.name, **self.adapter_config})
                if not callable(adapter):
                    raise ConfigurationError(
                        "create_adapter must return a function from a request to its reply"
                    )
                self._adapter = partial(call_back, adapter)

    def check_price(self, ceiling: Ceiling) -> None:
        if ceiling.usd is None or self._tariff or self.price or listed_tariff(self.name, self.endpoint):
            return
        raise ConfigurationError(
            f"a budget in dollars needs the price of {self.name!r}, which is not listed; set a budget in "
            "tokens, or give dollars per million tokens as Model(..., price=Price(input, output))",
            code="unknown_price",
        )

    def cost(self, completion: Completion, moment: datetime | None = None) -> float | None:
        read, written = completion.input_tokens, completion.output_tokens
        if self._tariff is None or read is None or written is None:
            return None
        return self._tariff(read, written, completion.cached_input_tokens, moment or datetime.now(UTC))

    async def send(self, request: Request, ceilings: Sequence[Ceiling], report: Report) -> Completion:
        """The deadline starts when the request first leaves, so a long queue is not an outage."""
        import trio

        await self.prepare()
        limiter, deadline, attempt = self._limiter(), trio.CancelScope(), 0
        async with limiter.slot():
            with deadline:
                while True:
                    reservation = await self._reserve(request, ceilings)
                    try:
                        await limiter.pace()
                        deadline.deadline = min(deadline.deadline, trio.current_time() + self.timeout)
                        return await self._attempt(request, reservation, report)
                    except ModelError as error:
                        asked = error.context.get("retry_after") or 0
                        wait = max(asked, min(_FIRST_BACKOFF * 2**attempt, _LONGEST_BACKOFF) * jitter(0.5, 1))
                        attempt += 1
                        in_time = trio.current_time() + wait < deadline.deadline
                        if not error.retryable or error.context.get("streamed") or not in_time:
                            raise
                        limiter.pause(asked)
                        if attempt > self.retries:
                            raise
                    finally:
                        reservation.release()
                    await trio.sleep(wait)
        raise ModelError(f"{self.name}: no reply within {self.timeout:g} s", code="outage", retryable=True)

    def _limiter(self) -> Limiter:
        import trio

        limit = self.rate_limit or (self.endpoint.rate_limit if self.endpoint else UNLIMITED)
        limiters = _limiters.setdefault(trio.lowlevel.current_root_task(), {})
        key = (self.endpoint.host if self.endpoint else self.create_adapter), limit
        return limiters.get(key) or limiters.setdefault(key, Limiter(limit))

    async def _reserve(self, request: Request, ceilings: Sequence[Ceiling]) -> Reservation:
        if not ceilings:
            return Reservation((), 0, 0, None)
        return await reserve(
            ceilings,
            request.most_input_tokens + self._hidden_tokens,
            [request.max_tokens] if request.max_tokens else _OUTPUT_LIMITS,
            lambda read, written: self.cost(Completion("", read, written)),
        )

    async def _attempt(self, request: Request, reservation: Reservation, report: Report) -> Completion:
        streamed, moment = False, datetime.now(UTC)

        def on_text(piece: str) -> None:
            nonlocal streamed
            streamed = True
            assert request.on_text
            request.on_text(piece)

        bounded = any(c.tokens is not None or c.usd is not None for c in reservation.ceilings)
        limit = reservation.output_tokens if bounded else request.max_tokens
        try:
            completion = await self._call(
                replace(request, max_tokens=limit, on_text=request.on_text and on_text)
            )
        except HarnessError as error:
            if error.context.pop("billed", streamed):
                reservation.settle(None, None)
                # An outage is paid for, yet it is no part of what a spec costs.
                if not error.retryable:
                    report(None, None)
            # Text that a reader has seen cannot be taken back, so such a request is not tried again.
            error.context["streamed"] = streamed
            raise
        except BaseException:
            reservation.settle(None, None)
            report(None, None)
            raise
        reservation.settle(completion.tokens, self.cost(completion, moment))
        self._hidden_tokens = max(
            self._hidden_tokens, (completion.input_tokens or 0) - request.most_input_tokens
        )
        if completion.cut_off and limit != request.max_tokens:
            report(completion.tokens, self.cost(completion, moment))
            if limit != _OUTPUT_LIMITS[0]:
                raise BudgetError(
                    f"the reply needs more than the {limit:,} tokens that the budget has room for",
                    context={"ceiling": reservation.limited_by or "budget"},
                )
            raise ModelError(
                f"{self.name}: the reply was cut off at {limit:,} tokens; set max_tokens", code="cut_off"
            )
        if request.on_text and not streamed and not completion.cut_off:
            request.on_text(completion.text)
        return completion

    async def _call(self, request: Request) -> Completion:
        """Whatever the adapter does comes out as a `Completion`, or as an error with no key in it."""
        assert self._adapter
        # An adapter may ask another model. That is this same request, and must not count again.
        scope_token, charged_token = current_scope.set(None), charged.set(())
        try:
            result = await self._adapter(request)
        except ModelError as error:
            message, code, retryable, context = error.message, error.code, error.retryable, error.context
        except HarnessError:
            raise
        except Exception as error:
            status = getattr(error, "status_code", None)
            message, code = f"{type(error).__name__}: {error}", "outage" if is_outage(error) else "adapter"
            # The errors of providers' SDKs carry the status.
            if isinstance(status, int) and (meant := refusal_code(status, message)) != "bad_request":
                code = meant
            retryable = code == "outage"
            context = {"billed": True} if isinstance(error, TimeoutError) else {}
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
        if key := (self.endpoint.key if self.endpoint else self.adapter_config.get("api_key")):
            message = message.replace(key, "[key]")
        message = f"{self.name}: {message[:_LONGEST_MESSAGE]}"
        raise ModelError(message, code=code, retryable=retryable, context=dict(context))
