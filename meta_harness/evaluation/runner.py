"""Calling the user's evaluator: one at a time or concurrently, under deadlines, through outages."""

from __future__ import annotations

import inspect
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from functools import partial
from typing import Any, NamedTuple, Protocol

from bt_harness import Harness, Hook, Usage
from bt_harness.errors import BudgetError, ConfigurationError, HarnessError, SearchError, is_outage
from bt_harness.runtime import Recording
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.loops import Task, shared_loop
from bt_harness.spec.messages import shorten
from meta_harness.config import Trials
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.coverage import visit_reader
from meta_harness.evaluation.scores import Evaluation, Evaluator, outcome_of
from meta_harness.evaluation.watchdog import POLL_SECONDS, Overdue, ThreadCall, Watchdog

ASYNC_CONCURRENCY = 16
OUTAGE_PAUSES = (0.1, 0.5, 2.0)
FATAL_CODES = ("unauthorized", "replay_miss", "call_cache", "budget")
"""These say nothing about the spec, and trying again will not help."""

LONG_DEADLINE = 600.0
"""Seconds for a case while nothing is known of how long cases take, and for any that may call a model."""
SHORT_DEADLINE = 30.0
TIMES_THE_SLOWEST = 50
MOST_SAMPLES = 16
MOST_NODES_SAMPLED = 60
"""A hook sees every node, which is slow in a large spec."""


class Sitting(NamedTuple):
    """One spec, ready to meet cases. Sittings with the same `seed` get the same samples from models."""

    harness: Harness
    seed: str
    read_visits: Callable[[set[int]], int]
    observe: bool = False
    trace: bool = False

    @classmethod
    def of(cls, harness: Harness, seed: str = "0", *, observe: bool = False, trace: bool = False) -> Sitting:
        return cls(harness, seed, visit_reader(harness.spec), observe or trace, trace)


class _Sampler(Hook):
    """Keeps the symbols at the start of some passes, spread evenly over however many there are."""

    def __init__(self) -> None:
        self.samples: list[dict[str, Any]] = []
        self._passes, self._stride = 0, 1

    def on_run_start(self, tree: str, inputs: dict[str, Any]) -> None:
        if self._passes % self._stride == 0:
            self.samples.append(inputs)
            if len(self.samples) == MOST_SAMPLES:
                self.samples, self._stride = self.samples[::2], self._stride * 2
        self._passes += 1


class _Call:
    """One evaluation."""

    __slots__ = ("case", "harness", "recording", "sampler", "sitting", "usage")

    def __init__(self, sitting: Sitting, case: Any) -> None:
        self.sitting, self.case = sitting, case
        self.recording = Recording(sitting.trace)
        model, self.usage = sitting.harness.model, None
        if model is not None:
            self.usage = Usage()
            model = model.metered(self.usage).cached(sitting.seed)
        self.harness = sitting.harness.recorded(self.recording, model)
        self.sampler = None
        if sitting.observe and self.harness.spec.size <= MOST_NODES_SAMPLED:
            self.sampler = _Sampler()
            self.harness = self.harness.observed_by(self.sampler)

    def outcome(self, returned: object, raised: BaseException | None = None) -> Evaluation | BaseException:
        """Gives the exception itself for an outage."""
        recording = self.recording
        for error in (raised, *recording.errors) if raised or recording.errors else ():
            if isinstance(error, HarnessError) and error.code in FATAL_CODES:
                raise BudgetError(str(error.__cause__ or error)) if error.code == "budget" else error
            if error is not None and is_outage(error):
                return error
        if raised is None:
            outcome = outcome_of(returned)
        else:
            outcome = Evaluation(
                None, error=shorten(f"{type(raised).__name__}: {raised}".removesuffix(": "), 1000)
            )
        if recording.errors:
            outcome.error = outcome.error or shorten(str(recording.errors[0]), 1000)
        if self.usage:
            outcome.tokens, outcome.usd = self.usage.tokens, self.usage.usd
        if recording.count:
            outcome.visits = self.sitting.read_visits(recording.visits)
            if self.sitting.observe:
                outcome.inputs, outcome.symbols = recording.runs[0][1], recording.runs[0][0].symbols
                outcome.traces = [run.trace for run, _ in recording.runs if run.trace]
                ends = [run.symbols for run, _ in recording.runs[1:]]
                outcome.samples = ends + (self.sampler.samples[1:] if self.sampler else [])
        return outcome


