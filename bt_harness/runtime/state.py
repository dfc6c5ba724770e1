"""What one run holds, and the protocol that every node follows.

A node at work is a *routine*: a generator that returns whether it succeeded, raises on an error, and is
halted by being closed. It yields RUNNING to end the tick, or BLOCKED to wait without ending it.
"""

from __future__ import annotations

import logging
import math
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from types import MappingProxyType
from typing import Any, TypeAlias

from py_trees.common import Status

from bt_harness.runtime.async_calls import AsyncCall
from bt_harness.runtime.behaviours import NodeBehaviour
from bt_harness.runtime.hooks import Observer
from bt_harness.runtime.span import Span
from bt_harness.runtime.usage import Usage

SUCCESS, FAILURE, RUNNING = Status.SUCCESS, Status.FAILURE, Status.RUNNING
BLOCKED: Any = object()
SKIPPED: Any = object()
"""An outcome of BehaviorTree.CPP's nodes. It is true, so it is a success to all that do not look for it."""

Routine: TypeAlias = Generator[Any, None, Any]
Step: TypeAlias = Callable[["StackFrame"], Routine]

_PASSES_BETWEEN_BREATHS = 512
# Ten simulated ticks of 0.1 seconds must make one second.
_CLOCK_SLACK = 1e-9


class RunState:
    """What all nodes of a run share: its clock, timers, async calls and memories.

    Starting values stand on the class, so that a run pays only for what it uses.
    """

    observer: Observer | None = None
    on_event: Callable[[Any], None] | None = None
    visits: set[int]
    uses_shared_loops = False
    """An async resource lives on a background loop, so the leaves that use it must run there too."""

    async_calls: Sequence[AsyncCall] = ()
    """Async leaves that have not wholly ended, halted ones included."""
    given: Sequence[object] = ()
    setup_arguments: Mapping[str, Any] = MappingProxyType({})
    """What the run's Behaviours are set up with, beside the resources that were `given` to it."""
    guards_asked = 0
    """A clock that moves whenever a leaf that may run for long ends under a reactive node."""
    memories: dict[Any, Any] | None = None
    """What nodes keep from one activation to the next, and how often each watched port was written."""
    polls = False
    """A leaf is RUNNING that must be asked again after the tick period."""
    woken = False
    """The next tick is due at once."""
    due = math.inf
    """When the next timer that needs a new tick runs out."""
    blocked_until = math.inf
    """When the next timer within this tick runs out."""
    halt_reason = "the run was stopped"
    simulated_time: float | None = None
    skips_waits = False
    has_slept = False
    """The next sleep is over already: a session sets this as it replays an attempt of a `retry`."""
    _clock: Callable[[], float] = time.monotonic
    _clock_offset = 0.0
    _passes = 0

    def __init__(self) -> None:
        self.usage = Usage()

    def alarm(self) -> None:
        """Ends the driver's wait, from any thread. A driver that waits replaces it."""

    def wake(self) -> None:
        """Something has ended that the tree waits for, so the next tick is due. From any thread."""
        self.woken = True
        self.alarm()

    def add_async_call(self, call: AsyncCall) -> None:
        if isinstance(self.async_calls, list):
            self.async_calls.append(call)
        else:
            self.async_calls = [call]

    def now(self) -> float:
        if self.simulated_time is None:
            return self._clock() + self._clock_offset
        return self.simulated_time

    def remembered(self, key: Any, first: Any) -> Any:
        """What is kept under `key` for the rest of the run, which is `first` if nothing was."""
        if self.memories is None:
            self.memories = {}
        return self.memories.setdefault(key, first)

    def use_clock(self, clock: Callable[[], float]) -> None:
        """Follow another clock from here on, without a jump in `now`."""
        self._clock_offset = self.now() - clock()
        self._clock = clock

    def has_passed(self, deadline: float) -> bool:
        return self.now() >= deadline - _CLOCK_SLACK

    def wake_at(self, deadline: float, signal: Any = RUNNING) -> None:
        """Set a timer for a node that is about to yield `signal`."""
        if signal is BLOCKED:
            self.blocked_until = min(self.blocked_until, deadline)
        else:
            self.due = min(self.due, deadline)

    def sleep(self, seconds: float) -> Routine:
        if self.has_slept:
            self.has_slept = False
            return
        deadline = self.now() + seconds
        while not self.has_passed(deadline):
            self.wake_at(deadline)
            yield RUNNING

    def breathe(self) -> Routine:
        """Called on each pass of a loop, so that timeouts and cancellation get their turn."""
        self._passes += 1
        if self._passes % _PASSES_BETWEEN_BREATHS == 0:
            self.blocked_until = -math.inf
            yield BLOCKED

    def halt(self, routine: Routine, reason: str) -> None:
        """Halt a routine. The spans of its nodes get the `reason`."""
        outer = self.halt_reason
        self.halt_reason = reason
        try:
            routine.close()
        finally:
            self.halt_reason = outer

    def unwound(self) -> Routine:
        """Waits until halted async leaves have cleaned up."""
        while any(call.halted and not call.done for call in self.async_calls):
            yield BLOCKED


