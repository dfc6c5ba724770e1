"""BehaviorTree.CPP's control nodes. A bare `yield` is RUNNING, and an outcome is true, false or SKIPPED."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any

from bt_harness.errors import InputError
from bt_harness.leaves.btcpp.entries import current, from_text, to_text
from bt_harness.leaves.btcpp.script import EPSILON
from bt_harness.runtime import Child, NodeContext, Res, Ticker
from bt_harness.runtime.state import RUNNING, SKIPPED, Routine


def _in_turn(children: list[Child], goes_on: bool, pausing: NodeContext | None = None) -> Routine:
    """Run children while their outcome is `goes_on`. With `pausing`, one that ends at once ends the tick."""
    skipped = 0
    for index, child in enumerate(children):
        outcome, at_once = yield from Ticker(child).finish()
        if outcome is SKIPPED:
            skipped += 1
        elif bool(outcome) != goes_on:
            return outcome
        elif pausing and at_once and index < len(children) - 1:
            pausing.wake()
            yield
    return SKIPPED if skipped == len(children) else goes_on


def Sequence(children: list[Child]) -> Routine:
    """Runs its children in order until one fails. Skipped children do not count."""
    return (yield from _in_turn(children, True))


def Fallback(children: list[Child]) -> Routine:
    """Tries its children in order until one succeeds. Skipped children do not count."""
    return (yield from _in_turn(children, False))


def AsyncSequence(children: list[Child], context: Res[NodeContext]) -> Routine:
    """A sequence that can be interrupted between any two children."""
    return (yield from _in_turn(children, True, context))


def AsyncFallback(children: list[Child], context: Res[NodeContext]) -> Routine:
    """A fallback that can be interrupted between any two children."""
    return (yield from _in_turn(children, False, context))


def SequenceWithMemory(children: list[Child], context: Res[NodeContext]) -> Routine:
    """A sequence that, after a failure or a halt, goes on from the child that it had reached."""
    memory = context.memory
    skipped = 0
    for index in range(memory.get("next", 0), len(children)):
        outcome, at_once = yield from Ticker(children[index]).finish()
        if not outcome:
            return False
        memory["next"] = index + 1
        if outcome is SKIPPED:
            skipped += 1
        elif at_once and index < len(children) - 1:
            context.wake()
            yield
    memory["next"] = 0
    return SKIPPED if skipped == len(children) else True


def _reactive(children: list[Child], goes_on: bool) -> Routine:
    tickers = [Ticker(child) for child in children]
    while True:
        skipped = 0
        for ticker in tickers:
            outcome = yield from ticker.tick()
            if outcome is RUNNING:
                break
            if outcome is SKIPPED:
                skipped += 1
            elif bool(outcome) != goes_on:
                return outcome
        else:
            return SKIPPED if skipped == len(children) else goes_on
        _halt_others(tickers, ticker)
        yield


def _halt_others(tickers: list[Ticker], chosen: Ticker) -> None:
    for ticker in tickers:
        if ticker is not chosen:
            ticker.halt()


def ReactiveSequence(children: list[Child]) -> Routine:
    """A sequence that starts from its first child on each tick."""
    return (yield from _reactive(children, True))


def ReactiveFallback(children: list[Child]) -> Routine:
    """A fallback that starts from its first child on each tick."""
    return (yield from _reactive(children, False))


def _threshold(count: int, children: list[Child]) -> int:
    if count > len(children):
        raise InputError(f"the threshold is {count}, but there are only {len(children)} children")
    return count if count >= 0 else max(0, len(children) + count + 1)


def Parallel(children: list[Child], success_count: int = -1, failure_count: int = 1) -> Routine:
    """Runs all children until that many have succeeded or failed. -1 is all of them, -2 all but one."""
    enough, too_many = _threshold(success_count, children), _threshold(failure_count, children)

    def verdict(successes: int, failures: int, skipped: int) -> bool | None:
        if successes + (skipped if success_count < 0 else 0) >= enough:
            return True
        if failures == too_many or len(children) - failures < enough:
            return False
        return None

    return (yield from _side_by_side(children, verdict))


def ParallelAll(children: list[Child], max_failures: int = 1) -> Routine:
    """Runs all children to their ends, and fails if that many have failed."""
    too_many = _threshold(max_failures, children)

    def verdict(successes: int, failures: int, skipped: int) -> bool | None:
        has_ended = 0 < successes + failures == len(children) - skipped
        return failures < too_many if has_ended else None

    return (yield from _side_by_side(children, verdict))


def _side_by_side(children: list[Child], verdict: Callable[[int, int, int], bool | None]) -> Routine:
    """`verdict` is asked after each child's tick. A skipped child is tried again on the next tick."""
    unfinished = dict.fromkeys(map(Ticker, children))
    successes = failures = 0
    while True:
        skipped = 0
        for ticker in list(unfinished):
            outcome = yield from ticker.tick()
            if outcome is SKIPPED:
                skipped += 1
            elif outcome is not RUNNING:
                del unfinished[ticker]
                if outcome:
                    successes += 1
                else:
                    failures += 1
            if (found := verdict(successes, failures, skipped)) is not None:
                return found
        if skipped == len(children):
            return SKIPPED
        yield


def _decided(outcome: Any) -> bool:
    if outcome is SKIPPED:
        raise InputError("its first child was skipped, so it cannot choose a branch")
    return bool(outcome)


def IfThenElse(children: list[Child]) -> Routine:
    """Children: a test, then, and an optional else."""
    if _decided((yield from children[0]())):
        return (yield from children[1]())
    if len(children) > 2:
        return (yield from children[2]())
    return False


def WhileDoElse(children: list[Child]) -> Routine:
    """Children: a test that is ticked on each tick, do, and an optional else."""
    test, *branches = map(Ticker, children)
    while True:
        if (outcome := (yield from test.tick())) is not RUNNING:
            index = 0 if _decided(outcome) else 1
            if index == len(branches):
                return False
            _halt_others(branches, branches[index])
            if (outcome := (yield from branches[index].tick())) is not RUNNING:
                return outcome
        yield


def Switch(
    children: list[Child],
    context: Res[NodeContext],
    variable: Any = None,
    case_1: Any = None,
    case_2: Any = None,
    case_3: Any = None,
    case_4: Any = None,
    case_5: Any = None,
    case_6: Any = None,
) -> Routine:
    """On each tick, runs the child whose case equals the variable, or else the last child."""
    tickers = [Ticker(child) for child in children]
    cases = [case_1, case_2, case_3, case_4, case_5, case_6][: len(children) - 1]
    while True:
        value = current(context, "variable", variable)
        matches = [_same(value, current(context, f"case_{n}", case)) for n, case in enumerate(cases, 1)]
        chosen = tickers[matches.index(True) if True in matches else -1]
        _halt_others(tickers, chosen)
        if (outcome := (yield from chosen.tick())) is not RUNNING:
            return outcome
        yield


def _same(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return False
    left, right = from_text(to_text(left)), from_text(to_text(right))
    with suppress(TypeError):
        return bool(abs(left - right) <= EPSILON)
    return bool(left == right)


def TryCatch(children: list[Child], catch_on_halt: bool = False) -> Routine:
    """A sequence whose last child cleans up after a failure of the others, or for one tick after a halt."""
    *body, clean_up = children
    try:
        if outcome := (yield from _in_turn(body, True)):
            return outcome
    except GeneratorExit:
        if catch_on_halt:
            with closing(clean_up()) as routine:
                next(routine, None)
        raise
    yield from clean_up()
    return False
