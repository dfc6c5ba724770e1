"""The two-way bridge to py_trees: a routine as a `Behaviour`, and a `Behaviour` as a routine."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from py_trees.behaviour import Behaviour
from py_trees.common import Status

from bt_harness.runtime.state import BLOCKED, FAILURE, RUNNING, SUCCESS, Frame, Routine, Step, reported
from bt_harness.spec import Node

INVALID = Status.INVALID


class Outline(NamedTuple):
    """The py_trees nodes that a spec gets. A fused subtree is one, with no children."""

    name: str
    children: Sequence[Outline]


class NodeBehaviour(Behaviour):
    """A spec node. Its parent gives it a routine, and each `update` advances that."""

    def __init__(self, outline: Outline, visited: dict[Behaviour, None]) -> None:
        """`visited` is the whole tree's list of the nodes that the latest tick reached."""
        super().__init__(outline.name)
        self.nodes = [NodeBehaviour(child, visited) for child in outline.children]
        self.children = list(self.nodes)
        for child in self.children:
            child.parent = self
        self.routine: Routine | None = None
        self.outcome: Any = None
        self.visited = visited

    def update(self) -> Status:
        if self.routine is None:
            raise RuntimeError("a spec's node is ticked by its parent; tick `run.root`")
        try:
            self.outcome = next(self.routine)
        except StopIteration as stop:
            self.outcome, self.routine = stop.value, None
            return SUCCESS if stop.value else FAILURE
        return RUNNING

    def terminate(self, new_status: Status) -> None:
        routine, self.routine = self.routine, None
        if routine:
            routine.close()

    def advance(self) -> Status:
        """`Behaviour.tick_once` without its log messages, which cost more than all the rest."""
        if self.nodes and self.status is not RUNNING:
            self.clear_children()
        self.status = status = self.update()
        self.visited[self] = None
        return status

    def tick(self) -> Iterator[Behaviour]:
        """As in py_trees' composites, visitors see the children that were ticked, and then this node."""
        self.advance()
        yield from list(self.visited)

    def clear_children(self) -> None:
        for child in self.nodes:
            if child.status is not INVALID:
                child.status = INVALID
                child.clear_children()

    def tip(self) -> Behaviour | None:
        ticked = [child for child in self.children if child.status is not INVALID]
        deciding = [child for child in ticked if child.status is self.status] or ticked
        return deciding[-1].tip() if deciding and self.status is not INVALID else super().tip()


class RootBehaviour(NodeBehaviour):
    """Ticking it ticks the run, so it can be the root of a `BehaviourTree`, or a child in one."""

    def __init__(self, outline: Outline, tick: Callable[[], Status], halt: Callable[[], None]) -> None:
        super().__init__(outline, {})
        self._tick, self._halt = tick, halt

    def update(self) -> Status:
        self.visited.clear()
        return self._tick()

    def terminate(self, new_status: Status) -> None:
        if new_status is INVALID:
            self._halt()
            self.clear_children()


def behind_behaviour(index: int, step: Step) -> Step:
    """Runs a child by ticking the py_trees node that stands for it."""

    def run(frame: Frame) -> Routine:
        parent = frame.behaviour
        # Under `each`, one item at a time is shown.
        if parent is None or (behaviour := parent.nodes[index]).routine:
            return (yield from step(frame.fork(behaviour=None)))
        behaviour.routine = step(frame.fork(behaviour=behaviour))
        try:
            while behaviour.advance() is RUNNING:
                yield BLOCKED if behaviour.outcome is BLOCKED else RUNNING
            return behaviour.outcome
        finally:
            if behaviour.routine:
                behaviour.stop(INVALID)

    return run


class BehaviourCall(NamedTuple):
    """A `Behaviour` subclass that is registered as a leaf, and the arguments for its constructor."""

    kind: type[Behaviour]
    arguments: dict[str, Any]


def run_behaviour_leaf(frame: Frame, node: Node, call: BehaviourCall) -> Routine:
    """One instance serves a node for the whole run, as in py_trees, unless its arguments change."""
    if frame.state.behaviour_leaves is None:
        frame.state.behaviour_leaves = {}
    kept = frame.state.behaviour_leaves
    made_by, behaviour = kept.pop(id(node), (None, None))
    if behaviour is None or made_by != call:
        if behaviour:
            behaviour.shutdown()
        accepted = inspect.signature(call.kind).parameters.values()
        takes_name = any(p.name == "name" or p.kind is p.VAR_KEYWORD for p in accepted)
        behaviour = call.kind(**call.arguments, **({"name": str(node.name)} if takes_name else {}))
        behaviour.setup()
    try:
        while True:
            behaviour.tick_once()
            if frame.behaviour:
                frame.behaviour.feedback_message = behaviour.feedback_message
            if behaviour.status is not RUNNING:
                return behaviour.status
            frame.state.polls = True
            yield RUNNING
    finally:
        with reported("cleaning up a halted leaf"):
            if behaviour.status is RUNNING:
                behaviour.stop(INVALID)
            if kept.setdefault(id(node), (call, behaviour))[1] is not behaviour:
                behaviour.shutdown()
