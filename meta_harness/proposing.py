"""Asking proposers until a round is full of admitted, untried specs."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence, Sized
from concurrent.futures import wait
from itertools import islice
from typing import Any, TypeVar

from bt_harness.errors import ConfigurationError, SpecError
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.loops import LoopName, Task, shared_loop
from bt_harness.spec import Spec, load_spec
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.watchdog import POLL_SECONDS
from meta_harness.pool import Pool
from meta_harness.proposers.bandit import TOKENS_PER_EVALUATION, Arm, Bandit
from meta_harness.proposers.base import Proposal, Proposer
from meta_harness.screening import Trial, plan
from meta_harness.search.candidate import Entry

T = TypeVar("T")


class Intake:
    """A `lead` proposer is asked first in every round, for as long as it brings something new."""

    def __init__(self, pool: Pool, proposers: Sequence[Proposer], lead: Proposer | None) -> None:
        self.count = 0
        self.trials: list[Trial] = []
        """Those of this round, kept here so that none is lost if the budget ends while asking."""
        self.arms: dict[int, Arm] = {}
        self.on_trial: Callable[[Trial], object] = lambda trial: None
        self._pool, self._meter = pool, pool.runner.meter
        self._bandit = Bandit([proposer for proposer in proposers if proposer is not lead], pool.rng)
        self._lead = lead and Arm(lead, 1)

    def fill(self, round: int, size: int) -> None:
        self.trials, self.arms, full = [], {}, self.count + size
        while self._lead and self.count < full and self._turn(self._lead, round, full):
            pass
        paid_in_vain = set[Arm]()
        for arm in self._bandit.turns(round, size):
            if self.count >= full:
                break
            tokens = self._meter.read_tokens()
            # Asking a model again, with nothing new to show it, would only bring the same answer.
            if (
                arm not in paid_in_vain
                and not self._turn(arm, round, full)
                and self._meter.read_tokens() > tokens
            ):
                paid_in_vain.add(arm)

    def start_over(self) -> None:
        """The cases have changed, and with them what proposers were in the middle of."""
        for arm in self._bandit.arms:
            arm.waiting = None

    def fill_with_a_smaller_spec(self, round: int) -> None:
        self.trials, self.arms = [], {}
        for arm in self._bandit.arms:
            if getattr(arm.proposer, "shrinks", False) and not self.trials:
                self._turn(arm, round, self.count + 1)

    def _turn(self, arm: Arm, round: int, full: int) -> bool:
        """Whether the proposer had something valid and new."""
        admitted = len(self.trials)
        if not arm.paid_for:
            arm.begin_turn()
            before = self.spent()
            self._ask(arm)
            arm.cost += self.spent() - before
        while arm.paid_for and self.count < full:
            self._admit(arm, arm.paid_for.pop(0), round)
        arm.end_turn(round, len(self.trials) > admitted or arm.waiting is not None)
        return len(self.trials) > admitted

    def spent(self) -> float:
        return self._meter.evaluations + self._meter.read_tokens() / TOKENS_PER_EVALUATION

    def _ask(self, arm: Arm) -> None:
        """A list has been paid for, so all of it is tried. A generator gives one proposal in each turn."""
        self._meter.check()
        if arm.waiting and self._take_next(arm, arm.waiting):
            return
        answer: Any = arm.proposer.propose(self._pool)
        if inspect.isawaitable(answer):
            answer = wait_for(answer, loop_of(arm.proposer.propose), self._meter)
        if isinstance(answer, str) or not isinstance(answer, Iterable):
            raise ConfigurationError(
                f"the proposer {arm.proposer.name} must give Proposals, not {answer!r:.60}"
            )
        if isinstance(answer, Sized):
            arm.paid_for = list(answer)
        else:
            self._take_next(arm, iter(answer))

    def _take_next(self, arm: Arm, proposals: Iterator[Proposal | None]) -> bool:
        taken = list(islice(proposals, 1))
        arm.waiting, arm.paid_for = proposals if taken else None, list(filter(None, taken))
        return bool(taken)

    def _admit(self, arm: Arm, proposal: Proposal | Spec | str, round: int) -> None:
        pool, name = self._pool, arm.proposer.name
        if isinstance(proposal, Spec | str):
            proposal = Proposal(proposal)
        elif not isinstance(proposal, Proposal):
            raise ConfigurationError(f"the proposer {name} must give Proposals, not {proposal!r:.60}")
        parents = tuple(parent.id for parent in proposal.parents or [pool.best])
        entry = Entry(
            self.count + 1, round, proposal.spec, name, proposal.reason, parents, error=proposal.problem
        )
        harness = None
        try:
            if not proposal.problem:
                harness = pool.harness_for(load_spec(proposal.spec))
        except SpecError as error:
            entry.error = str(error)
        if harness is None:
            self.count += 1
            pool.record(entry)
        elif pool.is_new(harness.spec):
            self.count += 1
            entry.source = harness.spec
            pool.note_tried(harness.spec)
            self.trials.append(plan(pool, proposal, entry, harness))
            self.arms[entry.id] = arm
            self.on_trial(self.trials[-1])
            return
        if proposal.on_result:
            proposal.on_result(None)


def wait_for(work: Awaitable[T], loop: LoopName, meter: Meter) -> T:
    """Blocks on async work, and cancels it if the search ends first."""
    task = Task(shared_loop(loop), lambda: work)
    try:
        while not wait([task.outcome], POLL_SECONDS).done:
            meter.check()
        return task.outcome.result()
    finally:
        task.cancel()
