"""A runner that hands its cases to workers. The budget, the models and the store stay in this process."""

from __future__ import annotations

import math
import pickle
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from bt_harness import Harness
from bt_harness.models.relay import RelayedModel, answer_at_home
from bt_harness.runtime.loops import Task, shared_loop
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.executors.jobs import Crew, Job, Lost, Order, Reply
from meta_harness.evaluation.executors.kit import Kit
from meta_harness.evaluation.runner import Runner, Sitting
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.watchdog import POLL_SECONDS
from meta_harness.problem import Problem
from meta_harness.screening import Course
from meta_harness.store.outcomes import unpacked

BATCHES_IN_A_CHECK = 3
CHEAP_ORDERS_EACH = 8
CHEAP_CASES_IN_A_TRIP = 10
"""Cheap cases travel together, for as long as this many of the dearest cheap ones would take."""
SECONDS_WORTH_A_WAIT = 0.05
"""Behind a case that takes longer no other is queued, since another worker may be free sooner."""


class Dispatcher(Runner):
    crew: Crew

    def __init__(self, problem: Problem, meter: Meter) -> None:
        assert problem.evaluate
        super().__init__(problem.evaluate, problem.trials, meter)
        self.queue: deque[Order] = deque()
        self.prepaid: dict[int, list[Evaluation]] = {}
        """What workers have already found for the race that is being read, by the ids of its cases."""
        self.problem, self._cases = problem, problem.all_cases
        self._numbers = problem.case_numbers()
        self._case_seconds, self._lately = math.inf, [0.0, 0.0]
        self._model_calls: set[Task[Any]] = set()

    def __enter__(self) -> Dispatcher:
        return self

    def __exit__(self, *_: object) -> None:
        for task in list(self._model_calls):
            task.cancel()
        if hasattr(self, "crew"):
            self.crew.close()

    def start(self, harness: Harness) -> None:
        self._base, model, workers = harness, self.problem.model, self.problem.workers
        relayed = RelayedModel(model) if model else None
        kit = Kit(self.evaluate, harness.blueprint(), relayed, self._cases, self.trials)
        if isinstance(workers, int):
            from meta_harness.evaluation.executors.processes import Processes

            self.crew = Processes(workers, kit, self._answer)
        else:
            from meta_harness.evaluation.executors.cluster import Cluster

            self.crew = Cluster(workers, kit, self._answer)

    @property
    def is_cheap(self) -> bool:
        return self._case_seconds < self.crew.cheap_seconds and not self.problem.model

    def seat(self, harness: Harness, seed: str, *, observe: bool, trace: bool) -> Sitting:
        """Workers read the visits."""
        return Sitting(harness, seed, lambda visits: 0, observe or trace, trace)

    def seconds_for(self, evaluations: int) -> float:
        trips = min(evaluations, BATCHES_IN_A_CHECK + evaluations / self.crew.size)
        return self._case_seconds * trips if self._case_seconds < math.inf else 0

    def afresh(self, sitting: Sitting, cases: Sequence[Any]) -> list[Any]:
        self.meter.take(len(cases))
        results: dict[int, Evaluation | BaseException] = {}
        outages: list[BaseException] = []

        def on_result(place: int, result: Evaluation | BaseException) -> None:
            results[place] = result
            if isinstance(result, BaseException):
                outages.append(result)
                self._note(sitting, self._numbers[id(cases[place])], result)

        def withdraw_the_unsent() -> int:
            count = sum(len(order.job.cases) for order in self.queue if order.batch is on_result)
            self.queue = deque(order for order in self.queue if order.batch is not on_result)
            self.meter.evaluations -= count
            return count

        self.queue.extendleft(reversed(self.orders(sitting, cases, on_result, may_lose=self.meter.room)))
        wanted = len(cases)
        try:
            while len(results) < wanted:
                self.pump()
                wanted -= withdraw_the_unsent() if outages else 0
        except BaseException:
            withdraw_the_unsent()
            self.abandon()
            raise
        return [results.get(place) or outages[0] for place in range(len(cases))]

    def orders(
        self, sitting: Sitting, cases: Sequence[Any], on_result: Callable[..., object], may_lose: float = 0
    ) -> list[Order]:
        """`on_result` gets each case's place, and its outcome or outage. A crash loses a whole order."""
        each, numbers = self.concurrency, [self._numbers[id(case)] for case in cases]
        if self.is_cheap and may_lose >= len(cases):
            most = CHEAP_CASES_IN_A_TRIP * self.crew.cheap_seconds / max(self._case_seconds, 1e-6)
            each = max(each, int(min(most, math.ceil(len(cases) / self.crew.size))))
        return [
            self._order(on_result, sitting, at, numbers[at : at + each]) for at in range(0, len(cases), each)
        ]

    def job(self, sitting: Sitting, cases: Sequence[int] = (), course: Course | None = None) -> Job:
        return Job(sitting.harness.spec, sitting.seed, sitting.observe, sitting.trace, cases, course)

    def results(self, sitting: Sitting, reply: Reply) -> list[Evaluation | BaseException]:
        records, results = self.problem.library.models, list[Evaluation | BaseException]()
        for number, row in zip(reply.cases, reply.rows, strict=True):
            if isinstance(row, str):
                results.append(ConnectionError(row))
            else:
                results.append(outcome := unpacked(row, records))
                self._note(sitting, number, outcome)
        return results

    def dispatch(self) -> None:
        crew, queue = self.crew, self.queue
        is_brief = self._case_seconds < SECONDS_WORTH_A_WAIT and len(queue) > crew.size
        each = CHEAP_ORDERS_EACH if self.is_cheap else 2 if is_brief else 1 + crew.spare_orders
        room = int(crew.size * each) - crew.busy
        if queue and room > 0:
            orders = [queue.popleft() for _ in range(min(room, len(queue)))]
            deadline = self._deadline(self._base)
            for order in orders:
                order.job = order.job._replace(deadline=deadline)
            crew.send(orders)

    def pump(self, timeout: float = POLL_SECONDS) -> None:
        self.meter.check()
        self.dispatch()
        errors = []
        for order, reply in self.crew.receive(timeout):
            if isinstance(reply, Lost):
                self.meter.unused += reply.finished
                if reply.was_killed and not order.is_retry and not reply.finished:
                    order.is_retry = True
                    self.queue.appendleft(order)
                    continue
            elif reply.rows:
                self._lately = [
                    0.9 * self._lately[0] + reply.seconds,
                    0.9 * self._lately[1] + len(reply.rows),
                ]
                self._case_seconds = self._lately[0] / self._lately[1]
                self.slowest = max(self.slowest, reply.slowest)
            order.on_done(order.job, reply)
            errors += [reply.error] if isinstance(reply, Reply) and reply.error else []
        if errors:
            raise errors[0]

    def abandon(self) -> None:
        self.queue.clear()
        self.crew.abandon()

    def _recall(self, sitting: Sitting, cases: Sequence[Any]) -> dict[int, Evaluation]:
        ready = self.prepaid
        known = {place: ready[id(case)].pop(0) for place, case in enumerate(cases) if ready.get(id(case))}
        self.meter.use(len(known))
        if rest := [place for place in range(len(cases)) if place not in known]:
            stored = super()._recall(sitting, [cases[place] for place in rest])
            known |= {rest[place]: outcome for place, outcome in stored.items()}
        return known

    def _order(
        self, on_result: Callable[..., object], sitting: Sitting, first: int, cases: Sequence[int]
    ) -> Order:
        return Order(self.job(sitting, cases), partial(self._on_cases, on_result, sitting, first), on_result)

    def _on_cases(
        self, on_result: Callable[..., object], sitting: Sitting, first: int, job: Job, reply: Reply | Lost
    ) -> None:
        if isinstance(reply, Reply):
            for place, result in enumerate(self.results(sitting, reply), first):
                on_result(place, result)
        elif len(job.cases) > 1:  # One at a time, to find the case that does it.
            for place, case in enumerate(job.cases, first):
                self.queue.appendleft(self._order(on_result, sitting, place, [case]))
        else:
            self._note(sitting, job.cases[0], outcome := Evaluation(None, error=reply.why))
            on_result(first, outcome)

    def _note(self, sitting: Sitting, number: int, result: Evaluation | BaseException) -> None:
        if self.ledger:
            self.ledger.note(sitting, self._cases[number], result)

    def _answer(self, message: bytes, send: Callable[[bytes], object]) -> None:
        number, question = pickle.loads(message)

        async def answer() -> None:
            assert self.problem.model
            reply = await answer_at_home(self.problem.model, question)
            with suppress(OSError):  # The worker has gone.
                send(pickle.dumps((number, reply)))

        self._model_calls.add(task := Task(shared_loop(), answer))
        task.outcome.add_done_callback(lambda _: self._model_calls.discard(task))
