"""The one place where the synchronous tick meets waiting: by blocking a thread, or under an event loop."""

from __future__ import annotations

import math
import threading
from collections.abc import Awaitable, Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any

from bt_harness.runtime.async_calls import AsyncCall
from bt_harness.runtime.loops import Loop, LoopName, finished, refuse_to_block, running_loop, shared_loop
from bt_harness.runtime.state import BLOCKED, RUNNING, Routine, RunState

CLEAN_UP_SECONDS = 5.0
"""How long the end of a run waits for a halted async leaf on another thread's loop."""

Pace = Callable[[], Awaitable[object]]


class Driver:
    """Made when a run first has to wait. `ticks` yields a `Status` or BLOCKED."""

    def __init__(self, state: RunState, ticks: Routine, tick_period: float) -> None:
        self.state, self.ticks, self.tick_period = state, ticks, tick_period
        self.own_loop: Loop | None = None
        self._event: Any = None

    def block(self, signal: Any, *, to_the_end: bool) -> Any:
        """Go on from `signal` until the tick is over, or the whole tree."""
        if self._event is None:
            self._event = threading.Event()
            self._event.set()
            self.state.alarm = self._event.set  # type: ignore[method-assign]
        while signal is BLOCKED or (signal is RUNNING and to_the_end):
            if self.state.skips_waits:
                seconds = self._skip_ahead(signal)
            elif to_the_end and self._trio_can_take_over():
                import trio

                return trio.run(self.drive, signal)
            else:
                self._start_calls()
                seconds = self._idle_seconds(signal)
            self._event.wait(None if seconds == math.inf else min(seconds, threading.TIMEOUT_MAX))
            self._event.clear()
            signal = self._resume(signal)
        self._start_calls()
        return signal

    def stop(self) -> None:
        """Halt the tree, and wait a while for its async leaves to clean up."""
        try:
            self.ticks.close()
        finally:
            if unwinding := self._unwinding():
                wait(unwinding, CLEAN_UP_SECONDS)

    async def drive(self, signal: Any = None, pace: Pace | None = None) -> Any:
        """Run to the end. Leaves of this loop's kind run on this loop."""
        if running_loop() == "asyncio":
            import asyncio

            try:
                return await self._drive(Loop(), signal, pace)
            finally:
                self.ticks.close()
                with suppress(TimeoutError):
                    async with asyncio.timeout(CLEAN_UP_SECONDS):
                        await self._unwound()
        import trio

        # The clock itself, since leaves in threads read it too.
        self.state.use_clock(trio.lowlevel.current_clock().current_time)
        try:
            if signal is None and pace is None:
                signal = await self._drive_alone()
                if signal is not BLOCKED and signal is not RUNNING:
                    return signal
            async with trio.open_nursery() as nursery:
                try:
                    return await self._drive(Loop(nursery), signal, pace)
                finally:
                    self.ticks.close()
        except BaseExceptionGroup as group:
            # Leaves hand their errors to their nodes, so the group holds only the driver's own.
            error = next((e for e in group.exceptions if not isinstance(e, trio.Cancelled)), group)
            # Ctrl-C may arrive inside a leaf's own nursery.
            if group.subgroup(KeyboardInterrupt):
                error = KeyboardInterrupt()
            raise error from error.__cause__
        finally:
            if self._unwinding():
                with trio.move_on_after(CLEAN_UP_SECONDS, shield=True):
                    await self._unwound()

    async def _drive_alone(self) -> Any:
        """Go as far as the run can without a trio nursery, which would cost more than a leaf does."""
        try:
            signal = self._resume(None)
            while self._can_await_here(signal, None if self.state.uses_shared_loops else "trio"):
                await self.state.async_calls[0].run_here()
                signal = self._resume(signal)
        except BaseException:
            self.ticks.close()
            raise
        return signal

    async def _drive(self, loop: Loop, signal: Any, pace: Pace | None) -> Any:
        self.own_loop = None if self.state.uses_shared_loops else loop
        self._event = loop.new_event()

        def alarm() -> None:
            # An abandoned thread may come back after the loop has ended.
            with suppress(RuntimeError):
                loop.call(lambda: self._event.set())

        self.state.alarm = alarm  # type: ignore[method-assign]
        if signal is BLOCKED or (signal is None and pace is None):
            signal = self._resume(signal)
        while signal is None or signal is BLOCKED or signal is RUNNING:
            if pace and signal is not BLOCKED:
                self._start_calls()
                await pace()
            elif self._can_await_here(signal, self.own_loop.name if self.own_loop else None):
                await self.state.async_calls[0].run_here()
            else:
                self._start_calls()
                await loop.wait(self._event, self._idle_seconds(signal))
            if self._event.is_set():
                self._event = loop.new_event()
            signal = self._resume(signal)
        return signal

    def _resume(self, signal: Any) -> Any:
        state = self.state
        state.blocked_until = math.inf
        if signal is not BLOCKED:
            state.polls = state.woken = False
            state.due = math.inf
        return next(self.ticks)

    def _idle_seconds(self, signal: Any) -> float:
        """How long nothing can happen, unless an async call ends."""
        state = self.state
        if signal is BLOCKED:
            return max(0.0, state.blocked_until - state.now())
        if state.woken:
            return 0.0
        seconds = state.due - state.now()
        if state.polls:
            seconds = min(seconds, self.tick_period)
        return max(0.0, seconds)

    def _skip_ahead(self, signal: Any) -> float:
        """Simulated time stands still until the tree has seen every call end. Gives the real time to wait."""
        if not self.state.async_calls:
            self.state.simulated_time = self.state.now() + self._idle_seconds(signal)
            return 0.0
        calls = len(self.state.async_calls)
        self._start_calls()
        none_has_ended = len(self.state.async_calls) == calls
        if none_has_ended and self._idle_seconds(signal) > 0:
            return math.inf
        return 0.0

    def _open_calls(self) -> list[AsyncCall]:
        if not self.state.async_calls:
            return []
        self.state.async_calls = calls = [call for call in self.state.async_calls if not call.done]
        return calls

    def _start_calls(self) -> None:
        for call in self._open_calls():
            if not call.started:
                if self.own_loop and self.own_loop.name == call.loop:
                    call.start(self.own_loop)
                else:
                    if isinstance(self._event, threading.Event):
                        refuse_to_block(shared_loop(call.loop))
                    call.start(shared_loop(call.loop))

    def _can_await_here(self, signal: Any, loop: LoopName | None) -> bool:
        """Whether the run waits only for one new call of this loop's kind, which then needs no task."""
        calls = self._open_calls()
        only_one = signal is RUNNING and len(calls) == 1 and not calls[0].started
        return only_one and loop == calls[0].loop and self._idle_seconds(signal) == math.inf

    def _trio_can_take_over(self) -> bool:
        """Whether to run trio on this thread, which saves two thread switches for each async leaf."""
        wanted = any(call.loop == "trio" and not call.started for call in self._open_calls())
        return wanted and running_loop() is None and not self.state.uses_shared_loops

    def _unwinding(self) -> list[Future[Any]]:
        return [call.task.outcome for call in self._open_calls() if call.task]

    async def _unwound(self) -> None:
        for outcome in self._unwinding():
            await finished(outcome)
