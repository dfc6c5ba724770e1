"""A node's child, as a library's own composites and decorators get it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from bt_harness.runtime.state import RUNNING, Routine, advance, is_live

Child = Callable[[], Routine]
"""What a library's composite or decorator gets: `succeeded = yield from child()`."""


class Ticker:
    """Runs a child a tick at a time. What is left running is halted when the node ends."""

    def __init__(self, child: Child) -> None:
        self._child = child
        self._routine: Routine | None = None

    def tick(self) -> Routine:
        """`outcome = yield from ticker.tick()` is true, false or RUNNING. An ended child starts again."""
        if self._routine is None or not is_live(self._routine):
            self._routine = self._child()
        return advance(self._routine)

    def finish(self) -> Routine:
        """Runs the child to its end. Gives its outcome, and whether that came in its first tick."""
        outcome = yield from self.tick()
        if outcome is not RUNNING:
            return outcome, True
        assert self._routine is not None
        with closing(self._routine):
            yield RUNNING
            return (yield from self._routine), False

    def halt(self) -> None:
        if self._routine is not None:
            self._routine.close()
