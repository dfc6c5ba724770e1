"""Running cases in this process: on the caller's thread, or several at once on other threads or loops."""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from typing import Any, NamedTuple

from bt_harness.models import Ceiling
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.loops import Task, shared_loop
from bt_harness.runtime.resources import _is_a
from meta_harness.evaluation.call import PROBED, Call, is_async
from meta_harness.evaluation.executors.base import Job, JobResult, Lost
from meta_harness.evaluation.scores import Evaluation, Evaluator
from meta_harness.evaluation.watchdog import Overdue, ThreadCall, Watchdog


class Hung(Exception):
    """A case passed its deadline."""


class _Running(NamedTuple):
    job: Job
    call: Call
    task: Task[Any] | ThreadCall
    started: float


class InlineExecutor:
    """Each job has one case. `check` raises when the search is over, which also ends a case that hangs."""

    trip_seconds = 0.0

    def __init__(
        self,
        evaluate: Evaluator,
        cases: Sequence[Any],
        concurrency: int,
        ceiling: Ceiling,
        watchdog: Watchdog,
        check: Callable[[], None] = lambda: None,
    ) -> None:
        self.size = concurrency
        self._evaluate, self._cases, self._ceiling = evaluate, cases, ceiling
        self._watchdog, self._check = watchdog, check
        self._is_async = is_async(evaluate)
        self._waiting: deque[Job] = deque()
        self._running: dict[Future[Any], _Running] = {}
        self._probed: list[object] | None = None

    @property
    def busy(self) -> int:
        return len(self._waiting) + len(self._running)

    def send(self, jobs: Sequence[Job]) -> None:
        self._waiting += jobs

    def receive(self, timeout: float) -> list[tuple[Job, JobResult | Lost]]:
        if self._is_async or self.size > 1 or not self._watchdog.is_watching:
            self._start_waiting()
            wait(self._running, timeout, FIRST_COMPLETED)
            return self._collect()
        if not self._waiting:
            return []
        job = self._waiting.popleft()
        return [(job, self._run_here(job))]

    def abandon(self) -> None:
        self._waiting.clear()
        while self._running:
            self._running.popitem()[1].task.cancel()

    close = abandon

    def _call(self, job: Job) -> Call:
        return Call(self._evaluate, job.request, self._cases[job.cases[0]], self._ceiling)

    def _run_here(self, job: Job) -> JobResult:
        call, started = self._call(job), time.monotonic()
        try:
            returned = self._watchdog.call(job.deadline, call.run)
        except Overdue:
            return self._hung(job, call)
        except (Exception, SystemExit) as error:
            return self._finish(job, call, call.conclude(None, error), started)
        return self._finish(job, call, call.conclude(returned), started)

    def _start_waiting(self) -> None:
        while self._waiting and len(self._running) < self.size:
            job = self._waiting.popleft()
            call = self._call(job)
            task: Task[Any] | ThreadCall
            if self._is_async:
                task = Task(shared_loop(loop_of(self._evaluate)), call.run_async)
            else:
                task = ThreadCall(call.run)
            self._running[task.outcome] = _Running(job, call, task, time.monotonic())

    def _collect(self) -> list[tuple[Job, JobResult | Lost]]:
        ended: list[tuple[Job, JobResult | Lost]] = []
        for future, (job, call, task, started) in list(self._running.items()):
            if future.done():
                error = future.exception()
                if isinstance(error, KeyboardInterrupt):
                    raise error
                result = call.conclude(None, error) if error else call.conclude(future.result())
                ended.append((job, self._finish(job, call, result, started)))
            elif time.monotonic() > started + job.deadline:
                task.cancel()
                ended.append((job, self._hung(job, call)))
            else:
                continue
            del self._running[future]
        return ended

    def _hung(self, job: Job, call: Call) -> JobResult:
        self._check()
        error = Hung(f"no answer in {job.deadline:.3g} s; set a longer timeout if it needs one")
        return JobResult([call.conclude(None, error)], 0)

    def _finish(self, job: Job, call: Call, result: Evaluation | BaseException, started: float) -> JobResult:
        if job.request.detail == PROBED and isinstance(result, Evaluation):
            result = result._replace(simulators=self._made_anew(job, call.recording.resources))
        return JobResult([result], time.monotonic() - started)

    def _made_anew(self, job: Job, resources: list[object]) -> list[str]:
        """The needed types of which this evaluation got other objects than the probe before it did."""
        earlier, self._probed = self._probed, resources
        if earlier is None:
            return []
        fresh = []
        for need in job.request.harness.needs:
            given = [resource for resource in resources if _is_a(resource, need)]
            if given and not any(resource is old for resource in given for old in earlier):
                fresh.append(need.__qualname__)
        return fresh
