"""What a search hands back."""

from __future__ import annotations

import difflib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from bt_harness.errors import ConfigurationError, HarnessError
from bt_harness.files import write_file
from bt_harness.spec.messages import suggest
from meta_harness.evaluation.fitness import Objectives
from meta_harness.search.candidate import Entry
from meta_harness.search.front import hypervolume
from meta_harness.search.significance import Interval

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
    "fitted": "a classifier was ahead of any rules; --max-nodes or max_nodes asks for rules instead",
    "certified": "the agreement was certified",
    "evidence": "there was too little evidence",
    "cancelled": "it was cancelled",
    "outage": "an outage did not pass, or a provider refused",
    "unmetered": "its budget in tokens or dollars saw no spending, and so could not hold",
}
PICKS = ("best", "top", "value")
_TRADE_OFFS_SHOWN = 10


def why_stopped(stop_reason: str) -> str:
    """A `stop_reason` in words, to follow "because"."""
    return _STOPS.get(stop_reason, stop_reason)


@dataclass(frozen=True)
class Progress:
    """The state of a running search, as `on_progress` gets it.

    Attributes:
        share_done: An estimate of how far the search has come, from 0 to 1.
        evaluations: Calls of the evaluator so far.
        proposals: Candidates tried so far.
        seconds: Time so far, by the wall clock.
        best_score: The score of the best spec so far.
        best_size: Its number of nodes.
        tokens: Tokens spent by all models, or None if that is unknown.
        usd: Dollars spent, or None if that is unknown.
        best_id: The best spec's number in the history.
    """

    share_done: float
    evaluations: int
    proposals: int
    seconds: float
    best_score: float
    best_size: int
    tokens: int | None
    usd: float | None
    best_id: int = 0


@dataclass(frozen=True)
class HeldOut:
    """How a spec did on the test cases.

    Attributes:
        score: The mean of its first objective.
        low: The lower end of the 95% interval of `score`.
        high: The upper end.
        cases: How many cases it met.
        objective_scores: The means of all its objectives.
    """

    score: float
    low: float
    high: float
    cases: int
    objective_scores: Objectives

    def to_json(self) -> dict[str, Any]:
        """The same as JSON data, with names in camelCase."""
        interval = {"score": self.score, "low": self.low, "high": self.high}
        return interval | {"cases": self.cases, "objectiveScores": list(self.objective_scores)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any], labels: Sequence[str]) -> HeldOut:
        objectives = Objectives(data["objectiveScores"], labels)
        return cls(data["score"], data["low"], data["high"], data["cases"], objectives)


@dataclass(frozen=True)
class Point:
    """The base spec, or a member of the front.

    Attributes:
        id: Its number in the history.
        spec: Its text.
        score: Its first objective on the validation cases or, with none, on the training cases.
        objective_scores: All its objectives there, by position or by name.
        size: Its number of nodes.
        test: How it did on the test cases. Only the base spec and the picks meet them.
        difference: Its first objective on the test cases less the base spec's, with the 95% interval.
        verdict: `better` or `worse` if that interval leaves out zero; otherwise `unclear`, or `untested`.
    """

    id: int
    spec: str
    score: float
    objective_scores: Objectives
    size: int
    test: HeldOut | None = None
    difference: Interval | None = None
    verdict: str = "untested"

    def to_json(self) -> dict[str, Any]:
        """The same as JSON data, with names in camelCase."""
        return {
            "id": self.id,
            "spec": self.spec,
            "score": self.score,
            "objectiveScores": list(self.objective_scores),
            "size": self.size,
            "test": self.test and self.test.to_json(),
            "difference": self.difference and self.difference._asdict(),
            "verdict": self.verdict,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any], labels: Sequence[str]) -> Point:
        return cls(
            id=data["id"],
            spec=data["spec"],
            score=data["score"],
            objective_scores=Objectives(data["objectiveScores"], labels),
            size=data["size"],
            test=data["test"] and HeldOut.from_json(data["test"], labels),
            difference=data["difference"] and Interval(**data["difference"]),
            verdict=data["verdict"],
        )


