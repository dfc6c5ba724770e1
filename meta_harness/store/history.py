"""Candidates on their way into the store, and back out of it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from bt_harness import Spec
from meta_harness.evaluation.fitness import Objectives
from meta_harness.evaluation.scores import Evaluation
from meta_harness.result import HeldOut, Optimized, Point
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.store.outcomes import packed, storable
from meta_harness.store.reader import SavedRun
from meta_harness.store.records import CandidateRow
from meta_harness.store.writer import RunWriter, as_json

NOTABLE = ("base", "promoted", "smaller", "front")


def put_entries(store: RunWriter, entries: Sequence[tuple[Entry, str, tuple[Any, ...]]]) -> None:
    """Each with its text, and what the run had spent by then."""
    store.put("specs", [(entry.id, text) for entry, text, _ in entries])
    store.put("candidates", [(*_columns(entry), *spent) for entry, _, spent in entries])


def _columns(e: Entry) -> tuple[Any, ...]:
    origin = e.id, e.round, as_json(e.parents), storable(str(e.proposer)), storable(str(e.reason))
    verdict = e.status, storable(str(e.error)), e.score, as_json(e.objective_scores), "null"
    return *origin, *verdict, e.source.size if isinstance(e.source, Spec) else None, e.evaluations


def put_verdicts(
    store: RunWriter, candidates: Iterable[Candidate], has_validation: bool, is_sampled: bool
) -> None:
    """For specs that were compared for promotion, which may be long after they were recorded."""
    for candidate in candidates:
        entry, is_notable = candidate.entry, candidate.entry.status in NOTABLE
        checked = as_json(candidate.standing.objectives if is_notable else None)
        statement = "UPDATE candidates SET status = ?, error = ?, score = ?, checked = ? WHERE id = ?"
        store.change(statement, [(entry.status, storable(entry.error), entry.score, checked, entry.id)])
        if is_notable and not is_sampled:  # A sample's outcomes are read from the evaluations.
            put_results(store, entry.id, "train", candidate.outcomes)
        if is_notable and has_validation:
            put_results(store, entry.id, "validation", candidate.checked_outcomes)


def put_results(store: RunWriter, id: int, split: str, outcomes: Sequence[Evaluation]) -> None:
    store.put("results", [(id, split, as_json([packed(outcome, observed=False) for outcome in outcomes]))])


def entries_of(run: SavedRun, rows: Sequence[CandidateRow]) -> list[Entry]:
    texts, labels = run.specs(row.id for row in rows), run.labels
    return [
        Entry(
            *(row.id, row.round, texts[row.id], row.proposer, row.reason, tuple(row.parents), row.status),
            *(row.score, Objectives(row.objective_scores, labels) if row.objective_scores else ()),
            *(row.evaluations, row.error),
        )
        for row in rows
    ]


def saved_result(run: SavedRun, recent: int) -> Optimized:
    """What the search returned; or, if it has not finished, what Ctrl-C would have made it return."""
    labels, summary, counts = run.labels, run.summary or {}, run.status_counts()
    points = {
        id: Point(id, run.spec(id), score, Objectives(objectives, labels), run.candidate(id).size or 0)
        for id, score, objectives in run.fact("standings")["points"]
    }
    ((last,),) = run.rows("SELECT max(id) FROM candidates")
    rows = [*run.candidates(NOTABLE[:3]), *map(run.candidate, points), *run.candidates(after=last - recent)]
    test = run.test
    return Optimized(
        points[run.best_id],
        points[0],
        [points[id] for id in run.front_ids],
        entries_of(run, sorted({row.id: row for row in rows}.values())),
        counts.get("promoted", 0),
        sum(counts.values()) - 1,
        *run.spent,
        stop_reason=summary.get("stopReason", "cancelled"),
        executed=run.settings["evaluator"] is not None,
        minimized=tuple(label for label, sign in zip(labels, run.signs, strict=True) if sign < 0),
        notes=summary.get("notes", []),
        test=HeldOut(
            test["score"],
            test["low"],
            test["high"],
            test["cases"],
            Objectives(test["objectiveScores"], labels),
        )
        if test
        else None,
    )
