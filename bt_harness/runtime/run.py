"""One run of a program: its symbols, its ticks and its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from types import TracebackType
from typing import Any, Self

from py_trees.behaviour import Behaviour
from py_trees.common import Status

from bt_harness.errors import HarnessError, InputError, ResourceError, is_outage
from bt_harness.runtime.behaviour_leaves import BehaviourCall, behaviour_class, close_behaviours
from bt_harness.runtime.behaviours import RootBehaviour
from bt_harness.runtime.compiler import Mode
from bt_harness.runtime.context import NodeContext
from bt_harness.runtime.drivers import Driver, Pace
from bt_harness.runtime.fusion import Writer
from bt_harness.runtime.hooks import Observer
from bt_harness.runtime.jobs import in_thread
from bt_harness.runtime.loops import finished, running_loop
from bt_harness.runtime.observing import Follower
from bt_harness.runtime.program import Program, Recording, Settings
from bt_harness.runtime.recovery import TimedOut
from bt_harness.runtime.resources import Resources
from bt_harness.runtime.result import Result
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import BLOCKED, FAILURE, RUNNING, SUCCESS, Routine, RunState, StackFrame, Step
from bt_harness.runtime.trace import Trace
from bt_harness.runtime.usage import Usage, get_charged, reset_charged, set_charged
from bt_harness.spec import LEAF_KINDS, Node
from bt_harness.spec.signatures import bind

RECORDED_RUNS = 8


@cache
def _mode(fuse: bool, shown: bool, observe: bool, visits: bool, blocking: bool) -> Mode:
    if not fuse:
        return Mode(fuse, "all", observe, visits, blocking)
    return Mode(fuse, "unfused" if shown else "none", observe, visits, blocking)


class _Subprogram(Program):
    """A subtree of a checked program. Checked alone, it would seem to read symbols that nothing sets."""

    def __init__(self, whole: Program, root: Node) -> None:
        vars(self).update(vars(whole))
        self.spec = whole.spec.with_root(root)
        self._steps = {}


class Run:
    """One run of a harness. It is not made directly.

    `Harness.start` gives one that you `tick`, and `Harness.prepare` one to `finish` or `drive`.

    Attributes:
        symbols: The entry tree's inputs, symbols and outputs, by name. One that is not set is absent.
        trace: What each node has done so far, if the run was started with `trace=True`.
        error: The error or the timeout that ended the latest pass through the tree, or None.
    """

    trace: Trace | None = None
    error: HarnessError | None = None
    _resources: Resources | None = None
    """Only when there is something to open or to make."""
    _root: RootBehaviour | None = None
    _driver: Driver | None = None
    _status = Status.INVALID
    _is_closed = False

    def __init__(
        self,
        program: Program,
        settings: Settings,
        symbols: dict[str, Any],
        resources: Resources | dict[type, Any],
        recording: Recording | None,
        trace: bool,
        stepped: bool = False,
        offload: bool = False,
        follow: Follower | None = None,
        given: Sequence[object] = (),
    ) -> None:
        self.symbols = symbols
        self._program, self._settings, self._recording = program, settings, recording
        self._state = state = RunState()
        state.given = given
        self._meters: tuple[Usage, ...] = (state.usage,)
        if isinstance(resources, dict):
            self._frame = StackFrame(state, symbols, resources)
        else:
            self._frame = StackFrame(state, symbols, {})
            self._resources = resources
            state.uses_shared_loops = resources.check(program.needs)
        if recording is not None:
            self._meters = (state.usage, recording.usage)
            trace = self._join(recording) or trace
        if trace or follow or settings.hooks or settings.middleware:
            self.trace = Trace() if trace else None
            state.observer = Observer(
                self.trace, settings.hooks, settings.middleware, state.now(), follow, program.spec.digest
            )
        # Nobody displays the runs of a search.
        shown = stepped and recording is None
        self._mode = _mode(settings.fuse, shown, state.observer is not None, recording is not None, offload)
        self._ticks = self._passes()
        if not settings.fuse or (shown and not program.compiler.is_plain(program.spec.entry.root)):
            self._frame.behaviour = self._make_root()

    @property
    def outputs(self) -> dict[str, Any]:
        """The outputs that have been set so far."""
        symbols = self.symbols
        return {name: symbols[name] for name in self._program.header.outputs if name in symbols}

    @property
    def usage(self) -> Usage:
        """What the run has spent on models so far."""
        return self._state.usage

    @property
    def status(self) -> Status:
        """The status after the latest tick. Before the first, it is INVALID."""
        return self._status

    @property
    def root(self) -> Behaviour:
        """The run as a py_trees `Behaviour`, for its displays and visitors or as a child in another tree."""
        return self._root or self._make_root()

    @property
    def now(self) -> float:
        """Seconds on the run's clock, which is simulated once `tick` has been given a `dt`."""
        return self._state.now()

    def skip_waits(self, now: float) -> None:
        """Make the clock jump ahead whenever the run would sleep. Call it before `finish`.

        Args:
            now: The time at which the clock starts, in seconds.
        """
        self._state.simulated_time = now
        self._state.skips_waits = True
        # With no period, a leaf that polls the clock would never see it move.
        self._settings = replace(self._settings, tick_period=self._settings.tick_period or 0.01)
        if self._state.observer:
            self._state.observer.began = now

    def send_events_to(self, listener: Callable[[Any], None] | None) -> None:
        """Pass on the progress that leaves report with `NodeContext.emit`.

        Args:
            listener: Called with each event's content, on the leaf's thread. None drops the events.
        """
        self._state.on_event = listener

    def tick(self, dt: float | None = None, inputs: Mapping[str, Any] | None = None) -> Status:
        """Tick the tree once. After SUCCESS, FAILURE or an error, the next tick starts it over.

        Args:
            dt: Simulated seconds since the last tick. Once it is given, timers follow it and not the real
                clock.
            inputs: New values for some or all of the tree's inputs.

        Returns:
            SUCCESS, FAILURE or RUNNING.

        Raises:
            NodeError: A leaf or an expression raised. Whatever was running has been halted.
            InputError: `dt` is negative, an input does not fit, or the run is closed.
        """
        if dt is not None:
            self._pass_time(dt)
        if inputs is not None:
            self._program.header.write(self.symbols, inputs)
        if self._root is not None:
            return self._root.update()
        return self._tick()

    def finish(self) -> Result:
        """Tick to the end on this thread, sleeping in between, and then close the run.

        Returns:
            How the run ended. A leaf's exception is not raised: it is in `Result.error`.
        """
        token = set_charged(get_charged() + self._meters)
        try:
            if self._resources is not None:
                self._open()
            status = next(self._ticks)
            if status is RUNNING or status is BLOCKED:
                status = self._get_driver().block(status, to_the_end=True)
            self._status = status
        except HarnessError as error:
            self._fail(error)
        except BaseException as error:
            self._close(error)
            raise
        finally:
            reset_charged(token)
        self._close(self.error)
        return self._result()

    async def drive(self, pace: Pace | None = None) -> Result:
        """Tick to the end under trio or asyncio, and then close the run. Cancelling it halts the tree.

        Args:
            pace: Awaited before each tick. Without it, the run ticks whenever there is something to do.

        Returns:
            How the run ended. A leaf's exception is not raised: it is in `Result.error`.
        """
        stopped_by: BaseException | None = None
        token = set_charged(get_charged() + self._meters)
        try:
            await self._off_the_loop(self._open)
            self._status = await self._get_driver().drive(pace=pace)
        except HarnessError as error:
            self._fail(error)
        except BaseException as error:
            stopped_by = error
            raise
        finally:
            self._driver = None
            reset_charged(token)
            await self._off_the_loop(partial(self._close, stopped_by or self.error))
        return self._result()

    def halt(self) -> None:
        """Stop whatever is running. The next tick starts over."""
        self._ticks.close()
        if not self._is_closed:
            self._ticks = self._passes()
        driver, self._driver = self._driver, None
        if driver:
            driver.stop()

    def part(self, node: Node) -> Run:
        """Make a run of one subtree, on this open run's symbols and resources.

        Args:
            node: The subtree's root, which must stand in the entry tree.

        Returns:
            An unfused run, which `Harness.to_py_trees` puts where py_trees has no node of that kind.
        """
        program = _Subprogram(self._program, node)
        settings = replace(self._settings, fuse=False)
        resources = self._frame.resources
        state = self._state
        part = Run(program, settings, self.symbols, resources, self._recording, False, given=state.given)
        part._state.uses_shared_loops = state.uses_shared_loops
        return part

    def behaviour_call(self, node: Node) -> BehaviourCall | None:
        """Work out how to construct the py_trees `Behaviour` that a node calls.

        Args:
            node: A node of the entry tree.

        Returns:
            The class and its arguments. None if the node is no `Behaviour`, or if py_trees cannot tick it
            alone: it reads symbols, takes a `NodeContext`, or is being watched.
        """
        site = Site(node, self._program.compiler.place)
        if node.kind not in LEAF_KINDS or behaviour_class(site.leaf.function) is None or self._state.observer:
            return None
        signature = site.leaf.signature
        arguments = bind(node, signature.parameters, signature.name).values()
        reads_symbols = any(part.op == "name" for value in arguments for part in value.walk())
        if reads_symbols or NodeContext in signature.needs:
            return None
        writer = Writer()
        call: BehaviourCall = writer.function(site, writer.call(site))(self._frame)
        return call

    def open(self) -> Self:
        """Open the run's resources. `Harness.start` has done so already.

        Returns:
            The run itself.

        Raises:
            ResourceError: Opening a resource failed.
        """
        try:
            self._open()
        except BaseException as error:
            self._close(error)
            raise
        return self

    def close(self, error: BaseException | None = None) -> None:
        """Halt whatever is running, and close the run's resources.

        Args:
            error: The exception that ended the run. Context managers get it, so that a transaction can roll
                back.

        Raises:
            ResourceError: Closing a resource failed, and no `error` was given.
        """
        before = self.error
        self._close(error)
        self._is_closed = True
        if self.error is not before and self.error is not None:
            raise self.error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.close(error)

    def _passes(self) -> Routine:
        """Goes through the tree again and again. Yields each signal, and each pass's status at its end."""
        program, frame, observer = self._program, self._frame, self._state.observer
        while True:
            is_cold = program.cold_passes > 0 and self._mode.fuse
            step = program.step(self._mode)
            if observer:
                observer.tell("on_run_start", program.header.name, dict(self.symbols))
                step = partial(_around_run, observer, program.header.name, step)
            while True:
                outcome = yield from step(frame)
                if outcome:
                    status = SUCCESS
                    self.error = None
                else:
                    status = FAILURE
                    self.error = outcome.error if type(outcome) is TimedOut else None
                if observer:
                    self._status = status
                    observer.tell("on_run_end", self._result())
                yield status
                if observer or is_cold:
                    break

    def _tick(self) -> Status:
        token = set_charged(get_charged() + self._meters)
        try:
            status: Status = next(self._ticks)
            if status is RUNNING or status is BLOCKED:
                status = self._get_driver().block(status, to_the_end=False)
        except BaseException as error:
            if self._is_closed:
                raise InputError("this run is closed; start another") from None
            self.halt()
            if isinstance(error, HarnessError):
                self._fail(error)
            raise
        finally:
            reset_charged(token)
        self._status = status
        return status

    def _get_driver(self) -> Driver:
        if self._driver is None:
            self._driver = Driver(self._state, self._ticks, self._settings.tick_period)
        return self._driver

    def _pass_time(self, dt: float) -> None:
        if not 0 <= dt < math.inf:
            raise InputError(f"dt is a number of seconds, zero or more, not {dt!r}")
        self._state.simulated_time = self._state.now() + dt

    def _make_root(self) -> RootBehaviour:
        outline = self._program.compiler.outline(self._program.spec.entry.root, self._mode)
        self._root = RootBehaviour(outline, self._tick, self.halt, self._set_up)
        self._root.status = self._status
        return self._root

    def _set_up(self, arguments: dict[str, Any]) -> None:
        self._state.setup_arguments = arguments

    def _join(self, recording: Recording) -> bool:
        """Add this run to a recording. Returns whether the recording wants a trace of it."""
        self._state.visits = recording.visits
        recording.count += 1
        if recording.count > RECORDED_RUNS:
            return False
        recording.runs.append((self, dict(self.symbols)))
        return recording.trace

    def _fail(self, error: HarnessError) -> None:
        self._status = FAILURE
        self.error = error
        if self._recording is not None and (error.retryable or not self._recording.errors):
            self._recording.errors[:] = [error]
        if self._state.observer:
            self._state.observer.tell("on_run_end", self._result())

    def _result(self) -> Result:
        return Result(self._status, self.outputs, self.error, self._state.usage, self.trace)

    def _open(self) -> None:
        if self._resources is not None:
            try:
                self._frame.resources = self._resources.open(self._program.needs)
            except ResourceError:
                raise
            except Exception as error:
                raise _resource_error("opening", error) from error

    def _close(self, error: BaseException | None) -> None:
        self._ticks.close()
        if self._driver is not None:
            self._driver.stop()
        if self._state.memories:
            close_behaviours(self._state)
        if self._resources is not None:
            try:
                self._resources.close(error)
            except Exception as failure:
                if error is None:
                    self._fail(_resource_error("closing", failure))

    async def _off_the_loop(self, work: Callable[[], None]) -> None:
        """Open or close, in a thread if that may block. It is never cancelled, or a resource would leak."""
        if self._resources is None:
            return work()
        may_block = self._state.uses_shared_loops or (self._mode.blocking and self._resources.may_block)
        if not may_block:
            return work()
        done = in_thread(work)
        if running_loop() == "trio":
            import trio

            with trio.CancelScope(shield=True):
                await finished(done)
        else:
            try:
                await finished(done)
            finally:
                await finished(done)  # Again, if the first wait was cancelled.
        return done.result()


def _around_run(observer: Observer, tree: str, step: Step, frame: StackFrame) -> Routine:
    return observer.wrap("around_run", tree, frame.symbols, partial(step, frame))()


def _resource_error(doing: str, cause: Exception) -> ResourceError:
    message = f"{doing} a resource raised {type(cause).__name__}: {cause}"
    error = ResourceError(message, code="resource_error", retryable=is_outage(cause))
    error.__cause__ = cause
    return error
