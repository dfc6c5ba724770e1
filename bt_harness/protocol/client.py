"""The calling side: calls to any duplex, as futures or blocking."""

from __future__ import annotations

import threading
import time
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress
from typing import Any, Self
from weakref import WeakValueDictionary

from bt_harness.errors import ConfigurationError, HarnessError, ToolError, is_outage
from bt_harness.protocol.frames import Frame, Json, content_of, new_ids, pack, status_of
from bt_harness.protocol.stage import refuse_to_block_tools
from bt_harness.protocol.streams import Pump, Sink, Source, member

QUICK_SECONDS = 0.02
"""For this long a caller looks for its result on the pipe itself."""


class ToolClient:
    """Calls a tool, from any number of threads, and matches each result to its call.

    Args:
        duplex: A `Tool`, a `ProcessTool`, or anything with `source.pipe` and `sink.write`, as attributes or
            as dict keys. One call at a time is in flight until it has echoed an id.

    Raises:
        ConfigurationError: `duplex` lacks one of the two.
    """

    def __init__(self, duplex: Any) -> None:
        source, sink = member(duplex, "source"), member(duplex, "sink")
        if not callable(member(source, "pipe")) or not callable(member(sink, "write")):
            raise ConfigurationError("a duplex needs source.pipe(sink) and sink.write(frame)")
        with _linking:
            self._link = _links.setdefault((id(source), id(sink)), _Link(source, sink))
        self._futures: set[Future[Json]] = set()
        self._link.listen()

    def submit(self, content: Json) -> Future[Json]:
        """Start a call. This waits only while the tool is full.

        Args:
            content: The inputs by name, as JSON data.

        Returns:
            A future of what `call` would return or raise. Cancelling it sends CANCEL.

        Raises:
            InputError: `content` has no JSON form, or is over a frame's limits.
        """
        return self._submit(content, None)

    def call(self, content: Json, timeout: float | None = None) -> Json:
        """Make a call, and wait for its result.

        Args:
            content: The inputs by name, as JSON data.
            timeout: Seconds to wait before sending CANCEL. None waits for as long as it takes.

        Returns:
            The content of a successful result.

        Raises:
            ToolError: The call did not succeed. `code` and `retryable` are the result's own; `code` is
                `timeout` if no answer came in time, and `closed` if the tool has gone.
            InputError: `content` has no JSON form, or is over a frame's limits.
            ConfigurationError: It was called on the tools' own event loop, where it would wait forever.
        """
        refuse_to_block_tools()
        started = time.monotonic()
        try:
            future = self._submit(content, timeout)
            try:
                if timeout is None or timeout > QUICK_SECONDS:
                    self._link.read_here(future)
                if timeout is None:
                    return future.result()
                return future.result(max(0, started + timeout - time.monotonic()))
            finally:
                future.cancel()
        except TimeoutError:
            raise ToolError(f"the tool gave no answer within {timeout:g} s", code="timeout") from None

    def close(self) -> None:
        """Cancel this client's calls. The duplex stays open."""
        for future in self._futures.copy():
            self._link.abandon(future, ToolError("the client was closed", code="cancelled"))

    def _submit(self, content: Json, timeout: float | None) -> Future[Json]:
        future = self._link.submit(content, timeout)
        self._futures.add(future)
        future.add_done_callback(self._futures.discard)
        return future

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Pending(Future[Json]):
    id: str

    def settle(self, outcome: Json | HarnessError) -> None:
        with suppress(InvalidStateError):  # It was cancelled.
            if isinstance(outcome, HarnessError):
                self.set_exception(outcome)
            else:
                self.set_result(outcome)


