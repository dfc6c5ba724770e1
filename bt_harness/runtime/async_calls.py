"""One call of an async leaf, on whichever event loop the run's driver gives it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Any

from bt_harness.runtime.loops import Halted, Loop, LoopName, Task
from bt_harness.runtime.usage import charged


class AsyncCall:
    """A node asks for it, and the run's driver starts it. `on_end` is called when its task ends."""

    task: Task[Any] | None = None
    started = done = halted = False
    _value: Any = None
    _error: BaseException | None = None

    def __init__(self, awaitable: Awaitable[Any], loop: LoopName, on_end: Callable[[], None]) -> None:
        self.awaitable, self.loop, self._on_end = awaitable, loop, on_end
        self._charged = charged.get()

    def start(self, loop: Loop) -> None:
        self.started = True
        # Ctrl-C may come the moment that the leaf runs, and `halt` must find its task by then.
        self.task = Task(loop, lambda: self.awaitable, start=False)
        self.task.outcome.add_done_callback(self._finish)
        token = charged.set(self._charged)
        try:
            self.task.start()
        finally:
            charged.reset(token)

    async def run_here(self) -> None:
        """Cheaper than a task, for when the run has nothing else to wait for."""
        self.started = True
        token = charged.set(self._charged)
        try:
            self._value = await self.awaitable
        except Exception as error:
            self._error = error
        except BaseException as error:
            if self.loop == "trio" or not _is_stray_cancellation(error):
                raise
            self._error = Halted()
        finally:
            self.done = True
            charged.reset(token)

    def halt(self) -> None:
        self.halted = True
        if self.task:
            self.task.cancel()
        else:
            self._discard()

    def result(self) -> Any:
        if isinstance(self._error, Halted):
            raise RuntimeError("something that the leaf awaited was cancelled")
        if self._error:
            raise self._error
        return self._value

    def _finish(self, outcome: Future[Any]) -> None:
        self._error = outcome.exception()
        if not self._error:
            self._value = outcome.result()
        self._discard()
        self._on_end()

    def _discard(self) -> None:
        # Closing a coroutine that never started keeps Python from warning about it.
        if hasattr(self.awaitable, "close"):
            self.awaitable.close()
        self.done = True


def _is_stray_cancellation(error: BaseException) -> bool:
    """Whether the error comes from awaiting a cancelled task, and not from this task's being cancelled."""
    import asyncio

    task = asyncio.current_task()
    return isinstance(error, asyncio.CancelledError) and task is not None and not task.cancelling()
