"""The one way to evaluate a spec: through the cache, under the budget, with retries, on any executor."""

from __future__ import annotations

import math
import sys
from collections import deque
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from bt_harness import Harness
from bt_harness.errors import BudgetError, ConfigurationError, SearchError, is_fatal
from meta_harness.config import Trials
from meta_harness.evaluation.budget import Allowance, Meter
from meta_harness.evaluation.call import PROBED, Request, is_async
from meta_harness.evaluation.executors.base import Executor, Job, JobResult, Lost
from meta_harness.evaluation.executors.inline import InlineExecutor
from meta_harness.evaluation.scores import Evaluation, Evaluator
from meta_harness.evaluation.watchdog import POLL_SECONDS, Watchdog

ASYNC_CONCURRENCY = 16
OUTAGE_PAUSES = (0.1, 0.5, 2.0)

LONG_DEADLINE = 600.0
"""Seconds for a case while nothing is known of how long cases take, and for any that may call a model."""
SHORT_DEADLINE = 30.0
TIMES_THE_SLOWEST = 50
TRIPS_IN_A_JOB = 10
"""Cheap cases travel together, for as long as this many trips would take."""
FEW_WORKERS = 8
TRIPS_WORTH_A_WAIT = 50
"""Behind a case that takes longer no other is queued, since another worker may be free sooner."""


class EvaluationCache(Protocol):
    """Remembers evaluations, so that none is paid for twice."""

    def recall(self, request: Request, cases: Sequence[int]) -> dict[int, Evaluation]:
        """Those that it has, by their places in `cases`. It counts them on the meter, and gives each once."""

    def note(self, request: Request, case: int, result: Evaluation | BaseException) -> None:
        """Keep an evaluation, or the fact that an attempt met an outage."""


@dataclass(eq=False)
class Batch:
    """Some cases, by their numbers, that one spec is meeting."""

    request: Request
    cases: Sequence[int]
    results: dict[int, Evaluation] = field(default_factory=dict)
    jobs: int = 0
    """How many are queued or running."""
    error: BaseException | None = None


