"""A stored run, as the result that its search gave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from meta_harness.evaluation.fitness import Objectives
from meta_harness.result import HeldOut, Optimized, Point
from meta_harness.search.candidate import Entry
from meta_harness.store.reader import SavedRun
from meta_harness.store.records import CandidateRow


def entries_of(run: SavedRun, rows: Sequence[CandidateRow]) -> list[Entry]:
    """Stored candidates as lines of a search's history."""
    texts, labels = run.specs(row.id for row in rows), run.labels
    return [
        Entry(
            row.id,
            row.round,
            texts[row.id],
            row.proposer,
            row.reason,
            tuple(row.parents),
            row.status,
            row.score,
            Objectives(row.objective_scores, labels) if row.objective_scores else (),
            row.evaluations,
            row.error,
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
    if run.test:  # Format 1 has this alone.
        points[run.best_id] = replace(points[run.best_id], test=HeldOut.from_json(run.test, labels))
    for data in filter(None, [summary.get("base"), *run.picks.values()]):
        points[data["id"]] = Point.from_json(data, labels)
    ((last,),) = run.rows("SELECT max(id) FROM candidates")
    promoted = run.candidates(("base", "promoted", "smaller"))
    shown = [*promoted, *map(run.candidate, points), *run.candidates(after=last - recent)]
    rows = {row.id: row for row in shown}
    return Optimized(
        points[run.best_id],
        points[0],
        [points[id] for id in run.front_ids],
        entries_of(run, [rows[id] for id in sorted(rows)]),
        counts.get("promoted", 0),
        sum(counts.values()) - 1,
        *run.spent,
        stop_reason=summary.get("stopReason", "cancelled"),
        executed=run.settings["evaluator"] is not None,
        minimized=tuple(label for label, sign in zip(labels, run.signs, strict=True) if sign < 0),
        notes=summary.get("notes", []),
        picks={"best": points[run.best_id]} | {name: points[data["id"]] for name, data in run.picks.items()},
        removed=[(each["what"], each["why"]) for each in summary.get("removed", ())],
    )
