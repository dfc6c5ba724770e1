"""What a search has spent, and whether it may spend more."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass

from bt_harness.errors import BudgetError
from bt_harness.models import Ceiling
from meta_harness.settings import Budget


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
        self.cancelled = False
        self._started = time.monotonic()
        self.hold(Reserve())

    def hold(self, reserve: Reserve) -> None:
        """From now on the budget ends this much early."""
        budget = self.budget
        self._last_evaluation = (budget.evaluations or math.inf) - reserve.evaluations
        self._deadline = self._started + (budget.seconds or math.inf) - reserve.seconds
        if budget.tokens is not None:
            self.ceiling.tokens = max(0, int(budget.tokens - reserve.tokens))
        if budget.usd is not None:
            self.ceiling.usd = max(0, budget.usd - reserve.usd)

    def take(self, evaluations: int) -> None:
        """Reserves evaluations before they are dispatched."""
        self.check()
        if evaluations > self.evaluations_left:
            raise BudgetError("the budget of evaluations is spent", context={"reason": "evaluations"})
        self.evaluations += evaluations

    def check(self) -> None:
        if self.is_over():
            reason = "cancelled" if self.cancelled else "seconds"
            message = "the search was cancelled" if self.cancelled else "the budget of seconds is spent"
            raise BudgetError(message, context={"reason": reason})

    def is_over(self) -> bool:
        return self.cancelled or time.monotonic() >= self._deadline

    def pause(self, seconds: float) -> None:
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, 0.05))

    @property
    def evaluations_left(self) -> float:
        return self._last_evaluation - self.evaluations

    @property
    def seconds(self) -> float:
        return time.monotonic() - self._started

    @property
    def share_spent(self) -> float:
        """Of the budget that is nearest its end."""
        spent, budget = self.ceiling.spent, self.budget
        pairs = [
            (self.evaluations, budget.evaluations),
            (self.seconds, budget.seconds),
            (spent.tokens, budget.tokens),
            (spent.usd, budget.usd),
        ]
        return min(1.0, max(((used or 0) / limit for used, limit in pairs if limit), default=0.0))
