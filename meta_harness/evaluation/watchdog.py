"""Getting away from a user's function that does not return."""

from __future__ import annotations

import ctypes
import math
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from types import FrameType
from typing import Any, Self, TypeVar

from bt_harness.runtime.jobs import in_thread
from bt_harness.runtime.loops import running_loop

T = TypeVar("T")
POLL_SECONDS = 0.05
GRACE_SECONDS = 0.5
"""When a search ends, a case that has run for less than this is left to finish."""


class Overdue(BaseException):
    """Not an `Exception`, so that the code that it interrupts does not swallow it."""


def is_done_soon(future: Future[Any]) -> bool:
    """Wait a moment for a future, so that the caller can look up in between. Returns whether it is done."""
    try:
        future.exception(POLL_SECONDS)
    except TimeoutError:
        return future.done()
    return True


class Watchdog:
    """Interrupts calls on the main thread with a signal, which also ends a sleep or a wait for a lock.

    That lets an evaluator use what is bound to the caller's thread, such as an SQLite connection.
    """

    def __init__(self, is_over: Callable[[], bool]) -> None:
        self._watched: int | None = None
        self._is_over = is_over
        self._due = math.inf
        self._closed = threading.Event()

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread() and hasattr(signal, "pthread_kill"):
            # SIGURG, because it is rarely used and does no harm if it comes late.
            self._displaced = signal.signal(signal.SIGURG, self._interrupt)
            self._closed.clear()
            self._thread = threading.Thread(target=self._watch, name="bth-watchdog", daemon=True)
            self._thread.start()
            self._watched = threading.get_ident()
        return self

    def __exit__(self, *_: object) -> None:
        if self.is_watching:
            self._watched = None
            self._closed.set()
            self._thread.join()
            signal.signal(signal.SIGURG, self._displaced or signal.SIG_DFL)

    @property
    def is_watching(self) -> bool:
        return self._watched == threading.get_ident()

    def call(self, seconds: float, function: Callable[..., T], *arguments: Any) -> T:
        """Call a function on this thread. Raises `Overdue` after `seconds`, or once the search is over."""
        self._has_fired = False
        try:
            self._started = time.monotonic()
            self._due = self._started + min(seconds, 1e9)
            return function(*arguments)
        except BaseException:
            if self._has_fired:
                raise Overdue from None
            raise
        finally:
            self._due = math.inf

    def _is_overdue(self) -> bool:
        if self._due == math.inf:  # No call is under way.
            return False
        now = time.monotonic()
        return now > self._due or (now > self._started + GRACE_SECONDS and self._is_over())

    def _watch(self) -> None:
        while not self._closed.wait(POLL_SECONDS):
            if self._is_overdue():
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        if self._is_overdue() and frame and frame.f_code is not Watchdog.call.__code__:
            # It fires again if the exception is swallowed, as one that lands in a finalizer is.
            self._has_fired = True
            self._due = time.monotonic() + GRACE_SECONDS
            self._started = time.monotonic()
            trio = sys.modules["trio"].lowlevel if running_loop() == "trio" else None
            if trio is None or not trio.currently_ki_protected():
                raise Overdue
            # An exception in trio's own code would wreck it. One from a callback cancels its tasks in order.
            trio.current_trio_token().run_sync_soon(_raise_overdue)


def _raise_overdue() -> None:
    raise Overdue


class ThreadCall:
    """A call on another thread. Cancelling abandons it, and ends it as soon as it runs Python code."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._lock = threading.Lock()
        self._thread = 0
        self._was_cancelled = False
        self.outcome: Future[Any] = in_thread(lambda: self._run(work))

    def cancel(self) -> None:
        with self._lock:
            # An exception from outside would wreck trio's loop, and with it the thread's next user.
            frame = sys._current_frames().get(self._thread)
            stack = traceback.walk_stack(frame) if frame else ()
            if not any(caller.f_globals.get("__name__") == "trio._core._run" for caller, _ in stack):
                self._was_cancelled = True
                self._raise_in_thread(ctypes.py_object(Overdue))

    def _run(self, work: Callable[[], Any]) -> Any:
        self._thread = threading.get_ident()
        try:
            return work()
        finally:
            with self._lock:
                # Withdraws one that has not landed, since the thread will be reused. Only then: the call can
                # deadlock with a sampling profiler, such as the one in every Dask worker.
                if self._was_cancelled:
                    self._raise_in_thread(None)
                self._thread = 0

    def _raise_in_thread(self, exception: object) -> None:
        if self._thread:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(self._thread), exception)
