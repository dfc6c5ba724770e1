"""What a search hands back."""

from __future__ import annotations

import difflib
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from bt_harness.errors import ConfigurationError, HarnessError
from bt_harness.spec.messages import suggest
from meta_harness.evaluation.fitness import Objectives
from meta_harness.search.candidate import Entry
from meta_harness.search.front import hypervolume

_STOPS = {
    "target": "the target was reached",
    "evaluations": "the budget of evaluations was spent",
    "seconds": "the budget of seconds was spent",
    "tokens": "the budget of tokens was spent",
    "usd": "the budget of dollars was spent",
    "solved": "every validation case is right; harder ones would let it go on",
    "rounds": "the last round ended",
    "stalled": "nothing better was turning up",
    "exhausted": "no proposer had anything new",
    "cancelled": "it was cancelled",
    "outage": "an outage did not pass",
}
_TRADE_OFFS_SHOWN = 10


def why_stopped(stop_reason: str) -> str:
    return _STOPS.get(stop_reason, stop_reason)


@dataclass(frozen=True)
class Progress:
    share_done: float
    evaluations: int
    proposals: int
    seconds: float
    best_score: float
    best_size: int
    tokens: int | None
    usd: float | None


@dataclass(frozen=True)
class Point:
    """A member of the front."""

    id: int
    spec: str
    score: float
    objective_scores: Objectives
    size: int

    def to_json(self) -> dict[str, Any]:
        scores = {"score": self.score, "objectiveScores": list(self.objective_scores)}
        return {"id": self.id, "spec": self.spec, **scores, "size": self.size}


@dataclass(frozen=True)
class HeldOut:
    """The best spec on the test cases. `low` and `high` bound a 95% interval."""

    score: float
    low: float
    high: float
    cases: int
    objective_scores: Objectives

    @classmethod
    def of(cls, scores: Sequence[float], objectives: Objectives) -> HeldOut:
        count, mean = len(scores), objectives[0]
        if set(scores) <= {0, 1}:  # Wilson's interval, which stays honest near 0 and 1.
            z = 1.959964
            center = (mean * count + z * z / 2) / (count + z * z)
            reach = z * math.sqrt(count * mean * (1 - mean) + z * z / 4) / (count + z * z)
            return cls(
                mean, max(0, min(mean, center - reach)), min(1, max(mean, center + reach)), count, objectives
            )
        from scipy.special import stdtrit

        variance = sum((score - mean) ** 2 for score in scores) / max(1, count - 1)
        reach = float(stdtrit(max(1, count - 1), 0.975)) * math.sqrt(variance / count)
        return cls(mean, mean - reach, mean + reach, count, objectives)


