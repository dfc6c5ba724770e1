"""Making a plan that worked once work on other cases: fewer steps, retries, and guards for starting over."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from statistics import median_low
from typing import NamedTuple

from bt_harness.spec import Node
from meta_harness.proposers.mutation.probing import Plan, Prober, Rollout, with_retry, without_retry
from meta_harness.proposers.mutation.surgery import in_order

STEPS_RECONSIDERED = 12
"""How far back from a plan's end `shortened` looks."""
FRUITLESS_REPAIRS = 8
"""Cases that no repair helps, after which the others are left as they are."""


class Repaired(NamedTuple):
    """A plan after its repairs.

    Attributes:
        plan: The steps.
        reliable: How many of them, from the first, succeed on at least half of the cases.
        still_fails: A step fails on some case.
    """

    plan: Plan
    reliable: int
    still_fails: bool


def shortened(prober: Prober, rollout: Rollout) -> Rollout:
    """Leave out each of a plan's latest steps that its score on this case can do without."""
    for index in reversed(range(len(rollout.plan) - 1)[-STEPS_RECONSIDERED:]):
        shorter = prober.run(rollout.plan[:index] + rollout.plan[index + 1 :], rollout.case)
        if shorter and not shorter.has_failed and shorter.score >= rollout.score:
            rollout = shorter
    return rollout


def repaired(prober: Prober, plan: Plan, cases: Sequence[int]) -> Repaired:
    """Give a retry to each step that fails on one of the cases, if that lets the plan finish there."""
    steps_left, fruitless = [], 0
    for first in prober.run_all(plan, cases):
        rollout = first
        if rollout.has_failed and rollout.plan != plan:
            rollout = prober.run(plan, rollout.case) or rollout
        if rollout.has_failed and fruitless < FRUITLESS_REPAIRS:
            furthest = _furthest(prober, rollout)
            if furthest.has_failed or furthest.score < rollout.score:
                fruitless += 1
            else:
                plan, rollout = furthest.plan, furthest
        steps_left.append(rollout.steps_left if rollout.has_failed else 0)
    reliable = max(0, len(plan) - median_low(steps_left)) if steps_left else 0
    return Repaired(plan, reliable, any(steps_left))


def _furthest(prober: Prober, rollout: Rollout) -> Rollout:
    """Repair one failing step after another, for as long as the plan gets further on this case."""
    while rollout.has_failed:
        best = rollout
        for plan in _retries(prober, rollout):
            attempt = prober.run(plan, rollout.case)
            if attempt and attempt.steps_left < best.steps_left:
                best = attempt
            if not best.has_failed:
                break
        if best is rollout:
            break
        rollout = best
    return rollout


def _retries(prober: Prober, rollout: Rollout) -> Iterator[Plan]:
    """The smallest come first. None of them changes what the plan does where the failed step succeeds."""
    before, after = rollout.plan[: rollout.done], rollout.plan[rollout.done + 1 :]
    failed = without_retry(rollout.plan[rollout.done])
    if failed == rollout.plan[rollout.done]:
        yield (*before, with_retry(failed), *after)
    if before:
        yield (*before[:-1], with_retry(in_order(before[-1], failed)), *after)
    for remedy in prober.steps:
        if remedy != failed:
            either = Node("selector", children=(failed, in_order(remedy, failed)))
            yield (*before, with_retry(either), *after)


def guarded(prober: Prober, plan: Plan, case: int) -> Plan:
    """When this plan starts over, it skips each part whose milestone has been reached."""
    parts, start = [], 0
    for end, condition in sorted(_milestones(prober, plan, case).items()):
        parts.append(Node("selector", children=(condition, in_order(*plan[start:end]))))
        start = end
    return (*parts, *plan[start:])


def _milestones(prober: Prober, plan: Plan, case: int) -> dict[int, Node]:
    """The conditions that a plan makes true for good, by the number of steps that it takes to."""
    whole = prober.run(plan, case)
    lasting = whole.holding if whole else []
    milestones = {}
    for length in reversed(range(len(plan))):
        if not lasting or not (rollout := prober.run(plan[:length], case)):
            break
        if reached := [condition for condition in lasting if condition not in rollout.holding]:
            milestones[length + 1] = reached[0]
        lasting = [condition for condition in lasting if condition in rollout.holding]
    return milestones
