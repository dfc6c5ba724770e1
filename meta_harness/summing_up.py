"""The state of a search, put into the result that users get."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import TYPE_CHECKING

from meta_harness.result import Optimized, Point
from meta_harness.search.candidate import Candidate

if TYPE_CHECKING:
    from meta_harness.search.engine import Search


def result_of(search: Search) -> Optimized:
    pool, standings, spent = search.pool, search.standings, search.meter.ceiling.spent
    best, members = pool.best, standings.front.members
    front = members if best in members else [best, *members]
    entries = standings.notable | {c.id: c.entry for c in front} | {e.id: e for e in list(pool.history)}
    return Optimized(
        _point(best),
        _point(pool.base),
        [_point(member) for member in front],
        [entries[id] for id in sorted(entries)],
        standings.improvements,
        pool.recorded,
        search.meter.paid,
        search.meter.seconds,
        spent.tokens,
        spent.usd,
        search.stop_reason or "cancelled",
        executed=search.problem.evaluate is not None,
        minimized=tuple(
            label for label, sign in zip(pool.scale.labels, pool.scale.signs, strict=True) if sign < 0
        ),
        notes=list(_notes(search)),
        test=search.test,
        error=search.error,
    )


def _notes(search: Search) -> Iterator[str]:
    problem, best = search.problem, search.pool.best
    if search.error:
        yield f"The outage: {search.error}"
    if problem.evaluate is None:
        yield "No spec was executed: with no evaluator, the structural heuristic gave the scores."
    if problem.proposer_model is None:
        yield "The offline proposers ran alone: no model was named, or it had no key or server address."
    if problem.limits:
        yield f"The goal was to {search.pool.goal}." + (
            " No spec met the limits." * (best.standing.rank[0] < 0)
        )
    if best.size > (problem.max_nodes or math.inf):
        yield f"No spec within {problem.max_nodes} nodes was as good as the base spec."
    if search.standings.referee.is_noisy:
        yield "Scores varied between repeats, so each promotion was confirmed on fresh evaluations."
    if failures := [outcome.error for outcome in best.checked_outcomes if outcome.objectives is None]:
        yield f"{len(failures)} case(s) failed with the best spec. The first: {failures[0]}"
    yield from search.races.notes(problem.proposals)
    if problem.test and not search.test:
        yield "The test cases were not scored."


def _point(candidate: Candidate) -> Point:
    standing = candidate.standing
    return Point(candidate.id, str(candidate.spec), standing.score, standing.objectives, candidate.size)
