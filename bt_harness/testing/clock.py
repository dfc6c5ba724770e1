"""Runs in which waiting takes no time."""

from collections.abc import Sequence

from bt_harness.harness import Harness, Inputs
from bt_harness.runtime import Result


class MockClock:
    """Jumps to the next timer whenever a run would sleep. Leaves' own work takes no time on it."""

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
        run = harness.prepare(inputs, resources, trace=trace)
        run.skip_waits(self.now)
        try:
            return run.finish()
        finally:
            self.now = run.now
