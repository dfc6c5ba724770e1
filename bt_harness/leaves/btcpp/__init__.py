"""BehaviorTree.CPP 4's standard nodes. A spec gets one by declaring it `extern`, as imported specs do."""

from functools import cache

from bt_harness.leaves.btcpp import actions, controls, decorators
from bt_harness.runtime import Registry

SWITCHES = {f"Switch{cases}": cases for cases in range(2, 7)}


@cache
def standard_nodes() -> Registry:
    registry = Registry()
    for composite in (
        controls.Sequence,
        controls.AsyncSequence,
        controls.SequenceWithMemory,
        controls.ReactiveSequence,
        controls.Fallback,
        controls.AsyncFallback,
        controls.ReactiveFallback,
        controls.Parallel,
        controls.ParallelAll,
        controls.IfThenElse,
        controls.WhileDoElse,
        controls.TryCatch,
    ):
        registry.composite(composite)
    registry.composite(controls.SequenceWithMemory, name="SequenceStar")
    for name in SWITCHES:
        registry.composite(controls.Switch, name=name)
    for decorator in (
        decorators.Inverter,
        decorators.ForceSuccess,
        decorators.ForceFailure,
        decorators.Repeat,
        decorators.RetryUntilSuccessful,
        decorators.KeepRunningUntilFailure,
        decorators.Timeout,
        decorators.Delay,
        decorators.RunOnce,
        decorators.Precondition,
        decorators.SkipUnlessUpdated,
        decorators.WaitValueUpdate,
        decorators.SubTree,
        decorators.Conditions,
    ):
        registry.decorator(decorator)
    for name, kind in decorators.LOOPS.items():
        registry.decorator(decorators.loop_over(kind), name=name)
    for action in (actions.Script, actions.SetBlackboard, actions.UnsetBlackboard, actions.Sleep):
        registry.action(action)
    for condition in (
        actions.AlwaysSuccess,
        actions.AlwaysFailure,
        actions.ScriptCondition,
        actions.WasEntryUpdated,
    ):
        registry.condition(condition)
    return registry
