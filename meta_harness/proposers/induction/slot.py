"""The part of a spec that decides, which a learned subtree can stand in for."""

from __future__ import annotations

from dataclasses import dataclass

from bt_harness.spec import Node, Spec, literal
from bt_harness.spec.bounds import can_fail
from meta_harness.evaluation.coverage import Spot, children_of
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.mutation.surgery import group, put
from meta_harness.search.candidate import Candidate

YES = Node("check", expr=literal(True))
NO = Node("check", expr=literal(False))
"""The smallest nodes that succeed and fail."""


@dataclass(frozen=True)
class Slot:
    """The node at `spot`, or a `span` of its children. A fallback slot follows the node, if that fails."""

    owner: Candidate
    spot: Spot
    span: range | None = None
    is_fallback: bool = False

    @classmethod
    def of(cls, search: SearchView, owner: Candidate) -> Slot | None:
        """The slot comes after the rules that must stay, and after the steps that prepare a decision."""
        return _Finder(search, owner).slot_in(owner.spots[0])

    @property
    def content(self) -> Node | None:
        """What stands in the slot now."""
        node = self.spot.node
        if self.is_fallback or self.span == range(0):
            return None
        if self.span is None:
            return node
        return Node(node.kind, children=node.children[self.span.start : self.span.stop])

    def filled(self, new: Node) -> Spec:
        """The owner's spec with `new` in the slot."""
        node, spec = self.spot.node, self.owner.spec
        if self.is_fallback:
            new = group("selector", node, new)
        elif self.span is not None:
            before, after = node.children[: self.span.start], node.children[self.span.stop :]
            new = node.with_children((*before, *group(node.kind, new).children, *after))
        return spec.with_root(put(spec.entry.root, self.spot.address, new) or new)

    def room(self, max_nodes: int | None, held_back: int = 0) -> int | None:
        """The most nodes that may stand in the slot, if the spec may have `max_nodes`, less `held_back`."""
        if not max_nodes:
            return None
        around = self.filled(YES).size - YES.size
        return max(1, max_nodes - around - held_back)

    def cases(self) -> list[int]:
        """Those that get as far as this slot."""
        first = self.spot if self.span is None else children_of(self.spot, self.owner.spots)[self.span.start]
        return [
            case
            for case, evaluation in enumerate(self.owner.outcomes)
            if (evaluation.visits or 0) & first.bits and (evaluation.unset or not self.is_fallback)
        ]


class _Finder:
    def __init__(self, search: SearchView, owner: Candidate) -> None:
        self._owner, self._signatures = owner, search.library.signatures
        self._held = [spot.start for spot in search.held_in(owner)]

    def slot_in(self, spot: Spot) -> Slot | None:
        node, children = spot.node, children_of(spot, self._owner.spots)
        slot = None
        if node.kind == "sequence" and not node.frozen:
            slot = self._in_a_sequence(spot, children)
        elif not self._holds(spot):
            return Slot(self._owner, spot)
        elif node.frozen:
            pass
        elif node.kind == "selector":
            slot = self._in_a_selector(spot, children)
        elif _ends_in_a_default(node):
            slot = self.slot_in(children[-1])
        if slot is None and self._answers(spot) and can_fail(node, self._signatures):
            return Slot(self._owner, spot, is_fallback=True)
        return slot

    def _in_a_sequence(self, spot: Spot, children: list[Spot]) -> Slot | None:
        stop = len(children)
        while stop and self._holds(children[stop - 1]) and not self._answers(children[stop - 1]):
            stop -= 1
        start = 0
        for index, child in enumerate(children[: max(0, stop - 1)]):
            prepares = any(node.targets for _, node in child.node.walk()) and not self._answers(child)
            if prepares or self._holds(child):
                start = index + 1
        if not stop:
            return None
        if (start, stop) == (0, len(children)) and not self._holds(spot):
            return Slot(self._owner, spot)
        if stop - start == 1:
            return self.slot_in(children[start])
        return None if self._holds(children[stop - 1]) else Slot(self._owner, spot, range(start, stop))

    def _in_a_selector(self, spot: Spot, children: list[Spot]) -> Slot | None:
        *others, last = children
        start = max((index + 1 for index, child in enumerate(others) if self._holds(child)), default=0)
        if self._holds(last) and can_fail(last.node, self._signatures):
            return None
        if last.node.frozen:
            return Slot(self._owner, spot, range(start, len(others)))
        if self._holds(last) or start == len(others):
            return self.slot_in(last)
        return Slot(self._owner, spot, range(start, len(children)))

    def _holds(self, spot: Spot) -> bool:
        """Whether a subtree has a node that must stay."""
        return any(spot.start <= start < spot.stop for start in self._held)

    def _answers(self, spot: Spot) -> bool:
        """Whether a subtree writes an output."""
        outputs = self._owner.spec.entry.outputs
        return any(target in outputs for _, node in spot.node.walk() for target in node.targets)


def _ends_in_a_default(node: Node) -> bool:
    """Whether its last child takes whatever the others leave."""
    if node.kind == "switch":
        return node.children[-1].kind == "default"
    return node.kind in ("optional", "default") or (node.kind == "branch" and len(node.children) == 3)
