"""What a search has spent, and whether it may spend more."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from bt_harness.errors import BudgetError
from bt_harness.models import Ceiling
from meta_harness.config import Budget


@dataclass(frozen=True)
class Reserve:
    """What is held back for a later step."""

    evaluations: int = 0
    seconds: float = 0
    tokens: float = 0
    usd: float = 0


class Meter:
    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.ceiling = Ceiling(budget.tokens, budget.usd)
        self.evaluations = 0
        """Those whose outcomes the search has had. This does not depend on workers or on resuming."""
        self.unused = 0
        """Paid for, before a resumption or ahead of need, and not asked for so far."""
        self.held = 0
        """Set aside for races that are under way on workers."""
        self.announced = budget.evaluations
        """The budget that proposers plan by. A replay sets it to what it was at the time."""
        self.read_tokens: Callable[[], int] = lambda: self.ceiling.spent.tokens or 0
        self.cancelled = False
        self._earlier = 0.0
        self._started: float | None = time.monotonic()
        self.hold(Reserve())

    def hold(self, reserve: Reserve) -> None:
        """From now on the budget ends this much early."""
        budget = self.budget
        self._reserved = reserve.evaluations
        self._last_second = (budget.seconds or math.inf) - reserve.seconds
        if budget.tokens is not None:
            self.ceiling.tokens = max(0, int(budget.tokens - reserve.tokens))
        if budget.usd is not None:
            self.ceiling.usd = max(0, budget.usd - reserve.usd)

    def take(self, evaluations: int) -> None:
        """Reserves evaluations before they are dispatched."""
        self.start_clock()
        self.check()
        if evaluations > self.room:
            raise BudgetError("the budget of evaluations is spent", context={"reason": "evaluations"})
        self.evaluations += evaluations

    @property
    def money(self) -> tuple[float, float]:
        """The tokens and dollars spent."""
        return self.ceiling.spent.tokens or 0, self.ceiling.spent.usd or 0

    def foresee(self, before: tuple[float, float], done: int, to_come: int, advice: str) -> None:
        """Refuses to go on if cases like those since `before` would use up the budget."""
        limits, units = (self.budget.tokens, self.budget.usd), ("{:,.0f} tokens", "${:.3g}")
        for earlier, now, limit, unit in zip(before, self.money, limits, units, strict=True):
            if (
                limit is not None
                and now > earlier
                and (needed := now + (now - earlier) / done * to_come) > limit
            ):
                raise BudgetError(
                    f"judging by {done} cases it would take {unit.format(needed)}, of a budget of "
                    f"{unit.format(limit)}; raise that, or give fewer cases{advice}"
                )

    def use(self, evaluations: int) -> None:
        """Counts evaluations that have been paid for already."""
        self.evaluations += evaluations
        self.unused -= evaluations

    def stop_clock(self, seconds: float) -> None:
        """It shows `seconds`, and no time runs out, until the next evaluation that must be paid for."""
        self._earlier, self._started = seconds, None

    def start_clock(self) -> None:
        if self._started is None:
            self._started = time.monotonic()

    def check(self) -> None:
        if self.is_over():
            reason = "cancelled" if self.cancelled else "seconds"
            message = "the search was cancelled" if self.cancelled else "the budget of seconds is spent"
            raise BudgetError(message, context={"reason": reason})

    def is_over(self) -> bool:
        return self.cancelled or (self._started is not None and self.seconds >= self._last_second)

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, 0.05))

    @property
    def evaluations_left(self) -> float:
        return (self.announced or math.inf) - self._reserved - self.evaluations

    @property
    def paid(self) -> int:
        return self.evaluations + self.unused

    @property
    def room(self) -> float:
        """How many more evaluations may be paid for."""
        return (
            (self.budget.evaluations or math.inf)
            - self._reserved
            - self.evaluations
            - self.unused
            - self.held
        )

    @property
    def seconds(self) -> float:
        return self._earlier + (0 if self._started is None else time.monotonic() - self._started)

    @property
    def share_spent(self) -> float:
        """Of the budget that is nearest its end."""
        spent, budget = self.ceiling.spent, self.budget
        pairs = [
            (self.paid, budget.evaluations),
            (self.seconds, budget.seconds),
            (spent.tokens, budget.tokens),
            (spent.usd, budget.usd),
        ]
        return min(1.0, max(((used or 0) / limit for used, limit in pairs if limit), default=0.0))
