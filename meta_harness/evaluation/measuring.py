"""One spec's score on some cases, as a search would find it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bt_harness import Harness
from bt_harness.errors import SearchError
from meta_harness.config import Budget, Trials
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.fitness import Objectives, Scale
from meta_harness.evaluation.runner import Runner, Sitting
from meta_harness.evaluation.scores import Evaluation, Evaluator


@dataclass(frozen=True)
class Measured:
    objectives: Objectives
    outcomes: Sequence[Evaluation]

    @property
    def labels(self) -> tuple[str, ...]:
        return self.objectives.labels


def measure(
    harness: Harness, evaluate: Evaluator, cases: Sequence[Any] = (None,), trials: Trials | None = None
) -> Measured:
    """Raises `SearchError` after a lasting outage, or if every case fails."""
    runner = Runner(evaluate, trials or Trials(), Meter(Budget()))
    with runner.watchdog:
        outcomes = runner.run(Sitting.of(harness), cases)
    scale = Scale(first_real(outcomes, "the spec"), failed_score=runner.trials.failed_score)
    for outcome in outcomes:
        scale.conform(outcome, harness.spec.size)
    return Measured(scale.fitness(outcomes).objectives, outcomes)


def first_real(outcomes: Sequence[Evaluation], whose: str) -> Evaluation:
    for outcome in outcomes:
        if outcome.objectives:
            return outcome
    why = outcomes[0].error if outcomes else "there are none"
    raise SearchError(f"every case of {whose} failed: {why}", code="every_case_failed")
