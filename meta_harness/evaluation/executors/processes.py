"""Workers on this machine. One that hangs, crashes or takes the memory is replaced."""

from __future__ import annotations

import _thread
import ctypes
import io
import multiprocessing
import pickle
import signal
import sys
import time
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from types import ModuleType
from typing import Any

from bt_harness.errors import ConfigurationError
from meta_harness.evaluation.executors.base import Job, JobResult, Lost, OnQuestion
from meta_harness.evaluation.executors.child import serve
from meta_harness.evaluation.executors.worker import Kit, Order, read_result

GRACE_SECONDS = 1.0
"""After a deadline, for the worker to get out of the case by itself; and at the end, to close resources."""
SHARE_OF_MEMORY = 0.75
LOOK_SECONDS = 0.1
JOBS_REMEMBERED = 2000
FILES_FOR_THE_SEARCH, FILES_FOR_A_WORKER = 128, 4
PIPE_BYTES = 100_000 if sys.platform == "linux" else 8000
"""More than this might block the search while the worker is blocked on its own reply."""


def can_fork() -> bool:
    """A fork starts in milliseconds, and is safe only where no other thread can hold a lock."""
    return sys.platform == "linux" and _thread._count() == 0


def _allow_open_files(count: int) -> None:
    """macOS starts programs with room for 256, and Linux with 1,024."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < count:
            with suppress(ValueError):  # Past the hard limit.
                resource.setrlimit(resource.RLIMIT_NOFILE, (count, hard))


class ProcessExecutor:
    """Runs jobs in `count` processes. Their requests to the agent's model go to `on_question`."""

    trip_seconds = 0.001

    def __init__(self, count: int, kit: Kit, records: Mapping[str, Any], on_question: OnQuestion) -> None:
        self.size, self._kit, self._records, self._on_question = count, kit, records, on_question
        self._workers: list[_Worker] = []
        self._waiting: deque[Job] = deque()
        self._pickled: bytes | None = None
        self._has_forked = False
        self._look_due = 0.0
        _allow_open_files(FILES_FOR_THE_SEARCH + FILES_FOR_A_WORKER * count)

    @property
    def busy(self) -> int:
        return len(self._waiting) + sum(len(worker.jobs) for worker in self._workers)

    def send(self, jobs: Sequence[Job]) -> None:
        while len(self._workers) < self.size:
            try:
                self._workers.append(_Worker(self._kit_to_send()))
            except OSError as error:
                message = f"only {len(self._workers)} of {self.size} workers could start: {error.strerror}"
                raise ConfigurationError(f"{message}. Ask for fewer") from error
        self._waiting += jobs
        ready = [worker for worker in self._workers if worker.is_ready]
        while self._waiting and ready:
            worker = min(ready, key=lambda worker: len(worker.jobs))
            if worker.jobs and len(ready) < self.size:
                break  # One that is starting may be free sooner.
            worker.give(self._waiting.popleft())

    def receive(self, timeout: float) -> list[tuple[Job, JobResult | Lost]]:
        done: list[tuple[Job, JobResult | Lost]] = []
        ends = {worker.pipe: worker for worker in self._workers}
        if self._kit.model:
            ends |= {worker.models: worker for worker in self._workers}
        for end in wait(list(ends), timeout):
            worker = ends[end]
            try:
                if end is worker.pipe:
                    done += worker.read(self._records)
                else:
                    self._on_question(worker.models.recv_bytes(), worker.models.send_bytes)
            except (EOFError, OSError):
                if end is worker.pipe:
                    done += self._remove(worker)
        if time.monotonic() > self._look_due:
            self._look_due = time.monotonic() + LOOK_SECONDS
            done += self._remove_the_stuck()
        if self._waiting:
            self.send(())
        return done

    def abandon(self) -> None:
        self._waiting.clear()
        for worker in [worker for worker in self._workers if worker.jobs]:
            self._workers.remove(worker)
            worker.end(0)

    def close(self) -> None:
        self.abandon()
        for worker in self._workers:
            with suppress(OSError):
                worker.pipe.send_bytes(b"")
        while self._workers:
            worker = self._workers.pop()
            worker.end(GRACE_SECONDS if worker.is_ready else 0)

    def _kit_to_send(self) -> Kit | bytes:
        if can_fork():
            self._has_forked = True
            return self._kit
        try:
            self._pickled = self._pickled or self._kit.pickled()
        except ConfigurationError:
            if not self._has_forked:
                raise
        return self._pickled or self._kit

    def _remove_the_stuck(self) -> list[tuple[Job, JobResult | Lost]]:
        done, slow = [], []
        for worker in [worker for worker in self._workers if worker.jobs]:
            seconds, deadline = worker.seconds_on_its_case(), worker.jobs[0].deadline
            if seconds > deadline + GRACE_SECONDS:
                done += self._remove(worker, f"Hung: no answer in {deadline:.3g} s, so its worker was killed")
            elif not worker.process.is_alive() and not worker.pipe.poll():  # Its children hold the pipe open.
                done += self._remove(worker)
            elif seconds > LOOK_SECONDS:
                slow.append(worker)
        if slow and (hog := self._memory_hog()) in slow:
            done += self._remove(hog, "MemoryError: it was taking all the memory, so its worker was killed")
        return done

    def _memory_hog(self) -> Any:
        """The worker that uses most memory, if together they leave the machine short of it."""
        import psutil

        with suppress(psutil.Error):
            memory = {worker: psutil.Process(worker.process.pid).memory_info() for worker in self._workers}
            own = {worker: used.rss - getattr(used, "shared", 0) for worker, used in memory.items()}
            whole = psutil.virtual_memory()
            # Forks count the pages that they share, so the machine must be short of memory too.
            if min(sum(own.values()), whole.total - whole.available) > SHARE_OF_MEMORY * whole.total:
                return max(own, key=own.__getitem__)
        return None

    def _remove(self, worker: _Worker, why: str = "") -> list[tuple[Job, JobResult | Lost]]:
        self._workers.remove(worker)
        code = worker.end(0 if why else GRACE_SECONDS)
        cause = signal.strsignal(-code) if code < 0 else f"exit code {code}"
        if not worker.is_ready:
            raise ConfigurationError(f"a worker process ended as it started: {cause}")
        self._waiting.extendleft(reversed(list(worker.jobs)[1:]))
        was_killed = not why and -code in (signal.SIGTERM, getattr(signal, "SIGKILL", 9))
        lost = Lost(why or f"Crash: its worker died ({cause})", worker.finished.value, was_killed)
        return [(worker.jobs[0], lost)] if worker.jobs else []


