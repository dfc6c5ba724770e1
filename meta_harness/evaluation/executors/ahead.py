"""Running a round's races on workers, ahead of the search.

The search still reads the races one by one, in order, and finds their evaluations done. A race goes ahead
only with what the earlier ones cannot need of the budget, so the run is the one that a single process makes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from bt_harness.errors import BudgetError
from bt_harness.library import plugins_of
from meta_harness.evaluation.executors.dispatch import Dispatcher
from meta_harness.evaluation.executors.jobs import Job, Lost, Order, Reply
from meta_harness.evaluation.runner import Sitting
from meta_harness.evaluation.scores import Evaluation
from meta_harness.pool import Pool
from meta_harness.problem import Problem
from meta_harness.screening import Races, Trial, run_trial
from meta_harness.search.racing import Finish

PROPOSALS_FOR_A_WORKER = 8
PROMISING, LEAP = 2, 8
PASSES_LEFT_TO_OURS, PASSES_LEFT_TO_OTHERS = 2, 100
"""Races start while proposers are still at work only if the budget leaves those this many times the cases.

The offline proposers ask first, and spend at most half of what is left. Others may spend any amount."""


@dataclass(eq=False)
class _Race:
    trial: Trial
    sitting: Sitting
    outcomes: dict[int, Evaluation] = field(default_factory=dict)
    awaited: int = 0
    held: int = 0
    is_over: bool = False
    is_broken: bool = False
    """By an outage, a crash or the budget, which the search deals with when it reads the race."""


class _Needs(Exception):
    """The cases that a race must meet next."""


class RacesAhead(Races):
    def __init__(self, pool: Pool) -> None:
        super().__init__(pool)
        assert isinstance(pool.runner, Dispatcher)
        self._dispatcher, self._meter = pool.runner, pool.runner.meter
        problem = self._dispatcher.problem
        has_others = problem.proposers or problem.proposer_model or plugins_of(problem.library).proposers()
        self._spare_passes = PASSES_LEFT_TO_OTHERS if has_others else PASSES_LEFT_TO_OURS
        self._races: dict[int, _Race] = {}
        self._last: _Race | None = None
        """A race that the budget has no room for as a whole. It goes stage by stage, and none follows it."""
        self._is_in_step = True
        """Every trial of this round so far has been started."""

    def round_size(self, problem: Problem) -> int:
        if problem.trials.proposals or problem.budget.evaluations:
            return problem.proposals
        each = 1 if problem.model else PROPOSALS_FOR_A_WORKER
        return max(problem.proposals, each * (self._dispatcher.crew.size - 1))

    def notes(self, proposals: int) -> list[str]:
        workers = self._dispatcher.crew.size
        note = f"Rounds of {proposals} proposals are few for {workers} workers; raise Trials(proposals=…)."
        return [note] * (workers > proposals)

    def expect(self, trial: Trial) -> None:
        spare = self._spare_passes * len(self._pool.cases)
        self._is_in_step = self._is_in_step and not trial.harness.model and self._start(trial, spare)
        if self._is_in_step and self._dispatcher.is_cheap:
            self._dispatcher.dispatch()
        elif self._is_in_step:
            self._dispatcher.pump(0)

    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Finish]]:
        started = len(self._races)
        try:
            for place, trial in enumerate(trials):
                while True:
                    started = max(started, place)
                    while started < len(trials) and self._start(trials[started]):
                        started += 1
                    race = self._races.get(trial.entry.id)
                    if race is None or race.is_over:
                        break
                    if not (self._dispatcher.queue or self._dispatcher.crew.busy):
                        self._end(race)  # An error in a proposer's turn has dropped its orders.
                    self._dispatcher.pump()
                yield trial, self._read(trial)
        except BudgetError:
            for race in [race for race in self._races.values() if race.is_over and not race.is_broken]:
                yield race.trial, self._read(race.trial)
            raise
        finally:
            self._dispatcher.abandon()
            self._races, self._last, self._is_in_step, self._meter.held = {}, None, True, 0

    def _read(self, trial: Trial) -> Finish:
        race, prepaid = self._races.pop(trial.entry.id, None), self._dispatcher.prepaid
        self._last = None if race is self._last else self._last
        try:
            for case, outcome in race.outcomes.items() if race else ():
                prepaid.setdefault(id(self._pool.cases[case]), []).append(outcome)
            return run_trial(self._pool, trial, race.sitting if race else None)
        finally:
            prepaid.clear()

    def _start(self, trial: Trial, spare: int = 0) -> bool:
        most, dispatcher = len(self._pool.cases), self._dispatcher
        if self._last and not self._hold(self._last, most - len(self._last.outcomes)):
            return False
        if not self.may_run_ahead or (spare and self._meter.room < most + spare):
            return False
        race = self._races[trial.entry.id] = _Race(trial, self._pool.sitting(trial.harness))
        self._last = None if self._hold(race, most) else race
        is_stored = dispatcher.ledger and dispatcher.ledger.knows(race.sitting)
        if dispatcher.is_cheap and not (is_stored or self._last):
            job = dispatcher.job(race.sitting, course=trial.course)
            dispatcher.queue.append(Order(job, partial(self._on_race, race)))
        else:
            dispatcher.queue += self._next_orders(race)
        return True

    def _hold(self, race: _Race, evaluations: int) -> bool:
        """Whether that many are now set aside for it."""
        more = max(0, evaluations - race.held)
        if race.is_over or (more and more > self._meter.room):
            return race.is_over and not race.is_broken
        race.held += more
        self._meter.held += more
        return True

    def _next_orders(self, race: _Race) -> list[Order]:
        """Goes through the race from its start, as far as the outcomes so far reach."""

        def known(cases: Sequence[int]) -> list[Evaluation]:
            if missing := [case for case in cases if case not in race.outcomes]:
                raise _Needs(missing)
            return [replace(race.outcomes[case]) for case in cases]

        while not race.is_broken:
            try:
                race.trial.course.run(known)
                break
            except _Needs as needs:
                self._recall(race, needs.args[0])
                missing = [case for case in needs.args[0] if case not in race.outcomes]
                race.is_broken = not self._hold(race, len(missing))
                if missing and not race.is_broken:
                    self._meter.start_clock()
                    missing += self._for_idle_workers(race, missing)
                    race.awaited = len(missing)
                    cases = [self._pool.cases[case] for case in missing]
                    return self._dispatcher.orders(race.sitting, cases, partial(self._on_case, race, missing))
        self._end(race)
        return []

    def _for_idle_workers(self, race: _Race, needed: Sequence[int]) -> list[int]:
        """Cases that a promising race may never need. They spare the round its long tail of stages."""
        dispatcher, ledger = self._dispatcher, self._dispatcher.ledger
        idle = dispatcher.crew.size - dispatcher.crew.busy - len(dispatcher.queue) - len(needed)
        is_free = not (self._meter.budget.evaluations or race.trial.harness.model)
        is_worth_it = idle > 0 and is_free and len(race.outcomes) >= PROMISING
        if not is_worth_it or (ledger and ledger.knows(race.sitting)):
            return []
        taken = {*race.outcomes, *needed}
        order = [case for case in race.trial.course.heat.order if case not in taken]
        return order[: min(idle, LEAP * len(race.outcomes))]

    def _recall(self, race: _Race, cases: Sequence[int]) -> None:
        if ledger := self._dispatcher.ledger:
            stored = ledger.recall(race.sitting, [self._pool.cases[case] for case in cases])
            race.outcomes |= {cases[place]: outcome for place, outcome in stored.items()}
            self._meter.use(-len(stored))  # They count when the race is read.

    def _on_case(
        self, race: _Race, cases: Sequence[int], place: int, result: Evaluation | BaseException
    ) -> None:
        self._take(race, cases[place], result)
        race.awaited -= 1
        if not race.awaited:
            # First, because the races that go far decide when the round ends.
            self._dispatcher.queue.extendleft(self._next_orders(race))

    def _on_race(self, race: _Race, job: Job, reply: Reply | Lost) -> None:
        if isinstance(reply, Reply):
            for case, result in zip(reply.cases, self._dispatcher.results(race.sitting, reply), strict=True):
                self._take(race, case, result)
        race.is_broken |= isinstance(reply, Lost) or reply.error is not None
        self._end(race)

    def _take(self, race: _Race, case: int, result: Evaluation | BaseException) -> None:
        race.held -= 1
        self._meter.held -= 1
        self._meter.unused += 1
        if isinstance(result, Evaluation):
            race.outcomes[case] = result
        else:
            race.is_broken = True

    def _end(self, race: _Race) -> None:
        self._meter.held -= race.held
        race.is_over = True
