"""When a search whose cases cost tokens should meet more of its training cases."""

from __future__ import annotations

from meta_harness.pool import Pool
from meta_harness.search.candidate import Candidate

FRUITLESS_SPENDING = 4
"""The sample doubles once this many times the price of doubling it has been spent without a gain."""


class Sampler:
    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._since: tuple[Candidate, int] | None = None
        """The best spec, and the tokens that were spent when it became so or the sample last grew."""

    def widen_if_due(self) -> bool:
        """Whether the sample has grown, because it was stale or had nothing more to teach."""
        pool, read_tokens = self._pool, self._pool.runner.meter.read_tokens
        if not pool.spare_cases:
            return False
        spent = read_tokens()
        if self._since is None or self._since[0] is not pool.best:
            self._since = pool.best, spent
        price = sum(outcome.tokens or 0 for member in pool.followed for outcome in member.outcomes)
        if spent - self._since[1] < FRUITLESS_SPENDING * price and not self._hides_weakness():
            return False
        pool.widen()
        self._since = pool.best, read_tokens()
        return True

    def _hides_weakness(self) -> bool:
        """The best spec does as well as any on every case of the sample, though not on validation."""
        scale, best = self._pool.scale, self._pool.best
        lowest_met, lowest_checked = (
            min(scale.oriented(outcome.objectives, 0)[0] for outcome in outcomes)
            for outcomes in (best.outcomes, best.checked_outcomes)
        )
        return lowest_checked < lowest_met == scale.highest[0]
