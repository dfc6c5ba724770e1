"""One spec's score on some cases, as a search would find it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from bt_harness import ConfigurationError, Harness
from meta_harness.config import Budget, Trials
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.call import Request
from meta_harness.evaluation.case_lists import cases_from
from meta_harness.evaluation.fitness import Objectives, Scale, first_real
from meta_harness.evaluation.scores import Evaluation, Evaluator
from meta_harness.evaluation.service import EvaluationService


@dataclass(frozen=True)
class Measured:
    """What `measure` found.

    Attributes:
        objectives: The spec's mean objectives, by position or by name.
        outcomes: One for each case, in order, with its `objectives` (None if it failed), `feedback`, `error`,
            `tokens` and `usd`.
    """

    objectives: Objectives
    outcomes: Sequence[Evaluation]

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of the objectives."""
        return self.objectives.labels


def measure(
    harness: Harness, evaluate: Evaluator, cases: Iterable[Any] = (None,), trials: Trials | None = None
) -> Measured:
    """Score one harness on some cases, as a search would.

    Args:
        harness: What is scored.
        evaluate: A function `(harness, case)`, as for `optimize`.
        cases: Any objects that `evaluate` takes, or a DataFrame. One evaluation is made for each.
        trials: The deadline, the concurrency, and the score of a failed case.

    Returns:
        The mean objectives, and the outcome of each case.

    Raises:
        ConfigurationError: `harness` is not a `Harness`, or `evaluate` is no function.
        InputError: `cases` is empty, or is no list.
        SearchError: An outage did not pass, or every case failed.
    """
    if not isinstance(harness, Harness):
        raise ConfigurationError(f"measure takes a Harness, as in Harness(spec), not {harness!r:.60}")
    cases = cases_from("cases", cases) or (None,)
    trials = trials or Trials()
    with EvaluationService(evaluate, cases, trials, Meter(Budget())) as service:
        service.start(harness)
        evaluations = service.evaluate(Request(harness, "0"), range(len(cases)))
    scale = Scale(first_real(evaluations, "the spec"), failed_score=trials.failed_score)
    evaluations = [scale.conformed(evaluation, harness.spec.size) for evaluation in evaluations]
    return Measured(scale.fitness(evaluations).objectives, evaluations)
