"""Building a plan step by step, and finishing the plans that others wrote."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator
from itertools import cycle, takewhile

from bt_harness.spec import Spec
from meta_harness.evaluation.fitness import Fitness
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.mutation.finishing import is_sensible
from meta_harness.proposers.mutation.probing import Plan, Prober, Rollout, with_retry
from meta_harness.proposers.mutation.recovery import Repaired, guarded, repaired, shortened
from meta_harness.proposers.mutation.skills import Skills
from meta_harness.proposers.mutation.surgery import in_order
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.search.novelty import Frontier

HEAD_START = 300
"""Until some spec gains, it may spend this many evaluations more than all other proposers."""
LEADERS_SHARE = 3
"""While its plan leads and has lately gained, it may spend this many times what all other proposers do."""
NEARLY_LEADING = 0.9
"""Of the leader's gain on the base spec. Other proposers polish each plan, which takes no lead from it."""
PATIENCE = 3000
"""The most plans that are tried on one case without a gain."""
LEAST_PATIENCE = 400
"""After a gain. Chance may bar the next one on this case, so others get a turn, each twice as long."""
MOST_STEPS = 60
CASES_REPAIRED = 100
MOST_DRAFTS = 4
"""Written plans that wait to be finished. A newer one pushes out the oldest."""

Work = Iterator[Proposal | None]


class Chaining(OfflineProposer):
    """Tries every action after each plan that reached something new, as width-based planners do.

    A plan costs one evaluation, on one case. One that gains there is repaired for the other cases, proposed,
    and extended. So are the plans in the base spec and in a model's proposals.
    """

    name = "chain"
    weight = 12

    def propose(self, search: SearchView) -> Work:
        if not _can_see_effects(search):
            return
        agenda = search.once(_Agenda)
        while planner := agenda.current():
            if planner.awaits_a_result:  # It may reach the target, and make more work needless.
                yield None
                continue
            for proposal in planner.work:
                if proposal or not agenda.may_go_on(planner):
                    yield proposal
                    break
            else:
                planner.is_done = True


def _can_see_effects(search: SearchView) -> bool:
    """Whether actions can be seen to do something: some can fail, or the evaluator tells a state."""
    if search.is_paid or not search.edits.structure or search.base.visits is None:
        return False
    skills = search.once(Skills)
    tells_state = any(outcome.facts for outcome in search.base.outcomes)
    return bool(skills.actions) and (skills.can_fail or tells_state)


def _is_stuck(search: SearchView) -> bool:
    """The leader scores on every case what the base spec does on the first, so none tells where to edit."""
    first = search.base.outcomes[0].objectives or ()
    return all((outcome.objectives or ())[:1] == first[:1] for outcome in search.front[0].outcomes)


class _Agenda:
    """The newest written plan is worked on first. When none is left, a plan is built from nothing."""

    def __init__(self, search: SearchView) -> None:
        from meta_harness.proposers import offline_proposers

        self._search = search
        self._offline = {proposer.name for proposer in offline_proposers()}
        self._last_entry: Entry | None = None
        self._probers: list[Prober] = []
        self._drafts: deque[_Planner] = deque(maxlen=MOST_DRAFTS)
        slot = Slot.of(search, search.base)
        self._from_nothing = self._planner(slot, ()) if slot else None

    def may_go_on(self, planner: _Planner) -> bool:
        """Whether a planner may go on without waiting for its next turn."""
        own = sum(prober.evaluations for prober in self._probers)
        others = self._search.evaluations - own
        if planner.is_leading and planner.is_hopeful:
            return own < LEADERS_SHARE * others
        return own < HEAD_START + others and _is_stuck(self._search)

    def current(self) -> _Planner | None:
        """The planner to go on with, or None if all are done."""
        history = self._search.history
        news = list(takewhile(lambda entry: entry is not self._last_entry, reversed(history)))
        for entry in reversed(news):
            self._last_entry = entry
            if entry.valid and entry.proposer not in self._offline and isinstance(entry.source, Spec):
                self._add_draft(Candidate(entry, entry.source, (), self._search.base.train))
        for planner in (*reversed(self._drafts), self._from_nothing):
            if planner and not planner.is_done:
                return planner
        return None

    def _add_draft(self, written: Candidate) -> None:
        slot = Slot.of(self._search, written)
        if slot is None or slot.content is None or not slot.content.children:
            return
        is_a_list = slot.content.kind == "sequence" and not slot.content.arguments
        self._drafts.append(self._planner(slot, slot.content.children if is_a_list else (slot.content,)))

    def _planner(self, slot: Slot, draft: Plan) -> _Planner:
        self._probers.append(Prober(self._search, slot))
        return _Planner(self._search, self._probers[-1], draft)


