"""What the report says of a run as a whole."""

from __future__ import annotations

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from meta_harness.evaluation.fitness import Objectives
from meta_harness.report.plots import Plots, evenly
from meta_harness.report.portrait import Portrait, scores_of
from meta_harness.result import HeldOut, why_stopped
from meta_harness.store import CandidateRow, SavedRun

MOST_PROMOTIONS = 40
MOST_NODES = 30_000
"""In all the trees of one page."""


class Estimate(NamedTuple):
    """A mean with its 95% interval, which one case does not have."""

    name: str
    score: float
    low: float | None
    high: float | None
    cases: int


class Proposer(NamedTuple):
    name: str
    proposed: int
    invalid: int
    promoted: int
    evaluations: int


class Overview:
    def __init__(self, run: SavedRun) -> None:
        self.labels, self.signs, self.settings = run.labels, run.signs, run.settings
        self.state, self.spent = run.state, run.spent
        self.counts, self.split = run.status_counts(), run.checked_split
        self.proposals = sum(self.counts.values()) - 1
        self._run, summary = run, run.summary if self.state == "finished" else None
        self.test = summary and summary["test"]
        self.stop = why_stopped(summary["stopReason"]) if summary else ""
        self.notes = summary["notes"] if summary else []
        self.front = [run.candidate(id) for id in run.front_ids]
        base, best = run.candidate(0), run.candidate(run.best_id)
        promotions = run.candidates(["promoted", "smaller"])
        others = {row.id: row for row in (*self.front, *evenly(promotions, MOST_PROMOTIONS))}
        room = MOST_NODES // max(row.size or 1 for row in (base, *others.values()))
        shown = {row.id: row for row in (best, base, *list(others.values())[:room])}
        cases = run.cases()
        self.portraits = {id: Portrait(run, row, base, cases) for id, row in shown.items()}
        self.base, self.best = self.portraits[0], self.portraits[best.id]
        self.plots = Plots(run, [base, *promotions], self.front, shown)
        self.estimates = list(self._estimates(base, best))

    @property
    def choices(self) -> list[Portrait]:
        """The rows of the table beside the front."""
        rows = self.front if len(self.labels) > 1 else self.plots.front_by_size
        return [self.portraits[row.id] for row in rows if row.id in self.portraits]

    @property
    def is_optimistic(self) -> bool:
        """The score that the search chose by is better than the test's interval allows."""
        if not self.test or self.test["cases"] < 2:
            return False
        sign = self.signs[0]
        edge: float = max(sign * self.test["low"], sign * self.test["high"])
        return sign * self.best.scores[0] > edge + 1e-9

    @property
    def is_beyond_base(self) -> bool:
        """The test's whole interval is better than the base spec's on the checked cases."""
        base, test, sign = self.estimates[0], self.estimates[-1], self.signs[0]
        if not self.test or base.low is None or base.high is None or test.low is None or test.high is None:
            return False
        return min(sign * test.low, sign * test.high) > max(sign * base.low, sign * base.high)

    def place(self, value: float) -> str:
        """Where a value lies among all the intervals, as a CSS percentage."""
        ends = [end for estimate in self.estimates for end in estimate[1:4] if isinstance(end, int | float)]
        low, span = min(ends), max(ends) - min(ends)
        return f"{4 + 92 * (value - low) / span if span else 50:.1f}%"

    @property
    def proposers(self) -> list[Proposer]:
        query = """SELECT proposer, count(*), sum(status = 'invalid'), sum(status IN ('promoted', 'smaller')),
            sum(evaluations) FROM candidates WHERE id > 0 GROUP BY 1 ORDER BY 4 DESC, 2 DESC LIMIT 30"""
        return list(map(Proposer._make, self._run.rows(query)))

    @property
    def setup(self) -> list[tuple[str, str]]:
        return [(name.replace("_", " "), text) for name, v in self.settings.items() if (text := _told(v))]

    def _estimates(self, base: CandidateRow, best: CandidateRow) -> Iterator[Estimate]:
        yield self._estimate(f"Base, {self.split}", base, self.split)
        if best.id and self.split != "train":
            yield self._estimate("Best, train", best, "train")
        if best.id:
            yield self._estimate(f"Best, {self.split}", best, self.split)
        if test := self.test:
            low, high = (test["low"], test["high"]) if test["cases"] > 1 else (None, None)
            yield Estimate("Best, test", test["score"], low, high, test["cases"])

    def _estimate(self, name: str, row: CandidateRow, split: str) -> Estimate:
        mean = (scores_of(row) if split == self.split else row.objective_scores)[0]
        results = self._run.results(row.id, split)
        scores = [result.objective_scores[0] for result in results if result.objective_scores]
        if failed := len(results) - len(scores):  # They count for what the search counted them.
            scores += [round((mean * len(results) - sum(scores)) / failed, 9)] * failed
        if len(scores) < 2:
            return Estimate(name, mean, None, None, len(scores))
        interval = HeldOut.of(scores, Objectives([mean]))
        return Estimate(name, mean, interval.low, interval.high, len(scores))


def _told(setting: Any) -> str:
    """Empty for one that was not set."""
    if isinstance(setting, dict):
        return ", ".join(f"{name} {text}" for name, value in setting.items() if (text := _told(value)))
    if isinstance(setting, list):
        return ", ".join(map(_told, setting))
    return "" if setting is None else setting if isinstance(setting, str) else json.dumps(setting)
