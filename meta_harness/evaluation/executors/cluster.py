"""Workers on a Dask cluster. Each thread of a Dask worker takes one job at a time."""

from __future__ import annotations

import pickle
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from bt_harness.errors import ConfigurationError, HarnessError, SearchError
from bt_harness.library import plugins_of
from bt_harness.runtime.jobs import in_thread
from meta_harness.evaluation.executors.base import Job, JobResult, Lost, OnQuestion
from meta_harness.evaluation.executors.worker import Kit, Order, Worker, read_result
from meta_harness.evaluation.watchdog import POLL_SECONDS

try:
    import distributed
except ImportError:
    raise ConfigurationError("a cluster needs Dask: pip install 'meta-bt-harness[dask]'") from None

T = TypeVar("T")
CONNECT_SECONDS = 10
SECONDS_WITHOUT_WORKERS = 300
COUNT_SECONDS = 2

_unpacking = threading.Lock()


class DaskExecutor:
    """Runs jobs on the cluster of a client, or of a scheduler's address."""

    trip_seconds = 0.01

    def __init__(self, where: Any, kit: Kit, records: Mapping[str, Any], on_question: OnQuestion) -> None:
        self._records = records
        self._name, self._on_question = f"bth-{uuid.uuid4().hex}", on_question
        self._jobs: dict[str, Job] = {}
        self._futures: dict[str, Any] = {}
        self._outgoing: SimpleQueue[tuple[str, bytes]] = SimpleQueue()
        self._finished: SimpleQueue[Any] = SimpleQueue()
        self._incoming: SimpleQueue[tuple[str, JobResult | Lost]] = SimpleQueue()
        self._error: HarnessError | None = None
        plugin = _Delivery(self._name, kit.pickled())
        with ExitStack() as exits:
            self._client: Any = exits.enter_context(_connect(where)) if isinstance(where, str) else where
            if self._client.asynchronous or self._client.status != "running":
                raise ConfigurationError("workers= takes a Dask client that is open and not asynchronous")
            self._client.register_plugin(plugin, name=self._name)
            exits.callback(self._take_back)
            if kit.model:
                self._client.subscribe_topic(self._name, self._hear)
                exits.callback(self._client.unsubscribe_topic, self._name)
            self._had_workers_at = time.monotonic()
            self._count_threads()
            self._exits = exits.pop_all()
        self._is_open = True
        steps = self._submit, self._collect
        self._threads = [threading.Thread(target=self._repeat, args=[step], daemon=True) for step in steps]
        for thread in self._threads:
            thread.start()

    @property
    def busy(self) -> int:
        return len(self._jobs)

    def send(self, jobs: Sequence[Job]) -> None:
        for job in jobs:
            self._jobs[key := f"evaluate-{uuid.uuid4().hex}"] = job
            self._outgoing.put((key, pickle.dumps(Order.of(job))))

    def receive(self, timeout: float) -> list[tuple[Job, JobResult | Lost]]:
        done = [(self._jobs.pop(key), r) for key, r in _all_in(self._incoming, timeout) if key in self._jobs]
        if not done and (self._error or self._client.status != "running"):
            raise self._error or _outage("the connection to the Dask scheduler is lost")
        return done

    def abandon(self) -> None:
        self._jobs = {}
        if (futures := list(self._futures.values())) and self._client.status == "running":
            self._futures.clear()
            self._client.cancel(futures)

    def close(self) -> None:
        with suppress(OSError), self._exits:
            self._is_open = False
            for thread in self._threads:
                thread.join(CONNECT_SECONDS)
            self.abandon()

    def _repeat(self, step: Callable[[], None]) -> None:
        """A trip to the scheduler takes milliseconds, so threads make the trips, each for many jobs."""
        try:
            while self._is_open:
                step()
        except HarnessError as error:
            self._error = error
        except Exception as error:
            self._error = _outage(f"the cluster failed: {type(error).__name__}: {error}")

    def _submit(self) -> None:
        orders = {key: order for key, order in _all_in(self._outgoing, POLL_SECONDS) if key in self._jobs}
        if orders:
            names = [self._name] * len(orders)
            for future in self._client.map(_do, names, list(orders.values()), key=list(orders)):
                self._futures[future.key] = future
                future.add_done_callback(self._finished.put)
        if time.monotonic() > self._count_due:
            self._count_threads()

    def _collect(self) -> None:
        futures = [f for f in _all_in(self._finished, POLL_SECONDS) if self._futures.pop(f.key, None)]
        results = {}
        if finished := [future for future in futures if future.status == "finished"]:
            with suppress(Exception):  # Then each is asked by itself.
                results = dict(zip(finished, self._client.gather(finished), strict=True))
        for future in futures:
            try:
                result = read_result(results.get(future) or future.result(), self._records)
                self._incoming.put((future.key, result))
            except distributed.KilledWorker:
                self._incoming.put((future.key, Lost("Crash: every worker that was given this case died")))

    def _count_threads(self) -> None:
        threads = sum(self._client.nthreads().values())
        now = time.monotonic()
        self.size = max(1, threads)
        self._count_due = now + COUNT_SECONDS
        if threads:
            self._had_workers_at = now
        elif now > self._had_workers_at + SECONDS_WITHOUT_WORKERS:
            raise _outage(f"the cluster has had no workers for {SECONDS_WITHOUT_WORKERS} s")

    def _hear(self, event: tuple[float, Any]) -> None:
        run = partial(self._client.run, _deliver, self._name, workers=[event[1]["from"]], on_error="ignore")
        self._on_question(event[1]["question"], lambda answer: in_thread(partial(run, answer)))

    def _take_back(self) -> None:
        if self._client.status == "running":
            # A worker that is stuck or dying cannot say that it has let go.
            wait([in_thread(partial(self._client.unregister_worker_plugin, self._name))], CONNECT_SECONDS)


def _all_in(queue: SimpleQueue[T], timeout: float) -> list[T]:
    """Empty a queue, after waiting up to `timeout` seconds for its first item."""
    items = []
    with suppress(Empty):
        items.append(queue.get(timeout=timeout))
        while True:
            items.append(queue.get_nowait())
    return items


def _connect(address: str) -> Any:
    try:
        return distributed.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ConfigurationError(f"no Dask scheduler answers at {address}: {error}") from error


def _outage(message: str) -> SearchError:
    return SearchError(message, code="outage", retryable=True)


class _Delivery(distributed.WorkerPlugin):
    """The scheduler gives it once to each worker, also to those that join later."""

    def __init__(self, name: str, kit: bytes) -> None:
        self.name, self._kit = name, kit
        self._worker: Worker | None = None

    def unpacked(self, worker: Any) -> Worker:
        def post(question: bytes) -> None:
            worker.log_event(self.name, {"from": worker.address, "question": question})

        with _unpacking:
            self._worker = self._worker or Worker(self._kit, post)
        return self._worker

    def teardown(self, worker: Any) -> None:
        if self._worker:
            self._worker.harness.close()
            plugins_of(self._worker.harness.library).close()


def _do(name: str, order: bytes) -> Any:
    worker: Any = distributed.get_worker()
    return worker.plugins[name].unpacked(worker).do(pickle.loads(order))


def _deliver(name: str, answer: bytes, dask_worker: Any) -> None:
    dask_worker.plugins[name].unpacked(dask_worker).deliver(answer)
