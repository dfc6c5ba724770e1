"""The two ends of a tool, and the thread that carries frames to a sink that may block."""

from __future__ import annotations

import logging
import threading
from collections import deque
from collections.abc import Callable
from typing import Any, TypeVar

from bt_harness.errors import ConfigurationError, ToolError
from bt_harness.protocol.frames import CONTROL, URGENT, Frame, Json, from_python
from bt_harness.protocol.stage import MAX_HELD_FRAMES, Gate, Stage

Target = TypeVar("Target")
log = logging.getLogger("bt_harness.protocol")


class Sink(Stage):
    """Where frames go in: a tool's `sink`. Any thread may use it."""

    def write(self, frame: Any) -> None:
        """Hand over a frame, blocking while the pipeline is full. CANCEL and ABORT never wait.

        Args:
            frame: A dict, which is copied. A `Tool` answers one that is no frame with a `malformed_frame`
                result.

        Raises:
            ToolError: It is a call, and the tool is closed.
            InputError: It is no frame, and the tool is a `ProcessTool`.
        """
        packed = from_python(frame)
        if self.must_wait(packed):
            self.room.wait()
        self.admit(packed)

    async def send(self, frame: Any) -> None:
        """Hand over a frame as `write` does, but wait for room under trio or asyncio.

        Args:
            frame: A dict, which is copied.

        Raises:
            ToolError: It is a call, and the tool is closed.
            InputError: It is no frame, and the tool is a `ProcessTool`.
        """
        packed = from_python(frame)
        if packed.type not in URGENT:
            await self.room.opened()
        self.admit(packed)

    def close(self) -> None:
        """End the input, without waiting."""
        self.stop()

    def must_wait(self, frame: Frame) -> bool:
        return frame.type not in URGENT and not self.has_room() and not self.is_emptied_by_caller()

    def admit(self, frame: Frame) -> None:
        if frame.type == "ABORT":
            self.put(frame)
            return
        with self.lock:
            if self.closed and frame.type not in CONTROL:
                raise ToolError("the tool is closed and takes no more calls", code="closed")
            self.put(frame)

    def admit_on_loop(self, frame: Frame) -> None:
        """`admit`, for a task on the tools' loop that holds no lock."""
        self.admit(frame)


class Source(Stage):
    """Where frames come out: a tool's `source`. They wait here until they are piped or read.

    `for` and `async for` give each result and event as a dict, until the tool has closed.
    """

    def __init__(self) -> None:
        super().__init__()
        self._frames: deque[Frame] = deque()
        self._controls = 0
        self.why_ended = ""  # A `ProcessTool` says here what became of its process, once that has ended.
        # For frames that come from a pipe, its `LineReader.read_here`.
        self.read_here: Callable[[Callable[[], bool], float], None] | None = None
        self._readable = Gate(lambda: bool(self._frames) or self.done.done())

    def pipe(self, target: Target) -> Target:
        """Send every frame on, starting with those that wait here. Several targets each get every frame.

        Args:
            target: A tool, its sink, or any object with `write(frame)`. That is called on a thread of its
                own, and at the end so is its `close()`, if it has one.

        Returns:
            `target`, so that calls can be chained.

        Raises:
            ConfigurationError: `target` has no `write`, or its frames lead back here.
            ToolError: `target` is a tool that is closed.
        """
        sink = _sink_of(target)
        if isinstance(sink, Sink):
            if self in sink.onward():
                raise ConfigurationError("a tool cannot be piped back into itself")
            if sink.closed:
                raise ToolError("cannot pipe into a tool that is closed", code="closed")
        elif not callable(member(sink, "write")):
            raise ConfigurationError("pipe needs a tool, its .sink, or an object with a write(frame) method")
        with self.lock:
            if self._stage_for(sink):
                return target
            stage = sink if isinstance(sink, Sink) else ForeignSink(sink)
            self.feed(stage)
            while frame := self._take():
                stage.put(frame)
            if self.done.done():
                stage.end_of(self)
        return target

    def unpipe(self, target: object) -> None:
        """Stop sending frames to a target, and leave it open.

        Args:
            target: What was given to `pipe`. Anything else is ignored.
        """
        with self.lock:
            if not (stage := self._stage_for(_sink_of(target))):
                return
            self.downstream = tuple(other for other in self.downstream if other is not stage)
        if isinstance(stage, ForeignSink):
            stage.closes_target = False
            stage.end_of(self)
        else:
            with stage.lock:
                stage.upstream = tuple(other for other in stage.upstream if other is not self)
        self.wake_writers()

    def _stage_for(self, sink: object) -> Stage | None:
        return next((s for s in self.downstream if sink is getattr(s, "target", s) or sink is s), None)

    def put(self, frame: Frame) -> None:
        with self.lock:
            if len(self.downstream) == 1:
                self.downstream[0].put(frame)
                return
            if self.downstream:
                for stage in self.downstream:
                    stage.put(Frame(frame.type, frame.line))  # Each unpacks a dict of its own.
                return
            if frame.type not in CONTROL:
                self.load.add(1, len(frame.line))
            elif self._controls < MAX_HELD_FRAMES:
                # Only a later `pipe` would want these, so they never make a writer wait.
                self._controls += 1
            else:
                return
            self._frames.append(frame)
        self._readable.notify()

    def _on_end(self) -> None:
        with self.lock:
            for stage in self.downstream:
                stage.end_of(self)
            self.done.set_result(None)
        self._readable.notify()

    def _take(self) -> Frame | None:
        with self.lock:
            if not self._frames:
                return None
            frame = self._frames.popleft()
            if frame.type in CONTROL:
                self._controls -= 1
            else:
                self.release(1, len(frame.line))
            return frame

    def _read(self, end: type[Exception]) -> Json | None:
        """The next frame, if one is here. A reader is the end of a pipeline, so control stops with it."""
        with self.lock:
            while frame := self._take():
                if frame.type not in CONTROL:
                    return frame.unpack()
            if self.done.done():
                raise end
        return None

    def __iter__(self) -> Source:
        return self

    def __next__(self) -> Json:
        while (frame := self._read(StopIteration)) is None:
            self._readable.wait()
        return frame

    def __aiter__(self) -> Source:
        return self

    async def __anext__(self) -> Json:
        while True:
            await self._readable.opened()
            if (frame := self._read(StopAsyncIteration)) is not None:
                return frame


