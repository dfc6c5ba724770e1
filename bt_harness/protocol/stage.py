"""What every part of a pipeline shares: its links, its load, and how the end travels.

Handing a frame to the next stage never blocks, so CANCEL and ABORT keep their place in the order
and still never wait. Queues stay bounded because a writer waits at the pipeline's entrance until
every stage behind it has room.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from bt_harness.protocol.frames import Frame
from bt_harness.runtime.loops import checkpoint, finished, refuse_to_block, running_loop, shared_loop

MAX_HELD_FRAMES = 20_000
MAX_HELD_BYTES = 128_000_000


class Load:
    """The frames that a stage holds."""

    def __init__(self) -> None:
        self.frames = self.bytes = 0
        self._lock = threading.Lock()

    def add(self, frames: int, size: int) -> None:
        with self._lock:
            self.frames += frames
            self.bytes += size

    @property
    def full(self) -> bool:
        return self.frames >= MAX_HELD_FRAMES or self.bytes >= MAX_HELD_BYTES


class Gate:
    """A condition that threads, trio tasks and asyncio tasks can all wait for."""

    def __init__(self, is_open: Callable[[], bool]) -> None:
        self._is_open = is_open
        self._waiting: set[Future[None]] = set()

    def notify(self) -> None:
        if self._waiting and self._is_open():
            with suppress(KeyError):
                for _ in range(len(self._waiting)):
                    self._waiting.pop().set_result(None)

    def wait(self, timeout: float | None = None) -> None:
        if not self._is_open():
            refuse_to_block_tools()
            with self._ticket() as ticket:
                ticket.result(timeout)

    async def opened(self) -> None:
        await checkpoint()
        while not self._is_open():
            with self._ticket() as ticket:
                await finished(ticket)

    @contextmanager
    def _ticket(self) -> Iterator[Future[None]]:
        ticket: Future[None] = Future()
        self._waiting.add(ticket)
        try:
            self.notify()  # It may have opened since the caller looked.
            yield ticket
        finally:
            self._waiting.discard(ticket)


def on_tools_loop() -> bool:
    """Whether this is the thread on which all tools run."""
    return running_loop() == "trio" and shared_loop().thread == threading.get_ident()


def refuse_to_block_tools() -> None:
    if on_tools_loop():
        refuse_to_block(shared_loop())


class Stage:
    """One link of a pipeline, which takes frames from those `upstream` and hands them `downstream`."""

    def __init__(self) -> None:
        self.upstream: tuple[Stage, ...] = ()
        self.downstream: tuple[Stage, ...] = ()
        self.load = Load()
        self.lock = threading.RLock()
        self.room = Gate(lambda: self.closed or self.has_room())
        self.closed = self.aborted = False
        self.done: Future[None] = Future()
        self.thread: threading.Thread | None = None  # The one that empties it, if it has its own.
        self._input_ended = False

    def put(self, frame: Frame) -> None:
        """Take a frame, from any thread, without blocking."""
        raise NotImplementedError

    def _on_end(self) -> None:
        """No more input will come; `done` is to be set once all of it is dealt with."""
        raise NotImplementedError

    def feed(self, stage: Stage) -> None:
        self.downstream += (stage,)
        with stage.lock:
            stage.upstream += (self,)

    def has_room(self) -> bool:
        return not self.load.full and all(map(Stage.has_room, self.downstream))

    def release(self, frames: int, size: int) -> None:
        self.load.add(-frames, -size)
        self.wake_writers()

    def wake_writers(self) -> None:
        self.room.notify()
        for stage in self.upstream:
            stage.wake_writers()

    def stop(self, abort: bool = False) -> None:
        """End the input. What feeds this stage stops first, so that none of its results is lost."""
        self.aborted = self.aborted or abort
        self.closed = True
        for stage in self.upstream:
            stage.stop(abort)
        self.end_of(None)

    def end_of(self, feeder: Stage | None) -> None:
        """Note that a feeder has ended. The input ends when none is left."""
        with self.lock:
            others = tuple(stage for stage in self.upstream if stage is not feeder)
            last = not others and not self._input_ended
            if last:
                self.closed = self._input_ended = True
            self.upstream = others
        self.room.notify()
        if last:
            self._on_end()

    @property
    def ending(self) -> bool:
        """Whether it is closed, or will be because all that feeds it is."""
        feeders = self.upstream  # Read first: a stage is closed before its last feeder is removed.
        return self.closed or (bool(feeders) and all(stage.ending for stage in feeders))

    def onward(self) -> Iterator[Stage]:
        """This stage and all that follow it."""
        yield self
        for stage in self.downstream:
            yield from stage.onward()

    def is_emptied_by_caller(self) -> bool:
        """Whether waiting for this stage would be waiting for oneself, as in a sink's own `write`."""
        return any(stage.thread is threading.current_thread() for stage in self.onward())
