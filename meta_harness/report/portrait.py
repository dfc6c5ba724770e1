"""What the report says of one candidate: its tree, how it came about, and the cases that it changed."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import islice, pairwise
from typing import NamedTuple

from markupsafe import Markup

from bt_harness.runtime.drawing import note_of
from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import Spec, load_spec, node_line
from bt_harness.spec.diffing import draw_diff
from bt_harness.spec.drawing import Mark, draw
from bt_harness.spec.messages import shorten
from meta_harness.evaluation.coverage import spots_of
from meta_harness.store import CandidateRow, CaseResult, CaseTrace, Change, SavedRun

MOST_STEPS, MOST_CASES = (40, 6), (25, 3)
"""For the best candidate, and for each of the others."""
MOST_TRACE_LINES = 60


def scores_of(row: CandidateRow) -> Sequence[float]:
    return row.checked or row.objective_scores


class Step(NamedTuple):
    """An ancestor. Its diff and its `gain` include the `skipped` edits just before it."""

    row: CandidateRow
    diff: Markup
    gain: float
    skipped: int


class TraceLine(NamedTuple):
    depth: int
    status: str
    text: str
    note: str = ""


class Attempt(NamedTuple):
    result: CaseResult
    lines: list[TraceLine]
    left_out: int


class ShownCase(NamedTuple):
    position: int
    fields: list[tuple[str, str]]
    before: Attempt
    after: Attempt


class Portrait:
    def __init__(self, run: SavedRun, row: CandidateRow, base: CandidateRow, cases: Sequence[str]) -> None:
        self.row, self.id, self.scores, self.is_best = row, row.id, scores_of(row), row.id == run.best_id
        self.text, self._base_text = run.spec(row.id), run.spec(0)
        self.spec = load_spec(self.text)
        self.gains = [new - old for new, old in zip(self.scores, scores_of(base), strict=True)]
        changes = run.changes(0, row.id) if row.id else []
        self.fixed = [change for change in changes if change.is_fixed]
        self.broken = [change for change in changes if not change.is_fixed]
        self.ancestors = run.lineage(row.id)
        self._run, self._cases = run, cases
        self._traces = {(t.candidate, t.position): t for id in {0, row.id} for t in run.traces(id)}
        self.traced = sum(candidate == row.id for candidate, _ in self._traces)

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
        return Markup(draw_diff(self._base_text, self.text, context=3))

    @property
    def steps(self) -> Iterator[Step]:
        """Of a long line, the edits that moved the score most."""
        line = self.ancestors
        by_effect = sorted(range(1, len(line) - 1), key=lambda i: -abs(line[i].score - line[i - 1].score))
        kept = sorted({0, len(line) - 1, *by_effect[: MOST_STEPS[not self.is_best] - 1]})
        texts = self._run.specs(line[index].id for index in kept)
        for start, end in pairwise(kept):
            old, new = line[start], line[end]
            diff = Markup(draw_diff(texts[old.id], texts[new.id], context=1))
            yield Step(new, diff, new.score - old.score, end - start - 1)

    def examples(self, changes: Sequence[Change]) -> list[ShownCase]:
        """Those with a full trace come first."""
        chosen = sorted(changes, key=lambda change: (self.id, change.position) not in self._traces)
        base = load_spec(self._base_text)
        return [
            ShownCase(
                change.position,
                _fields(self._cases[change.position]),
                _attempt(base, change.before, self._traces.get((0, change.position))),
                _attempt(self.spec, change.after, self._traces.get((self.id, change.position))),
            )
            for change in chosen[: MOST_CASES[not self.is_best]]
        ]


def _attempt(spec: Spec, result: CaseResult, trace: CaseTrace | None) -> Attempt:
    lines = _traced(trace) if trace and trace.spans else _reached(spec, result.visits or 0)
    return Attempt(result, list(islice(lines, MOST_TRACE_LINES)), sum(1 for _ in lines))


def _traced(trace: CaseTrace) -> Iterator[TraceLine]:
    for span in trace.spans:
        tokens = [f"{span['usage']['tokens']:,} tokens"] if span["usage"]["tokens"] else []
        note = note_of(span["writes"], [*span["notes"], span["reason"], *tokens])
        yield TraceLine(len(span["address"]), span["status"], shorten(span["text"], 200), note)


def _reached(spec: Spec, visits: int) -> Iterator[TraceLine]:
    """With no trace, what is known of every case: the nodes that ran, and how the leaves ended."""
    for spot in spots_of(spec):
        if visits & spot.bits:
            ends = {"success": visits & spot.bit(SUCCEEDED), "failure": visits & spot.bit(FAILED)}
            status = [name for name, happened in ends.items() if happened]
            text = shorten(node_line(spot.node), 200)
            yield TraceLine(len(spot.address), status[0] if len(status) == 1 else "", text)


def _fields(text: str) -> list[tuple[str, str]]:
    try:
        case = json.loads(text)
    except (ValueError, RecursionError):
        case = text
    pairs = case.items() if isinstance(case, dict) and case else [("case", case)]
    return [(name, v if isinstance(v, str) else json.dumps(v, ensure_ascii=False)) for name, v in pairs]