class Pump(Sink):
    """A queue that its own thread empties into something that may block."""

    def __init__(self, idle_seconds: float | None = None) -> None:
        """With `idle_seconds` the thread leaves when idle, for a pump that nobody will end."""
        super().__init__()
        self._queue: list[Frame] = []
        self._changed = threading.Condition(self.lock)
        self._idle_seconds = idle_seconds
        self._broken = False
        self.failed = False  # For another reason than that its reader left.
        if idle_seconds is None:
            with self.lock:
                self._wake()  # Now, since no thread can be started once Python has begun to exit.

    def _deliver(self, frames: list[Frame]) -> None:
        raise NotImplementedError

    def _close_target(self) -> None:
        """Called last, on the pump's thread."""

    def put(self, frame: Frame) -> None:
        with self.lock:
            # CANCEL never waits, so only this bounds a flood of it at a reader that is stuck.
            flooded = frame.type == "CANCEL" and self.load.frames >= 4 * MAX_HELD_FRAMES
            if not (self._input_ended or self._broken or flooded):
                self.load.add(1, len(frame.line))
                self._queue.append(frame)
                self._wake()

    def _on_end(self) -> None:
        with self.lock:
            self._wake()

    def _wake(self) -> None:
        if self.thread is None:
            self.thread = threading.Thread(target=self._run, name="bth-pump", daemon=True)
            self.thread.start()
        self._changed.notify()

    def _run(self) -> None:
        while True:
            with self.lock:
                if not self._changed.wait_for(lambda: self._queue or self._input_ended, self._idle_seconds):
                    self.thread = None
                    return
                frames, self._queue = self._queue, []
            if not frames:
                break
            self._attempt(self._deliver, frames)
            self.release(len(frames), sum(len(frame.line) for frame in frames))
        self._attempt(self._close_target)
        self.done.set_result(None)

    def _attempt(self, step: Callable[..., None], *arguments: Any) -> None:
        try:
            step(*arguments)
        except BaseException as error:
            if not isinstance(error, ConnectionError):
                self.failed = True
                log.error("frames can no longer be delivered: %s: %s", type(error).__name__, error)
            self.break_off()

    def break_off(self) -> None:
        """The reader is gone. Work that nobody else reads is aborted."""
        with self.lock:
            self._broken = True
            dropped, self._queue = self._queue, []
        self.release(len(dropped), sum(len(frame.line) for frame in dropped))
        for source in self.upstream:
            if all(getattr(stage, "_broken", False) for stage in source.downstream):
                source.stop(abort=True)


class ForeignSink(Pump):
    """Stands for any object with a `write`. Its `close`, if it has one, is called at the end."""

    def __init__(self, target: object) -> None:
        super().__init__()
        self.target = target
        self.closes_target = True

    def _deliver(self, frames: list[Frame]) -> None:
        write = member(self.target, "write")
        for frame in frames:
            write(frame.unpack())

    def _close_target(self) -> None:
        if self.closes_target and callable(close := member(self.target, "close")):
            close()


def member(holder: Any, name: str) -> Any:
    """A part of a duplex, which may be an object or a dict."""
    if isinstance(holder, dict) and not hasattr(holder, name):
        return holder.get(name)
    return getattr(holder, name, None)


def _sink_of(target: object) -> Any:
    return target if member(target, "write") else member(target, "sink")
