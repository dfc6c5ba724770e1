"""Taking up a saved run where a replay cannot, or need not, be made."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from operator import mul
from typing import Any

from bt_harness.spec import load_spec
from meta_harness.evaluation.fitness import Fitness, Scale
from meta_harness.search.candidate import Candidate
from meta_harness.search.engine import Search
from meta_harness.store.history import entries_of
from meta_harness.store.reader import SavedRun


def has_finished(reason: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether what ended the run under its earlier settings would end it under these."""
    if reason in before["budget"]:
        old, new = (settings["budget"][reason] for settings in (before, now))
        return old is not None and (math.inf if new is None else new) <= old
    if reason == "target":
        return bool(before["target"] == now["target"])
    deciding = ("budget", "target", "task", "proposer_model", "proposers")
    return reason in ("stalled", "exhausted") and all(before[name] == now[name] for name in deciding)


def restore(search: Search, run: SavedRun, origin: Mapping[str, Any]) -> None:
    """Gives a search that has just begun the best spec and the front, with their stored scores."""
    pool, standings = search.pool, search.standings
    earlier = run.candidates(["promoted", "smaller"])
    for entry in entries_of(run, [row for row in earlier if row.id <= origin["count"]]):
        standings.notable[entry.id] = entry
        standings.improvements += entry.promoted
    standings.front.remove(pool.base)
    for id, score, objectives in origin["points"]:
        candidate = _candidate(search, run, id) if id else pool.base
        candidate.checked = merit_from(pool.scale, score, objectives, candidate.checked_outcomes)
        if id in origin["front"]:
            standings.front.add(candidate)
        if id == origin["best"]:
            pool.best = candidate
            pool.best_asking = candidate if candidate.asks_mostly else pool.base
    search.round, search.intake.count, search.last_gain = origin["round"], origin["count"], origin["count"]
    pool.recorded = run.rows("SELECT count(*) FROM candidates WHERE id <= ?", origin["count"])[0][0] - 1


def merit_from(
    scale: Scale, score: float, objectives: Sequence[float], outcomes: Sequence[Any] = ()
) -> Fitness:
    """That of the `outcomes`, unless a duel has since found other objectives."""
    if outcomes and (merit := scale.fitness(outcomes)).objectives == objectives:
        return merit
    merit = Fitness(scale, list(map(mul, objectives, scale.signs)))
    merit.reported = None if score == objectives[0] else score
    return merit


def _candidate(search: Search, run: SavedRun, id: int) -> Candidate:
    pool = search.pool
    (entry,) = entries_of(run, [run.candidate(id)])
    entry.source = spec = load_spec(entry.source)
    outcomes = [] if pool.is_sampled else run.outcomes(id, "train")
    outcomes = outcomes or pool.run(pool.sitting(pool.harness_for(spec)), pool.cases)
    candidate = Candidate(
        search.standings.notable.get(id, entry), spec, outcomes, pool.scale.fitness(outcomes)
    )
    candidate.checked_outcomes = run.outcomes(id, run.checked_split)
    pool.archive.add(candidate)
    pool.note_tried(spec)
    return candidate