class _Worker:
    def __init__(self, kit: Kit | bytes) -> None:
        context: Any = multiprocessing.get_context("spawn" if isinstance(kit, bytes) else "fork")
        (self.pipe, jobs), (self.models, models) = context.Pipe(), context.Pipe()
        self.finished = context.RawValue(ctypes.c_long)
        self.jobs: deque[Job] = deque()
        self.is_ready = False
        self._unsent: deque[bytes] = deque()
        self._sizes_sent: deque[int] = deque()
        self._given = 0
        self._stream = io.BytesIO()
        self._progress = 0, time.monotonic()
        arguments = kit, jobs, models, self.finished, sys.stdout is sys.stderr
        self.process = context.Process(target=serve, args=arguments, name="bth-worker")
        main = sys.modules["__main__"]
        try:
            if isinstance(kit, bytes):
                # Or it would run the user's script again, to find what the kit brings.
                sys.modules["__main__"] = ModuleType("__main__")
            self.process.start()
        finally:
            sys.modules["__main__"] = main
            jobs.close()
            models.close()

    def give(self, job: Job) -> None:
        # A message's first byte tells the worker whether to forget what was pickled so far.
        forgets = self._given % JOBS_REMEMBERED == 0
        if forgets:
            self._writer = pickle.Pickler(self._stream, pickle.HIGHEST_PROTOCOL)
        self._given += 1
        self._stream.seek(0)
        self._stream.truncate()
        self._stream.write(bytes([forgets]))
        self._writer.dump(Order.of(job))
        if not self.jobs:
            self._progress = 0, time.monotonic()
        self.jobs.append(job)
        self._unsent.append(self._stream.getvalue())
        self._flush()

    def read(self, records: Mapping[str, Any]) -> list[tuple[Job, JobResult | Lost]]:
        message = pickle.loads(self.pipe.recv_bytes())
        if isinstance(message, ConfigurationError):
            raise message
        self.is_ready = True
        self._progress = 0, time.monotonic()
        if message is None:
            return []
        self._sizes_sent.popleft()
        self._flush()
        return [(self.jobs.popleft(), read_result(message, records))]

    def seconds_on_its_case(self) -> float:
        if self.finished.value != self._progress[0] or self.pipe.poll():
            self._progress = self.finished.value, time.monotonic()
        return time.monotonic() - self._progress[1]

    def end(self, patience: float) -> int:
        self.process.join(patience)
        self.process.kill()
        self.process.join()
        code: int = self.process.exitcode
        for part in (self.pipe, self.models, self.process):
            part.close()
        return code

    def _flush(self) -> None:
        sizes = self._sizes_sent
        while self._unsent and (not sizes or sum(sizes) + len(self._unsent[0]) < PIPE_BYTES):
            sizes.append(len(self._unsent[0]))
            with suppress(OSError):  # Reading finds out that it has died.
                self.pipe.send_bytes(self._unsent[0])
            self._unsent.popleft()
