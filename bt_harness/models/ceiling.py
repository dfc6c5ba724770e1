"""A hard limit on spending: reserve the most that a request can cost, then settle what it did cost."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bt_harness.errors import BudgetError, ConfigurationError
from bt_harness.runtime.usage import Usage

if TYPE_CHECKING:
    import trio

_LIKELY_BYTES_PER_TOKEN = 3


class Ceiling:
    """A hard limit on spending, which any number of models in one process share through `Model.limited`.

    Each request first reserves the most that it can cost, and raises `BudgetError` if there is no room.

    Args:
        tokens: The most tokens, or None for no limit.
        usd: The most dollars, or None for no limit.
        name: The `ceiling` in the context of its `BudgetError`, for code that handles that error itself. Only
            with the default name does the error end a whole job.

    Attributes:
        spent: The `Usage` of what was really sent. Cache hits are not in it, and a request whose cost never
            became known counts at the most that it can have cost. To resume, add the earlier spending to it.

    Raises:
        ConfigurationError: A limit is negative.
    """

    def __init__(self, tokens: int | None = None, usd: float | None = None, name: str = "budget") -> None:
        if not all(limit is None or limit >= 0 for limit in (tokens, usd)):
            raise ConfigurationError("a ceiling in tokens or dollars must not be negative")
        self.tokens, self.usd, self.name = tokens, usd, name
        self.spent = Usage()
        self.spare_tokens, self.spare_usd = 0.0, 0.0
        """Beyond the limits, and set aside for later. A request may count on it for its worst case."""
        # Only the shared loop touches these two.
        self._held: set[Reservation] = set()
        self._settled: trio.Event | None = None

    def __repr__(self) -> str:
        return f"Ceiling(tokens={self.tokens}, usd={self.usd}, spent={self.spent})"

    @property
    def has_limit(self) -> bool:
        """Whether it limits tokens or dollars, and does not only count them."""
        return self.tokens is not None or self.usd is not None

    def _refusal(self, wanted: Reservation) -> str | None:
        """Why `wanted` does not fit beside what is spent and held, or None if it fits."""
        held = [*self._held, wanted]
        tokens, usd = self.spent.tokens or 0, self.spent.usd or 0
        borrowed_tokens = min(self.spare_tokens, sum(each.unlikely_tokens for each in held))
        borrowed_usd = min(self.spare_usd, sum(each.unlikely_usd for each in held))
        more_tokens = sum(each.tokens for each in held) - borrowed_tokens
        more_usd = sum(each.usd or 0 for each in held) - borrowed_usd
        if self.tokens is not None and tokens + more_tokens > self.tokens:
            return f"{wanted.tokens:,} tokens, and {tokens:,} of the budget of {self.tokens:,} are spent"
        if self.usd is not None and usd + more_usd > self.usd:
            return f"${wanted.usd:.4g}, and ${usd:.4g} of the budget of ${self.usd:g} is spent"
        return None

    async def _next_settlement(self) -> None:
        import trio

        if self._settled is None:
            self._settled = trio.Event()
        await self._settled.wait()


@dataclass(eq=False, slots=True)
class Reservation:
    """The most that one open request can cost, held under each of its ceilings until it is settled."""

    ceilings: Sequence[Ceiling]
    output_tokens: int
    tokens: int
    usd: float | None
    unlikely_tokens: int = 0
    """The part of `tokens` that only a prompt of the rarest characters would take."""
    unlikely_usd: float = 0
    limited_by: str | None = None
    """The name of the ceiling that had no room for a longer reply."""

    def settle(self, tokens: int | None, usd: float | None) -> None:
        """Charge what the request cost, in place of what it held."""
        for ceiling in self.ceilings:
            ceiling.spent.add(tokens, usd)
        self.release()

    def release(self) -> None:
        for ceiling in self.ceilings:
            ceiling._held.discard(self)
            if ceiling._settled is not None:
                ceiling._settled.set()
                ceiling._settled = None


async def reserve(
    ceilings: Sequence[Ceiling],
    input_tokens: int,
    wanted: Callable[[], int],
    least: int,
    cost: Callable[[int, int], float | None],
) -> Reservation:
    """Hold room under every ceiling for `wanted()` tokens of output, or as many as fit down to `least`.

    Open requests mostly cost far less than they hold, so this waits for them before it asks for less.
    """

    unlikely = input_tokens - input_tokens // _LIKELY_BYTES_PER_TOKEN

    def holding(output_tokens: int) -> Reservation:
        tokens = input_tokens + output_tokens
        usd = cost(input_tokens, output_tokens)
        return Reservation(ceilings, output_tokens, tokens, usd, unlikely, cost(unlikely, 0) or 0)

    def most_under(ceiling: Ceiling, limit: int) -> int:
        if refusal := ceiling._refusal(holding(least)):
            raise BudgetError(f"the next model call may take {refusal}", context={"ceiling": ceiling.name})
        first_refused = bisect_left(
            range(limit + 1), True, least, key=lambda count: bool(ceiling._refusal(holding(count)))
        )
        return first_refused - 1

    while True:
        reservation = holding(wanted())
        for ceiling in ceilings:
            if not ceiling._held and ceiling._refusal(reservation):
                reservation = holding(most_under(ceiling, reservation.output_tokens))
                reservation.limited_by = ceiling.name
        busy = [ceiling for ceiling in ceilings if ceiling._held and ceiling._refusal(reservation)]
        if not busy:
            break
        await busy[0]._next_settlement()
    for ceiling in ceilings:
        ceiling._held.add(reservation)
    return reservation
