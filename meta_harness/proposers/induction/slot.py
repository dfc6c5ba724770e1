"""The part of a spec that decides, which a learned subtree can stand in for."""

from __future__ import annotations

from dataclasses import dataclass

from bt_harness.spec import Address, Node, Spec
from meta_harness.proposers.mutation.surgery import group, holds_frozen
from meta_harness.search.candidate import Candidate


@dataclass(frozen=True)
class Slot:
    """The children of the node at `address` from `start` on; the node itself if `start` is None."""

    owner: Candidate
    address: Address
    start: int | None

    @classmethod
    def of(cls, owner: Candidate) -> Slot | None:
        """It comes after frozen nodes, and after the steps that prepare what a decision may look at."""
        tree = owner.spec.entry
        node, address = tree.root, ()
        while node.kind in ("sequence", "selector") and not node.frozen:
            start, children = 0, node.children
            for index, child in enumerate(children[:-1]):
                written = {target for _, part in child.walk() for target in part.targets}
                prepares = node.kind == "sequence" and written and not written & set(tree.outputs)
                start = index + 1 if holds_frozen(child) or prepares else start
            if start == len(children) - 1 and not children[-1].frozen and (start or holds_frozen(node)):
                node, address = children[-1], (*address, start)  # type: ignore[assignment]
            elif start or children[-1].frozen:
                return cls(owner, address, start)
            else:
                break
        return None if holds_frozen(node) else cls(owner, address, None)

    @property
    def content(self) -> Node:
        node = self.owner.spec.entry.root.at(self.address)
        return node if self.start is None else Node(node.kind, children=node.children[self.start :])

    def filled(self, new: Node) -> Spec:
        spec = self.owner.spec
        node = spec.entry.root.at(self.address)
        if self.start is not None:
            frozen = [child for child in node.children[self.start :] if holds_frozen(child)]
            middle = (group(node.kind, new) or new).children
            new = node.with_children((*node.children[: self.start], *middle, *frozen))
        return spec.with_root(spec.entry.root.replaced(self.address, new))

    def cases(self) -> list[int]:
        """Those that get as far as this slot."""
        address = self.address if self.start is None else (*self.address, self.start)
        bits = next(spot.bits for spot in self.owner.spots if (spot.tree, spot.address) == (0, address))
        return [case for case, outcome in enumerate(self.owner.outcomes) if (outcome.visits or 0) & bits]