class EvaluationService:
    """Evaluates specs on `cases`, which batches name by their numbers. Use it in a `with` block.

    `submit` counts a batch against the budget, and `collect` waits for it. What the caller sees depends on
    the order of those calls alone, and never on the order in which workers finish.
    """

    cache: EvaluationCache | None = None

    def __init__(self, evaluate: Evaluator, cases: Sequence[Any], trials: Trials, meter: Meter) -> None:
        if not callable(evaluate):
            raise ConfigurationError(f"evaluate must be a function (harness, case), not {evaluate!r:.60}")
        self.meter = meter
        self.concurrency = trials.concurrency or (ASYNC_CONCURRENCY if is_async(evaluate) else 1)
        self.in_flight = 0
        """The cases of the batches that are submitted and not yet collected."""
        self.workers = 1
        self._evaluate, self._cases, self._timeout = evaluate, cases, trials.timeout
        self._watchdog, self._exits = Watchdog(meter.is_over), ExitStack()
        self._executor: Executor = InlineExecutor(
            evaluate, cases, self.concurrency, meter.ceiling, self._watchdog, meter.check
        )
        self._is_remote = False
        self._queue: deque[Job] = deque()
        self._sent: set[Job] = set()
        self._slowest = self._recent_seconds = self._recent_cases = 0.0
        self._calls_models = False
        self._most_jobs = sys.maxsize
        """How many may be out at once, and so share what is left of the tokens and dollars."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self._executor.close()

    def start(self, harness: Harness, workers: Any = 1) -> None:
        """Choose where cases run. Every spec that follows is an edit of `harness`."""
        self._calls_models = harness.model is not None
        if workers == 1:
            self._exits.enter_context(self._watchdog)
            return
        from bt_harness.models.relay import RelayedModel
        from meta_harness.evaluation.executors.relay import Relay
        from meta_harness.evaluation.executors.worker import Kit

        model = RelayedModel(harness.model) if harness.model else None
        kit = Kit(self._evaluate, harness.blueprint(), model, self._cases, self.concurrency)
        relay = Relay(harness.model)
        self._exits.callback(relay.close)
        if isinstance(workers, int):
            from meta_harness.evaluation.executors.processes import ProcessExecutor

            self._executor = ProcessExecutor(workers, kit, harness.library.models, relay.answer)
        else:
            from meta_harness.evaluation.executors.cluster import DaskExecutor

            self._executor = DaskExecutor(workers, kit, harness.library.models, relay.answer)
        self._is_remote = True
        self.workers = self._executor.size

    def submit(self, request: Request, cases: Sequence[int], keep: int = 0) -> Batch:
        """Queue the cases that the cache lacks. Raises `BudgetError` unless `keep` more would fit."""
        batch = Batch(request, cases)
        if self.cache:
            batch.results = self.cache.recall(request, cases)
        self._enqueue(batch, keep)
        self.in_flight += len(cases)
        if self._is_remote or self.concurrency > 1:
            self.pump(0)
        return batch

    def collect(self, batch: Batch) -> list[Evaluation]:
        """Wait for a batch, and give its evaluations in order.

        Raises:
            BudgetError: The search was cancelled, or its time, tokens or dollars are spent.
            SearchError: An outage did not pass when it was tried again.
            HarnessError: A model met an error that no retry can help, such as a refused key.
        """
        pauses = iter(OUTAGE_PAUSES)
        try:
            while True:
                while batch.jobs:
                    self.pump()
                error = batch.error
                batch.error = None
                if error is None:
                    return [batch.results[place] for place in range(len(batch.cases))]
                if is_fatal(error) or isinstance(error, KeyboardInterrupt):
                    raise error
                if (pause := next(pauses, None)) is None:
                    message = f"an outage did not pass: {error}"
                    raise SearchError(message, code="outage", retryable=True) from error
                self.meter.pause(pause)
                self._enqueue(batch)
        finally:
            self.in_flight -= len(batch.cases)

    def evaluate(self, request: Request, cases: Sequence[int], keep: int = 0) -> list[Evaluation]:
        """`submit`, and then `collect`."""
        return self.collect(self.submit(request, cases, keep))

    def pump(self, timeout: float = POLL_SECONDS) -> None:
        """Give the executor work, and take in what it has finished."""
        self.meter.check()
        self._dispatch()
        for job, ended in self._executor.receive(timeout):
            self._sent.discard(job)
            job.batch.jobs -= 1
            if isinstance(ended, Lost):
                self._recover(job, ended)
            else:
                self._accept(job, ended)
        if self._is_remote:
            self._dispatch()

    def abandon(self, error: BaseException) -> None:
        """Drop all work. Collecting a batch that was unfinished raises `error`."""
        self._executor.abandon()
        self.meter.evaluations -= sum(len(job.cases) for job in self._queue)
        for job in (*self._queue, *self._sent):
            self.meter.settle(job.allowance)
            job.batch.jobs = 0
            job.batch.error = error
        self._queue.clear()
        self._sent.clear()

    @property
    def is_busy(self) -> bool:
        return bool(self._queue or self._sent)

    def seconds_for(self, evaluations: int) -> float:
        """An estimate of the time that so many cases take."""
        side_by_side = self.concurrency * self.workers
        return self._case_seconds * math.ceil(evaluations / side_by_side)

    @property
    def _case_seconds(self) -> float:
        return self._recent_seconds / (self._recent_cases or 1)

    def _enqueue(self, batch: Batch, keep: int = 0) -> None:
        places = [place for place in range(len(batch.cases)) if place not in batch.results]
        if not places:
            return
        self.meter.take(len(places), keep)
        each = self._cases_in_a_job(batch.request, len(places))
        for start in range(0, len(places), each):
            self._queue.append(self._job(batch, places[start : start + each]))

    def _job(self, batch: Batch, places: Sequence[int]) -> Job:
        batch.jobs += 1
        return Job(batch.request, [batch.cases[place] for place in places], places, batch)

    def _cases_in_a_job(self, request: Request, count: int) -> int:
        if not self._is_remote:
            return 1
        if request.detail == PROBED:  # Its two evaluations must meet in one process.
            return count
        trip, seconds = self._executor.trip_seconds, self._case_seconds
        # A crash loses a whole job, which is then paid for again.
        if 0 < seconds < trip and not self._calls_models and self.meter.evaluations_left >= count:
            share = math.ceil(count / self._executor.size)
            return max(self.concurrency, min(share, int(TRIPS_IN_A_JOB * trip / seconds)))
        return self.concurrency

    def _dispatch(self) -> None:
        executor, queue = self._executor, self._queue
        room = executor.size
        if 0 < self._case_seconds < TRIPS_WORTH_A_WAIT * executor.trip_seconds:
            room *= 2
        elif self._is_remote and executor.size > FEW_WORKERS:
            room += room // 2  # To have jobs at hand while replies and new jobs travel.
        room = min(room, self._most_jobs)
        jobs = [queue.popleft() for _ in range(min(room - executor.busy, len(queue)))]
        if not jobs:
            return
        deadline = self._deadline()
        for job in jobs:
            job.deadline = deadline
            if self._is_remote:
                job.allowance = self.meter.lend(1 / (2 * room))
                job.sharers = room
        self._sent.update(jobs)
        executor.send(jobs)

    def _accept(self, job: Job, ended: JobResult) -> None:
        batch: Batch = job.batch
        if self._is_remote:
            self.meter.settle(job.allowance, ended.tokens, ended.usd)
        self._recent_seconds = 0.9 * self._recent_seconds + ended.seconds
        self._recent_cases = 0.9 * self._recent_cases + len(job.cases)
        self._slowest = max(self._slowest, ended.seconds / len(job.cases))
        for place, case, result in zip(job.places, job.cases, ended.results, strict=True):
            if isinstance(result, Evaluation):
                batch.results[place] = result
                self._calls_models |= result.all_tokens > 0
            elif isinstance(result, BudgetError) and job.sharers > 1 and job.allowance != Allowance():
                # Its share was too small, which does not mean that the budget is spent.
                self._most_jobs = min(self._most_jobs, job.sharers // 2)
                self._queue.appendleft(self._job(batch, [place]))
                continue
            else:
                self._interrupt(batch, result)
                if is_fatal(result) or isinstance(result, KeyboardInterrupt):
                    self.meter.evaluations -= 1
                    continue
            if self.cache:
                self.cache.note(job.request, case, result)

    def _interrupt(self, batch: Batch, error: BaseException) -> None:
        """After an outage or a fatal error, no more of the batch's cases are started."""
        if batch.error is None or is_fatal(error):
            batch.error = error
        unsent = [job for job in self._queue if job.batch is batch]
        self._queue = deque(job for job in self._queue if job.batch is not batch)
        batch.jobs -= len(unsent)
        self.meter.evaluations -= sum(len(job.cases) for job in unsent)

    def _recover(self, job: Job, lost: Lost) -> None:
        self.meter.settle(job.allowance)
        self.meter.unused += lost.finished
        if len(job.cases) > 1:  # One at a time, to find the case that does it.
            self._queue.extendleft(self._job(job.batch, [place]) for place in job.places)
        elif lost.was_killed and not job.is_retry:
            again = self._job(job.batch, job.places)
            again.is_retry = True
            self._queue.appendleft(again)
        else:
            job.batch.results[job.places[0]] = failed = Evaluation(None, error=lost.why)
            if self.cache:
                self.cache.note(job.request, job.cases[0], failed)

    def _deadline(self) -> float:
        if self._timeout:
            return self._timeout
        if self._calls_models:
            return max(LONG_DEADLINE, TIMES_THE_SLOWEST * self._slowest)
        whole = self.meter.budget.seconds or math.inf
        if not self._slowest:
            return min(LONG_DEADLINE, whole / 2)
        return max(min(SHORT_DEADLINE, whole / 10), TIMES_THE_SLOWEST * self._slowest)
