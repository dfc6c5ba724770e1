"""Leaves whose work happens outside the tick: on an event loop, or in a thread."""

from __future__ import annotations

import contextvars
import threading
import time
from collections.abc import Awaitable, Callable, Generator
from concurrent.futures import Future
from functools import partial
from typing import Any, TypeVar

from bt_harness.runtime.async_calls import AsyncCall
from bt_harness.runtime.loops import LoopName
from bt_harness.runtime.state import BLOCKED, Routine, RunState, StackFrame, Step

T = TypeVar("T")
QUICK_SECONDS = 0.0005


class Continuation:
    """What a leaf returns to go on as a routine of the run, so that it can run other leaves as nodes."""

    def __init__(self, step: Step) -> None:
        self.step = step


def awaited(state: RunState, awaitable: Awaitable[Any], loop: LoopName, signal: Any) -> Routine:
    """Yields `signal` until the driver has seen `awaitable` through, and returns its value."""
    call = AsyncCall(awaitable, loop, state.wake)
    state.add_async_call(call)
    try:
        while not call.done:
            yield signal
    finally:
        if not call.done:
            call.halt()
    return call.result()


def _start_thread(work: Callable[[], object], deliver: Callable[[Any], None]) -> None:
    """The thread is a reused daemon, so work that never ends does not keep the process alive."""
    import trio

    trio.lowlevel.start_thread_soon(partial(contextvars.copy_context().run, work), deliver)


def in_thread(work: Callable[[], T]) -> Future[T]:
    """Start `work` in a daemon thread, with the caller's context variables."""
    future: Future[T] = Future()

    def deliver(outcome: Any) -> None:
        try:
            value = outcome.unwrap()
        except BaseException as error:
            future.set_exception(error)
        else:
            future.set_result(value)

    _start_thread(work, deliver)
    return future


class Abandoned(BaseException):
    """Unwinds a thread whose leaf came back after the run had moved on."""


def unless_abandoned(frame: StackFrame, value: Any = None) -> Any:
    """Pass `value` on, or raise `Abandoned` if the run no longer waits for this thread."""
    if frame.abandoned:
        raise Abandoned
    return value


def offloaded(step: Step) -> Step:
    """Runs a step's ticks in a thread, so that the run can walk away from it."""
    was_quick = True

    def run(frame: StackFrame) -> Routine:
        nonlocal was_quick
        state = frame.state
        if state.simulated_time is not None:
            return (yield from step(frame))
        inner = frame.fork()
        routine = step(inner)
        while True:
            tick = yield from _next_tick(routine, state)
            try:
                # Going back to an event loop costs more than a quick leaf does, so such a leaf is waited for.
                if not (was_quick and tick.ended.acquire(timeout=QUICK_SECONDS)):
                    was_quick = False
                    tick.then(lambda: state.alarm())
                    while tick.outcome is None:
                        yield BLOCKED
                    was_quick = tick.seconds < QUICK_SECONDS
                yield tick.outcome.unwrap()
            except StopIteration as stop:
                return stop.value
            except GeneratorExit:
                if tick.outcome is None:
                    inner.abandoned = True
                    inner.symbols = dict(inner.symbols)  # Its late writes go to a copy.
                tick.then(routine.close)
                raise

    return run


def _next_tick(routine: Routine, state: RunState) -> Generator[Any, None, _Tick]:
    """Start a routine's next tick in a thread. If the system allows no more threads, wait until it does."""
    pause = 0.01
    while True:
        try:
            return _Tick(routine)
        except RuntimeError:
            state.wake_at(state.now() + pause, BLOCKED)
        yield BLOCKED
        pause = min(2 * pause, 1.0)


class _Tick:
    """One tick of a routine, in a thread. A `Future` would cost as much as all the rest of the hand-over."""

    outcome: Any = None
    seconds = 0.0
    _then: Callable[[], object] | None = None

    def __init__(self, routine: Routine) -> None:
        self._began = time.perf_counter()
        self._lock = threading.Lock()
        self.ended = threading.Lock()  # Released when the tick ends.
        self.ended.acquire()
        _start_thread(routine.__next__, self._end)

    def then(self, act: Callable[[], object]) -> None:
        """Act once the tick has ended, in place of what was to be done before."""
        with self._lock:
            self._then = act
            has_ended = self.outcome is not None
        if has_ended:
            act()

    def _end(self, outcome: Any) -> None:
        with self._lock:
            self.seconds = time.perf_counter() - self._began
            self.outcome = outcome
            act = self._then
        if act:
            act()
        self.ended.release()
