"""One spec's score on some cases, as a search would find it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from bt_harness import Harness
from meta_harness.config import Budget, Trials
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.call import Request
from meta_harness.evaluation.fitness import Objectives, Scale, first_real
from meta_harness.evaluation.scores import Evaluation, Evaluator
from meta_harness.evaluation.service import EvaluationService


@dataclass(frozen=True)
class Measured:
    """A spec's mean `objectives`, and the `outcomes` of its cases, in their order."""

    objectives: Objectives
    outcomes: Sequence[Evaluation]

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the objectives."""
        return self.objectives.labels


def measure(
    harness: Harness, evaluate: Evaluator, cases: Sequence[Any] = (None,), trials: Trials | None = None
) -> Measured:
    """Score one harness as a search would.

    Args:
        harness: What is scored.
        evaluate: A function `(harness, case)`, as for `optimize`.
        cases: One evaluation is made for each.
        trials: The deadline, the concurrency, and the score of a failed case.

    Raises:
        SearchError: An outage did not pass, or every case failed.
    """
    trials = trials or Trials()
    with EvaluationService(evaluate, cases, trials, Meter(Budget())) as service:
        service.start(harness)
        evaluations = service.evaluate(Request(harness, "0"), range(len(cases)))
    scale = Scale(first_real(evaluations, "the spec"), failed_score=trials.failed_score)
    evaluations = [scale.conformed(evaluation, harness.spec.size) for evaluation in evaluations]
    return Measured(scale.fitness(evaluations).objectives, evaluations)
