"""Building a plan step by step, while no score shows the way."""

from __future__ import annotations

from collections.abc import Generator, Iterator

from bt_harness.spec import Node
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.mutation.finishing import is_sensible
from meta_harness.proposers.mutation.probing import Plan, Prober, Seen
from meta_harness.proposers.mutation.surgery import group
from meta_harness.search.novelty import Frontier

HEAD_START = 300
"""Until some spec gains, it may spend this many evaluations more than all other proposers."""
PATIENCE = 3000
"""Plans that are tried on one case without a gain."""
MOST_STEPS = 60
CASES_REPAIRED = 32


class Chaining(OfflineProposer):
    """Tries every action after each plan that reached something new, as width-based planners do.

    A plan costs one evaluation, on one case. One that gains there is proposed, and repaired for other cases.
    """

    name = "chain"
    weight = 12

    def propose(self, search: SearchView) -> Iterator[Proposal | None]:
        planner = search.once(_Planner)
        for proposal in planner.work:
            if proposal or not planner.is_behind:
                yield proposal


class _Planner:
    def __init__(self, search: SearchView) -> None:
        self._search, self._prober = search, Prober.of(search)
        self.work = self._planned(self._prober) if self._prober else iter(())

    @property
    def is_behind(self) -> bool:
        """Whether it should go on without waiting for its next turn."""
        own = self._prober.evaluations if self._prober else 0
        return _is_stuck(self._search) and own < HEAD_START + self._search.evaluations - own

    def _planned(self, prober: Prober) -> Iterator[Proposal | None]:
        search, has_gained = self._search, False
        for case in range(len(search.cases)):
            if has_gained or (case and not _is_stuck(search)):
                return
            for found in self._gains_on(prober, case):
                if found:
                    has_gained = True
                    milestones = _milestones(prober, found, case)
                    yield from self._proposed(prober, found.plan, milestones, "a plan, built step by step")
                    plan = yield from self._repaired(prober, found.plan)
                    yield from self._proposed(prober, plan, milestones, "a plan, with second tries")
                    # Where nothing is seen to fail, a longer plan would only learn the case by heart.
                    if not prober.has_seen_effects:
                        return
                yield None

    def _gains_on(self, prober: Prober, case: int) -> Iterator[Seen | None]:
        """Each plan that scores more than all before it. The search then starts anew from that plan."""
        best = prober.run((), case)
        record = prober.score_of(self._search.base.outcomes[case])
        while best and len(best.plan) < MOST_STEPS:
            frontier, start, best = Frontier[Plan](), best, None
            frontier.add(start.plan, ())
            record, end = max(record, start.score), prober.evaluations + PATIENCE
            while frontier and best is None and prober.evaluations < end:
                plan = frontier.pop()
                for step in prober.steps_after(plan):
                    seen = prober.run((*plan, step), case, since=len(start.plan))
                    if seen and seen.score > record:
                        best, record = seen, seen.score
                    elif seen and seen.has_succeeded and len(seen.plan) < MOST_STEPS:
                        frontier.add(seen.plan, seen.facts)
                yield best

    def _repaired(self, prober: Prober, plan: Plan) -> Generator[None, None, Plan]:
        """Where a step fails on some case, give it a second try, with or without another step first."""
        repairs_left = len(plan)
        for case in range(min(len(self._search.cases), CASES_REPAIRED)):
            seen = prober.run(plan, case)
            while seen and not seen.has_succeeded and repairs_left:
                repairs_left -= 1
                attempts = filter(None, (prober.run(other, case) for other in _second_tries(prober, seen)))
                better = max(attempts, key=lambda attempt: attempt.done, default=seen)
                if better.done <= seen.done:
                    break
                seen = better
                if seen.has_succeeded:
                    plan = seen.plan
        yield None
        return plan

    def _proposed(
        self, prober: Prober, plan: Plan, milestones: dict[int, Node], reason: str
    ) -> Iterator[Proposal]:
        for steps in dict.fromkeys([plan, _guarded(plan, milestones)]):
            spec = prober.spec_of(steps)
            if self._search.is_new(spec) and is_sensible(self._search, spec):
                yield Proposal(spec, reason, [self._search.base])


def _is_stuck(search: SearchView) -> bool:
    """The leader scores on every case what the base spec does on the first, so none tells where to edit."""
    first = search.base.outcomes[0].objectives or ()
    return all((outcome.objectives or ())[:1] == first[:1] for outcome in search.front[0].outcomes)


def _milestones(prober: Prober, found: Seen, case: int) -> dict[int, Node]:
    """The conditions that a plan makes true for good, by the number of steps that it takes to."""
    milestones, lasting = {}, list(found.holding)
    for length in reversed(range(len(found.plan))):
        if not lasting or not (seen := prober.run(found.plan[:length], case)):
            break
        if reached := [condition for condition in lasting if condition not in seen.holding]:
            milestones[length + 1] = reached[0]
        lasting = [condition for condition in lasting if condition in seen.holding]
    return milestones


def _guarded(plan: Plan, milestones: dict[int, Node]) -> Plan:
    """When this plan fails and starts over, it skips each part whose milestone has been reached."""
    parts, start = [], 0
    for end, condition in sorted(milestones.items()):
        part = group("sequence", *plan[start:end]) if end - start > 1 else plan[start]
        parts.append(group("selector", condition, part) or condition)
        start = end
    return (*parts, *plan[start:])


def _second_tries(prober: Prober, seen: Seen) -> Iterator[Plan]:
    """None of them changes what the plan does where that step succeeds."""
    before, failed, after = seen.plan[: seen.done], seen.plan[seen.done], seen.plan[seen.done + 1 :]
    for again in (failed, *(group("sequence", step, failed) for step in prober.steps)):
        yield (*before, group("selector", failed, again) or failed, *after)
