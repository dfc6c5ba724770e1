"""The rules that every candidate must keep, whoever proposed it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bt_harness import Model
from bt_harness.runtime import Registry
from bt_harness.spec import LEAF_KINDS, Expr, Node, Spec, literal, node_line, print_expr
from bt_harness.spec.kinds import KINDS, is_reactive
from bt_harness.spec.messages import fail
from bt_harness.spec.signatures import bind
from meta_harness.config import Edits
from meta_harness.evaluation.coverage import Spot, header, spots_of

MOST_CALLS, TIMES_THE_BASE = 100, 10
"""How often a candidate may call models in a run: this often, or this many times the base spec."""
_COUNTS = ("max", "times", "samples", "max_steps")


class _Place(NamedTuple):
    """Where a frozen node stands: below which nodes, and behind which siblings."""

    node: Node
    tree: str
    ancestors: tuple[tuple[object, ...], ...]
    ahead: tuple[Node, ...] | None
    """None if nothing follows it, so that it guards nothing."""
    behind: range
    """The positions of what it guards."""


class Admission:
    def __init__(
        self,
        base: Spec,
        library: Registry,
        callable_leaves: frozenset[str],
        edits: Edits,
        max_nodes: int | None,
        models: Sequence[str],
    ) -> None:
        self._base, self._library, self._edits, self._max_nodes = base, library, edits, max_nodes
        self._forbidden = library.signatures.keys() - callable_leaves
        spots = spots_of(base)
        self._places = list(_places(base, spots))
        self._guarded = [_only_within(place.behind, spots) for place in self._places]
        self._models = {*models, *(name.value for spot in spots if (name := self._model_of(spot.node)))}
        self._limits_edits = not (edits.structure and edits.parameters and edits.prompts)
        self._calls = [self._arguments(spot.node) for spot in spots]
        self._paid = {n for n, leaf in library.signatures.items() if Model in leaf.needs} & callable_leaves
        self._most_calls = max(MOST_CALLS, TIMES_THE_BASE * self._calls_in(base, base.entry.root))

    def check_size(self, spec: Spec) -> None:
        # A base spec that is over the limit may still shrink toward it.
        if self._max_nodes is not None and spec.size > max(self._max_nodes, self._base.size - 1):
            fail(spec.entry.source, f"it has {spec.size} nodes, and max_nodes is {self._max_nodes}")

    def check(self, spec: Spec, spots: list[Spot]) -> None:
        entry, base = spec.entry, self._base.entry
        if entry.inputs != base.inputs or entry.outputs != base.outputs or self._retypes_outputs(spec):
            fail(entry.source, "the tree's inputs and outputs must stay as they are, with their types")
        for spot in spots:
            node = spot.node
            if node.kind in LEAF_KINDS:
                if node.name in self._forbidden:
                    fail(node.source, f"'{node.name}' needs a model, and the agent was given none")
                model = self._model_of(node) if node.arguments else None
                if model and (model.op != "const" or model.value not in (None, *self._models)):
                    allowed = ", ".join(sorted(map(str, self._models))) or "none"
                    fail(node.source, f"the model {print_expr(model)} is not among those allowed ({allowed})")
        if self._paid and (calls := self._calls_in(spec, entry.root)) > self._most_calls:
            how = "without end, under a reactive node" if calls == math.inf else f"{calls:,.0f} times"
            fail(entry.source, f"one run could call a model {how}; the limit is {self._most_calls:,.0f}")
        if self._places:
            self._check_frozen(spec, spots)
        if self._limits_edits:
            self._check_edits(spots)

    def _calls_in(self, spec: Spec, node: Node) -> float:
        """The most model calls that a node can make, with one item in each list."""
        called = [tree.root for tree in spec.trees if node.kind == "call" and tree.name == node.name]
        parts = [self._calls_in(spec, child) for child in (*node.children, *called)]
        # A library's own composite may have that option too.
        starts_again = is_reactive(node) or node.option("reactive") not in (None, literal(False))
        if starts_again and any(parts[:-1]):
            return math.inf
        if not (calls := sum(parts) + (node.kind in LEAF_KINDS and node.name in self._paid)):
            return 0
        given = self._arguments(node)[1]
        counts = [
            count.value if count.op == "const" else MOST_CALLS
            for name in _COUNTS
            if isinstance(count := given.get(name), Expr)
        ]
        return calls * math.prod(count for count in counts if type(count) is int)

    def _retypes_outputs(self, spec: Spec) -> bool:
        entry, base = spec.entry, self._base.entry
        if entry.symbols is base.symbols:
            return False
        return any(entry.types()[name] != base.types()[name] for name in base.outputs)

    def _model_of(self, node: Node) -> Expr | None:
        signature = self._library.signatures.get(node.name or "") if node.kind in LEAF_KINDS else None
        if signature is None or not any(parameter.template for parameter in signature.parameters):
            return None
        bound = bind(node, signature.parameters, signature.name)
        return next((value for parameter, value in bound.items() if parameter.name == "model"), None)

    def _check_frozen(self, spec: Spec, spots: list[Spot]) -> None:
        found = list(_places(spec, spots))
        for place, guarded in zip(self._places, self._guarded, strict=True):
            line = f"`{node_line(place.node)}`"
            kept = next((other for other in found if _is_kept(place, other)), None)
            if kept is None:
                fail(spec.entry.source, f"the frozen node {line} must stay as it is, where it is")
            found.remove(kept)
            for spot in spots:
                if _deeds(spot.node) & guarded and spot.start not in kept.behind:
                    fail(
                        spot.node.source, f"`{node_line(spot.node)}` must stay behind the frozen node {line}"
                    )

    def _check_edits(self, spots: list[Spot]) -> None:
        edits, calls = self._edits, [self._arguments(spot.node) for spot in spots]
        if not edits.structure and [call[0] for call in calls] != [call[0] for call in self._calls]:
            fail(spots[0].node.source, "the structure may not be edited; change only arguments and numbers")
        for allowed, part, what in [(edits.parameters, 1, "parameters"), (edits.prompts, 2, "prompts")]:
            for index, call in enumerate(() if allowed else calls):
                # A new node takes the values that its kind has in the base spec, if it is there at all.
                peers = self._calls if edits.structure else [self._calls[index]]
                known = [peer[part] for peer in peers if peer[0][:2] == call[0][:2]]
                if call[part] and (known or part == 2) and call[part] not in known:
                    fail(spots[index].node.source, f"the {what} may not be edited")
                if not call[part] and known and all(known):
                    fail(spots[index].node.source, f"the {what} may not be edited")

    def _arguments(self, node: Node) -> tuple[tuple[object, ...], dict[str, object], dict[str, object]]:
        """A node in three parts: its structure, its parameters and its prompts."""
        signature = self._library.signatures.get(node.name or "") if node.kind in LEAF_KINDS else None
        declared = signature.parameters if signature else KINDS[node.kind].options
        values: dict[str, object] = {}
        prompts: dict[str, object] = {}
        if declared is None:
            values |= {name or str(index): value for index, (name, value) in enumerate(node.arguments)}
        for parameter, value in bind(node, declared, node.kind).items() if declared else ():
            if parameter.name != "model":
                (prompts if parameter.template else values)[parameter.name] = value
        parts = list(node.expr.walk()) if node.expr else []
        if constants := [part.value for part in parts if part.op == "const"]:
            values[""] = constants
        shape = [(part.op, part.value if part.op != "const" else None) for part in parts]
        return (node.kind, (node.name, *shape), node.targets, len(node.children)), values, prompts


def _places(spec: Spec, spots: list[Spot]) -> Iterator[_Place]:
    for spot in spots:
        if not spot.node.frozen:
            continue
        above = [other for other in spots[: spot.start] if other.stop >= spot.stop]
        ancestors = tuple(header(other.node) for other in above)
        behind = range(spot.stop, above[-1].stop if above else spot.stop)
        ahead = above[-1].node.children[: spot.address[-1]] if behind else None
        yield _Place(spot.node, spec.trees[spot.tree].name, ancestors, ahead, behind)


def _is_kept(place: _Place, other: _Place) -> bool:
    if place[:3] != other[:3]:
        return False
    if place.ahead is None:
        return True
    return other.ahead is not None and len(other.ahead) <= len(place.ahead)


def _deeds(node: Node) -> set[object]:
    if node.kind == "set":
        return {node.targets, (node.targets, node.expr)}
    return {node.name} if node.kind in ("action", "call") else set()


def _only_within(positions: range, spots: list[Spot]) -> set[object]:
    inside = {deed for spot in spots if spot.start in positions for deed in _deeds(spot.node)}
    return inside - {deed for spot in spots if spot.start not in positions for deed in _deeds(spot.node)}
