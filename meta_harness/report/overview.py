"""What the report says of a run as a whole."""

from __future__ import annotations

from typing import Any, NamedTuple

from bt_harness.spec.operations import as_text
from meta_harness.report.cases import CaseBook
from meta_harness.report.plots import Plots, evenly
from meta_harness.report.portrait import Portrait
from meta_harness.store import CandidateRow, SavedRun

Json = dict[str, Any]

MOST_PROMOTIONS = 40
MOST_NODES = 30_000
"""In all the trees of one page."""


class Tested(NamedTuple):
    """A spec on the test cases. `verdict` and `difference` compare it with the base spec.

    `low` and `high` bound a 95% interval, which one case does not have.
    """

    score: float
    cases: int
    objective_scores: list[float]
    verdict: str
    low: float | None = None
    high: float | None = None
    difference: Json | None = None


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
        self.counts = run.status_counts()
        self.split = run.checked_split
        self.proposals = sum(self.counts.values()) - 1
        summary = run.summary if self.state == "finished" else None
        self.notes = summary["notes"] if summary else []
        self.removed = summary.get("removed", []) if summary else []
        self.picks, points = _picks(run, summary)
        self.tests = {id: _tested(point) for id, point in points.items() if point["test"]}
        self.front = [run.candidate(id) for id in run.front_ids]
        promotions = run.candidates(["promoted", "smaller"])
        shown = self._shown([*self.front, *evenly(promotions, MOST_PROMOTIONS)])
        book = CaseBook(run)
        self.portraits: dict[int, Portrait] = {}
        for id, row in shown.items():
            # What a search returns may have been refitted and commented since it was recorded.
            text = points[id]["spec"] if id in points else run.spec(id)
            self.portraits[id] = Portrait(run, row, text, self._names(id), self.portraits.get(0), book)
        self.base = self.portraits[0]
        # Where nothing beat the base spec in every objective, the news is the trade-off.
        self.featured = self.portraits[next((id for id in self.picks.values() if id), 0)]
        test = self.tests.get(self.featured.id)
        self.verdict = test.verdict if test else "untested"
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
        test = self.tests.get(self.featured.id)
        sign = self.signs[0]
        if test is None or test.low is None or test.high is None:
            return False
        return sign * self.featured.scores[0] > max(sign * test.low, sign * test.high) + 1e-9

    def place(self, value: float) -> str:
        """Where a value lies among all the test intervals, as a CSS percentage."""
        ends = [end for test in self.tests.values() for end in (test.score, test.low, test.high)]
        known = [end for end in ends if end is not None]
        low = min(known)
        span = max(known) - min(known)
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


def _picks(run: SavedRun, summary: Json | None) -> tuple[dict[str, int], dict[int, Json]]:
    """The id of each pick, and what the summary says of the base spec and the front, by id."""
    if summary is None:
        return {"best": run.best_id}, {}
    if not run.picks:  # An older run, which tested only its best spec.
        return {"best": run.best_id}, {run.best_id: {"spec": summary["bestSpec"], "test": run.test}}
    points = {point["id"]: point for point in (*summary["front"], summary["base"], *run.picks.values())}
    return {name: point["id"] for name, point in run.picks.items()}, points


def _tested(point: Json) -> Tested:
    test = point["test"]
    tested = Tested(test["score"], test["cases"], test["objectiveScores"], point.get("verdict", "untested"))
    if tested.cases < 2:
        return tested
    return tested._replace(low=test["low"], high=test["high"], difference=point.get("difference"))


def _told(setting: Any) -> str:
    """A setting in words. Empty for one that was not set."""
    if isinstance(setting, dict):
        return ", ".join(f"{name} {text}" for name, value in setting.items() if (text := _told(value)))
    if isinstance(setting, list):
        return ", ".join(map(_told, setting))
    if setting is None:
        return ""
    return as_text(setting)
