"""The nodes that do more than join their children's outcomes. Each builds a step from its children's."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from py_trees import decorators
from py_trees.behaviour import Behaviour
from py_trees.common import Status

from bt_harness.errors import NodeError
from bt_harness.runtime.behaviour_leaves import (
    BehaviourCall,
    behaviour_class,
    names_running,
    run_behaviour_leaf,
)
from bt_harness.runtime.fusion import Writer
from bt_harness.runtime.operands import option, reader, write
from bt_harness.runtime.recovery import attempt, retry, timeout
from bt_harness.runtime.registry import Leaf
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import (
    BLOCKED,
    RUNNING,
    SKIPPED,
    SUCCESS,
    Routine,
    StackFrame,
    Step,
    advance,
    is_live,
    reported,
)
from bt_harness.runtime.ticker import Child
from bt_harness.spec import Expr, Parameter, Tree, literal, variable
from bt_harness.spec.kinds import is_reactive, options
from bt_harness.spec.scope import scope_arguments
from bt_harness.spec.signatures import bind
from bt_harness.spec.types import ANY, list_of


def in_turn(site: Site, children: Sequence[Step]) -> Step:
    """A sequence or selector that is not fused. An edit makes one anew, so it generates no code."""
    goes_on = site.node.kind == "sequence"
    if is_reactive(site.node):
        return _reactive(site, goes_on, children)

    def run(frame: StackFrame) -> Routine:
        for child in children:
            outcome = yield from child(frame)
            if bool(outcome) is not goes_on:
                break
        return outcome

    return run


def _reactive(site: Site, goes_on: bool, children: Sequence[Step]) -> Step:
    """Starts from its first child on every tick. `goes_on` is the outcome that leads to the next child."""

    @cache
    def cleans_up(index: int) -> bool:
        place = site.place
        names = place.checker.facts(site.node.children[index], place.scope).leaves
        return any(_cleans_up(place.library.leaves[name]) for name in names)

    def run(frame: StackFrame) -> Routine:
        state = frame.state
        running = None
        running_at = -1
        # The children before the running one get a frame that names it as their rival.
        guard_frame = frame
        last_tick = [0]
        try:
            while True:
                began = state.guards_asked
                for index, child in enumerate(children):
                    if running and index == running_at and is_live(running):
                        routine = running
                    else:
                        routine = child(guard_frame)
                    outcome = yield from advance(routine)
                    if outcome is RUNNING or bool(outcome) != goes_on:
                        break
                previous = running
                running, running_at = routine, index
                if previous and previous is not routine:
                    state.halt(previous, "an earlier branch took over")
                    yield from state.unwound()
                if outcome is not RUNNING:
                    return outcome
                if previous is not routine:
                    since = last_tick if cleans_up(index) else [-1]
                    guard_frame = frame.fork(
                        rivals=(*frame.rivals, routine), last_ticks=(*frame.last_ticks, since)
                    )
                last_tick[0] = began
                if index > 0:  # The earlier children must be asked again.
                    state.polls = True
                yield RUNNING
        finally:
            if running:
                running.close()

    return run


def _cleans_up(leaf: Leaf) -> bool:
    """Whether halting the leaf may run code of its own."""
    if kind := behaviour_class(leaf.function):
        return kind.terminate is not Behaviour.terminate
    return leaf.is_async or leaf.is_stateful


def under_reactive(site: Site, step: Step) -> Step:
    """A leaf that may run for long, and that first halts the running children of reactive nodes above it.

    Whether a leaf takes over is known only after its tick, and halting for one that then gives way would
    restart the old action. So a leaf halts first only if its code can be seen to run, and if it is new: one
    that gave way on the last tick is a guard, and is asked first.
    """
    leaf = site.leaf
    is_generator = leaf.is_stateful and behaviour_class(leaf.function) is None
    if site.is_condition or not (leaf.is_async or is_generator or names_running(leaf.function)):
        return step

    def run(frame: StackFrame) -> Routine:
        state = frame.state
        last_asked = state.remembered(run, [-1])
        for rival, (last_tick,) in zip(frame.rivals, frame.last_ticks, strict=True):
            # An async leaf never ends in its first tick.
            if leaf.is_async or last_asked[0] < last_tick:
                state.halt(rival, "an earlier branch took over")
        if frame.rivals:
            yield from state.unwound()
        try:
            return (yield from step(frame))
        finally:
            last_asked[0] = state.guards_asked
            state.guards_asked += 1

    return run


def switch(site: Site, children: Sequence[Step]) -> Step:
    subject = reader(site, site.node.expr)
    cases = {
        case.expr.value: step for case, step in zip(site.node.children, children, strict=True) if case.expr
    }
    default = children[-1] if site.node.children[-1].kind == "default" else None

    def run(frame: StackFrame) -> Routine:
        value = subject(frame)
        try:
            step = cases.get(value, default)
        except TypeError:  # What cannot be hashed equals no literal.
            step = default
        if step is None:
            return False
        return (yield from step(frame))

    return run


def together(frame: StackFrame, starts: Sequence[Child], need: int, at_once: int) -> Routine:
    """Runs routines side by side, `at_once` at most, until `need` have succeeded or no longer can."""
    state = frame.state
    running: list[Routine] = []
    started = 0
    spare = len(starts) - need  # How many more may fail.
    outcome = False
    reason = "a sibling raised an error"
    try:
        index = 0
        while need > 0 and spare >= 0:
            if index == len(running):
                if index == at_once or started == len(starts):
                    # Each has had this tick, and no other can start.
                    yield RUNNING
                    index = 0
                    continue
                yield from state.breathe()
                running.append(starts[started]())
                started += 1
            outcome = yield from advance(running[index])
            if outcome is RUNNING:
                index += 1
                continue
            del running[index]
            if outcome:
                need -= 1
            else:
                spare -= 1
        reason = "the outcome was already certain"
        return need <= 0 or outcome
    except GeneratorExit:
        reason = state.halt_reason
        raise
    finally:
        for routine in running:
            state.halt(routine, reason)


def parallel(site: Site, children: Sequence[Step]) -> Step:
    need = option(site, "need")

    def run(frame: StackFrame) -> Routine:
        starts = [partial(child, frame) for child in children]
        return together(frame, starts, need(frame) or len(children), at_once=len(children))

    return run


def each(site: Site, children: Sequence[Step]) -> Step:
    node = site.node
    items_of = reader(site, node.expr, Parameter(f"the list of `each {node.name}`", list_of(ANY)))
    concurrency = option(site, "concurrency")
    name = site.place.checker.facts(node, site.place.scope).collected
    collect = reader(site, variable(name) if name else None)

    def run(frame: StackFrame) -> Routine:
        items = items_of(frame)
        collected = [None] * len(items)

        def visit(index: int) -> Routine:
            own = frame.fork(symbols=frame.symbols | {str(node.name): items[index]})
            if outcome := (yield from children[0](own)):
                collected[index] = collect(own)
            return outcome

        visits = [partial(visit, index) for index in range(len(items))]
        if outcome := (yield from together(frame, visits, len(items), concurrency(frame))):
            write(site, frame, dict.fromkeys(node.targets, collected))
        return outcome

    return run


def loop(site: Site, children: Sequence[Step]) -> Step:
    passes = option(site, "max")
    until = options(site.node).get("until")
    # Asking for the truth of a value may raise, so that is part of the expression.
    goes_on = reader(site, Expr("not", (until,)) if until else literal(True))

    def run(frame: StackFrame) -> Routine:
        for _ in range(passes(frame)):
            if not (outcome := (yield from children[0](frame))):
                return outcome
            if not goes_on(frame):
                return True
            yield from frame.state.breathe()
        return until is None

    return run


def _with_own_symbols(
    site: Site,
    child: Step,
    tree: Tree,
    readers: dict[str, Callable[[StackFrame], Any]],
    outputs: Sequence[str],
) -> Step:
    """A `call` or a `scope`: `readers` fill the child's new symbols, and its `outputs` go to the targets."""
    header = site.place.header(tree)

    def run(frame: StackFrame) -> Routine:
        own = header.starting_values()
        for name, read in readers.items():
            own[name] = read(frame)
        inner = frame.fork(symbols=own)
        if frame.share:
            inner.symbols = frame.share(own)
            inner.share = None
        outcome = yield from child(inner)
        pairs = zip(site.node.targets, outputs, strict=False)
        write(site, frame, {target: own[name] for target, name in pairs if own.get(name) is not None})
        return outcome

    return run


