"""Finding out in few evaluations that a candidate is no better than its parent."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from meta_harness.evaluation.fitness import Scale
from meta_harness.evaluation.scores import Evaluation

LOSSES = 2
FEWEST_TO_RACE = 3
"""With fewer cases than this, every candidate meets them all."""


@dataclass
class Heat:
    """One candidate's race. `order` lists the cases that the edit can have reached, in a random order.

    `telling` are some of them on which the parent is weak. `parent` has the parent's objectives for
    every case. A run with all the bits of any of the `news` did something that no spec has done before.
    """

    order: Sequence[int]
    telling: Sequence[int]
    parent: Sequence[Sequence[float] | None]
    is_smaller: bool
    news: Sequence[int]
    stride: int = 1
    """How many cases can run at once."""


@dataclass
class Finish:
    outcomes: dict[int, Evaluation]
    gain: Sequence[float] | None = None
    """For a dropped candidate, an estimate of how its mean objectives differ from its parent's."""
    surprised: bool = False
    """A case that the edit cannot have reached scored differently."""


def race(heat: Heat, scale: Scale, run: Callable[[Sequence[int]], list[Evaluation]]) -> Finish:
    outcomes: dict[int, Evaluation] = {}
    gains: dict[int, list[float]] = {}

    def meet(cases: Sequence[int]) -> bool:
        """Whether racing is over, because the candidate is worth keeping whatever it scores."""
        fresh = [case for case in cases if case not in outcomes]
        for case, outcome in zip(fresh, run(fresh), strict=True):
            outcomes[case] = outcome
            gains[case] = scale.gain(outcome.objectives, heat.parent[case])
        return any((outcomes[case].visits or 0) & bits == bits for case in fresh for bits in heat.news)

    def dropped(sample: Sequence[int]) -> Finish:
        share = len(heat.order) / len(heat.parent) / len(sample)
        return Finish(
            outcomes, [sum(column) * share for column in zip(*map(gains.__getitem__, sample), strict=True)]
        )

    if not heat.parent:
        return Finish(dict(zip(heat.order, run(heat.order), strict=True)))
    if heat.order:
        settled = False
        for count in _stages(len(heat.telling), heat.stride):
            if (settled := meet(heat.telling[:count])) or any(max(gain) > 0 for gain in gains.values()):
                break
            losses = sum(min(gain) < 0 for gain in gains.values())
            if (
                losses >= LOSSES
                or _is_rout(gains, heat.parent)
                or (count == len(heat.telling) and not heat.is_smaller)
            ):
                return dropped(list(gains))
        for count in () if settled else _stages(len(heat.order), max(2, heat.stride))[:-1]:
            if meet(sample := heat.order[:count]):
                break
            if not _may_pay(gains, sample, len(heat.order) - len(gains)):
                return dropped(sample)
    meet(heat.order)
    return Finish(outcomes)


def _stages(total: int, stride: int) -> list[int]:
    counts, count = [], stride
    while count < total:
        counts.append(count)
        count *= 2
    return [*counts, total] if total else []


def _is_rout(gains: dict[int, list[float]], parent: Sequence[Sequence[float] | None]) -> bool:
    """It lost more on one case than the parent's scores differ among cases."""
    scores = [objectives[0] for objectives in parent[:: len(parent) // 50 + 1] if objectives]
    return bool(scores) and min(gain[0] for gain in gains.values()) < min(scores) - max(scores) < 0


def _may_pay(gains: dict[int, list[float]], sample: Sequence[int], unseen: int) -> bool:
    """Whether some objective may still end higher than the parent's, or all of them level."""
    hopes = []
    for index, known in enumerate(map(sum, zip(*gains.values(), strict=True))):
        drawn = [gains[case][index] for case in sample]
        mean = sum(drawn) / len(drawn)
        error = math.sqrt(sum((gain - mean) ** 2 for gain in drawn) / max(1, len(drawn) - 1) / len(drawn))
        hopes.append(known + unseen * (mean + error / 2))
    return max(hopes) > 0 or min(hopes) == 0


def taken_over(outcome: Evaluation, visits: int, objectives: tuple[float, ...] | None) -> Evaluation:
    if visits == outcome.visits and objectives == outcome.objectives:
        return outcome
    return replace(outcome, visits=visits, objectives=objectives)
