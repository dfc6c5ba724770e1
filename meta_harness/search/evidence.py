"""Traces that show why the best spec is better and what it still gets wrong, made with the budget's rest."""

from __future__ import annotations

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from bt_harness.errors import HarnessError
from meta_harness.evaluation.budget import Reserve
from meta_harness.evaluation.call import TRACED
from meta_harness.evaluation.serialization import SavedTrace
from meta_harness.search.candidate import Validated
from meta_harness.store.records import CaseTrace

if TYPE_CHECKING:
    from meta_harness.search.state import State

FIXED, BROKEN, STILL_WRONG, FOR_TOKENS = 4, 2, 4, 20
SECONDS, SHARE_OF_THE_RUN, PAST_THE_BUDGET = 2.0, 0.02, 0.1


def gather_traces(state: State, split: str) -> list[CaseTrace]:
    """Models answer from the cache, or not at all. The meter is good for nothing else afterward."""
    meter, traces = state.meter, []
    left = max(PAST_THE_BUDGET, (meter.budget.seconds or math.inf) - meter.seconds)
    seconds = min(left, max(SECONDS, meter.seconds * SHARE_OF_THE_RUN))
    if state.board.best.evaluations[0].visits is None or state.service.seconds_for(1) > seconds:
        return []
    meter.budget = replace(meter.budget, seconds=meter.seconds + seconds, tokens=0)
    meter.hold(Reserve())
    with suppress(HarnessError):
        for member, case in _wanted(state):
            request = state.request(state.runnable(member.candidate), detail=TRACED)
            (evaluation,) = state.evaluate_now(request, [state.problem.checked_numbers[case]])
            if saved := [SavedTrace.of(trace) for trace in evaluation.traces]:
                spans = [span for trace in saved for span in trace.spans]
                traces.append(CaseTrace(member.id, split, case, "\n".join(map(str, saved)), spans))
    return traces


def _wanted(state: State) -> list[tuple[Validated, int]]:
    """The most telling first, since the budget may end at any one."""
    base, best, scale = state.board.base, state.board.best, state.population.scale
    new, old = (list(map(scale.first, member.evaluations)) for member in (best, base))
    cases = range(len(new))
    fixed = _spread([case for case in cases if new[case] > old[case]], FIXED)
    broken = _spread([case for case in cases if new[case] < old[case]], BROKEN)
    wanted = [(side, case) for case in (*fixed[:1], *broken, *fixed[1:]) for side in (best, base)]
    wrong = [case for case in cases if new[case] == old[case] < scale.highest[0]]
    wanted += [(best, case) for case in _spread(wrong, STILL_WRONG)]
    if any(evaluation.tokens for evaluation in best.evaluations):
        wanted += [(best, case) for case in _spread(cases, FOR_TOKENS)]
    return list(dict.fromkeys(wanted))


def _spread(cases: Sequence[int], count: int) -> Sequence[int]:
    return cases[:: len(cases) // count or 1][:count]
