"""What a search has spent, and whether it may spend more."""

from __future__ import annotations

import math
import time
from typing import NamedTuple

from bt_harness.errors import BudgetError
from bt_harness.models import Ceiling
from meta_harness.config import Budget


class Reserve(NamedTuple):
    """What is held back for a later step."""

    evaluations: int = 0
    seconds: float = 0
    tokens: float = 0
    usd: float = 0


class Allowance(NamedTuple):
    """What one job on a worker may spend on models that it calls by itself. None means no limit."""

    tokens: int | None = None
    usd: float | None = None


class Meter:
    """Counts evaluations and seconds against a `Budget`. Its `ceiling` counts tokens and dollars."""

    def __init__(self, budget: Budget) -> None:
        self.budget = budget
        self.ceiling = Ceiling(budget.tokens, budget.usd)
        self.evaluations = 0
        """Those that the search has asked for. This does not depend on workers or on resuming."""
        self.unused = 0
        """Paid for before a resumption, and not asked for again so far."""
        self.cancelled = False
        self._earlier_seconds = 0.0
        self._started: float | None = time.monotonic()
        self._reserve = Reserve()
        self._lent_tokens, self._lent_usd = 0, 0.0

    def hold(self, reserve: Reserve) -> None:
        """From now on the budget ends this much early."""
        self._reserve = reserve
        if self.budget.tokens is not None:
            self.ceiling.tokens = max(0, int(self.budget.tokens - reserve.tokens - self._lent_tokens))
            self.ceiling.spare_tokens = max(0, self.budget.tokens - self._lent_tokens - self.ceiling.tokens)
        if self.budget.usd is not None:
            self.ceiling.usd = max(0, self.budget.usd - reserve.usd - self._lent_usd)
            self.ceiling.spare_usd = max(0, self.budget.usd - self._lent_usd - self.ceiling.usd)

    def take(self, evaluations: int, keep: int = 0) -> None:
        """Count evaluations before they are dispatched. Raises `BudgetError` unless `keep` more would fit."""
        if self._started is None:
            self._started = time.monotonic()
        self.check()
        if evaluations + keep > self.evaluations_left - self.unused:
            raise BudgetError("the budget of evaluations is spent", context={"reason": "evaluations"})
        self.evaluations += evaluations

    def reuse(self, evaluations: int) -> None:
        """Count evaluations that an earlier process paid for."""
        evaluations = min(evaluations, self.unused)
        self.evaluations += evaluations
        self.unused -= evaluations

    def lend(self, share: float) -> Allowance:
        """Set a share of the tokens and dollars that are left aside for a worker, until `settle`."""
        ceiling = self.ceiling
        tokens, usd = self.money
        allowance = Allowance(
            None if ceiling.tokens is None else int(max(0, ceiling.tokens - tokens) * share),
            None if ceiling.usd is None else max(0, ceiling.usd - usd) * share,
        )
        self._note_lent(allowance, 1)
        return allowance

    def settle(self, allowance: Allowance, tokens: int | None = 0, usd: float | None = 0) -> None:
        """Take back an allowance, of which this much was spent."""
        if tokens != 0 or usd != 0:
            self.ceiling.spent.add(tokens, usd)
        self._note_lent(allowance, -1)

    def stop_clock(self, seconds: float) -> None:
        """Show `seconds`, and let no time run out, until the next evaluation that must be paid for."""
        self._earlier_seconds = seconds
        self._started = None

    def check(self) -> None:
        """Raise `BudgetError` if the search was cancelled, or its time is up."""
        if self.cancelled:
            raise BudgetError("the search was cancelled", context={"reason": "cancelled"})
        if self.is_over():
            raise BudgetError("the budget of seconds is spent", context={"reason": "seconds"})

    def is_over(self) -> bool:
        """Whether `check` would raise."""
        return self.cancelled or (self._started is not None and self.seconds_left <= 0)

    def pause(self, seconds: float) -> None:
        """Sleep, unless the search ends first."""
        until = time.monotonic() + seconds
        while (left := until - time.monotonic()) > 0:
            self.check()
            time.sleep(min(left, 0.05))

    def reason_for(self, error: BudgetError) -> str:
        """The name of the budget that an error is about."""
        is_money = self.budget.tokens is None or "$" in str(error)
        return str(error.context.get("reason", "usd" if is_money else "tokens"))

    @property
    def money(self) -> tuple[int, float]:
        """The tokens and dollars spent."""
        return self.ceiling.spent.tokens or 0, self.ceiling.spent.usd or 0

    @property
    def evaluations_left(self) -> float:
        return (self.budget.evaluations or math.inf) - self._reserve.evaluations - self.evaluations

    @property
    def paid(self) -> int:
        """All evaluations of the run, over all its resumptions."""
        return self.evaluations + self.unused

    @property
    def seconds(self) -> float:
        if self._started is None:
            return self._earlier_seconds
        return self._earlier_seconds + time.monotonic() - self._started

    @property
    def seconds_left(self) -> float:
        return (self.budget.seconds or math.inf) - self._reserve.seconds - self.seconds

    @property
    def share_spent(self) -> float:
        """Of the budget that is nearest its end."""
        budget = self.budget
        limits = budget.evaluations, budget.seconds, budget.tokens, budget.usd
        pairs = zip((self.paid, self.seconds, *self.money), limits, strict=True)
        return min(1.0, max((used / limit for used, limit in pairs if limit), default=0.0))

    def _note_lent(self, allowance: Allowance, sign: int) -> None:
        self._lent_tokens += sign * (allowance.tokens or 0)
        self._lent_usd += sign * (allowance.usd or 0)
        self.hold(self._reserve)
