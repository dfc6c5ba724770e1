"""A frozen node stays as it is and where it is, with what it calls and what it reads."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from bt_harness.spec import Node, Spec, functions_under, node_line
from bt_harness.spec.messages import fail
from meta_harness.evaluation.conditions import NEVER
from meta_harness.evaluation.coverage import Spot, header, spots_of
from meta_harness.search.constraints.effects import Comparison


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
        trees = {tree.name: tree for tree in base.trees}
        self.called = {spot.node.name for spot in spots if spot.frozen and spot.node.kind == "call"} & set(
            trees
        )
        """The names of the trees that frozen nodes call, directly or not."""
        waiting = list(self.called)
        while waiting:
            for _, node in trees[str(waiting.pop())].root.walk():
                if node.kind == "call" and node.name in trees and node.name not in self.called:
                    self.called.add(node.name)
                    waiting.append(node.name)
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
                if _deeds(spot.node) & guarded and spot.start not in kept.behind:
                    fail(
                        spot.node.source, f"`{node_line(spot.node)}` must stay behind the frozen node {line}"
                    )


def check_reads(spec: Spec, compared: Comparison) -> None:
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
                message = (
                    f"the frozen node `{node_line(node)}` reads '{name}', so what sets it must stay as it is"
                )
                fail(spec.entry.source, message)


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
