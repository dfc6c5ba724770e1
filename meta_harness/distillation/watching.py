"""Running an agent only as far as one of its nodes, to see what that node is given and what it answers.

The run ends there. So what the agent would do with the answer, such as sending a reply, never happens.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from functools import partial
from typing import Any, NamedTuple

from bt_harness import ConfigurationError, Harness, Middleware, Model, Node
from bt_harness.runtime.state import Routine
from bt_harness.spec.types import ANY
from meta_harness.datasets.cases import run_case


class Sighting(NamedTuple):
    """A run's arrival at a node: the symbols there, and the node's answer, or None if it gave none."""

    node: Node
    symbols: dict[str, Any]
    answer: Any


class _Arrived(BaseException):
    """Unwinds a run. It is no `Exception`, so that no `try` node handles it."""

    def __init__(self, sighting: Sighting) -> None:
        self.sighting = sighting


class Watch(Middleware):
    """Ends each run at the first of some nodes. Its attributes may be changed between runs.

    Attributes:
        targets: Pairs of a node to end at, and the symbol that holds its answer.
        runs_it: Whether that node is run first.
        skips_effects: Whether actions that write nothing but outputs are taken to succeed, unrun.
        hidden: Nodes that are taken to fail.
    """

    def __init__(self, harness: Harness) -> None:
        self.targets: Collection[tuple[Node, str]] = ()
        self.runs_it = False
        self.skips_effects = True
        self.hidden: Collection[Node] = ()
        self._signatures, self._outputs = harness.library.signatures, set(harness.spec.entry.outputs)
        blueprint = harness.blueprint()
        assert isinstance(blueprint, partial)
        model = harness.model or Model("none", create_adapter=lambda config: _refuse, retries=0)
        self.harness: Harness = blueprint(model, middleware=[*blueprint.keywords["middleware"], self])
        """The agent under this watch. It can run up to a model call without having a model."""

    def around_node(self, node: Node, symbols: dict[str, Any], proceed: Callable[[], Routine]) -> Routine:
        for watched, target in self.targets:
            if node is watched:
                given = dict(symbols)
                has_answered = self.runs_it and (yield from proceed())
                raise _Arrived(Sighting(node, given, symbols.get(target) if has_answered else None))
        if any(node is hidden for hidden in self.hidden):
            return False
        if self.skips_effects and self._is_only_an_effect(node):
            return True
        return (yield from proceed())

    def _is_only_an_effect(self, node: Node) -> bool:
        leaf = self._signatures.get(str(node.name)) if node.kind == "action" else None
        if leaf is None or leaf.pure or leaf.calls_model or not self._outputs.issuperset(node.targets):
            return False
        # One that is declared to give a value or else fail, as a lookup is, decides where the run goes.
        decides = bool(node.targets) and leaf.can_fail and leaf.returns not in (None, ANY)
        return not decides and all(parameter.direction == "in" for parameter in leaf.parameters)


def sighting_in(harness: Harness, case: Mapping[str, Any]) -> Sighting | None:
    """Run a case on a watch's harness. None if it ends without coming to a watched node.

    Raises:
        NodeError: The run ended in an error.
    """
    try:
        run_case(harness, case)
    except _Arrived as arrived:
        return arrived.sighting
    return None


def _refuse(request: object) -> Any:
    raise ConfigurationError("the agent has to ask a model; pass model=…", code="missing_resource")
