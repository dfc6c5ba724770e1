"""Running a spec on its cases."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

from bt_harness import ConfigurationError, Harness, HarnessError, Library, Model, Spec, SpecError
from bt_harness.fitted import names_in
from bt_harness.models import Ceiling, ModelScope
from meta_harness.ci.verdict import CaseScore, Verdict
from meta_harness.config import Trials
from meta_harness.datasets.cases import Case, answered_right
from meta_harness.datasets.measurements import AnsweredClosely, evaluator_for
from meta_harness.evaluation.metrics import Metric
from meta_harness.evaluation.scores import Evaluator

COSTS = ("tokens", "usd", "size")
"""Objectives that need no evaluator."""


@dataclass(frozen=True)
class Scorer:
    """With no evaluator, a spec gets the structural heuristic and is not run."""

    library: Library
    model: Model | None = None
    evaluate: Evaluator | None = None
    trials: Trials = field(default_factory=Trials)
    ceiling: Ceiling | None = None
    """Holds every model, for all the specs together."""

    @property
    def tops_at_one(self) -> bool:
        """Whether 1 is a perfect score, as under every evaluator of ours."""
        return self.evaluate is None or self.is_bounded or isinstance(self.evaluate, AnsweredClosely)

    @property
    def is_bounded(self) -> bool:
        """Whether each case scores from 0 to 1. An evaluator of the user's may have any range."""
        return self.evaluate is answered_right or isinstance(self.evaluate, Metric)

    def for_cases(self, spec: Spec, cases: list[Case] | None) -> Scorer:
        """With the evaluator that suits these cases, unless the user named one."""
        if isinstance(self.evaluate, Metric):
            self.evaluate.metrics_for(spec.entry)  # An output that is misspelled is no fault of the cases.
        if self.evaluate is None and cases is not None:
            return replace(self, evaluate=evaluator_for(spec.entry, cases))
        return self

    def score(self, spec: Spec, cases: list[Case] | None, costs: Collection[str] = ()) -> Verdict:
        """Measures the `costs` too. A spec that cannot be scored gets a problem; a replay miss is raised."""
        verdict = Verdict.of(spec)
        try:
            if self.evaluate is None:
                self._score_structure(verdict, spec, costs)
            else:
                self._score_runs(verdict, spec, cases or [None], costs)
        except SpecError as error:
            verdict.refuse(error)
        except HarnessError as error:
            if error.code not in ("every_case_failed", "missing_file", "damaged_file"):
                raise
            verdict.executed = True
            verdict.problems.append(error.message)
        return verdict

    def check_drift(self, verdict: Verdict, spec: Spec, cases: Sequence[Case]) -> None:
        """A distilled stage fails if it no longer agrees with the answers as often as was certified."""
        if not names_in(spec):
            return
        from meta_harness.distillation.drift import check_agreement

        with ModelScope(self.ceiling, like=self.model), Harness(spec, self.library, self.model) as harness:
            for agreement in check_agreement(harness, cases):
                if agreement.has_drifted:
                    verdict.problems.append(str(agreement))
                else:
                    verdict.notes.append(str(agreement))

    def _score_structure(self, verdict: Verdict, spec: Spec, costs: Collection[str]) -> None:
        from meta_harness.evaluation.heuristic import structural_score

        score = structural_score(spec, self.library)
        verdict.objectives = dict(score.objectives)  # type: ignore[arg-type]
        verdict.notes = score.feedback.splitlines()
        if "size" in costs:
            verdict.objectives["size"] = spec.size
            verdict.costs = ["size"]

    def _score_runs(
        self, verdict: Verdict, spec: Spec, cases: Sequence[Case | None], costs: Collection[str]
    ) -> None:
        from meta_harness import measure

        assert self.evaluate is not None
        scope = ModelScope(self.ceiling, like=self.model)
        try:
            with scope, Harness(spec, self.library, self.model) as harness:
                measured = measure(harness, self.evaluate, cases, trials=self.trials)
        finally:
            if scope.error:  # An evaluator may have caught it.
                raise scope.error
        labels = measured.labels
        verdict.executed = True
        verdict.costs = [name for name in costs if name not in labels]
        scores = []
        for outcome in measured.outcomes:
            objectives = dict(zip(labels, outcome.objectives or (), strict=False))
            spent = {"tokens": outcome.tokens, "usd": outcome.usd, "size": spec.size}
            for name in verdict.costs:
                objectives[name] = _known(name, spent[name])
            scores.append(CaseScore(objectives, outcome.error, outcome.feedback))
        verdict.cases = scores
        verdict.objectives = means(scores, [*labels, *verdict.costs])
        if errors := verdict.errors:
            verdict.notes.append(f"{len(errors):,} of {len(cases):,} cases ended in an error: {errors[0]}")
        verdict.problems += [outcome.error for outcome in measured.outcomes if outcome.malformed][:1]


def means(
    cases: Sequence[CaseScore], names: Sequence[str], minimize: Collection[str] = ()
) -> dict[str, float]:
    """A case with no score counts as the worst of the others, or as zero if that is worse."""
    averages = {}
    for name in names:
        values = [case.objectives.get(name, 0.0) for case in cases]
        worst = max(values) if name in minimize else min(values)
        averages[name] = math.fsum(case.objectives.get(name, worst) for case in cases) / len(cases)
    return averages


def _known(name: str, amount: float | None) -> float:
    if amount is None:
        why = "has no known price" if name == "usd" else "reports no usage"
        raise ConfigurationError(f"{name} cannot be measured: the model {why}")
    return amount