def call(site: Site, children: Sequence[Step]) -> Step:
    _, tree = site.place.checker.callee(site.node)
    given = bind(site.node, [Parameter.of(symbol) for symbol in tree.inputs], tree.name)
    readers = {parameter.name: reader(site, value, parameter) for parameter, value in given.items()}
    return _with_own_symbols(site, children[0], tree, readers, tree.outputs)


def scope(site: Site, children: Sequence[Step]) -> Step:
    place = site.place
    readers = {
        name: reader(site, value, Parameter(name, place.scope.types.get(name, ANY)))
        for name, value in scope_arguments(site.node).items()
    }
    return _with_own_symbols(site, children[0], place.checker.trees[place.tree], readers, site.node.targets)


def custom(site: Site, children: Sequence[Step]) -> Step:
    """A library's composite or decorator: a generator over its children, whose bare `yield` is RUNNING."""
    writer = Writer()
    start = writer.function(site, writer.call(site, "f.children"))

    def run(frame: StackFrame) -> Routine:
        started: list[Routine] = []

        def begin(child: Step) -> Routine:
            started[:] = [*filter(is_live, started), child(own)]
            return started[-1]

        callables = [partial(begin, child) for child in children]
        own = frame.fork(children=callables if site.leaf.signature.kind == "composite" else callables[0])
        routine = start(own)
        if type(routine) is BehaviourCall:
            if not _passes_running_on(behaviour_class(site.leaf.function)):
                own.last_ticks = ([-1],) * len(own.rivals)
            routine = run_behaviour_leaf(own, site.node, routine, callables)
        try:
            while True:
                signal = next(routine)
                child_waits = signal is BLOCKED or (signal is RUNNING and any(map(is_live, started)))
                if not child_waits:
                    frame.state.polls = True
                yield BLOCKED if signal is BLOCKED else RUNNING
        except StopIteration as stop:
            if stop.value is SKIPPED:
                return SKIPPED
            if isinstance(stop.value, Status):
                return stop.value is SUCCESS
            return bool(stop.value)
        except NodeError:
            raise
        except Exception as error:
            raise site.blame(error, frame) from error
        finally:
            for unfinished in (routine, *started):
                with reported("cleaning up a halted node"):
                    unfinished.close()

    return run


def _passes_running_on(kind: type[Behaviour] | None) -> bool:
    """Whether a parent from py_trees surely runs when a child starts to, so that the child may halt first."""
    ends_at_once = (decorators.RunningIsFailure, decorators.RunningIsSuccess, decorators.Condition)
    return kind is not None and kind.__module__ == decorators.__name__ and kind not in ends_at_once


CONTROLS: dict[str, Callable[[Site, Sequence[Step]], Step]] = {
    "sequence": in_turn,
    "selector": in_turn,
    "switch": switch,
    "parallel": parallel,
    "each": each,
    "loop": loop,
    "retry": retry,
    "timeout": timeout,
    "try": attempt,
    "call": call,
    "scope": scope,
    "composite": custom,
    "decorator": custom,
}
