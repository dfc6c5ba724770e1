"""Runs in which waiting takes no time."""

from collections.abc import Sequence

from bt_harness.harness import Harness, Inputs
from bt_harness.runtime import Result


class MockClock:
    """A clock that jumps to the next timer whenever a run would sleep. Leaves' own work takes no time on it.

    Attributes:
        now: The seconds that have passed on it, over all its runs.
    """

    def __init__(self) -> None:
        self.now = 0.0

    def run(
        self,
        harness: Harness,
        inputs: Inputs = None,
        resources: Sequence[object] = (),
        *,
        trace: bool = False,
    ) -> Result:
        """Run a harness to its end on this clock. It raises what `Harness.run` does.

        Args:
            harness: What to run.
            inputs: The tree's inputs, by name.
            resources: Objects for the leaves' `Res[…]` parameters.
            trace: Whether to keep a trace, whose times are then this clock's.

        Returns:
            The result of the run.
        """
        run = harness.prepare(inputs, resources, trace=trace)
        run.skip_waits(self.now)
        try:
            return run.finish()
        finally:
            self.now = run.now
