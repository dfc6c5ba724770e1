"""What each node of a spec did in a run, as bits of an int: three for each node, in reading order."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from bt_harness.runtime.fusion import FAILED, STARTED, SUCCEEDED
from bt_harness.spec import Address, Node, Spec

EVENTS = (STARTED, SUCCEEDED, FAILED)
_WIDTH = len(EVENTS)


class Spot(NamedTuple):
    """A node in its spec. It and the nodes below it have the positions from `start` up to `stop`."""

    tree: int
    address: Address
    node: Node
    start: int
    stop: int
    frozen: bool
    """It is frozen, or under a frozen node."""

    @property
    def bits(self) -> int:
        """A run reached this subtree if its visits have any of these."""
        return (1 << _WIDTH * self.stop) - (1 << _WIDTH * self.start)

    def bit(self, event: int) -> int:
        """The bit for one of this node's `EVENTS`. Only leaves that can fail tell how they ended."""
        return 1 << _WIDTH * self.start + event

    def put(self, spec: Spec, node: Node) -> Spec:
        """The spec with another node in this place."""
        return spec.with_root(spec.trees[self.tree].root.replaced(self.address, node), self.tree)


def spots_of(spec: Spec) -> list[Spot]:
    """Every node of a spec, in reading order."""
    spots: list[Spot] = []
    for index, tree in enumerate(spec.trees):
        _add_spots(spots, index, (), tree.root, False)
    return spots


def _add_spots(spots: list[Spot], tree: int, address: Address, node: Node, frozen: bool) -> None:
    start = len(spots)
    frozen = frozen or node.frozen
    spots.append(Spot(tree, address, node, start, start + 1, frozen))
    if node.children:
        for index, child in enumerate(node.children):
            _add_spots(spots, tree, (*address, index), child, frozen)
        spots[start] = Spot(tree, address, node, start, len(spots), frozen)


def children_of(spot: Spot, spots: list[Spot]) -> list[Spot]:
    children, position = [], spot.start + 1
    while position < spot.stop:
        children.append(spots[position])
        position = children[-1].stop
    return children


def visit_reader(spec: Spec) -> Callable[[set[int]], int]:
    """Turns a recording's visits, which name nodes by their ids, into bits."""
    bits: dict[int, int] = {}
    stack, bit = [tree.root for tree in reversed(spec.trees)], 1
    while stack:
        node = stack.pop()
        for event in EVENTS:
            bits[id(node) + event] = bits.get(id(node) + event, 0) | bit << event
        stack += node.children[::-1]
        bit <<= _WIDTH
    return lambda visits: sum(map(bits.__getitem__, bits.keys() & visits))


def moved_visits(old: Spec, new: Spec) -> Callable[[int], int]:
    """Turns the visits of a run into those that it would have in a spec from which nodes were taken."""
    starts = {id(spot.node): spot.start for spot in spots_of(new)}
    moves = [(spot.start, starts[id(spot.node)]) for spot in spots_of(old) if id(spot.node) in starts]
    events = (1 << _WIDTH) - 1

    @cache
    def moved(visits: int) -> int:
        return sum((visits >> _WIDTH * before & events) << _WIDTH * after for before, after in moves)

    return moved


class EditedRegion(NamedTuple):
    """Where a spec was edited: at the position `start`, which gained `growth` nodes.

    A run that has none of the `reach` bits goes the same way in the edited spec.
    """

    reach: int
    start: int
    growth: int

    def carried_over(self, visits: int) -> int:
        """Such a run's visits, at the positions that its nodes have in the edited spec."""
        kept = visits & (1 << _WIDTH * self.start) - 1
        later = visits - kept
        shift = _WIDTH * self.growth
        return kept | (later << shift if shift > 0 else later >> -shift)


def edited_region(old: Spec, spots: list[Spot], new: Spec) -> EditedRegion | None:
    """Where one spec was edited to give another. None if any run may have been affected."""
    pairs = list(zip(old.trees, new.trees, strict=False))
    edited = [index for index, (before, after) in enumerate(pairs) if before is not after]
    if len(old.trees) != len(new.trees) or len(edited) != 1 or old.functions != new.functions:
        return None
    before, after = pairs[edited[0]]
    if (before.inputs, before.outputs, before.symbols) != (after.inputs, after.outputs, after.symbols):
        return None
    # Go down both trees for as long as only one child differs.
    spot = next(spot for spot in spots if spot.tree == edited[0])
    node = after.root
    while True:
        growth = sum(1 for _ in node.walk()) - (spot.stop - spot.start)
        if not spot.node.children or header(spot.node) != header(node):
            return EditedRegion(spot.bits, spot.start, growth)
        children, others = children_of(spot, spots), node.children
        differing = [i for i, (a, b) in enumerate(zip(children, others, strict=False)) if a.node != b]
        if len(children) == len(others) and len(differing) == 1:
            if node.kind == "switch" and header(children[differing[0]].node) != header(others[differing[0]]):
                return EditedRegion(spot.bits, spot.start, growth)
            spot, node = children[differing[0]], others[differing[0]]
        elif node.kind in ("sequence", "selector"):
            first = differing[0] if differing else min(len(children) - 1, len(others))
            return EditedRegion(children[first].bits, children[first].start, growth)
        else:
            return EditedRegion(spot.bits, spot.start, growth)


def header(node: Node) -> tuple[object, ...]:
    """All of a node but its children."""
    return node.kind, node.name, node.arguments, node.expr, node.targets, node.frozen
