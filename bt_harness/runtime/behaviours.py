"""A run's nodes as `Behaviour`s, for py_trees' displays and visitors."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from py_trees.behaviour import Behaviour
from py_trees.common import Status

INVALID, RUNNING = Status.INVALID, Status.RUNNING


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
        self.frames: tuple[Any, Any] = None, None
        """Kept for `observing.behind_behaviour`: the frame that it was last given, and its fork of that."""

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
        if deciding and self.status is not INVALID:
            return deciding[-1].tip()
        return super().tip()


class RootBehaviour(NodeBehaviour):
    """Ticking it ticks the run, so it can be the root of a `BehaviourTree`, or a child in one."""

    def __init__(
        self,
        outline: Outline,
        tick: Callable[[], Status],
        halt: Callable[[], None],
        set_up: Callable[[dict[str, Any]], None],
    ) -> None:
        super().__init__(outline, {})
        self._tick, self._halt, self._set_up = tick, halt, set_up

    def setup(self, **arguments: Any) -> None:
        """The run's Behaviours are made when they are first ticked, and then set up with these."""
        self._set_up(arguments)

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
