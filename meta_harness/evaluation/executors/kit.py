"""What each worker gets once, and how it does a job with it."""

from __future__ import annotations

import pickle
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import count
from typing import Any

from bt_harness import Harness, Model
from bt_harness.errors import ConfigurationError, HarnessError
from bt_harness.models.relay import Answer, Question, RelayedModel
from bt_harness.runtime.loops import finished
from meta_harness.config import Budget, Trials
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.executors.jobs import Job, Reply
from meta_harness.evaluation.runner import Runner, Sitting
from meta_harness.evaluation.scores import Evaluation, Evaluator
from meta_harness.evaluation.watchdog import Watchdog
from meta_harness.store.fingerprints import is_users
from meta_harness.store.outcomes import packed


@dataclass(frozen=True)
class Kit:
    evaluate: Evaluator
    make_harness: Callable[[Model | None], Harness]
    model: RelayedModel | None
    cases: Sequence[Any]
    trials: Trials

    def pickled(self) -> bytes:
        """The user's own code goes whole, since a worker may not be able to import it."""
        import cloudpickle

        registered = cloudpickle.list_registry_pickle_by_value()
        with suppress(Exception), ExitStack() as undo:
            for name, module in list(sys.modules.items()):
                if getattr(module, "__name__", "") == name and name not in registered and _is_source(name):
                    cloudpickle.register_pickle_by_value(module)
                    undo.callback(cloudpickle.unregister_pickle_by_value, module)
            return bytes(cloudpickle.dumps(self))
        try:  # A module that holds a lock or a connection makes its own when a worker imports it.
            return bytes(cloudpickle.dumps(self))
        except Exception as error:
            raise ConfigurationError(
                f"the evaluator, library or cases cannot be sent to workers: {error}. Open such things "
                "inside the function that uses them, or in a `@library.resource` factory"
            ) from error


def _is_source(module: str) -> bool:
    return is_users(module) and str(vars(sys.modules[module]).get("__file__")).endswith(".py")


class _Outage(Exception):
    """Ends a race here. The search runs the rest of it, and tries again as it does for any outage."""


class Bench:
    """A kit, unpacked. `post` takes requests for the model home, and `deliver` gets the answers."""

    def __init__(self, kit: Kit | bytes, post: Callable[[bytes], object]) -> None:
        try:
            self.kit: Kit = pickle.loads(kit) if isinstance(kit, bytes) else kit
            self.harness = self.kit.make_harness(self.kit.model and self.kit.model.through(self._ask))
        except Exception as error:
            message = f"a worker cannot load the evaluator, library or cases: {type(error).__name__}: {error}"
            raise ConfigurationError(message) from error
        self.watchdog = Watchdog(lambda: False)
        self._edited = lru_cache(64)(self.harness.edited)
        self._post, self._numbers = post, count()
        self._open: dict[int, Future[Answer]] = {}

    def do(self, job: Job, on_case: Callable[[], object] = lambda: None) -> Reply:
        kit, started = self.kit, time.monotonic()
        runner = Runner(kit.evaluate, replace(kit.trials, timeout=job.deadline), Meter(Budget()))
        runner.watchdog, runner.ledger = self.watchdog, _Counting(on_case)
        runner.poll_seconds = min(job.deadline / 10, 60)  # Only the deadline can end a case here.
        numbers: list[int] = []
        rows: list[list[Any] | str] = []

        def run(cases: Sequence[int]) -> list[Evaluation]:
            outcomes = runner.afresh(sitting, [kit.cases[case] for case in cases])
            numbers.extend(cases)
            rows.extend(packed(o) if type(o) is Evaluation else str(o) or type(o).__name__ for o in outcomes)
            if any(type(outcome) is not Evaluation for outcome in outcomes):
                raise _Outage
            return outcomes

        error: BaseException | None = None
        try:
            sitting = Sitting.of(self._edited(job.spec), job.seed, observe=job.observe, trace=job.trace)
            started = time.monotonic()
            job.course.run(run) if job.course else run(job.cases)
        except _Outage:
            pass
        except HarnessError as raised:
            kind = type(raised) if type(raised).__module__ == HarnessError.__module__ else HarnessError
            error = kind.__new__(kind, raised.message)
            vars(error).update(vars(raised))
        except KeyboardInterrupt:
            error = KeyboardInterrupt()
        return Reply(numbers, rows, time.monotonic() - started, runner.slowest, error)

    def deliver(self, message: bytes) -> None:
        number, answer = pickle.loads(message)
        if future := self._open.get(number):
            future.set_result(answer)

    async def _ask(self, question: Question) -> Answer:
        future = self._open[number := next(self._numbers)] = Future[Answer]()
        try:
            self._post(pickle.dumps((number, question)))
            await finished(future)
            return future.result()
        finally:
            del self._open[number]


@dataclass
class _Counting:
    on_case: Callable[[], object]

    def recall(self, sitting: Sitting, cases: Sequence[Any]) -> dict[int, Evaluation]:
        return {}

    def knows(self, sitting: Sitting) -> bool:
        return False

    def note(self, sitting: Sitting, case: Any, outcome: Evaluation | BaseException) -> None:
        self.on_case()