class Hung(Exception):
    """A case passed its deadline."""


class Ledger(Protocol):
    """Remembers evaluations, so that none is paid for twice."""

    def recall(self, sitting: Sitting, cases: Sequence[Any]) -> dict[int, Evaluation]:
        """Those that it has, by their places in `cases`. It counts them on the meter, and gives each once."""

    def knows(self, sitting: Sitting) -> bool:
        """Whether it has any evaluations of this spec left to give."""

    def note(self, sitting: Sitting, case: Any, outcome: Evaluation | BaseException) -> None: ...


class Runner:
    ledger: Ledger | None = None
    poll_seconds = POLL_SECONDS

    def __init__(self, evaluate: Evaluator, trials: Trials, meter: Meter) -> None:
        if not callable(evaluate):
            raise ConfigurationError(f"evaluate must be a function (harness, case), not {evaluate!r:.60}")
        self.evaluate, self.trials, self.meter = evaluate, trials, meter
        self.watchdog = Watchdog(meter.is_over)
        self.seconds_each = 0.0
        """How long a case has lately taken, with concurrency counted in."""
        self._is_async = any(map(inspect.iscoroutinefunction, (evaluate, evaluate.__call__)))  # type: ignore[operator]
        self.concurrency = trials.concurrency or (ASYNC_CONCURRENCY if self._is_async else 1)
        self.slowest = 0.0

    def __enter__(self) -> Runner:
        self.watchdog.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self.watchdog.__exit__()

    def start(self, harness: Harness) -> None:
        """Comes before any evaluation of a search, with the harness that all others are edits of."""

    def run(self, sitting: Sitting, cases: Sequence[Any]) -> list[Evaluation]:
        """An outage is tried again, and then raises `SearchError`: it is never a score."""
        started = time.monotonic()
        outcomes = self._attempt(sitting, cases)
        self.seconds_each += ((time.monotonic() - started) / (len(cases) or 1) - self.seconds_each) / 2
        for pause in (*OUTAGE_PAUSES, None):
            out = [index for index, outcome in enumerate(outcomes) if type(outcome) is not Evaluation]
            if not out:
                break
            if pause is None:
                cause = outcomes[out[0]]
                raise SearchError(
                    f"an outage did not pass: {cause}", code="outage", retryable=True
                ) from cause
            self.meter.pause(pause)
            for index, outcome in zip(out, self._attempt(sitting, [cases[i] for i in out]), strict=True):
                outcomes[index] = outcome
        return outcomes

    def seat(self, harness: Harness, seed: str, *, observe: bool, trace: bool) -> Sitting:
        return Sitting.of(harness, seed, observe=observe, trace=trace)

    def seconds_for(self, evaluations: int) -> float:
        """An estimate, for a few batches of cases."""
        return self.seconds_each * evaluations

    def _attempt(self, sitting: Sitting, cases: Sequence[Any]) -> list[Any]:
        known = self._recall(sitting, cases)
        missing = [case for index, case in enumerate(cases) if index not in known] if known else cases
        if missing and len(missing) > self.meter.room:
            self.meter.take(len(missing))
        if missing and not known:
            return self.afresh(sitting, cases)
        fresh = iter(self.afresh(sitting, missing) if missing else ())
        return [known.get(index) or next(fresh) for index in range(len(cases))]

    def _recall(self, sitting: Sitting, cases: Sequence[Any]) -> dict[int, Evaluation]:
        return self.ledger.recall(sitting, cases) if self.ledger else {}

    def afresh(self, sitting: Sitting, cases: Sequence[Any]) -> list[Any]:
        """Starts no more cases after an outage; those that are left share it."""
        if self._is_async or self.concurrency > 1 or not self.watchdog.is_watching:
            return self._concurrently(sitting, cases)
        outcomes: list[Any] = []
        for case in cases:
            outcomes.append(outcome := self._here(_Call(sitting, case)))
            if self.ledger:
                self.ledger.note(sitting, case, outcome)
            if type(outcome) is not Evaluation:
                return outcomes + [outcome] * (len(cases) - len(outcomes))
        return outcomes

    def _here(self, call: _Call) -> Evaluation | BaseException:
        self.meter.take(1)
        seconds, started = self._deadline(call.harness), time.monotonic()
        try:
            returned = self.watchdog.call(seconds, self._call, call)
        except Overdue:
            return self._hung(call, seconds)
        except (Exception, SystemExit) as error:
            return call.outcome(None, error)
        self.slowest = max(self.slowest, time.monotonic() - started)
        return call.outcome(returned)

    def _concurrently(self, sitting: Sitting, cases: Sequence[Any]) -> list[Any]:
        outcomes: dict[int, Evaluation | BaseException] = {}
        running: dict[Future[Any], tuple[int, _Call, Task[Any] | ThreadCall, float]] = {}
        waiting, outage = list(enumerate(cases))[::-1], None
        try:
            while running or (waiting and outage is None):
                while waiting and outage is None and len(running) < self.concurrency:
                    self.meter.take(1)
                    index, case = waiting.pop()
                    task = self._start(call := _Call(sitting, case))
                    running[task.outcome] = index, call, task, time.monotonic()
                wait(running, self.poll_seconds, FIRST_COMPLETED)
                seconds = self._deadline(sitting.harness)
                for future, (index, call, task, started) in list(running.items()):
                    took = time.monotonic() - started
                    if future.done():
                        self.slowest, error = max(self.slowest, took), future.exception()
                        if isinstance(error, KeyboardInterrupt):
                            raise error
                        outcome = call.outcome(None if error else future.result(), error)
                    elif took > seconds or self.meter.is_over():
                        task.cancel()
                        outcome = self._hung(call, seconds)
                    else:
                        continue
                    del running[future]
                    outcomes[index] = outcome
                    if self.ledger:
                        self.ledger.note(sitting, call.case, outcome)
                    outage = outcome if isinstance(outcome, BaseException) else outage
        finally:
            for _, _, task, _ in running.values():
                task.cancel()
        return [outcomes.get(index, outage) for index in range(len(cases))]

    def _start(self, call: _Call) -> Task[Any] | ThreadCall:
        if self._is_async:
            return Task(shared_loop(loop_of(self.evaluate)), partial(self.evaluate, call.harness, call.case))
        return ThreadCall(partial(self._call, call))

    def _call(self, call: _Call) -> object:
        returned = self.evaluate(call.harness, call.case)
        if hasattr(returned, "__await__"):
            return Task(shared_loop(loop_of(self.evaluate)), lambda: returned).result()
        return returned

    def _hung(self, call: _Call, seconds: float) -> Evaluation | BaseException:
        self.meter.check()
        call.recording.visits = call.recording.visits.copy()  # An abandoned thread may still add to them.
        return call.outcome(None, Hung(f"no answer in {seconds:.3g} s; set a longer timeout if it needs one"))

    def _deadline(self, harness: Harness) -> float:
        if self.trials.timeout:
            return self.trials.timeout
        if harness.model is not None:
            return max(LONG_DEADLINE, TIMES_THE_SLOWEST * self.slowest)
        whole = self.meter.budget.seconds
        if not self.slowest:
            return min(LONG_DEADLINE, whole / 2) if whole else LONG_DEADLINE
        return max(
            min(SHORT_DEADLINE, whole / 10) if whole else SHORT_DEADLINE, TIMES_THE_SLOWEST * self.slowest
        )
