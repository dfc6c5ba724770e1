"""A spec as a tree that py_trees ticks: of its own nodes where it has them, and of small runs elsewhere."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from py_trees import composites, decorators
from py_trees.behaviour import Behaviour
from py_trees.common import ParallelPolicy, Status

from bt_harness.runtime.blackboard import undo_ended_runs
from bt_harness.runtime.run import Run
from bt_harness.runtime.state import FAILURE, RUNNING, SUCCESS
from bt_harness.spec import Node, literal
from bt_harness.spec.kinds import is_reactive, options

COMPOSITES = {"sequence": composites.Sequence, "selector": composites.Selector}
DECORATORS = {"invert": decorators.Inverter, "optional": decorators.FailureIsSuccess}


def py_trees_tree(run: Run, root: Node) -> Behaviour:
    """`run` is open, and lends its symbols and resources. Shutting the tree down closes it."""
    undo_ended_runs()
    builder = _Builder(run)
    tree: Any = builder.build(root)
    shut_down = tree.shutdown

    def shutdown() -> None:
        with run:
            shut_down()
            for part in builder.parts:
                part.close()

    # py_trees shuts a tree down from its leaves to its root.
    tree.shutdown, tree.symbols = shutdown, run.symbols
    return tree  # type: ignore[no-any-return]


class _Builder:
    def __init__(self, run: Run) -> None:
        self.parts: list[Run] = []
        self._run = run
        self._family: dict[Any, Any] = {}

    def build(self, node: Node) -> Behaviour:
        name = node.name or node.kind
        if node.kind in COMPOSITES:
            return COMPOSITES[node.kind](name, not is_reactive(node), self._children(node))
        if node.kind in DECORATORS:
            return DECORATORS[node.kind](name, *self._children(node))
        if node.kind == "parallel":
            need = options(node).get("need", literal(len(node.children)))
            if need in (literal(1), literal(len(node.children))):
                return Parallel(name, need.value, self._children(node))
        if call := self._run.behaviour_call(node):
            return call.build(node, self._children(node), self._family)
        self.parts.append(self._run.part(node))
        return self.parts[-1].root

    def _children(self, node: Node) -> list[Behaviour]:
        return [self.build(child) for child in node.children]


class Parallel(composites.Parallel):
    """Unlike py_trees' own, it ticks no child once the outcome is certain, and none that has ended."""

    def __init__(self, name: str, need: int, children: Sequence[Behaviour]) -> None:
        policy = ParallelPolicy.SuccessOnAll() if need == len(children) else ParallelPolicy.SuccessOnOne()
        super().__init__(name, policy, children)
        self.need = need

    def tick(self) -> Iterator[Behaviour]:
        if self.status is not RUNNING:
            self.stop(Status.INVALID)
        self.status = RUNNING
        ended = Counter(child.status for child in self.children)
        for child in self.children:
            if child.status in (SUCCESS, FAILURE):
                continue
            self.current_child = child
            yield from child.tick()
            ended[child.status] += 1
            if ended[SUCCESS] == self.need or ended[FAILURE] > len(self.children) - self.need:
                self.stop(child.status)
                break
        yield self
