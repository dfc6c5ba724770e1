"""A tool: the rules of the frame protocol around one async handler."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Literal

import trio

from bt_harness.errors import ConfigurationError, HarnessError, InputError, ToolError
from bt_harness.protocol.call import Answer, Call, Handler, Ticks
from bt_harness.protocol.duplex import Duplex
from bt_harness.protocol.frames import (
    URGENT,
    Frame,
    Id,
    Malformed,
    content_of,
    new_ids,
    pack,
    pack_answer,
    parse,
    status_of,
)
from bt_harness.protocol.stage import Load
from bt_harness.protocol.streams import Sink, Source, log
from bt_harness.runtime.loops import shared_loop

TICK_GRACE_SECONDS = 0.25  # How long the frames after a TICK wait for it to be spent.
CANCEL_GRACE_SECONDS = 0.5  # How long a CANCEL or ABORT waits for all the TICKs before it.

TickMode = Literal["auto", "manual"]
STATUSES = ("success", "failure", "cancelled", "error")
_END = Frame("END")


class Tool(Duplex):
    """A tool of your own: one async function, with all the rules of the frame protocol around it.

    Calls start in order, and run concurrently on a trio loop in the background.

    Args:
        handler: A trio function that takes a `Call`, and returns an `Answer` or `(status, content)`. An
            exception becomes an `error` result, and a CANCEL cancels it.
        name: What errors call the tool.
        ticks: With `"manual"`, the handler must await `call.pace()`, which returns once for each TICK frame.
        carry: Whether a result also holds the content that came in, for later stages.
        events: Whether every call sends EVENT frames, and not only those that ask for them.
        on_close: Called once, on a thread, after the last call has ended and before the source does.

    Attributes:
        sink: Where frames go in.
        source: Where frames come out.
        name: What errors call the tool.

    Raises:
        ConfigurationError: `ticks` is neither `"auto"` nor `"manual"`.
    """

    def __init__(
        self,
        handler: Handler,
        *,
        name: str = "tool",
        ticks: TickMode = "auto",
        carry: bool = False,
        events: bool = False,
        on_close: Callable[[], object] | None = None,
    ) -> None:
        if ticks not in ("auto", "manual"):
            raise ConfigurationError(f'ticks is "auto" or "manual", not {ticks!r}')
        self.name = name
        sink = Dispatcher(handler, name, ticks == "manual", carry, events, on_close)
        super().__init__(sink, sink.source)


class Dispatcher(Sink):
    """Frames enter the inbox from any thread. All else happens on the loop, in their order."""

    def __init__(
        self,
        handler: Handler,
        name: str,
        manual: bool,
        carry: bool,
        events: bool,
        on_close: Callable[[], object] | None,
    ) -> None:
        super().__init__()
        self.source = Source()
        self.feed(self.source)
        self._handler = handler
        self._name = name
        self._manual = manual
        self._carry = carry
        self._events = events
        self._on_close = on_close
        self._loop = shared_loop()
        assert self._loop.nursery
        self._spawn = self._loop.nursery.start_soon
        self._inbox: deque[Frame] = deque()
        self._urgent_deadlines: deque[float] = deque()
        self._calls: dict[Id, Call] = {}
        self._unstarted: deque[tuple[Call, int, bytes | None]] = deque()
        # Calls that wait for TICKs must not keep TICKs out, so their load is counted apart.
        self._calls_load = Load() if manual else self.load
        self._new_ids = new_ids()
        self._draining = self._halted = self._ended = self._finishing = False

    def put(self, frame: Frame) -> None:
        if frame.type == "ABORT":
            self.stop(abort=True)
        else:
            self._enqueue(frame)

    def admit_on_loop(self, frame: Frame) -> None:
        """Acts on the frame at once, which saves a task and a turn of the loop."""
        with self.lock:
            was_idle = not self._draining
            self._draining = True
        try:
            self.admit(frame)
        finally:
            if was_idle:
                self._drain()

    def stop(self, abort: bool = False) -> None:
        with self.lock:
            if abort and not self.aborted:
                self.closed = self.aborted = True
                self._enqueue(Frame("ABORT"))
        super().stop(abort)

    def _on_end(self) -> None:
        self._enqueue(_END)

    def _enqueue(self, frame: Frame) -> None:
        with self.lock:
            self.load.add(1, len(frame.line))
            if frame.type in URGENT:
                self._urgent_deadlines.append(time.monotonic() + CANCEL_GRACE_SECONDS)
            self._inbox.append(frame)
            if not self._draining:
                self._draining = True
                self._drain_soon()

    def _drain_soon(self) -> None:
        if threading.get_ident() == self._loop.thread:  # No need to wake the loop through its socket.
            trio.lowlevel.spawn_system_task(self._drain_after, [])
        else:
            self._loop.call_soon(self._drain)

    def _drain(self) -> None:
        # A few at a time, so that quick calls end before many more begin.
        for _ in range(min(len(self._inbox), 32)):
            frame = self._inbox.popleft()
            ticked = self._receive(frame)
            self.release(1, len(frame.line))
            if ticked:
                self._spawn(self._drain_after, ticked)
                return
        with self.lock:
            self._draining = bool(self._inbox)
            if self._draining:
                self._drain_soon()

    async def _drain_after(self, ticked: list[Ticks]) -> None:
        if ticked:
            await self._let_run(ticked)
        self._drain()

    async def _let_run(self, ticked: list[Ticks]) -> None:
        """Wait for ticks to be spent, so that CALL, TICK, CANCEL means the same at any speed."""
        seconds = TICK_GRACE_SECONDS
        if self._urgent_deadlines:
            seconds = min(seconds, max(0, self._urgent_deadlines[0] - time.monotonic()))
        with trio.move_on_after(seconds):
            for ticks in ticked:
                if not ticks.spent.is_set():
                    await ticks.spent.wait()
        for ticks in ticked:
            ticks.late = not ticks.spent.is_set()

    def _receive(self, frame: Frame) -> list[Ticks]:
        """Act on a frame. Returns the ticks that it set going."""
        if frame.type in URGENT:
            self._urgent_deadlines.popleft()
        match frame.type:
            case "TOOL_CALL" | "TOOL_RESULT":
                self._start(frame)
            case "EVENT":
                self.source.put(frame)
            case "TICK":
                granted = [call.ticks for call in self._addressees(frame) if call.ticks]
                for ticks in granted:
                    ticks.grant()
                return [ticks for ticks in granted if not ticks.late]
            case "CANCEL":
                for call in self._addressees(frame):
                    call.scope.cancel()
            case "ABORT":
                self._abort()
            case "END":
                self._end()
            case _:
                assert isinstance(frame, Malformed)
                self._refuse(frame.id, frame.error)
        return []

    def _addressees(self, frame: Frame) -> list[Call]:
        """The calls that a TICK or CANCEL is for. Unless it names one of them, it travels on."""
        id = frame.unpack().get("id")
        if id in self._calls:
            return [self._calls[id]]
        self.source.put(frame)
        if id is not None or (frame.type == "TICK" and not self._manual):
            return []
        return list(self._calls.values())

    def _start(self, frame: Frame) -> None:
        data = frame.unpack()
        from_upstream = frame.type == "TOOL_RESULT"
        if from_upstream and status_of(data) != "success":
            self.source.put(frame)
            return
        content = content_of(data)
        id = data.get("id")
        if id is None:
            id = next(self._new_ids)
        if id in self._calls:
            self._refuse(id, InputError(f"a call with the id {id!r} is already open", code="duplicate_id"))
        elif not isinstance(content, dict):
            self._refuse(id, InputError(f"a call's content is a JSON object, not {type(content).__name__}"))
        elif self._manual and self._calls_load.full:
            self._refuse(id, ToolError("too many calls wait for ticks", code="overloaded", retryable=True))
        else:
            wants_events = self._events or data.get("events") is True
            call = Call(id, content, from_upstream, self._manual, self.source if wants_events else None)
            self._calls[id] = call
            self._calls_load.add(1, len(frame.line))
            if self._halted or frame.cancelled:
                call.scope.cancel()
            self._unstarted.append((call, len(frame.line), frame.line if self._carry else None))
            self._spawn(self._serve)

    def _refuse(self, id: Id | None, error: HarnessError) -> None:
        if id in self._calls:  # Under that id it would pass for the open call's answer.
            error.context["id"] = id
            id = None
        self.source.put(pack_answer(id, self._name, "error", {}, error))

    async def _serve(self) -> None:
        # Trio starts tasks in any order, so each takes the call that has waited longest.
        call, size, carried = self._unstarted.popleft()
        try:
            answer = await self._answer(call)
        except BaseException as error:  # Even SystemExit: the loop serves other calls and tools.
            answer = Answer("error", {}, error)
        call.end()
        content = answer.content
        if carried:
            content = content_of(parse(carried)) | content
        self.source.put(pack_answer(call.id, self._name, answer.status, content, answer.error))
        del self._calls[call.id]
        self._calls_load.add(-1, -size)
        self.wake_writers()
        self._finish_if_idle()

    async def _answer(self, call: Call) -> Answer:
        with call.scope:
            if not call.scope.cancel_called:
                answer = Answer(*await self._handler(call))
                if answer.status not in STATUSES or not isinstance(answer.content, dict):
                    raise ConfigurationError(f"a handler returns one of {', '.join(STATUSES)}, and a dict")
                # A success would start work downstream, where the CANCEL has already been.
                if call.scope.cancel_called and answer.status == "success":
                    return answer._replace(status="cancelled")
                return answer
        return Answer("cancelled", call.so_far())

    def _abort(self) -> None:
        self._halted = True
        for call in self._calls.values():
            call.scope.cancel()
        # ABORT itself goes last, since a tool in another process would close before our results came.
        for stage in self.source.downstream:
            if isinstance(stage, Dispatcher):
                stage.stop(abort=True)
        if self.done.done():
            self.source.put(pack({"type": "ABORT"}))

    def _end(self) -> None:
        self._ended = True
        for call in self._calls.values():
            if call.ticks:
                call.ticks.end()
        self._finish_if_idle()

    def _finish_if_idle(self) -> None:
        if self._ended and not self._calls and not self._finishing:
            self._finishing = True
            self._spawn(self._finish)

    async def _finish(self) -> None:
        try:
            if self._on_close:
                await trio.to_thread.run_sync(self._on_close, limiter=trio.CapacityLimiter(1))
        except BaseException as error:
            log.error("%s: closing failed: %s: %s", self._name, type(error).__name__, error)
        if self._halted:
            self.source.put(pack({"type": "ABORT"}))
        self.done.set_result(None)
        self.source.end_of(self)