class _Link:
    """The calls in flight on one duplex. Its clients share this, so none takes another's late answer."""

    def __init__(self, source: Any, sink: Any) -> None:
        self.source = source
        self.receiver = _Receiver(self)
        self._sink = sink if isinstance(sink, Sink) else _Sender(self, sink)
        self._lock = threading.RLock()
        self._ids = new_ids()
        self._unsent: dict[str, tuple[_Pending, Frame]] = {}
        self._sent: dict[str, _Pending] = {}
        self._echoes_ids = self._gone = False

    def listen(self) -> None:
        if not isinstance(self.source, Source):
            # Its `pipe` may replace the last sink or add to it; only the newest receiver is heard.
            self.receiver = _Receiver(self)
            self._gone = False
        if not self._gone:
            member(self.source, "pipe")(self.receiver)

    def submit(self, content: Json, timeout: float | None) -> Future[Json]:
        call = _Pending()
        call.id = next(self._ids)
        frame = pack({"type": "TOOL_CALL", "id": call.id, "content": content})
        self._sink.room.wait(timeout)
        call.add_done_callback(self._withdraw_if_cancelled)
        with self._lock:
            self._unsent[call.id] = call, frame
        self._send()
        return call

    def read_here(self, call: Future[Json]) -> None:
        """Let the caller read its own result, if no other caller and no other sink waits for a frame."""
        source = self.source
        is_alone = self._echoes_ids and len(self._sent) == 1
        if is_alone and isinstance(source, Source) and source.read_here and len(source.downstream) == 1:
            source.read_here(call.done, QUICK_SECONDS)

    def _send(self) -> None:
        """Send the calls that wait: all of them if the tool echoes ids, and otherwise one at a time."""
        refused = []
        with self._lock:
            while self._unsent and (self._echoes_ids or not self._sent or self._gone):
                call, frame = self._unsent.pop(next(iter(self._unsent)))
                with self._sink.lock:
                    if self._gone or self._sink.closed:
                        refused.append(call)
                    else:
                        self._sent[call.id] = call
                        self._sink.put(frame)
        for call in refused:
            call.settle(self._gone_error())

    def _withdraw_if_cancelled(self, call: Any) -> None:
        if call.cancelled():
            self._withdraw(call)

    def abandon(self, call: Any, error: ToolError) -> None:
        self._withdraw(call)
        call.settle(error)

    def _withdraw(self, call: _Pending) -> None:
        with self._lock:
            self._unsent.pop(call.id, None)
            if call.id in self._sent:
                self._sink.put(pack({"type": "CANCEL", "id": call.id}))
                # With no ids its late answer would pass for the next call's, so it keeps its place.
                if self._echoes_ids:
                    del self._sent[call.id]

    def receive(self, frame: Any) -> None:
        if not isinstance(frame, dict) or frame.get("type") != "TOOL_RESULT":
            return
        id = frame.get("id")
        outcome = _outcome(frame)
        with self._lock:
            if isinstance(id, str) and id in self._sent:
                self._echoes_ids = True
                answered = [self._sent.pop(id)]
            elif id is None and (not self._echoes_ids or isinstance(outcome, ToolError)):
                # An error with no id may be any call's; failing them all leaves none hanging.
                answered, self._sent = list(self._sent.values()), {}
            else:
                return
        for call in answered:
            call.settle(outcome)
        if self._unsent:
            self._send()

    def fail(self, id: str, error: BaseException) -> None:
        """The duplex raised when it was given this call."""
        with self._lock:
            call = self._sent.pop(id, None)
        if call:
            failure = ToolError(
                f"the tool raised {type(error).__name__}: {error}",
                code=error.code if isinstance(error, HarnessError) else None,
                retryable=is_outage(error),
            )
            failure.__cause__ = error
            call.settle(failure)
        self._send()

    def end(self) -> None:
        with self._lock:
            self._gone = True
            unanswered, self._sent = list(self._sent.values()), {}
        for call in unanswered:
            call.settle(self._gone_error())
        self._send()

    def _gone_error(self) -> ToolError:
        reason = getattr(self.source, "why_ended", None) or "the tool is closed"
        return ToolError(f"no answer can come: {reason}", code="closed", retryable=True)


_links: WeakValueDictionary[tuple[int, int], _Link] = WeakValueDictionary()
_linking = threading.Lock()


class _Receiver(Sink):
    """Settles futures on the thread that brings the result, which saves a hop between threads."""

    def __init__(self, link: _Link) -> None:
        super().__init__()
        self._link = link

    def write(self, frame: Any) -> None:
        if self is self._link.receiver:
            self._link.receive(frame)

    def put(self, frame: Frame) -> None:
        if frame.type == "TOOL_RESULT":
            self.write(frame.unpack())

    def _on_end(self) -> None:
        if self is self._link.receiver:
            self._link.end()
        self.done.set_result(None)

    end = Sink.close


class _Sender(Pump):
    """A foreign `write` may do all the work before it returns, so a timeout needs it on another thread."""

    def __init__(self, link: _Link, sink: Any) -> None:
        super().__init__(idle_seconds=1)
        self._link, self._target = link, sink

    def _deliver(self, frames: list[Frame]) -> None:
        for frame in frames:
            data = frame.unpack()
            id = data["id"]
            try:
                member(self._target, "write")(data)
            except BaseException as error:
                if frame.type == "TOOL_CALL":
                    self._link.fail(id, error)


def _outcome(result: Json) -> Json | ToolError:
    """The content of a successful result, or else the error to raise for it."""
    status, content = status_of(result), content_of(result)
    if status == "success":
        if isinstance(content, dict):
            return content
        return ToolError(f"a result's content is a JSON object, not {type(content).__name__}")
    error = result.get("error") or {}
    details = error if isinstance(error, dict) else {"message": error}
    context = details.get("context")
    if not isinstance(context, dict):
        context = {}
    default_code = status if status in ("failure", "cancelled") else ToolError.code
    return ToolError(
        str(details.get("message") or f"the tool answered with the status {status}"),
        code=str(details.get("code") or default_code),
        retryable=details.get("retryable") is True,
        context=context | {"status": status, "content": content},
    )
