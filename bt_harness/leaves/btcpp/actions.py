"""BehaviorTree.CPP's actions and conditions."""

from __future__ import annotations

from collections.abc import Generator
from typing import Annotated, Any

from annotated_types import Ge
from py_trees.common import Status

from bt_harness.leaves.btcpp import entries
from bt_harness.leaves.btcpp.script import parse_script
from bt_harness.runtime import NodeContext, Port, Res

Milliseconds = Annotated[int, Ge(0)]


def AlwaysSuccess() -> bool:
    """Succeeds."""
    return True


def AlwaysFailure() -> bool:
    """Fails."""
    return False


def Script(context: Res[NodeContext], code: str) -> None:
    """Runs a script, such as `count := 0; name := 'dock'`."""
    parse_script(code).run(context)


def ScriptCondition(context: Res[NodeContext], code: str) -> bool:
    """Succeeds when a script, such as `count < 3 && ready`, holds."""
    return parse_script(code).holds(context)


def SetBlackboard(context: Res[NodeContext], output_key: Port[Any], value: Any) -> Status:
    """Writes an entry. Fails if the value is an entry that has not been set."""
    if value is None:
        return Status.FAILURE
    entries.store(context, output_key, value)
    return Status.SUCCESS


def UnsetBlackboard(context: Res[NodeContext], key: Port[Any]) -> None:
    """Makes an entry null."""
    context.port(key.name).set(None)


def Sleep(context: Res[NodeContext], msec: Milliseconds) -> Generator[None, None, None]:
    """Waits."""
    deadline = context.now + msec / 1000
    while not context.has_passed(deadline):
        yield


def WasEntryUpdated(context: Res[NodeContext], entry: Port[Any]) -> bool:
    """Succeeds when the entry was written since it last looked."""
    return was_updated(context, entry)


def was_updated(context: NodeContext, entry: Port[Any]) -> bool:
    # The host and `set` write past the ports, so a new value counts too.
    value, writes = entry.get(), entry.writes
    seen_value, seen_writes = context.memory.get("seen", (None, None))
    context.memory["seen"] = value, writes
    return value is not None and (value is not seen_value or writes != seen_writes)
