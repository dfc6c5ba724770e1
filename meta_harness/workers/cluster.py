"""Workers on a Dask cluster. Each thread of a Dask worker takes one job at a time."""

from __future__ import annotations

import pickle
import threading
import time
import uuid
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from functools import partial
from queue import Empty, SimpleQueue
from typing import Any

from bt_harness.errors import ConfigurationError, SearchError
from bt_harness.library import plugins_of
from bt_harness.runtime.jobs import in_thread
from meta_harness.workers.jobs import Lost, OnQuestion, Order, Reply
from meta_harness.workers.kit import Bench, Kit

try:
    import distributed
except ImportError:
    raise ConfigurationError("a cluster needs Dask: pip install 'meta-bt-harness[dask]'") from None

CONNECT_SECONDS = 10
SECONDS_WITHOUT_WORKERS = 300
COUNT_SECONDS = 2

_unpacking = threading.Lock()


class Cluster:
    cheap_seconds = 0.01

    def __init__(self, where: Any, kit: Kit, on_question: OnQuestion) -> None:
        self._name, self._on_question = f"bth-{uuid.uuid4().hex}", on_question
        self._orders: dict[distributed.Future[Any], Order] = {}
        self._done: SimpleQueue[distributed.Future[Any]] = SimpleQueue()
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
            self._count()
            self._exits = exits.pop_all()

    @property
    def busy(self) -> int:
        return len(self._orders)

    def send(self, orders: Sequence[Order]) -> None:
        self._check_connection()
        jobs = [pickle.dumps(order.job) for order in orders]
        keys = [f"evaluate-{uuid.uuid4().hex}" for _ in orders]
        futures = self._client.map(_do, [self._name] * len(jobs), jobs, key=keys, pure=False)
        for future, order in zip(futures, orders, strict=True):
            self._orders[future] = order
            future.add_done_callback(self._done.put)

    def receive(self, timeout: float) -> list[tuple[Order, Reply | Lost]]:
        futures = []
        with suppress(Empty):
            futures.append(self._done.get(timeout=timeout))
            while True:
                futures.append(self._done.get_nowait())
        self._check_connection()
        if time.monotonic() > self._count_due:
            self._count()
        futures = [future for future in futures if future in self._orders]
        fine = [future for future in futures if future.status == "finished"]
        try:
            replies = dict(zip(fine, self._client.gather(fine), strict=True))
        except Exception:  # Each is asked again, to see which.
            replies = {}
        return [(self._orders.pop(future), replies.get(future) or self._result(future)) for future in futures]

    def abandon(self) -> None:
        futures, self._orders = list(self._orders), {}
        if futures and self._client.status == "running":
            self._client.cancel(futures)

    def close(self) -> None:
        with suppress(OSError), self._exits:
            self.abandon()

    def _result(self, future: distributed.Future[Any]) -> Reply | Lost:
        try:
            reply: Reply = future.result()
        except distributed.KilledWorker:
            return Lost("Crash: every worker that was given this case died")
        except ConfigurationError:
            raise
        except Exception as error:
            raise _outage(f"the cluster lost a job: {type(error).__name__}: {error}") from error
        return reply

    def _count(self) -> None:
        try:
            threads = sum(self._client.nthreads().values())
        except OSError as error:
            raise _outage(f"the Dask scheduler does not answer: {error}") from error
        now = time.monotonic()
        self.size, self._count_due = max(1, threads), now + COUNT_SECONDS
        if threads:
            self._had_workers_at = now
        elif now > self._had_workers_at + SECONDS_WITHOUT_WORKERS:
            raise _outage(f"the cluster has had no workers for {SECONDS_WITHOUT_WORKERS} s")

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise _outage("the connection to the Dask scheduler is lost")

    def _hear(self, event: tuple[float, Any]) -> None:
        run = partial(self._client.run, _deliver, self._name, workers=[event[1]["from"]], on_error="ignore")
        self._on_question(event[1]["question"], lambda answer: in_thread(partial(run, answer)))

    def _take_back(self) -> None:
        if self._client.status == "running":
            with suppress(Exception):  # A worker that is dying cannot say that it has let go.
                self._client.unregister_worker_plugin(self._name)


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
        self._bench: Bench | None = None

    def bench(self, worker: Any) -> Bench:
        def post(question: bytes) -> None:
            worker.log_event(self.name, {"from": worker.address, "question": question})

        with _unpacking:
            self._bench = self._bench or Bench(self._kit, post)
        return self._bench

    def teardown(self, worker: Any) -> None:
        if self._bench:
            self._bench.harness.close()
            plugins_of(self._bench.harness.library).close()


def _do(name: str, job: bytes) -> Reply:
    worker: Any = distributed.get_worker()
    reply: Reply = worker.plugins[name].bench(worker).do(pickle.loads(job))
    return reply


def _deliver(name: str, answer: bytes, dask_worker: Any) -> None:
    dask_worker.plugins[name].bench(dask_worker).deliver(answer)
