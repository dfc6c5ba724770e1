"""One open call, as its handler sees it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import trio

from bt_harness.errors import InputError
from bt_harness.protocol.frames import Id, Json, pack
from bt_harness.protocol.streams import Source


class Answer(NamedTuple):
    """What a tool's handler returns. A plain `(status, content)` does as well.

    Attributes:
        status: `success`, `failure`, `cancelled` or `error`.
        content: The outputs by name, as JSON data.
        error: Why the call did not succeed. It becomes the result's `error`.
    """

    status: str
    content: Json
    error: BaseException | None = None


class Ticks:
    """The TICKs that a call has been given and has not yet spent."""

    def __init__(self, scope: trio.CancelScope) -> None:
        self.late = False  # Still busy with a tick that the tool has stopped waiting for.
        self.spent = trio.Event()
        self._scope = scope
        self._left = 0
        self._over = False
        self._granted = trio.Event()

    def grant(self) -> None:
        self._left += 1
        self._granted.set()
        if self.spent.is_set():
            self.spent = trio.Event()

    def end(self) -> None:
        self._over = True
        self._granted.set()

    async def take(self) -> None:
        while not self._left:
            self.late = False
            self.spent.set()
            if self._over:
                self._scope.cancel()  # The tick that it needs can never come.
            self._granted = trio.Event()
            await self._granted.wait()
        self._left -= 1
        await trio.lowlevel.checkpoint()


class Call:
    """One open call, as a tool's handler gets it. It is not made directly.

    Attributes:
        id: The call's id. A call that came without one has been given one.
        content: The inputs by name.
        from_upstream: Whether it came as the TOOL_RESULT of an earlier stage, and not as a TOOL_CALL.
        pace: None under automatic ticks. Otherwise `await call.pace()` returns once for each TICK.
        so_far: The handler may set this to a function that gives the content of a `cancelled` answer. It is
            called after the handler has unwound.
    """

    def __init__(
        self, id: Id, content: Json, from_upstream: bool, manual: bool, events_to: Source | None
    ) -> None:
        self.id, self.content, self.from_upstream = id, content, from_upstream
        self.scope = trio.CancelScope()
        self.ticks = Ticks(self.scope) if manual else None
        self.pace: Callable[[], Awaitable[None]] | None = self.ticks.take if self.ticks else None
        self.so_far: Callable[[], Json] = dict
        self._events_to = events_to

    @property
    def wants_events(self) -> bool:
        """Whether the tool or this call asked for EVENT frames."""
        return self._events_to is not None

    def emit(self, content: Any) -> None:
        """Send an EVENT frame, from any thread and without blocking.

        It is dropped if nobody asked for events, if the pipeline is full, or if the call has been answered.

        Args:
            content: JSON data. A value with no JSON form is replaced by a message that says so.
        """
        source = self._events_to
        if source is None or not source.has_room():
            return
        event = {"type": "EVENT", "id": self.id}
        try:
            frame = pack(event | {"content": content})
        except InputError as error:  # Progress must not change the result.
            frame = pack(event | {"content": {"error": error.message}})
        with source.lock:
            if self._events_to:
                source.put(frame)

    def end(self) -> None:
        """No event follows the result, not even from a thread that was abandoned."""
        if self._events_to:
            with self._events_to.lock:
                self._events_to = None
        if self.ticks:
            self.ticks.spent.set()


Handler = Callable[[Call], Awaitable[Answer | tuple[str, Json]]]