@dataclass(frozen=True, repr=False)
class Optimized:
    """Scores are on the validation cases, or on the training cases if there were none."""

    best: Point
    base: Point
    front: list[Point]
    history: list[Entry]
    improvements: int
    proposals: int
    evaluations: int
    seconds: float
    tokens: int | None
    usd: float | None
    stop_reason: str
    executed: bool
    """False when the structural heuristic scored the specs."""
    minimized: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    test: HeldOut | None = None
    error: HarnessError | None = None
    """The outage that stopped the run."""

    @property
    def best_spec(self) -> str:
        return self.best.spec

    @property
    def best_score(self) -> float:
        return self.best.score

    @property
    def objective_scores(self) -> Objectives:
        return self.best.objective_scores

    @property
    def base_spec(self) -> str:
        return self.base.spec

    @property
    def base_score(self) -> float:
        return self.base.score

    def pick(self, best: str | None = None, **bars: float) -> Point | None:
        """The member of the front that is best in one objective, among those at least as good as the bars.

        `pick("usd", accuracy=0.9)` is the cheapest with an accuracy of 0.9 or more; None if there is none.
        """
        labels = self.objective_scores.labels
        for name in (best or labels[0], *bars):
            if name not in labels:
                raise ConfigurationError(f"there is no objective named {name!r}; {suggest(name, labels)}")
        passing = [
            point
            for point in self.front
            if all(self._sign(name) * (point.objective_scores[name] - bar) >= 0 for name, bar in bars.items())
        ]
        aim = best or labels[0]
        return max(passing, key=lambda point: self._sign(aim) * point.objective_scores[aim], default=None)

    def hypervolume(self, reference: Sequence[float]) -> float:
        """`reference` has the worst acceptable value of each objective, in their order."""
        signs = [self._sign(label) for label in self.objective_scores.labels]
        if len(reference) != len(signs):
            raise ConfigurationError(f"the reference needs {len(signs)} values, one for each objective")
        rows = [reference, *(point.objective_scores for point in self.front)]
        low, *points = [[sign * value for sign, value in zip(signs, row, strict=True)] for row in rows]
        return hypervolume(points, low)

    def _sign(self, label: str) -> int:
        return -1 if label in self.minimized else 1

    def diff(self) -> str:
        before, after = self.base_spec.splitlines(True), self.best_spec.splitlines(True)
        return "".join(difflib.unified_diff(before, after, "before", "after"))

    def summary(self) -> str:
        pairs = zip(self.base.objective_scores.items(), self.objective_scores, strict=True)
        lines = [f"{label}: {before:.4g} → {after:.4g}" for (label, before), after in pairs]
        lines.append(f"nodes: {self.base.size} → {self.best.size}")
        if test := self.test:
            lines.append(
                f"test: {test.score:.4g} (95%: {test.low:.3g} to {test.high:.3g}; {test.cases:,} cases)"
            )
        others = [point for point in self.front if point.id != self.best.id]
        for point in others[:: len(others) // _TRADE_OFFS_SHOWN + 1]:
            changes = zip(point.objective_scores.items(), self.objective_scores, strict=True)
            told = [f"{label} {value - best:+.3g}" for (label, value), best in changes if value != best]
            lines.append(f"trade-off {point.id}: {', '.join(told)}")
        spent = [
            f"{self.proposals:,} proposals",
            f"{self.evaluations:,} evaluations",
            f"{self.seconds:.1f} s",
        ]
        spent += [f"{self.tokens:,} tokens"] if self.tokens else []
        spent += [f"${self.usd:.4g}"] if self.usd else []
        lines.append(f"{self.improvements} improvement(s) from {', '.join(spent)}.")
        return "\n".join([*lines, f"Stopped because {_STOPS[self.stop_reason]}.", *self.notes])

    __str__ = summary

    def __repr__(self) -> str:
        return f"<Optimized: {self.objective_scores}; {self.best.size} nodes; {self.stop_reason}>"

    def _repr_html_(self) -> str:
        from html import escape

        from bt_harness.spec import load_spec
        from bt_harness.spec.diffing import draw_diff
        from bt_harness.spec.drawing import draw, styled

        changes = draw_diff(self.base_spec, self.best_spec)
        folded = f"<details><summary>What changed</summary>{changes}</details>"
        return styled(f"<p>{escape(self.summary())}</p>{draw(load_spec(self.best_spec))}{folded}")

    def to_json(self) -> dict[str, Any]:
        test = self.test and {**asdict(self.test), "objectiveScores": list(self.test.objective_scores)}
        if test:
            del test["objective_scores"]
        counts = ["improvements", "proposals", "evaluations", "seconds", "tokens", "usd", "executed", "notes"]
        return {
            "bestSpec": self.best_spec,
            "bestScore": self.best_score,
            "objectiveScores": list(self.objective_scores),
            "objectiveLabels": list(self.objective_scores.labels),
            "baseScore": self.base_score,
            "test": test,
            "stopReason": self.stop_reason,
            **{name: getattr(self, name) for name in counts},
            "front": [point.to_json() for point in self.front],
            "history": [entry.to_json() for entry in self.history],
        }
