"""A frozen node stays as it is and where it is, with what it calls and what it reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from bt_harness.spec import Node, Spec, functions_under, node_line
from bt_harness.spec.messages import fail
from meta_harness.evaluation.conditions import NEVER
from meta_harness.evaluation.coverage import Spot, header, spots_of
from meta_harness.search.constraints.effects import PathComparison


class _Place(NamedTuple):
    """Where a frozen node stands: below which nodes, and behind which siblings."""

    node: Node
    tree: str
    ancestors: tuple[tuple[object, ...], ...]
    ahead: tuple[Node, ...] | None
    """None if nothing follows it, so that it guards nothing."""
    behind: range
    """The positions of what it guards."""


class Frozen:
    """The frozen nodes of a base spec."""

    def __init__(self, base: Spec) -> None:
        spots = spots_of(base)
        self._places = list(_places(base, spots))
        self._guarded = [_only_within(place.behind, spots) for place in self._places]
        self.called = _trees_called(base, [spot.node for spot in spots if spot.frozen])
        """The names of the trees that frozen nodes call, directly or not."""
        self._trees = [tree for tree in base.trees if tree.name in self.called]
        self._functions = [f for spot in spots if spot.node.frozen for f in functions_under(base, spot.node)]

    def __bool__(self) -> bool:
        return bool(self._places)

    def check_places(self, spec: Spec, spots: list[Spot]) -> None:
        """Raise `SpecError` if a frozen node, or what it calls, was changed, moved or bypassed."""
        for tree in self._trees:
            if tree not in spec.trees:
                fail(spec.entry.source, f"a frozen node calls the tree {tree.name}, so it must stay as it is")
        for function in self._functions:
            if function not in spec.functions:
                fail(spec.entry.source, f"a frozen node calls {function.name}, so it must stay as it is")
        found = list(_places(spec, spots))
        for place, guarded in zip(self._places, self._guarded, strict=True):
            line = f"`{node_line(place.node)}`"
            kept = next((other for other in found if _is_kept(place, other)), None)
            if kept is None:
                fail(spec.entry.source, f"the frozen node {line} must stay as it is, where it is")
            found.remove(kept)
            for spot in spots:
                if _effects_of(spot.node) & guarded and spot.start not in kept.behind:
                    message = f"`{node_line(spot.node)}` must stay behind the frozen node {line}"
                    fail(spot.node.source, message)


def check_reads(spec: Spec, compared: PathComparison) -> None:
    """Raise `SpecError` if a frozen node could find another value in a symbol that it reads."""
    conditions, before, after = compared
    for (node, name), old in before.read_by_frozen.items():
        new = after.read_by_frozen.get((node, name), {})
        old_reads = conditions.any_of(old.values())
        for term, when in new.items():
            differs = conditions.without(when, old.get(term, NEVER))
            # Where the base spec never came to the node, a value that it never gave is still another.
            if term in old:
                differs = conditions.both(differs, old_reads)
            if conditions.is_possible(differs):
                reading = f"the frozen node `{node_line(node)}` reads '{name}'"
                fail(spec.entry.source, f"{reading}, so what sets it must stay as it is")


def _trees_called(spec: Spec, nodes: list[Node]) -> set[str]:
    """The names of the spec's trees that some nodes call, directly or not."""
    trees = {tree.name: tree for tree in spec.trees}
    called: set[str] = set()
    waiting = list(nodes)
    while waiting:
        node = waiting.pop()
        if node.kind == "call" and node.name in trees and node.name not in called:
            called.add(node.name)
            waiting += [part for _, part in trees[node.name].root.walk()]
    return called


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
    """Whether it is the same node under the same ancestors, with no more siblings ahead of it."""
    if (place.node, place.tree, place.ancestors) != (other.node, other.tree, other.ancestors):
        return False
    if place.ahead is None:
        return True
    return other.ahead is not None and len(other.ahead) <= len(place.ahead)


def _effects_of(node: Node) -> set[object]:
    """What a node does: the action or tree that it calls, or the symbol that it sets and to what."""
    if node.kind == "set":
        return {node.targets, (node.targets, node.expr)}
    return {node.name} if node.kind in ("action", "call") else set()


def _only_within(positions: range, spots: list[Spot]) -> set[object]:
    """What the nodes at these positions do, and no other node does."""
    inside = {effect for spot in spots if spot.start in positions for effect in _effects_of(spot.node)}
    return inside - {
        effect for spot in spots if spot.start not in positions for effect in _effects_of(spot.node)
    }
