"""Scoring a spec file, and deciding whether it may be merged."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from bt_harness import (
    ConfigurationError,
    Harness,
    InputError,
    Library,
    Model,
    SearchError,
    Spec,
    SpecError,
    check_spec,
)
from bt_harness.spec import load_spec
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_text
from meta_harness.config import Trials
from meta_harness.datasets.cases import Case, answered_right, cases_beside, read_cases
from meta_harness.evaluation.fitness import dominates_objectives
from meta_harness.evaluation.scores import Evaluation, Evaluator

_ROUNDING = 1e-9


class Miss(NamedTuple):
    """A case that went wrong. `number` counts from 1."""

    number: int
    inputs: dict[str, Any]
    why: str

    def __str__(self) -> str:
        inputs = ", ".join(
            f"{name}={shorten(as_text([value])[1:-1], 100)}" for name, value in self.inputs.items()
        )
        return " ".join(
            f"case {self.number}{f' ({inputs})' * bool(inputs)}: {shorten(self.why, 300)}".split()
        )


@dataclass
class Verdict:
    """`problems` are why it fails, and they point at `file`, `line` and `column`."""

    spec: str
    file: str
    line: int = 1
    column: int = 1
    valid: bool = True
    executed: bool = False
    has_bad_input: bool = False
    objectives: dict[str, float] = field(default_factory=dict)
    outcomes: Sequence[Evaluation] = ()
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    old: Verdict | None = None
    wrong: list[Miss] = field(default_factory=list)
    broke: list[Miss] = field(default_factory=list)
    """The cases on which the old spec did better."""

    @property
    def score(self) -> float:
        return next(iter(self.objectives.values()), 0.0)

    def refuse(self, error: SpecError) -> Verdict:
        self.file, self.line, self.column = error.file, error.line, error.column
        self.problems.append(error.message)
        return self

    def to_json(self) -> dict[str, Any]:
        against = self.old and {
            "spec": self.old.spec,
            "score": self.old.score,
            "objectiveScores": list(self.old.objectives.values()),
            "broke": [
                {"case": miss.number, "inputs": miss.inputs, "feedback": miss.why} for miss in self.broke
            ],
        }
        return {
            "spec": self.spec,
            "valid": self.valid,
            "executed": self.executed,
            "score": self.score,
            "objectiveScores": list(self.objectives.values()),
            "objectiveLabels": list(self.objectives),
            "cases": len(self.outcomes),
            "passed": not self.problems,
            "problems": [f"{self.file}:{self.line}:{self.column}: {problem}" for problem in self.problems],
            "notes": self.notes,
            "against": against,
        }


def miss_of(number: int, spec: Spec, case: Case | None, why: str) -> Miss:
    names = [symbol.name for symbol in spec.entry.inputs]
    return Miss(number, {name: case[name] for name in names if case and name in case}, why)


@dataclass(frozen=True)
class Gate:
    """With neither cases nor an evaluator, a spec gets the structural heuristic and is not run."""

    library: Library
    model: Model | None = None
    cases: Path | None = None
    evaluate: Evaluator | None = None
    minimum: float | None = None
    minimize: Sequence[str] = ()
    trials: Trials = field(default_factory=Trials)

    def judge(self, path: Path, old: Spec | None = None) -> Verdict:
        try:
            spec = load_spec(path)
            check_spec(spec, self.library)
        except SpecError as error:
            return Verdict(str(path), str(path), valid=False).refuse(error)
        except InputError as error:
            if not path.is_file():
                raise
            problem = str(error).removeprefix(f"{path}: ")
            return Verdict(str(path), str(path), valid=False, problems=[problem], has_bad_input=True)
        file = self.cases or cases_beside(path)
        try:
            cases = read_cases(file, spec, self.library, complete=self.evaluate is None) if file else None
        except InputError as error:
            place = spec.entry.source[:2]
            return Verdict(spec.file, spec.file, *place, problems=[str(error)], has_bad_input=True)
        verdict = self._score(spec, cases)
        if not verdict.executed and (stray := path.with_suffix(".csv")).is_file():
            verdict.notes.insert(0, f"if {stray.name} holds its cases, name it {path.stem}.cases.csv")
        if verdict.problems:
            return verdict
        for name in self.minimize if verdict.executed or old else ():
            if name not in verdict.objectives:
                raise ConfigurationError(
                    f"there is no objective '{name}'; {suggest(name, verdict.objectives)}"
                )
        if self.minimum is not None and verdict.score < self.minimum - _ROUNDING:
            verdict.problems.append(f"the score {verdict.score:.6g} is under the bar of {self.minimum:g}")
        if old is not None:
            self._compare(verdict, self._score(old, cases), spec, cases)
        return verdict

    def _score(self, spec: Spec, cases: list[Case] | None) -> Verdict:
        verdict = Verdict(spec.file, spec.file, *spec.entry.source[:2])
        try:
            if cases is None and self.evaluate is None:
                self._score_structure(verdict, spec)
            else:
                self._score_runs(verdict, spec, cases)
        except SpecError as error:
            verdict.refuse(error)
        except SearchError as error:
            if error.code != "every_case_failed":
                raise
            verdict.executed = True
            verdict.problems.append(error.message)
        return verdict

    def _score_structure(self, verdict: Verdict, spec: Spec) -> None:
        from meta_harness.evaluation.heuristic import structural_score

        score = structural_score(spec, self.library)
        verdict.objectives, verdict.notes = dict(score.objectives), score.feedback.splitlines()  # type: ignore[arg-type]

    def _score_runs(self, verdict: Verdict, spec: Spec, cases: list[Case] | None) -> None:
        from meta_harness.evaluation.measuring import measure

        given: Sequence[Case | None] = cases or [None]
        with Harness(spec, self.library, self.model) as harness:
            measured = measure(harness, self.evaluate or answered_right, given, trials=self.trials)
        verdict.executed, verdict.outcomes = True, measured.outcomes
        verdict.objectives = dict(zip(measured.labels, measured.objectives, strict=True))
        for number, (case, outcome) in enumerate(zip(given, measured.outcomes, strict=True), 1):
            if why := outcome.error or (outcome.feedback if self.evaluate is None else ""):
                verdict.wrong.append(miss_of(number, spec, case, why))
        errors = [outcome.error for outcome in measured.outcomes if outcome.objectives is None]
        if errors:
            verdict.notes.append(f"{len(errors):,} of {len(given):,} cases ended in an error: {errors[0]}")
        verdict.problems += [outcome.error for outcome in measured.outcomes if outcome.malformed][:1]

    def _compare(self, new: Verdict, old: Verdict, spec: Spec, cases: list[Case] | None) -> None:
        if old.problems:
            new.notes.append(f"not compared, as {old.spec} cannot be scored: {old.problems[0]}")
            return
        new.old = old
        signs = [-1 if name in self.minimize else 1 for name in new.objectives]

        def is_worse(now: Sequence[float] | None, before: Sequence[float] | None) -> bool:
            if now is None or before is None:
                return now is None and before is not None and (self.evaluate is not None or before[0] > 0)
            oriented = (
                [round(s * v, 9) for s, v in zip(signs, values, strict=False)] for values in (before, now)
            )
            return dominates_objectives(*oriented)

        given: Sequence[Case | None] = cases or [None]
        runs = zip(given, new.outcomes, old.outcomes, strict=False)
        for number, (case, now, before) in enumerate(runs, 1):
            if is_worse(now.objectives, before.objectives):
                why = (
                    now.error
                    or now.feedback
                    or f"{_listed(before.objectives)} became {_listed(now.objectives)}"
                )
                new.broke.append(miss_of(number, spec, case, why))
        if is_worse(list(new.objectives.values()), list(old.objectives.values())):
            changes = [
                f"{name} went from {old.objectives[name]:.6g} to {value:.6g}"
                for name, value in new.objectives.items()
                if old.objectives.get(name, value) != value
            ]
            new.problems.append(f"worse than {old.spec}: {', '.join(changes)}")


def _listed(values: Sequence[float] | None) -> str:
    return ", ".join(f"{value:.4g}" for value in values or ())
