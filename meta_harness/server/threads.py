"""Keeping long work off the loop that answers requests."""

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import TypeVar

import trio

from bt_harness.runtime.jobs import in_thread
from bt_harness.runtime.loops import finished

T = TypeVar("T")
UNWINDING_SECONDS = 5


async def aside(work: Callable[[], Awaitable[T]]) -> T:
    """Await `work()` on a thread with a loop of its own. Cancelling this call cancels the work."""
    scope = trio.CancelScope()
    loop: Future[trio.lowlevel.TrioToken] = Future()

    async def run() -> T | None:
        loop.set_result(trio.lowlevel.current_trio_token())
        with scope:
            return await work()
        return None

    def cancel(_: object) -> None:
        with suppress(trio.RunFinishedError):
            loop.result().run_sync_soon(scope.cancel)

    done: Future[T] = in_thread(lambda: trio.run(run))  # type: ignore[arg-type, return-value]
    try:
        await finished(done)
    except trio.Cancelled:
        loop.add_done_callback(cancel)
        with trio.move_on_after(UNWINDING_SECONDS, shield=True):
            await finished(done)
        raise
    return done.result()
