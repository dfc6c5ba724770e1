"""The policy for how many of the training cases are run: all of them, or a sample that grows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol

from meta_harness.evaluation.scores import Evaluation
from meta_harness.search.candidate import Validated
from meta_harness.search.population import Population

FEWEST_FAILURES = 3
"""From fewer, a proposer cannot tell a rule from a case."""


class BatchPolicy(Protocol):
    """Give a function that makes one as `SearchConfig(batches=…)`."""

    def takes_a_sample(self, first: Sequence[Evaluation]) -> bool:
        """Whether to screen on a sample, given the base spec's first evaluations. It takes validation."""

    def should_grow(self, population: Population, best: Validated, tokens: int) -> bool:
        """Whether the sample doubles now. `tokens` is what the search has used, cached replies included."""


class GrowingSample:
    """Samples if cases are measured to cost tokens, and doubles the sample when it has no more to teach."""

    def __init__(self, fruitless_spending: float) -> None:
        self._fruitless_spending = fruitless_spending
        self._stage: tuple[int, int] | None = None
        self._tokens_before = 0

    def takes_a_sample(self, first: Sequence[Evaluation]) -> bool:
        return any(evaluation.all_tokens and evaluation.objectives for evaluation in first)

    def should_grow(self, population: Population, best: Validated, tokens: int) -> bool:
        stage = best.id, len(population.cases)
        if stage != self._stage:
            self._stage, self._tokens_before = stage, tokens
        price = sum(each.all_tokens for member in population.followed for each in member.outcomes)
        if price and tokens - self._tokens_before >= self._fruitless_spending * price:
            return True
        # The sample shows too few of the failures that validation shows there to be.
        scale = population.scale
        highest = scale.highest[0]
        failures = sum(scale.first(each) < highest for each in population.best.outcomes)
        return failures < FEWEST_FAILURES and min(map(scale.first, best.evaluations)) < highest
