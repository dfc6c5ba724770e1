"""What the gate found out about one spec."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from bt_harness import Spec, SpecError
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text


class Miss(NamedTuple):
    """A case that went wrong. `number` counts from 1."""

    number: int
    inputs: dict[str, Any]
    why: str

    @classmethod
    def of(cls, number: int, spec: Spec, case: dict[str, Any] | None, why: str) -> Miss:
        names = [symbol.name for symbol in spec.entry.inputs]
        return cls(number, {name: case[name] for name in names if case and name in case}, why)

    def __str__(self) -> str:
        heading = f"case {self.number}"
        if self.inputs:
            shown = [f"{name}={shorten(as_text([value])[1:-1], 100)}" for name, value in self.inputs.items()]
            heading += f" ({', '.join(shown)})"
        return " ".join(f"{heading}: {shorten(self.why, 300)}".split())

    def to_json(self) -> dict[str, Any]:
        return {"case": self.number, "inputs": self.inputs, "feedback": self.why}


class CaseScore(NamedTuple):
    """One spec on one case. `objectives` lacks the evaluator's own if it gave none."""

    objectives: dict[str, float]
    error: str = ""
    feedback: str = ""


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
    costs: list[str] = field(default_factory=list)
    """Those of the objectives that were measured here, and not given by the evaluator."""
    cases: Sequence[CaseScore] = ()
    problems: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    old: Verdict | None = None
    wrong: list[Miss] = field(default_factory=list)
    broke: list[Miss] = field(default_factory=list)
    """The cases on which the old spec did better."""

    @classmethod
    def of(cls, spec: Spec) -> Verdict:
        """An empty verdict, which points at the spec's entry tree."""
        return cls(spec.file, spec.file, spec.entry.source.line, spec.entry.source.column)

    @property
    def score(self) -> float:
        return next(iter(self.objectives.values()), 0.0)

    @property
    def errors(self) -> list[str]:
        return [case.error for case in self.cases if case.error]

    def refuse(self, error: SpecError) -> Verdict:
        self.file, self.line, self.column = error.file, error.line, error.column
        self.problems.append(error.message)
        return self

    def to_json(self) -> dict[str, Any]:
        against = None
        if self.old is not None:
            against = {
                "spec": self.old.spec,
                "score": self.old.score,
                "objectiveScores": list(self.old.objectives.values()),
                "broke": [miss.to_json() for miss in self.broke],
            }
        return {
            "spec": self.spec,
            "valid": self.valid,
            "executed": self.executed,
            "score": self.score,
            "objectiveScores": list(self.objectives.values()),
            "objectiveLabels": list(self.objectives),
            "cases": len(self.cases),
            "errors": len(self.errors),
            "passed": not self.problems,
            "problems": [f"{self.file}:{self.line}:{self.column}: {problem}" for problem in self.problems],
            "notes": self.notes,
            "wrong": [miss.to_json() for miss in self.wrong],
            "against": against,
        }
