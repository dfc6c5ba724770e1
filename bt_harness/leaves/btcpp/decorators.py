"""BehaviorTree.CPP's decorators, and two that stand for what it writes as attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Annotated, Any, Literal

from annotated_types import Ge

from bt_harness.leaves.btcpp.actions import Milliseconds, Sleep, was_updated
from bt_harness.leaves.btcpp.entries import current, from_text, store
from bt_harness.leaves.btcpp.script import parse_script
from bt_harness.runtime import Child, NodeContext, Port, Res, Ticker
from bt_harness.runtime.state import RUNNING, SKIPPED, Routine
from bt_harness.spec.types import BOOL, FLOAT, INT, STR, Type, list_of

Count = Annotated[int, Ge(-1)]
StatusName = Literal["SUCCESS", "FAILURE", "SKIPPED", "RUNNING"]
_OUTCOMES = {"SUCCESS": True, "FAILURE": False, "SKIPPED": SKIPPED}


def Inverter(child: Child) -> Routine:
    """Swaps success and failure."""
    outcome = yield from child()
    return outcome if outcome is SKIPPED else not outcome


def ForceSuccess(child: Child) -> Routine:
    """Succeeds even when its child fails."""
    return (yield from child()) or True


def ForceFailure(child: Child) -> Routine:
    """Fails even when its child succeeds."""
    outcome = yield from child()
    return SKIPPED if outcome is SKIPPED else False


def _again(child: Child, context: NodeContext, goes_on: bool, argument: str, given: int) -> Routine:
    """Run the child while its outcome is `goes_on`, at most as often as the node's `argument` says."""
    done = 0

    def has_more() -> bool:
        limit = current(context, argument, given)
        return bool(done < limit or limit == -1)

    while has_more():
        outcome, at_once = yield from Ticker(child).finish()
        if outcome is SKIPPED or bool(outcome) != goes_on:
            return outcome
        done += 1
        if at_once and has_more():
            context.wake()
            yield
    return goes_on


def Repeat(child: Child, context: Res[NodeContext], num_cycles: Count) -> Routine:
    """Runs its child that many times, or forever with -1, and fails when it does."""
    return (yield from _again(child, context, True, "num_cycles", num_cycles))


def RetryUntilSuccessful(child: Child, context: Res[NodeContext], num_attempts: Count) -> Routine:
    """Tries its child that many times, or forever with -1, until it succeeds."""
    return (yield from _again(child, context, False, "num_attempts", num_attempts))


def KeepRunningUntilFailure(child: Child) -> Routine:
    """Starts its child again on the tick after each success."""
    while (yield from child()):
        yield
    return False


def Timeout(child: Child, context: Res[NodeContext], msec: Milliseconds) -> Routine:
    """Halts its child and fails after that time. 0 is no limit."""
    ticker = Ticker(child)
    deadline = context.now + msec / 1000
    while (outcome := (yield from ticker.tick())) is RUNNING:
        yield
        if msec and context.has_passed(deadline):
            return False
    return outcome


def Delay(child: Child, context: Res[NodeContext], delay_msec: Milliseconds) -> Routine:
    """Waits, and then runs its child."""
    yield from Sleep(context, delay_msec)
    return (yield from child())


def RunOnce(child: Child, context: Res[NodeContext], then_skip: bool = True) -> Routine:
    """Runs its child to its end once. Later it is skipped, or gives the same outcome."""
    memory = context.memory
    if "outcome" in memory:
        return SKIPPED if then_skip else memory["outcome"]
    if (outcome := (yield from child())) is not SKIPPED:
        memory["outcome"] = outcome
    return outcome


def Precondition(child: Child, context: Res[NodeContext], if_: str, else_: StatusName = "FAILURE") -> Routine:
    """Starts its child if the script holds."""
    while not parse_script(if_).holds(context):
        if else_ != "RUNNING":
            return _OUTCOMES[else_]
        yield
    return (yield from child())


def loop_over(kind: Type) -> Callable[..., Routine]:
    def loop(
        child: Child,
        context: Res[NodeContext],
        queue: Any,
        value: Port[Any] | None = None,
        if_empty: StatusName = "SUCCESS",
    ) -> Routine:
        """Runs its child once for each item, one item a tick, and fails when it does."""
        if queue is None:
            queue = []
        elif not isinstance(queue, list):
            queue = from_text(str(queue), list_of(kind))
        for item in queue.copy():
            if value:
                store(context, value, item)
            if not (yield from child()):
                return False
            yield
        while if_empty == "RUNNING":
            yield
        return _OUTCOMES[if_empty]

    return loop


LOOPS = {"LoopInt": INT, "LoopBool": BOOL, "LoopDouble": FLOAT, "LoopString": STR}


def SkipUnlessUpdated(child: Child, context: Res[NodeContext], entry: Port[Any]) -> Routine:
    """Is skipped unless the entry was written since it last looked."""
    if not was_updated(context, entry):
        return SKIPPED
    return (yield from child())


def WaitValueUpdate(child: Child, context: Res[NodeContext], entry: Port[Any]) -> Routine:
    """Waits until the entry has been written since it last looked."""
    while not was_updated(context, entry):
        yield
    return (yield from child())


def SubTree(child: Child, context: Res[NodeContext]) -> Routine:
    """The `call` under it shares the symbols that it passes, both ways, and keeps its own between calls."""
    call = context.node.children[0]
    if call.kind == "call":
        context.share_with_call(
            {name: value.value for name, value in call.arguments if name and value.op == "name"}
        )
    return (yield from child())


def Conditions(
    child: Child,
    context: Res[NodeContext],
    _failureIf: str = "",
    _successIf: str = "",
    _skipIf: str = "",
    _while: str = "",
    _onHalted: str = "",
    _onFailure: str = "",
    _onSuccess: str = "",
    _post: str = "",
) -> Routine:
    """Scripts that run before, during and after its child."""

    def holds(code: str, otherwise: bool = False) -> bool:
        return parse_script(code).holds(context) if code else otherwise

    def run(*scripts: str) -> None:
        for code in filter(None, scripts):
            parse_script(code).run(context)

    def guarded() -> Routine:
        ticker = Ticker(child)
        try:
            while (outcome := (yield from ticker.tick())) is RUNNING:
                yield
                if not holds(_while, True):
                    break
            else:
                return outcome
        except GeneratorExit:
            ticker.halt()
            run(_onHalted)
            raise
        ticker.halt()
        run(_onHalted)
        return SKIPPED

    if holds(_failureIf):
        outcome = False
    elif holds(_successIf):
        outcome = True
    elif holds(_skipIf) or not holds(_while, True):
        outcome = SKIPPED
    else:
        outcome = yield from guarded()
    if outcome is not SKIPPED:
        run(_onSuccess if outcome else _onFailure, _post)
    return outcome