@dataclass(frozen=True, repr=False)
class Optimized:
    """The result of a search. Printing it shows `summary()`.

    Scores are on the validation cases or, if there are none, on the training cases.

    Attributes:
        best: The best spec. It is the base spec, or at least as good in every compared objective.
        base: The spec that the search began with.
        front: The trade-offs: up to 50 specs that no other beats in every objective, from the highest in the
            first objective down.
        history: The last 5,000 candidates, and all that were promoted.
        improvements: How many candidates were promoted.
        proposals: How many candidates were tried.
        evaluations: How many times the evaluator was called.
        seconds: How long the search took, by the wall clock.
        tokens: The tokens that all models spent, or None if that is unknown.
        usd: The dollars that they spent, or None if that is unknown.
        stop_reason: Why it stopped: `target`, `solved`, `stalled`, `exhausted`, `fitted`, `rounds`,
            `cancelled`, `outage`, `unmetered`, or the budget that was spent (`evaluations`, `seconds`,
            `tokens` or `usd`). `distill` also gives `certified` and `evidence`. `summary()` puts it in words.
        executed: False if there was no evaluator, so that specs were scored by their structure and never run.
        minimized: The names of the objectives in which lower is better.
        notes: Remarks for the user, such as which actions the search did not try.
        error: The outage, or the provider's refusal, that stopped the search.
        picks: The specs worth shipping, by name. There is always `"best"`. Where objectives trade against
            each other, `"top"` is the highest in the first, and `"value"` the cheapest that is not measurably
            below that.
        removed: The base spec's actions and rules that the best spec lacks, each with the reason.
        distilled: It comes from `distill`, which has a certificate in the place of a test.
    """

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
    minimized: tuple[str, ...] = ()
    notes: list[str] = field(default_factory=list)
    error: HarnessError | None = None
    picks: Mapping[str, Point] = field(default_factory=dict)
    removed: Sequence[tuple[str, str]] = ()
    distilled: bool = False

    @property
    def test(self) -> HeldOut | None:
        """The best spec on the test cases, or None if it did not meet them."""
        return self.best.test

    @property
    def verdict(self) -> str:
        """`better`, `worse` or `unclear`: the best spec beside the base on the test cases. Or `untested`."""
        return self.best.verdict

    def save(self, path: str | Path, pick: str = "best") -> None:
        """Write a pick to a file, and its fitted files, if it has any, beside it.

        Args:
            path: The file to write. Its folder is made if need be.
            pick: `"best"`, `"top"` or `"value"`. Where there is no trade-off, all three are the best spec.

        Raises:
            ConfigurationError: There is no such pick, or a fitted file is missing.
            InputError: The file cannot be written.
        """
        from bt_harness.fitted import copy_files

        spec, path = self.picked(pick).spec, Path(path)
        copy_files(spec, path.parent)
        write_file(path, spec)

    def picked(self, name: str) -> Point:
        """Look up a pick.

        Args:
            name: `"best"`, `"top"` or `"value"`.

        Returns:
            That pick, or the best spec if there is no trade-off.

        Raises:
            ConfigurationError: The name is none of these.
        """
        if name not in PICKS:
            raise ConfigurationError(f"there is no pick named {name!r}; {suggest(name, PICKS)}")
        return self.picks.get(name, self.best)

    @property
    def best_spec(self) -> str:
        """The text of the best spec."""
        return self.best.spec

    @property
    def best_score(self) -> float:
        """The score of the best spec."""
        return self.best.score

    @property
    def objective_scores(self) -> Objectives:
        """All the objectives of the best spec, by position or by name."""
        return self.best.objective_scores

    @property
    def base_spec(self) -> str:
        """The text of the base spec."""
        return self.base.spec

    @property
    def base_score(self) -> float:
        """The score of the base spec."""
        return self.base.score

    def pick(self, best: str | None = None, **bars: float) -> Point | None:
        """Choose a trade-off from the front by your own rule.

        `result.pick("usd", accuracy=0.9)` is the cheapest spec with an accuracy of 0.9 or more.

        Args:
            best: The objective in which it should be best. By default the first.
            **bars: For any objective, the worst value that is acceptable.

        Returns:
            The member of the front, or None if none meets the bars.

        Raises:
            ConfigurationError: There is no objective of such a name.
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
        """Measure the whole front in one number, to compare searches with several objectives.

        Args:
            reference: The worst acceptable value of each objective, in their order.

        Returns:
            The volume between `reference` and the front. More is better.

        Raises:
            ConfigurationError: `reference` does not have one value for each objective.
        """
        signs = [self._sign(label) for label in self.objective_scores.labels]
        if len(reference) != len(signs):
            raise ConfigurationError(f"the reference needs {len(signs)} values, one for each objective")
        rows = [reference, *(point.objective_scores for point in self.front)]
        low, *points = [[sign * value for sign, value in zip(signs, row, strict=True)] for row in rows]
        return hypervolume(points, low)

    def _sign(self, label: str) -> int:
        return -1 if label in self.minimized else 1

    def diff(self, pick: str = "best") -> str:
        """What `pick` changes in the base spec, as a unified diff."""
        before, after = self.base_spec.splitlines(True), self.picked(pick).spec.splitlines(True)
        return "".join(difflib.unified_diff(before, after, "before", "after"))

    def summary(self) -> str:
        """The scores, the picks, the verdict, what was removed and what was spent, in a few lines."""
        pairs = zip(self.base.objective_scores.items(), self.objective_scores, strict=True)
        lines = [f"{label}: {before:.4g} → {after:.4g}" for (label, before), after in pairs]
        lines.append(f"nodes: {self.base.size} → {self.best.size}")
        if len(self.picks) > 1:
            lines += [f"{name}: {_described(point)}" for name, point in self.picks.items()]
        picked = {self.best.id, *(point.id for point in self.picks.values())}
        others = [point for point in self.front if point.id not in picked]
        for point in others[:: len(others) // _TRADE_OFFS_SHOWN + 1]:
            lines.append(f"trade-off {point.id}: {point.objective_scores}")
        lines += [f"removed {what}: {why}" for what, why in self.removed]
        spent = [
            f"{self.proposals:,} proposals",
            f"{self.evaluations:,} evaluations",
            f"{self.seconds:.1f} s",
        ]
        if self.tokens:
            spent.append(f"{self.tokens:,} tokens")
        if self.usd:
            spent.append(f"${self.usd:.4g}")
        lines.append(f"{self.improvements} improvement(s) from {', '.join(spent)}.")
        lines += [f"Stopped because {why_stopped(self.stop_reason)}.", *self.notes]
        return "\n".join([*lines, *self._test_lines()])

    def _test_lines(self) -> list[str]:
        test, base = self.test, self.base.test
        if test is None:
            could_be_tested = self.executed and not self.distilled
            return ["verdict: untested, since no unseen cases were scored"] if could_be_tested else []
        lines = [f"test: {test.score:.4g} (95%: {test.low:.3g} to {test.high:.3g}; {test.cases:,} cases)"]
        if base:
            lines[0] += f", and {base.score:.4g} for the base spec"
        others = {f"verdict for {name}": pick for name, pick in self.picks.items() if pick.id != self.best.id}
        for heading, pick in {"verdict": self.best, **others}.items():
            if gain := pick.difference:
                interval = f"{gain.mean:+.3g}; 95%: {gain.low:+.3g} to {gain.high:+.3g}"
                lines.append(f"{heading}: {pick.verdict} ({interval})")
        return lines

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
        """The result as the meta tool sends it, and as `--json` prints it."""
        counts = ["improvements", "proposals", "evaluations", "seconds", "tokens", "usd", "executed", "notes"]
        return {
            "bestSpec": self.best_spec,
            "bestScore": self.best_score,
            "objectiveScores": list(self.objective_scores),
            "objectiveLabels": list(self.objective_scores.labels),
            "baseScore": self.base_score,
            "test": self.test and self.test.to_json(),
            "verdict": self.verdict,
            "base": self.base.to_json(),
            "picks": {name: point.to_json() for name, point in self.picks.items()},
            "removed": [{"what": what, "why": why} for what, why in self.removed],
            "stopReason": self.stop_reason,
            "error": self.error and str(self.error),
            **{name: getattr(self, name) for name in counts},
            "front": [point.to_json() for point in self.front],
            "history": [entry.to_json() for entry in self.history],
        }


def _described(point: Point) -> str:
    text = f"{point.objective_scores}; {point.size} nodes"
    return f"{text}; test {point.test.objective_scores}" if point.test else text
