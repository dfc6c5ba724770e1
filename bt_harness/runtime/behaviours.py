"""A run's nodes as `Behaviour`s, for py_trees' displays and visitors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from py_trees.behaviour import Behaviour
from py_trees.common import Status

from bt_harness.runtime.state import FAILURE, RUNNING, SUCCESS, Frame, Routine, RunState, Step

INVALID = Status.INVALID


class Outline(NamedTuple):
    """The py_trees nodes that a spec gets. A fused subtree is one, with no children."""

    name: str
    children: Sequence[Outline]


class NodeBehaviour(Behaviour):
    """A spec node, as py_trees' displays and visitors see it. Its routine keeps its status."""

    def __init__(self, outline: Outline, ended: dict[Behaviour, None]) -> None:
        """`ended` is the whole tree's list of the nodes that ended or were halted in the latest tick."""
        super().__init__(outline.name)
        self.nodes = [NodeBehaviour(child, ended) for child in outline.children]
        self.children = list(self.nodes)
        for child in self.children:
            child.parent = self
        self.ended = ended
        self.frames: tuple[Frame, Frame] | tuple[None, None] = None, None
        """The frame that it was last given, and its own fork of that."""

    def update(self) -> Status:
        raise RuntimeError("a spec's node is ticked by its parent; tick `run.root`")

    def running_below(self) -> Iterator[Behaviour]:
        for child in self.nodes:
            if child.status is RUNNING:
                yield from child.running_below()
                yield child

    def clear_children(self) -> None:
        for child in self.nodes:
            if child.status is not INVALID:
                child.status = INVALID
                if child.nodes:
                    child.clear_children()

    def tip(self) -> Behaviour | None:
        ticked = [child for child in self.children if child.status is not INVALID]
        deciding = [child for child in ticked if child.status is self.status] or ticked
        return deciding[-1].tip() if deciding and self.status is not INVALID else super().tip()


class RootBehaviour(NodeBehaviour):
    """Ticking it ticks the run, so it can be the root of a `BehaviourTree`, or a child in one."""

    def __init__(
        self, outline: Outline, tick: Callable[[], Status], halt: Callable[[], None], state: RunState
    ) -> None:
        super().__init__(outline, {})
        self._tick, self._halt, self._state = tick, halt, state

    def setup(self, **arguments: Any) -> None:
        """The run's Behaviours are made when they are first ticked, and then set up with these."""
        self._state.setup_arguments = arguments

    def update(self) -> Status:
        """All of `Behaviour.tick_once` that a run needs. Its log messages cost more than all the rest."""
        self.ended.clear()
        if self.status is not RUNNING:
            self.clear_children()
        self.status = status = self._tick()
        return status

    def tick(self) -> Iterator[Behaviour]:
        """As in py_trees' composites, visitors see the children that were ticked, and then this node."""
        self.update()
        yield from {**self.ended, **dict.fromkeys(self.running_below()), self: None}

    def terminate(self, new_status: Status) -> None:
        if new_status is INVALID:
            self._halt()
            self.clear_children()


def behind_behaviour(index: int, step: Step) -> Step:
    """Runs a child, and shows its status on the py_trees node that stands for it."""

    def run(frame: Frame) -> Routine:
        parent = frame.behaviour
        # Under `each`, one item at a time is shown.
        if parent is None or (behaviour := parent.nodes[index]).status is RUNNING:
            return (yield from step(frame.fork(behaviour=None)))
        given, own = behaviour.frames
        if own is None or given is not frame:
            own = frame.fork(behaviour=behaviour)
            behaviour.frames = frame, own
        if behaviour.nodes:
            behaviour.clear_children()
        behaviour.status = RUNNING
        try:
            outcome = yield from step(own)
        except BaseException:
            behaviour.status = INVALID
            raise
        finally:
            behaviour.ended[behaviour] = None
        behaviour.status = SUCCESS if outcome else FAILURE
        return outcome

    return run