class StackFrame:
    """What a node sees. Nodes that change any of it for their children `fork` it.

    Attributes:
        usage: Where the node's model calls are counted.
        span: The nearest span, in a run that is watched.
        behaviour: The py_trees node that shows the node's status, in a run that is displayed.
        rivals: Running children of reactive nodes above, which must be halted before a long leaf starts here.
        last_ticks: For each rival, what `guards_asked` was before the last tick; or -1 if it need not be
            halted first.
        abandoned: The node runs in a thread, and the run has moved on without it.
        instance: The sharing calls above. A tree has one set of memories for each.
        share: Turns the next `call`'s fresh symbols into shared ones.
        children: What a library's composite or decorator is called with. Only its own frame has them.
    """

    __slots__ = (
        "abandoned",
        "behaviour",
        "children",
        "instance",
        "last_ticks",
        "resources",
        "rivals",
        "share",
        "span",
        "state",
        "symbols",
        "usage",
    )

    def __init__(self, state: RunState, symbols: dict[str, Any], resources: dict[type, Any]) -> None:
        self.state, self.symbols, self.resources = state, symbols, resources
        self.usage = state.usage
        self.span: Span | None = None
        self.behaviour: NodeBehaviour | None = None
        self.rivals: tuple[Routine, ...] = ()
        self.last_ticks: tuple[list[int], ...] = ()
        self.abandoned = False
        self.instance: tuple[int, ...] = ()
        self.share: Callable[[dict[str, Any]], Any] | None = None

    def fork(self, **changes: Any) -> StackFrame:
        """A copy with these attributes changed. Spelled out, since a trace makes one for each node."""
        frame = object.__new__(StackFrame)
        frame.state, frame.symbols, frame.resources = self.state, self.symbols, self.resources
        frame.usage, frame.span, frame.behaviour = self.usage, self.span, self.behaviour
        frame.rivals, frame.last_ticks = self.rivals, self.last_ticks
        frame.abandoned, frame.instance, frame.share = self.abandoned, self.instance, self.share
        if changes:
            for name, value in changes.items():
                setattr(frame, name, value)
        return frame


def advance(routine: Routine) -> Routine:
    """Give a routine the rest of this tick. Returns its outcome, or RUNNING."""
    try:
        while (signal := next(routine)) is BLOCKED:
            yield signal
    except StopIteration as stop:
        return stop.value
    except GeneratorExit:
        routine.close()
        raise
    return RUNNING


def is_live(routine: Routine) -> bool:
    """Whether a routine has neither ended nor been halted."""
    return getattr(routine, "gi_frame", None) is not None


class reported:
    """Logs and swallows an exception that must not change a result, or keep other leaves from halting."""

    def __init__(self, doing: str) -> None:
        self.doing = doing

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if isinstance(error, Exception):
            logging.getLogger("bt_harness").error("error while %s", self.doing, exc_info=error)
        return isinstance(error, Exception)
