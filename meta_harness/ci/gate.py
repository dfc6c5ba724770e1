"""Scoring a spec file, and deciding whether it may be merged."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from bt_harness import ConfigurationError, HarnessError, InputError, Spec, SpecError, check_spec
from bt_harness.spec import load_spec
from bt_harness.spec.messages import suggest
from meta_harness.ci.baseline import Baseline
from meta_harness.ci.comparison import Comparison, dropped_answers
from meta_harness.ci.limits import Limit
from meta_harness.ci.scoring import COSTS, Scorer, means
from meta_harness.ci.verdict import Miss, Verdict
from meta_harness.datasets.cases import Case, cases_beside, read_cases
from meta_harness.evaluation.metrics import JudgeCheck, Metric, needs_answers

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Gate:
    """The bars that every spec must clear. Without `cases`, each spec takes the file beside it."""

    scorer: Scorer
    cases: Path | None = None
    minimum: float | None = None
    minimize: Sequence[str] = ()
    limits: Mapping[str, Limit] = field(default_factory=dict)

    def judge(self, path: Path, baseline: Baseline | None = None) -> Verdict:
        """Score the spec at `path`, and compare it with `baseline` if there is one.

        What is wrong with this spec or its cases goes into the verdict. What would stop any spec, such as an
        outage or an unknown objective, is raised.
        """
        try:
            spec = load_spec(path)
            check_spec(spec, self.scorer.library)
        except SpecError as error:
            return Verdict(str(path), str(path), valid=False).refuse(error)
        except InputError as error:
            if not path.is_file():
                raise
            problem = str(error).removeprefix(f"{path}: ")
            return Verdict(str(path), str(path), valid=False, problems=[problem], has_bad_input=True)
        try:
            return self._judge_valid(path, spec, baseline)
        except HarnessError as error:
            if not isinstance(error, InputError) and error.code != "replay_miss":
                raise
            verdict = Verdict.of(spec)
            verdict.problems.append(str(error))
            verdict.has_bad_input = isinstance(error, InputError)
            return verdict

    def _judge_valid(self, path: Path, spec: Spec, baseline: Baseline | None) -> Verdict:
        library, file = self.scorer.library, self.cases or cases_beside(path)
        old = baseline.spec if baseline else None
        if old and file and (dropped := dropped_answers(old, spec, file, library)):
            verdict = Verdict.of(spec)
            verdict.problems.append(
                f"worse than {old.file}: it no longer gives '{dropped[0]}', which {file} still asks for; "
                "if that is meant, remove or rename the column too"
            )
            return verdict
        cases = (
            read_cases(file, spec, library, complete=needs_answers(self.scorer.evaluate)) if file else None
        )
        if cases is None and isinstance(self.scorer.evaluate, Metric):
            raise InputError(f"a metric needs cases; give --cases, or add {path.stem}.cases.csv")
        scorer = self.scorer.for_cases(spec, cases)
        named = [*self.minimize, *self.limits]
        verdict = scorer.score(spec, cases, [name for name in COSTS if name in named])
        if not verdict.executed and (stray := path.with_suffix(".csv")).is_file():
            verdict.notes.insert(0, f"if {stray.name} holds its cases, name it {path.stem}.cases.csv")
        lower_is_better = self._lower_is_better(verdict)
        if verdict.cases:
            verdict.objectives = means(verdict.cases, list(verdict.objectives), lower_is_better)
            verdict.wrong = _failed_cases(verdict, spec, cases or [None], scorer, lower_is_better)
        if verdict.problems:
            return verdict
        if verdict.executed or old:
            _refuse_unknown(named, [*verdict.objectives, *COSTS])
        verdict.problems += self._missed_bars(verdict, scorer)
        if cases and not isinstance(scorer.evaluate, JudgeCheck):
            scorer.check_drift(verdict, spec, cases)
        if baseline is None:
            return verdict
        if baseline.problem:
            verdict.problems.append(baseline.problem)
        elif old is None:
            verdict.notes.append(f"not compared, as it is not in {baseline.place}")
        elif baseline.cases and file is None:
            verdict.problems.append(f"its cases are gone; {baseline.place} has {baseline.cases}")
        else:
            Comparison(scorer, lower_is_better, old, spec, file, cases).judge(verdict)
        return verdict

    def _lower_is_better(self, verdict: Verdict) -> set[str]:
        capped = [name for name in self.limits if self._bounds(name, verdict)[0] == -math.inf]
        return {*self.minimize, *capped, *verdict.costs}

    def _bounds(self, name: str, verdict: Verdict) -> tuple[float, float]:
        """One number is a floor for the first objective, unless that is minimized, and else a ceiling."""
        limit = self.limits[name]
        if isinstance(limit, tuple):
            low, high = limit
            return -math.inf if low is None else low, math.inf if high is None else high
        if name == next(iter(verdict.objectives), None) and name not in self.minimize:
            return limit, math.inf
        return -math.inf, limit

    def _missed_bars(self, verdict: Verdict, scorer: Scorer) -> list[str]:
        bars = [(name, *self._bounds(name, verdict)) for name in self.limits]
        first = next(iter(verdict.objectives))
        if self.minimum is not None:
            bars.insert(0, (first, self.minimum, math.inf))
        problems = []
        for name, low, high in bars:
            value = verdict.objectives.get(name)
            called = "the score" if name == first else f"{name} at"
            if value is None:
                problems.append(f"{name} cannot be measured, as the spec has no cases to run")
            elif value < low - _ROUNDING:
                problems.append(f"{called} {value:.6g} is under the bar of {low:g}")
            elif value > high + _ROUNDING:
                problems.append(f"{called} {value:.6g} is over the limit of {high:g}")
            elif scorer.is_bounded or name in verdict.costs:
                continue
            elif verdict.errors and not (low > 0 and high == math.inf and name not in self.minimize):
                # An error is worth zero at most, which counts against a spec only where zero misses the bar.
                count = f"{len(verdict.errors):,} of {len(verdict.cases):,} cases"
                problems.append(f"{count} ended in an error, so '{name}' is not known to meet its bar")
        return problems


def _failed_cases(
    verdict: Verdict, spec: Spec, cases: Sequence[Case | None], scorer: Scorer, minimize: Collection[str]
) -> list[Miss]:
    """Those that raised or scored under 1, worst first. On a scale of the user's own, 1 means nothing."""
    first = next(iter(verdict.objectives))
    scores = [case.objectives.get(first, 0.0) for case in verdict.cases]
    is_a_share = first not in minimize and all(0 <= score <= 1 for score in scores)
    failed = []
    for number, (case, run, score) in enumerate(zip(cases, verdict.cases, scores, strict=True), 1):
        if run.error or (score < 1 and (is_a_share or scorer.tops_at_one)):
            failed.append(Miss.of(number, spec, case, run.error or run.feedback or f"it scored {score:.4g}"))
    return sorted(failed, key=lambda miss: scores[miss.number - 1])


def _refuse_unknown(names: Sequence[str], known: Sequence[str]) -> None:
    for name in names:
        if name not in known:
            raise ConfigurationError(f"there is no objective '{name}'; {suggest(name, known)}")
