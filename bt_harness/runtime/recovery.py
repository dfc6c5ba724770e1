"""The nodes that deal with things going wrong: `retry`, `timeout` and `try`."""

from __future__ import annotations

from collections.abc import Sequence

from bt_harness.errors import SPOILED_REPLY_CODES, NodeError, NodeTimeout, is_fatal
from bt_harness.runtime.operands import option
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import Routine, StackFrame, Step

MAX_BACK_OFF_SECONDS = 30.0


class TimedOut:
    """A failure that keeps its reason as it travels up through sequences and selectors."""

    def __init__(self, error: NodeError) -> None:
        self.error = error

    def __bool__(self) -> bool:
        return False


def timed_out(site: Site, seconds: float) -> TimedOut:
    return TimedOut(site.error(f"timed out after {seconds} seconds", NodeTimeout))


def retry(site: Site, children: Sequence[Step]) -> Step:
    times, first_delay = option(site, "times"), option(site, "delay")

    def run(frame: StackFrame) -> Routine:
        delay = first_delay(frame)
        for _ in range(times(frame) - 1):
            try:
                if (yield from children[0](frame)):
                    return True
            except NodeError as error:
                if not error.retryable and error.code not in SPOILED_REPLY_CODES:
                    raise
            yield from frame.state.sleep(delay)
            yield from frame.state.breathe()
            delay = max(delay, min(2 * delay, MAX_BACK_OFF_SECONDS))
        return (yield from children[0](frame))

    return run


def timeout(site: Site, children: Sequence[Step]) -> Step:
    allowed = option(site, "seconds")

    def run(frame: StackFrame) -> Routine:
        state = frame.state
        seconds = allowed(frame)
        deadline = state.now() + seconds
        routine = children[0](frame)
        try:
            while True:
                signal = next(routine)
                state.wake_at(deadline, signal)
                yield signal
                if state.has_passed(deadline):
                    state.halt(routine, "it timed out")
                    return timed_out(site, seconds)
        except StopIteration as stop:
            return stop.value
        finally:
            routine.close()

    return run


def attempt(site: Site, children: Sequence[Step]) -> Step:
    """The `try` node."""

    def run(frame: StackFrame) -> Routine:
        try:
            outcome = yield from children[0](frame)
            if not isinstance(outcome, TimedOut):
                return outcome
            error = outcome.error
        except NodeError as caught:
            if is_fatal(caught):
                raise
            error = caught
        seen = {"code": error.code, "message": error.message, "node": error.context["node"]}
        handler = children[1](frame)
        try:
            while True:
                # Written before every step, since a handler in another branch may have run meanwhile.
                frame.symbols["error"] = seen
                yield next(handler)
        except StopIteration as stop:
            return stop.value
        finally:
            handler.close()

    return run
