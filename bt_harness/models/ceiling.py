"""A hard limit on spending: reserve the most that a request can cost, then settle what it did cost."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from bt_harness.errors import BudgetError, ConfigurationError
from bt_harness.runtime.usage import Usage

if TYPE_CHECKING:
    import trio


class Ceiling:
    """Tokens and dollars that any number of models in one process share, through `Model.limited`.

    `spent` is what was really sent: cache hits are not in it, and a request whose cost never became
    known counts at its reservation. To resume, add the earlier spending to it. `name` is the `ceiling` in
    the context of its `BudgetError`, for code that handles that error itself: see `is_fatal`.
    """

    def __init__(self, tokens: int | None = None, usd: float | None = None, name: str = "budget") -> None:
        if not all(limit is None or limit >= 0 for limit in (tokens, usd)):
            raise ConfigurationError("a ceiling in tokens or dollars must not be negative")
        self.tokens, self.usd, self.name = tokens, usd, name
        self.spent = Usage()
        # Only the shared loop touches these two.
        self._held: set[Reservation] = set()
        self._settled: trio.Event | None = None

    def __repr__(self) -> str:
        return f"Ceiling(tokens={self.tokens}, usd={self.usd}, spent={self.spent})"

    def _refusal(self, wanted: Reservation) -> str | None:
        held = [*self._held, wanted]
        tokens, usd = self.spent.tokens or 0, self.spent.usd or 0
        if self.tokens is not None and tokens + sum(r.tokens for r in held) > self.tokens:
            return f"{wanted.tokens:,} tokens, and {tokens:,} of the budget of {self.tokens:,} are spent"
        if self.usd is not None and usd + sum(r.usd or 0 for r in held) > self.usd:
            return f"${wanted.usd:.4g}, and ${usd:.4g} of the budget of ${self.usd:g} is spent"
        return None

    async def _next_settlement(self) -> None:
        import trio

        if self._settled is None:
            self._settled = trio.Event()
        await self._settled.wait()


@dataclass(eq=False, slots=True)
class Reservation:
    ceilings: Sequence[Ceiling]
    output_tokens: int
    tokens: int
    usd: float | None
    limited_by: str | None = None
    """The name of the ceiling that had no room for a longer reply."""

    def settle(self, tokens: int | None, usd: float | None) -> None:
        """Charge the real cost, or the whole reservation where that is unknown."""
        for ceiling in self.ceilings:
            ceiling.spent.add(self.tokens if tokens is None else tokens, self.usd if usd is None else usd)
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
    output_limits: Sequence[int],
    cost: Callable[[int, int], float | None],
) -> Reservation:
    """Hold room under every ceiling for the first of `output_limits` that fits.

    Open requests mostly cost far less than they hold, so this waits for them before it asks for less.
    """
    refusal = name = None
    for limit in output_limits:
        wanted = Reservation(ceilings, limit, input_tokens + limit, cost(input_tokens, limit), name)
        while (full := [c for c in ceilings if c._refusal(wanted)]) and all(c._held for c in full):
            await full[0]._next_settlement()
        if not full:
            for ceiling in ceilings:
                ceiling._held.add(wanted)
            return wanted
        refusal, name = full[0]._refusal(wanted), full[0].name
    raise BudgetError(f"the next model call may take {refusal}", context={"ceiling": name})
