"""Background event loops, one trio and one asyncio, each started when first needed.

They serve callers that have no loop of the right kind, and they are the one home of objects that
many threads share, such as connection pools and rate limiters.
"""

from __future__ import annotations

import contextvars
import math
import os
import sys
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from bt_harness.errors import ConfigurationError

if TYPE_CHECKING:
    import trio

T = TypeVar("T")
LoopName = Literal["trio", "asyncio"]


class Halted(BaseException):
    """The outcome of work that was cancelled."""


class Loop:
    """A running event loop, as other threads see it."""

    def __init__(self, nursery: trio.Nursery | None = None) -> None:
        """The loop of this thread: trio if it lends a nursery, or else asyncio."""
        self.nursery, self.thread = nursery, threading.get_ident()
        self.name: LoopName = "asyncio" if nursery is None else "trio"
        self.call_soon: Callable[[Callable[[], object]], object]
        if nursery is None:
            import asyncio

            self.call_soon = asyncio.get_running_loop().call_soon_threadsafe
        else:
            self.call_soon = sys.modules["trio"].lowlevel.current_trio_token().run_sync_soon

    def call(self, function: Callable[[], object]) -> None:
        if threading.get_ident() == self.thread:
            function()
        else:
            self.call_soon(function)

    def new_event(self) -> Any:
        return sys.modules[self.name].Event()

    async def wait(self, event: Any, seconds: float) -> None:
        """Until the event is set or the time is up. Other tasks always get a turn."""
        library = sys.modules[self.name]
        if seconds == 0:
            await library.sleep(0)
        elif seconds == math.inf:
            await event.wait()
        elif self.name == "trio":
            with library.move_on_after(seconds):
                await event.wait()
        else:
            with suppress(TimeoutError):
                async with library.timeout(seconds):
                    await event.wait()


class Task(Generic[T]):
    """Async work on a `Loop`. `outcome` is set once it has wholly ended, clean-up included."""

    def __init__(self, loop: Loop, work: Callable[[], Awaitable[T]], *, start: bool = True) -> None:
        self.outcome: Future[T] = Future()
        self._loop, self._work = loop, work
        self._stop: Callable[[], object] | None = None
        self._cancelled = False
        if start:
            self.start()

    def start(self) -> None:
        self._loop.call(partial(self._spawn, contextvars.copy_context()))

    def cancel(self) -> None:
        if not self._cancelled and not self.outcome.done():
            self._cancelled = True
            self._loop.call(lambda: self._stop and self._stop())

    def result(self) -> T:
        """Block until the work ends. Ctrl-C cancels it."""
        try:
            refuse_to_block(self._loop)
            return self.outcome.result()
        finally:
            self.cancel()

    def _spawn(self, context: contextvars.Context) -> None:
        if self._loop.nursery is None:
            import asyncio

            self._task = asyncio.get_running_loop().create_task(self._on_asyncio(), context=context)
        else:
            context.run(self._loop.nursery.start_soon, self._on_trio)

    async def _on_trio(self) -> None:
        import trio

        with trio.CancelScope() as scope:
            await self._settle(scope.cancel, trio.Cancelled)

    async def _on_asyncio(self) -> None:
        import asyncio

        await self._settle(self._task.cancel, asyncio.CancelledError)

    async def _settle(self, stop: Callable[[], object], cancellation: type[BaseException]) -> None:
        self._stop = stop
        try:
            if self._cancelled:
                raise Halted
            self.outcome.set_result(await self._work())
        except cancellation:
            self.outcome.set_exception(Halted())
            raise
        except BaseException as error:
            self.outcome.set_exception(error)


_shared: dict[LoopName, Loop] = {}
_starting = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_shared.clear)


def shared_loop(name: LoopName = "trio") -> Loop:
    """The background loop of that kind, which the first call starts."""
    with _starting:
        if name not in _shared:
            ready: Future[Loop] = Future()
            serve = _serve_trio if name == "trio" else _serve_asyncio
            threading.Thread(target=serve, args=[ready], name=f"bth-{name}", daemon=True).start()
            _shared[name] = ready.result()
        return _shared[name]


def _serve_trio(ready: Future[Loop]) -> None:
    import trio

    async def serve() -> None:
        async with trio.open_nursery() as nursery:
            ready.set_result(Loop(nursery))
            await trio.sleep_forever()

    trio.run(serve)


def _serve_asyncio(ready: Future[Loop]) -> None:
    import asyncio

    loop = asyncio.new_event_loop()
    loop.call_soon(lambda: ready.set_result(Loop()))
    loop.run_forever()


def running_loop() -> LoopName | None:
    """The kind of event loop that this thread is inside, without importing either."""
    if (trio := sys.modules.get("trio")) and hasattr(trio, "run") and trio.lowlevel.in_trio_run():
        return "trio"
    if (events := sys.modules.get("asyncio.events")) and events._get_running_loop():
        return "asyncio"
    return None


def refuse_to_block(loop: Loop) -> None:
    """Raise `ConfigurationError` on the loop's own thread, where waiting for the loop would never end."""
    if threading.get_ident() == loop.thread:
        raise ConfigurationError("a blocking call inside async code would wait forever; await its async form")


async def checkpoint() -> None:
    """Give other tasks, and cancellation, a turn."""
    await sys.modules[running_loop() or "asyncio"].sleep(0)


async def finished(future: Future[Any]) -> None:
    """Wait, under trio or asyncio, for a future that any thread may complete."""
    if running_loop() == "trio":
        import trio

        event: Any = trio.Event()
        call_soon: Any = trio.lowlevel.current_trio_token().run_sync_soon
    else:
        import asyncio

        event, call_soon = asyncio.Event(), asyncio.get_running_loop().call_soon_threadsafe

    def wake(_: object) -> None:
        # The waiter's loop may have ended since; both kinds say so with a RuntimeError.
        with suppress(RuntimeError):
            call_soon(event.set)

    future.add_done_callback(wake)
    await event.wait()


async def on_shared_loop(work: Callable[[], Awaitable[T]], name: LoopName = "trio") -> T:
    """Await `work` on a background loop, from any loop. Cancelling the caller cancels it."""
    loop = shared_loop(name)
    if threading.get_ident() == loop.thread:
        return await work()
    task = Task(loop, work)
    try:
        await finished(task.outcome)
    finally:
        task.cancel()
    return task.outcome.result()
