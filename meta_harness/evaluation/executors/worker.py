"""What each worker gets once, and how it does a job with it."""

from __future__ import annotations

import pickle
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any, NamedTuple

from bt_harness import Harness, Model, Spec
from bt_harness.errors import ConfigurationError, HarnessError, is_fatal
from bt_harness.fingerprints import is_users
from bt_harness.models import Ceiling
from bt_harness.models.relay import RelayedModel, RelayedReply, RelayedRequest
from bt_harness.runtime.loops import finished
from meta_harness.evaluation.budget import Allowance
from meta_harness.evaluation.call import Request
from meta_harness.evaluation.executors.base import Job, JobResult
from meta_harness.evaluation.executors.inline import InlineExecutor
from meta_harness.evaluation.scores import Evaluation, Evaluator
from meta_harness.evaluation.serialization import packed, unpacked
from meta_harness.evaluation.watchdog import Watchdog


class Order(NamedTuple):
    """A job as it travels to a worker."""

    spec: Spec
    seed: str | None
    detail: int
    cases: Sequence[int]
    deadline: float
    allowance: Allowance

    @classmethod
    def of(cls, job: Job) -> Order:
        request = job.request
        return cls(request.spec, request.seed, request.detail, job.cases, job.deadline, job.allowance)


def read_result(sent: tuple[Any, ...], records: Mapping[str, Any]) -> JobResult:
    """The result that `Worker.do` sent. `records` are the library's pydantic models, by name."""
    rows, *costs = sent
    return JobResult([unpacked(row, records) if isinstance(row, list) else row for row in rows], *costs)


@dataclass(frozen=True)
class Kit:
    """All that a worker needs before its first job."""

    evaluate: Evaluator
    make_harness: Callable[[Model | None], Harness]
    model: RelayedModel | None
    cases: Sequence[Any]
    concurrency: int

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


class Worker:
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
        self._open: dict[int, Future[RelayedReply]] = {}

    def do(self, order: Order, on_case: Callable[[], object] = lambda: None) -> tuple[Any, ...]:
        """Run the order's cases, and give a result that can be pickled, for `read_result`."""
        kit, ceiling = self.kit, Ceiling(*order.allowance)
        request = Request(self._edited(order.spec), order.seed, order.detail)
        executor = InlineExecutor(kit.evaluate, kit.cases, kit.concurrency, ceiling, self.watchdog)
        jobs = [
            Job(request, [case], [place], deadline=order.deadline) for place, case in enumerate(order.cases)
        ]
        executor.send(jobs)
        rows: list[Any] = [KeyboardInterrupt()] * len(order.cases)
        seconds = 0.0
        with suppress(KeyboardInterrupt):
            while executor.busy:
                # Only the deadline can end a case here.
                for job, result in executor.receive(min(order.deadline / 10, 60)):
                    assert isinstance(result, JobResult)
                    rows[job.places[0]] = _portable(result.results[0])
                    seconds += result.seconds
                    on_case()
        return rows, seconds, ceiling.spent.tokens, ceiling.spent.usd

    def deliver(self, message: bytes) -> None:
        number, answer = pickle.loads(message)
        if future := self._open.get(number):
            future.set_result(answer)

    async def _ask(self, question: RelayedRequest) -> RelayedReply:
        future = self._open[number := next(self._numbers)] = Future[RelayedReply]()
        try:
            self._post(pickle.dumps((number, question)))
            await finished(future)
            return future.result()
        finally:
            del self._open[number]


def _portable(result: Evaluation | BaseException) -> list[Any] | BaseException:
    """A user's own exception may not survive pickling, so only ours travel."""
    if isinstance(result, Evaluation):
        return packed(result)
    if not (isinstance(result, HarnessError) and is_fatal(result)):
        return ConnectionError(str(result) or type(result).__name__)
    kind = type(result) if type(result).__module__ == HarnessError.__module__ else HarnessError
    error = kind.__new__(kind, result.message)
    vars(error).update(vars(result))
    return error
