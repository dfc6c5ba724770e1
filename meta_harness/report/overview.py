"""What the report says of a run as a whole."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from meta_harness.report.cases import CaseBook
from meta_harness.report.plots import Plots, evenly
from meta_harness.report.portrait import Portrait
from meta_harness.store import CandidateRow, SavedRun

MOST_PROMOTIONS = 40
MOST_NODES = 30_000
"""In all the trees of one page."""


class Tested(NamedTuple):
    """A spec on the test cases. `low` and `high` bound a 95% interval, which one case does not have."""

    score: float
    low: float | None
    high: float | None
    cases: int
    objective_scores: list[float]


class Proposer(NamedTuple):
    name: str
    proposed: int
    invalid: int
    promoted: int
    evaluations: int


class Overview:
    def __init__(self, run: SavedRun) -> None:
        self._run = run
        self.labels, self.signs, self.settings = run.labels, run.signs, run.settings
        self.state, self.spent = run.state, run.spent
        self.counts, self.split = run.status_counts(), run.checked_split
        self.proposals = sum(self.counts.values()) - 1
        summary = run.summary if self.state == "finished" else None
        self.notes = summary["notes"] if summary else []
        self.verdict, self.difference = "untested", None
        self.removed: list[tuple[str, str]] = []
        self.picks = {"best": run.best_id}
        self.tests = {run.best_id: _tested(summary["test"])} if summary and summary["test"] else {}
        self.front = [run.candidate(id) for id in run.front_ids]
        promotions = run.candidates(["promoted", "smaller"])
        shown = self._shown([*self.front, *evenly(promotions, MOST_PROMOTIONS)])
        book = CaseBook(run)
        self.base = Portrait(run, shown[0], self._names(0), None, book)
        self.portraits = {0: self.base}
        for id in shown.keys() - {0}:
            self.portraits[id] = Portrait(run, shown[id], self._names(id), self.base, book)
        self.best = self.portraits[run.best_id]
        self.plots = Plots(run, [shown[0], *promotions], self.front, shown)

    @property
    def offers(self) -> list[Portrait]:
        """The base spec and the picks, each once."""
        return [self.portraits[id] for id in dict.fromkeys([0, *self.picks.values()])]

    @property
    def choices(self) -> list[Portrait]:
        """The rows of the table beside the front."""
        rows = self.front if len(self.labels) > 1 else self.plots.front_by_size
        return [self.portraits[row.id] for row in rows if row.id in self.portraits]

    @property
    def is_optimistic(self) -> bool:
        """The score that the search chose by is better than the test's interval allows."""
        test, sign = self.tests.get(self.best.id), self.signs[0]
        if test is None or test.low is None or test.high is None:
            return False
        return sign * self.best.scores[0] > max(sign * test.low, sign * test.high) + 1e-9

    def place(self, value: float) -> str:
        """Where a value lies among all the test intervals, as a CSS percentage."""
        ends = [end for test in self.tests.values() for end in (test.score, test.low, test.high)]
        known = [end for end in ends if end is not None]
        low, span = min(known), max(known) - min(known)
        return f"{4 + 92 * (value - low) / span if span else 50:.1f}%"

    @property
    def proposers(self) -> list[Proposer]:
        query = """SELECT proposer, count(*), sum(status = 'invalid'), sum(status IN ('promoted', 'smaller')),
            sum(evaluations) FROM candidates WHERE id > 0 GROUP BY 1 ORDER BY 4 DESC, 2 DESC LIMIT 30"""
        return list(map(Proposer._make, self._run.rows(query)))

    @property
    def setup(self) -> list[tuple[str, str]]:
        told = {name.replace("_", " "): _told(value) for name, value in self.settings.items()}
        return [(name, text) for name, text in told.items() if text]

    def _names(self, id: int) -> list[str]:
        return [name for name, pick in self.picks.items() if pick == id]

    def _shown(self, others: list[CandidateRow]) -> dict[int, CandidateRow]:
        """The base spec and the picks, and as many of the others as the page has room for."""
        rows = [self._run.candidate(id) for id in (0, *self.picks.values())]
        room = MOST_NODES // max(row.size or 1 for row in (*rows, *others))
        distinct = list({row.id: row for row in others}.values())
        return {row.id: row for row in (*rows, *distinct[:room])}


def _tested(test: dict[str, Any]) -> Tested:
    low, high = (test["low"], test["high"]) if test["cases"] > 1 else (None, None)
    return Tested(test["score"], low, high, test["cases"], test["objectiveScores"])


def _told(setting: Any) -> str:
    """Empty for one that was not set."""
    if isinstance(setting, dict):
        return ", ".join(f"{name} {text}" for name, value in setting.items() if (text := _told(value)))
    if isinstance(setting, list):
        return ", ".join(map(_told, setting))
    if setting is None:
        return ""
    return setting if isinstance(setting, str) else json.dumps(setting)
