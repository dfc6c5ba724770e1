"""Server-sent events, and work that ends when its client leaves."""

from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, TypeVar

import trio
from starlette.responses import Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from bt_harness.errors import HarnessError
from meta_harness.server.parsing import PIECE_BYTES
from meta_harness.server.wire import Json, Refusal, encode

T = TypeVar("T")
Write = Callable[[bytes], Awaitable[None]]
Emit = Callable[[str, Json | bytes], None]
SSE: dict[int | str, Json] = {
    200: {"description": "Server-sent events", "content": {"text/event-stream": {}}}
}
"""For a route's `responses=`."""
KEEP_ALIVE_SECONDS = 15
MAX_WAITING_EVENTS = 10_000
QUICK_SECONDS = 0.05
_unwatched = trio.lowlevel.RunVar[dict[trio.CancelScope, Receive] | None]("unwatched", None)


def event(name: str, data: Json | bytes, id: int | None = None) -> bytes:
    """Every event has a name and one line of data, since the protocol's own client needs both."""
    line = data if isinstance(data, bytes) else encode(data)
    id_line = b"" if id is None else b"id: %d\n" % id
    return id_line + b"event: %s\ndata: %s\n\n" % (name.encode(), line)


async def while_connected(receive: Receive, work: Callable[[], Awaitable[T]]) -> T:
    """Call it once the request's body has been read.

    Watching a connection costs more than a quick call does, so only work that lasts gets a watcher.
    """
    if (unwatched := _unwatched.get()) is None:
        _unwatched.set(unwatched := {})
        trio.lowlevel.spawn_system_task(_watch_what_lasts, unwatched)
    with trio.CancelScope() as scope:
        unwatched[scope] = receive
        try:
            return await work()
        finally:
            del unwatched[scope]
    raise Refusal(499, "the client has left")


async def _watch_what_lasts(unwatched: dict[trio.CancelScope, Receive]) -> None:
    await trio.sleep(QUICK_SECONDS)
    _unwatched.set(None)
    for scope, receive in unwatched.items():
        trio.lowlevel.spawn_system_task(_cancel_on_disconnect, scope, receive)


async def _cancel_on_disconnect(scope: trio.CancelScope, receive: Receive) -> None:
    """The end of a response is a disconnect too, so this never outlives its request."""
    with suppress(Exception):  # An error in a system task would end the server.
        while (await receive())["type"] != "http.disconnect":
            pass
    scope.cancel()


class EventStream(Response):
    """`produce(write)` writes pieces made by `event`. It is cancelled when the client leaves."""

    def __init__(self, produce: Callable[[Write], Awaitable[None]]) -> None:
        self._produce = produce
        self.status_code = 200
        self.background = None
        self.init_headers({"content-type": "text/event-stream; charset=utf-8", "x-accel-buffering": "no"})

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def write(piece: bytes) -> None:
            await send({"type": "http.response.body", "body": piece, "more_body": True})

        await send({"type": "http.response.start", "status": 200, "headers": self.raw_headers})
        try:
            if scope["method"] != "HEAD":
                await while_connected(receive, lambda: self._produce(write))
        except* HarnessError as group:
            error: Any = group
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            await write(event("error", {"error": str(error), "code": error.code}))
        await send({"type": "http.response.body"})


def listing(name: str, rows: Iterable[Json], **more: Any) -> StreamingResponse:
    """A JSON object with the rows as `name`, their `count` and `more`. It is written as they are read."""

    def pieces() -> Iterator[bytes]:
        piece = bytearray(b'{"%s":[' % name.encode())
        count = 0
        for count, row in enumerate(rows, 1):
            piece += (b"," if count > 1 else b"") + encode(row)
            if len(piece) > PIECE_BYTES:
                yield bytes(piece)
                piece.clear()
        yield bytes(piece) + b"]," + encode({"count": count} | more)[1:]

    return StreamingResponse(pieces(), media_type="application/json")


def reporting(work: Callable[[Emit], Awaitable[Json | bytes]]) -> EventStream:
    """Streams what `work(emit)` emits, from any thread, and then what it returns, as `result`.

    A slow reader never slows the work: past `MAX_WAITING_EVENTS`, progress is dropped.
    """

    async def produce(write: Write) -> None:
        loop = trio.lowlevel.current_trio_token()
        sender, receiver = trio.open_memory_channel[bytes](MAX_WAITING_EVENTS)

        def offer(piece: bytes) -> None:
            with suppress(trio.WouldBlock, trio.ClosedResourceError):
                sender.send_nowait(piece)

        async def forward() -> None:
            while True:
                piece = b": working\n\n"
                with trio.move_on_after(KEEP_ALIVE_SECONDS):
                    piece = await anext(receiver, b"")
                if not piece:
                    return
                await write(piece)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(forward)
            result = await work(lambda name, data: loop.run_sync_soon(offer, event(name, data)))
            loop.run_sync_soon(sender.close)  # Behind the events that are still on their way.
        await write(event("result", result))

    return EventStream(produce)
