"""Policies that end a search before its budget does."""

from __future__ import annotations

import math
from typing import NamedTuple, Protocol

from meta_harness.config import Budget, SearchConfig
from meta_harness.evaluation.fitness import Fitness


class Course(NamedTuple):
    """How far a search has come."""

    best: Fitness
    proposals: int
    proposals_at_last_gain: int
    is_sampled: bool
    classifier_has_won: bool = False


class StoppingRule(Protocol):
    """Give a function that makes one as `SearchConfig(stopping=…)`."""

    def reason(self, course: Course) -> str:
        """Why the search should end, or "" if it should go on."""

    def share_done(self, course: Course) -> float:
        """How near it is to that end, from 0 to 1."""


class Patience:
    """Ends after so many proposals without a gain, unless the budget is sure to end the search."""

    def __init__(self, config: SearchConfig, budget: Budget, has_target: bool, is_paid: bool) -> None:
        self._has_target = has_target
        self._proposals: float = config.patience_with_a_target if has_target else config.patience
        if budget.evaluations or budget.seconds:
            self._proposals = math.inf
        elif is_paid and budget.tokens is None and budget.usd is None:
            self._proposals = config.patience_when_paid

    def reason(self, course: Course) -> str:
        scale = course.best.scale
        is_right_or_wrong = (scale.signs, scale.worst, scale.highest) == ((1,), [0], [1])
        # No tokens are spent on beating a spec that is right on every validation case.
        if course.is_sampled and is_right_or_wrong and not self._has_target and course.best.real[0] == 1:
            return "solved"
        if course.classifier_has_won:
            return "fitted"
        if course.proposals - course.proposals_at_last_gain >= self._proposals:
            return "stalled"
        return ""

    def share_done(self, course: Course) -> float:
        return course.proposals / (course.proposals_at_last_gain + self._proposals)


def reaches(fitness: Fitness, target: float | None) -> bool:
    """Whether a spec is within the limits, and its first objective has reached the target."""
    if target is None or fitness.rank[0] < 0:
        return False
    return fitness.means(0)[0] - fitness.scale.signs[0] * target >= -1e-12 * abs(target)
