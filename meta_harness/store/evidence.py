"""Traces that show why the best spec is better, made with what the search left of its budget."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from bt_harness.errors import HarnessError
from meta_harness.evaluation.budget import Reserve
from meta_harness.pool import Pool
from meta_harness.search.candidate import Candidate
from meta_harness.store.outcomes import SavedTrace
from meta_harness.store.records import CaseTrace

FIXED, BROKEN, FOR_TOKENS = 4, 2, 20
SECONDS, SHARE_OF_THE_RUN, PAST_THE_BUDGET = 2.0, 0.02, 0.1


def gather_traces(pool: Pool, split: str, cases: Sequence[Any]) -> list[CaseTrace]:
    """Models answer from the cache, or not at all. The meter is good for nothing else afterward."""
    meter, traces = pool.runner.meter, []
    left = max(PAST_THE_BUDGET, (meter.budget.seconds or math.inf) - meter.seconds)
    seconds = min(left, max(SECONDS, meter.seconds * SHARE_OF_THE_RUN))
    if pool.best.visits is None or pool.runner.seconds_for(1) > seconds:
        return []
    meter.budget = replace(meter.budget, seconds=meter.seconds + seconds, tokens=0)
    meter.hold(Reserve())
    with suppress(HarnessError):
        for candidate, case in _wanted(pool):
            (outcome,) = pool.run(pool.sitting(pool.runnable(candidate), trace=True), [cases[case]])
            if saved := [SavedTrace.of(trace) for trace in outcome.traces]:
                spans = [span for trace in saved for span in trace.spans]
                traces.append(CaseTrace(candidate.id, split, case, "\n".join(map(str, saved)), spans))
    return traces


def _wanted(pool: Pool) -> list[tuple[Candidate, int]]:
    """The most telling first, since the budget may end at any one."""
    base, best = pool.base, pool.best
    pairs = zip(best.checked_outcomes, base.checked_outcomes, strict=True)
    gains = [pool.scale.gain(new.objectives, old.objectives)[0] for new, old in pairs]
    fixed = _spread([case for case, gain in enumerate(gains) if gain > 0], FIXED)
    broken = _spread([case for case, gain in enumerate(gains) if gain < 0], BROKEN)
    wanted = [(side, case) for case in (*fixed[:1], *broken, *fixed[1:]) for side in (best, base)]
    if any(outcome.tokens for outcome in best.checked_outcomes):
        wanted += [(best, case) for case in _spread(range(len(gains)), FOR_TOKENS)]
    return list(dict.fromkeys(wanted))


def _spread(cases: Sequence[int], count: int) -> Sequence[int]:
    return cases[:: len(cases) // count or 1][:count]
