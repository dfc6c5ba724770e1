"""What the report says of one candidate: its tree, how it came about, and how it does on each case."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

from markupsafe import Markup

from bt_harness.spec import load_spec
from bt_harness.spec.diffing import draw_diff
from bt_harness.spec.drawing import Mark, draw
from meta_harness.evaluation.coverage import spots_of
from meta_harness.report.cases import CaseBook, Failure, Failures, Group, as_texts
from meta_harness.report.lineage import Step, steps_of
from meta_harness.report.stages import Stage, stages_of
from meta_harness.report.traces import TraceLine, deciding_path, reached, traced
from meta_harness.store import CandidateRow, CaseResult, Change, SavedRun

MOST_STEPS_OF_A_PICK, MOST_STEPS_OF_ANOTHER = 40, 6
MOST_CASES_OF_A_PICK, MOST_CASES_OF_ANOTHER = 25, 3
MOST_PATHS = 200


def scores_of(row: CandidateRow) -> Sequence[float]:
    return row.checked or row.objective_scores


class Attempt(NamedTuple):
    result: CaseResult
    lines: list[TraceLine]


class ChangedCase(NamedTuple):
    position: int
    fields: list[tuple[str, str]]
    before: Attempt
    after: Attempt


class StillWrong(NamedTuple):
    """Each failure comes with its place in `paths`, if it has one: cases that went the same way share one."""

    failures: list[tuple[Failure, int | None]]
    groups: list[tuple[Group, int]]
    paths: list[list[TraceLine]]


class Portrait:
    """`names` are those that it is a pick under. `base` is None for the base spec's own portrait."""

    def __init__(
        self,
        run: SavedRun,
        row: CandidateRow,
        text: str,
        names: Sequence[str],
        base: Portrait | None,
        book: CaseBook,
    ) -> None:
        self.row = row
        self.id = row.id
        self.names = names
        self.is_best = row.id == run.best_id
        self.scores = scores_of(row)
        self.text = text
        self.spec = load_spec(self.text)
        self._run = run
        self._book = book
        self._base = base or self
        self._spots = spots_of(self.spec)
        self._traces = {(trace.split, trace.position): trace for trace in run.traces(row.id)}
        self.traced = len(self._traces)
        self.gains = [new - old for new, old in zip(self.scores, self._base.scores, strict=True)]
        changes = run.changes(0, row.id) if row.id else []
        self.fixed = [change for change in changes if change.is_fixed]
        self.broken = [change for change in changes if not change.is_fixed]
        self.ancestors = run.lineage(row.id)

    @property
    def file_name(self) -> str:
        """Never the name of the user's own file, which a download could then replace."""
        tree = self.spec.entry.name
        if self.id == 0:
            return f"{tree}-base.bt"
        return f"{tree}-{self.names[0] if self.names else self.id}.bt"

    @property
    def is_fitted(self) -> bool:
        return any(spot.node.kind == "action" and spot.node.name == "classify" for spot in self._spots)

    @cached_property
    def marks(self) -> dict[tuple[str, tuple[int, ...]], Mark]:
        """Empty if the evaluator ran the spec out of the search's sight."""
        nodes = self._run.nodes(self.id)
        if not any(node.visits for node in nodes):
            return {}
        return {
            (node.tree, node.address): Mark(
                "" if node.visits else "idle",
                visits=node.visits,
                failures=node.failures or None,
                tokens=round(node.tokens) if node.tokens else None,
            )
            for node in nodes
        }

    @property
    def has_tokens(self) -> bool:
        return any(mark.tokens for mark in self.marks.values())

    @property
    def tree(self) -> Markup:
        return Markup(draw(self.spec, self.marks))

    @property
    def diff(self) -> Markup:
        return Markup(draw_diff(self._base.text, self.text, context=3))

    @property
    def steps(self) -> list[Step]:
        most = MOST_STEPS_OF_A_PICK if self.names else MOST_STEPS_OF_ANOTHER
        return steps_of(self._run, self.ancestors, most)

    @cached_property
    def results(self) -> dict[str, list[CaseResult]]:
        """For each split that it has met, the most telling first."""
        splits = ("test", "validation", "train") if self.names else (self._run.checked_split,)
        results = {split: self._run.results(self.id, split) for split in splits}
        return {split: each for split, each in results.items() if each}

    @cached_property
    def stages(self) -> list[Stage]:
        return stages_of(self._spots, next(iter(self.results.values()), []))

    @cached_property
    def failures(self) -> Failures:
        return Failures(self.results, self._run.signs[0])

    def still_wrong(self) -> StillWrong:
        failures, groups = self.failures.listed(self._book, self.spec.entry)
        places: dict[object, int] = {}
        paths: list[list[TraceLine]] = []
        placed = []
        for failure in failures:
            case = failure.split, failure.result.position
            way = case if case in self._traces else failure.result.visits
            if way and way not in places and len(paths) < MOST_PATHS:
                places[way] = len(paths)
                paths.append(self.attempt(failure.split, failure.result).lines)
            placed.append((failure, places.get(way)))
        return StillWrong(placed, groups, paths)

    def examples(self, changes: Sequence[Change]) -> list[ChangedCase]:
        """Some of the changed cases, before and after. Those with a full trace come first."""
        most = MOST_CASES_OF_A_PICK if self.names else MOST_CASES_OF_ANOTHER
        split = self._run.checked_split
        chosen = sorted(changes, key=lambda change: (split, change.position) not in self._traces)
        return [
            ChangedCase(
                change.position,
                as_texts(self._book.fields(split, change.position)),
                self._base.attempt(split, change.before),
                self.attempt(split, change.after),
            )
            for change in chosen[:most]
        ]

    def attempt(self, split: str, result: CaseResult) -> Attempt:
        trace = self._traces.get((split, result.position))
        if trace and trace.spans:
            return Attempt(result, deciding_path(list(traced(trace))))
        return Attempt(result, deciding_path(list(reached(self._spots, result.visits or 0))))
