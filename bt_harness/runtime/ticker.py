"""A node's child, as a library's own composites and decorators get it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing

from bt_harness.runtime.state import RUNNING, Routine, advance, is_live

Child = Callable[[], Routine]
"""What a library's composite or decorator gets: `succeeded = yield from child()`."""


class Ticker:
    """Runs a child a tick at a time, for a composite or a decorator that must act between its ticks.

    A child that is left running is halted when the node ends.

    Args:
        child: One of the children that the node's function was given.
    """

    def __init__(self, child: Child) -> None:
        self._child = child
        self._routine: Routine | None = None

    def tick(self) -> Routine:
        """Give the child one tick: `outcome = yield from ticker.tick()`.

        A child that has ended starts again.

        Returns:
            `Status.RUNNING`, or else a value that is true if the child succeeded.
        """
        if self._routine is None or not is_live(self._routine):
            self._routine = self._child()
        return advance(self._routine)

    def finish(self) -> Routine:
        """Run the child to its end: `succeeded, at_once = yield from ticker.finish()`.

        Returns:
            Whether it succeeded, and whether it ended in the first tick that this call gave it.
        """
        outcome = yield from self.tick()
        if outcome is not RUNNING:
            return outcome, True
        assert self._routine is not None
        with closing(self._routine):
            yield RUNNING
            return (yield from self._routine), False

    def halt(self) -> None:
        """Halt the child if it is running. The next tick starts it again."""
        if self._routine is not None:
            self._routine.close()
