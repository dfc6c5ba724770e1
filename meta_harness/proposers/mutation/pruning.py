"""Taking out of the leading specs what never ran or never mattered."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import Address, Node, Spec
from meta_harness.evaluation.coverage import Spot
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.finishing import finished
from meta_harness.proposers.mutation.surgery import holds_frozen, put, regrouped
from meta_harness.search.behavior import fingerprint
from meta_harness.search.candidate import Candidate

MOST_SPOTS_TO_SIMPLIFY = 60
MOST_SPOTS_TO_TRIM = 300


class Pruning:
    name = "prune"
    eager = shrinks = True

    def propose(self, search: SearchView) -> list[Proposal]:
        done = search.notes.setdefault(Pruning, set())
        leaders = [c for c in (search.best, *search.front) if c.id not in done and c.visits]
        if not leaders or not search.edits.structure:
            return []
        done.add((leader := leaders[0]).id)
        spec = finished(search, _simplified(_without(leader.spec, list(_idle_spots(leader))), search))
        if spec.size < leader.size and search.is_admissible(spec):
            return [Proposal(spec, "remove what never ran or never mattered", [leader])]
        return []


class Trimming:
    """Tries the best spec without each of its parts in turn, the largest first."""

    name = "trim"
    shrinks = True

    def propose(self, search: SearchView) -> Iterator[Proposal]:
        best = search.best
        for spec in sorted(_smaller(best.spec), key=lambda spec: spec.size) if search.edits.structure else ():
            if search.best is not best:
                return
            spec = finished(search, spec)
            if spec.size < best.size and search.is_new(spec) and search.is_admissible(spec):
                yield Proposal(spec, "do without a part", [best])


def _smaller(spec: Spec) -> Iterator[Spec]:
    """Each spec that lacks one subtree, or has one child in the place of its parent."""
    for index, tree in enumerate(spec.trees):
        for address, node in islice(tree.root.walk(), MOST_SPOTS_TO_TRIM):
            for new in () if holds_frozen(node) else (None, *node.children):
                if root := put(tree.root, address, new):
                    yield spec.with_root(root, index)


def _idle_spots(candidate: Candidate) -> Iterator[Spot]:
    """Subtrees that no case reached, and tests that always let their parent go on."""
    visits, spec, skip_to = candidate.visits or 0, candidate.spec, 0
    for spot in candidate.spots:
        if spot.start < skip_to or not spot.address or spot.frozen or holds_frozen(spot.node):
            continue
        parent = spec.trees[spot.tree].root.at(spot.address[:-1])
        stopping = {"sequence": FAILED, "selector": SUCCEEDED}.get(parent.kind)
        is_test = spot.node.kind in ("condition", "check")
        is_unreached = not visits & spot.bits and (
            stopping or parent.kind == "switch" or spot.address[-1] == 2
        )
        if is_unreached or (is_test and stopping and not visits & spot.bit(stopping)):
            skip_to = spot.stop
            yield spot


def _without(spec: Spec, spots: list[Spot]) -> Spec:
    for index, tree in enumerate(spec.trees):
        if gone := {spot.address for spot in spots if spot.tree == index}:
            spec = spec.with_root(_thinned(tree.root, gone), index)
    return spec


def _thinned(node: Node, gone: set[Address]) -> Node:
    """The node without those at the addresses, though with at least one child if it had any."""
    if not gone or not node.children:
        return node
    staying = [index for index in range(len(node.children)) if (index,) not in gone] or [0]
    below = ({address[1:] for address in gone if address[0] == index and address[1:]} for index in staying)
    return regrouped(node, [_thinned(node.children[i], rest) for i, rest in zip(staying, below, strict=True)])


def _simplified(spec: Spec, search: SearchView) -> Spec:
    """Removes nodes for as long as the spec must still behave the same."""
    signatures = search.library.signatures
    wanted = fingerprint(spec, signatures)
    while spec.size <= MOST_SPOTS_TO_SIMPLIFY:
        same = next((other for other in _smaller(spec) if fingerprint(other, signatures) == wanted), None)
        if same is None:
            break
        spec = same
    return spec