class _Planner:
    """Extends one plan, gain by gain. `work` gives its proposals, and None wherever it may pause."""

    def __init__(self, search: SearchView, prober: Prober, draft: Plan) -> None:
        self._search, self._prober = search, prober
        self._cases = range(min(len(search.cases), CASES_REPAIRED))
        self.work = self._finished(draft) if draft else self._grown((), PATIENCE)
        self.is_done = self.awaits_a_result = False
        self._best_gain = 0.0
        self._hopeful_until = 0

    @property
    def is_hopeful(self) -> bool:
        """Whether it has spent less than its allowance since its last gain."""
        return self._prober.evaluations < self._hopeful_until

    @property
    def is_leading(self) -> bool:
        """Whether one of its plans has gained nearly as much as any spec has."""
        leaders_gain = self._gain_of(self._search.front[0].train)
        return self._best_gain > 0 and self._best_gain >= NEARLY_LEADING * leaders_gain

    def _finished(self, draft: Plan) -> Work:
        """Repair a written plan, and go on from the part of it that works."""
        mended = repaired(self._prober, draft, self._cases)
        yield from self._proposals(mended, 0, "a written plan, with retries where its steps fail")
        if mended.reliable:
            yield from self._grown(mended.plan[: mended.reliable], 2 * LEAST_PATIENCE)

    def _grown(self, plan: Plan, allowance: int) -> Work:
        """Extend a plan. After `allowance` fruitless evaluations, go on only if nothing does better."""
        prober, cases = self._prober, deque(self._cases)
        patience = allowance
        self._hopeful_until = prober.evaluations + allowance
        while cases and len(plan) < MOST_STEPS:
            is_the_best_hope = self.is_leading if plan else _is_stuck(self._search)
            if not (self.is_hopeful or is_the_best_hope):
                return
            case = cases.popleft()
            found = yield from self._next_gain(plan, case, patience if cases else allowance)
            patience = min(2 * patience, PATIENCE)
            if found is None:
                continue
            mended = repaired(prober, shortened(prober, found).plan, self._cases)
            yield from self._proposals(mended, case, "a plan, built step by step")
            # Where nothing is seen to fail, a longer plan would only learn the case by heart.
            if not prober.has_seen_effects:
                return
            if mended.reliable == len(mended.plan):
                plan = mended.plan
                allowance = PATIENCE
                patience = LEAST_PATIENCE
                self._hopeful_until = prober.evaluations + allowance
                cases = deque(self._cases)
                cases.rotate(-case)

    def _next_gain(
        self, plan: Plan, case: int, patience: int
    ) -> Generator[Proposal | None, None, Rollout | None]:
        """A longer plan that scores more on the case, if one of the first `patience` does."""
        prober, base = self._prober, self._search.base
        start = prober.run(plan, case)
        if start is None or start.steps_left:
            return None
        record = max(start.score, base.train.scale.first(base.outcomes[case]))
        record_of_failures = record
        # Undoing what the plan has achieved reaches many new facts, which must not hide those that add to it.
        keeping, undoing = Frontier[Plan](), Frontier[Plan]()
        keeping.add(plan, ())
        turns = cycle([keeping, keeping, undoing])
        achieved = set(start.holding)
        end = prober.evaluations + patience
        while (keeping or undoing) and prober.evaluations < end:
            prefix = next(frontier for frontier in turns if frontier).pop()
            tried = (prober.extend(prefix, step, case) for step in prober.steps)
            rollouts = sorted(filter(None, tried), key=lambda rollout: -rollout.score)
            for rollout in rollouts:
                if rollout.score > record and not rollout.has_failed:
                    return rollout
                if rollout.score > record_of_failures and rollout.has_failed:
                    # It is worth a race, though no step can follow one that fails.
                    record_of_failures = rollout.score
                    yield from self._proposal(rollout.plan, "a plan, built step by step")
                if not rollout.steps_left and len(rollout.plan) < MOST_STEPS:
                    frontier = keeping if achieved.issubset(rollout.holding) else undoing
                    frontier.add(rollout.plan, rollout.facts(since=len(plan)))
            yield None
        return None

    def _proposals(self, mended: Repaired, case: int, reason: str) -> Work:
        """The plan as it is, with guards, and starting over where it still fails."""
        with_guards = guarded(self._prober, mended.plan, case)
        if mended.still_fails:
            yield from self._proposal((with_retry(in_order(*with_guards)),), reason)
        yield from self._proposal(mended.plan, reason)
        yield from self._proposal(with_guards, reason)

    def _proposal(self, plan: Plan, reason: str) -> Work:
        search, spec = self._search, self._prober.spec_of(plan)
        if search.is_new(spec) and is_sensible(search, spec):
            self.awaits_a_result = True
            yield Proposal(spec, reason, [search.base], on_result=self._note_result)

    def _note_result(self, fitness: Fitness | None) -> None:
        self.awaits_a_result = False
        if fitness:
            self._best_gain = max(self._best_gain, self._gain_of(fitness))

    def _gain_of(self, fitness: Fitness) -> float:
        """Over the base spec, in the first objective."""
        return fitness.means()[0] - self._search.base.train.means()[0]
