"""Taking out of the leading specs what never ran or never mattered."""

from __future__ import annotations

from collections.abc import Container, Iterator
from itertools import islice

from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import Address, Node, Spec
from meta_harness.evaluation.coverage import Spot
from meta_harness.evaluation.syntax import TEST_KINDS
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.mutation.finishing import finished
from meta_harness.proposers.mutation.surgery import put, regrouped
from meta_harness.search.behavior import fingerprint
from meta_harness.search.candidate import Candidate

MOST_SPOTS_TO_SIMPLIFY = 60
MOST_SPOTS_TO_TRIM = 300


class Pruning(OfflineProposer):
    """Removes from each leading spec, in one edit, all that its runs show to be idle."""

    name = "prune"
    eager = shrinks = True

    def propose(self, search: SearchView) -> list[Proposal]:
        done = search.notes.setdefault(Pruning, set())
        leader = next((each for each in (search.best, *search.front) if each.id not in done), None)
        if leader is None or not search.edits.structure:
            return []
        done.add(leader.id)
        spec = tidied(search, leader, None if search.spare_cases else leader.visits)
        if spec.size < leader.size and search.is_admissible(spec):
            return [Proposal(spec, "remove what never ran or never mattered", [leader])]
        return []


class Trimming(OfflineProposer):
    """Tries the best spec without each of its parts in turn, the largest first."""

    name = "trim"
    shrinks = True

    def propose(self, search: SearchView) -> Iterator[Proposal]:
        best = search.best
        done = search.notes.setdefault(Trimming, set())
        if not search.edits.structure or best.id in done:
            return
        for spec in sorted(_smaller(best.spec, _held_nodes(search, best)), key=lambda spec: spec.size):
            if search.best.id != best.id:
                return
            spec = finished(search, spec)
            if spec.size < best.size and search.is_new(spec) and search.is_admissible(spec):
                yield Proposal(spec, "do without a part", [best])
        done.add(best.id)


def tidied(
    search: SearchView, candidate: Candidate, visits: int | None, spared: Container[Node] = ()
) -> Spec:
    """The spec without what cannot matter and, given the `visits` of its runs, without what never did.

    The leaves that the search must keep stay. So do the `spared` ones, unless they cannot matter.
    """
    held, spec = _held_nodes(search, candidate), candidate.spec
    if visits:
        kept = {id(spot.node) for spot in candidate.spots if not spot.node.children and spot.node in spared}
        spec = _without(spec, list(_idle_spots(candidate, visits, held | kept)))
    return finished(search, _simplified(spec, search, held))


def _held_nodes(search: SearchView, candidate: Candidate) -> set[int]:
    return {id(spot.node) for spot in search.held_in(candidate)}


def _holds(node: Node, held: set[int]) -> bool:
    return bool(held) and any(id(part) in held for _, part in node.walk())


def _smaller(spec: Spec, held: set[int]) -> Iterator[Spec]:
    """Each spec that lacks one subtree, or has a child in its parent's place, and loses no `held` node."""
    for index, tree in enumerate(spec.trees):
        for address, node in islice(tree.root.walk(), MOST_SPOTS_TO_TRIM):
            holding = [child for child in node.children if _holds(child, held)]
            if id(node) in held or len(holding) > 1:
                continue
            for new in holding or (None, *node.children):
                if root := put(tree.root, address, new):
                    yield spec.with_root(root, index)


def _idle_spots(candidate: Candidate, visits: int, held: set[int]) -> Iterator[Spot]:
    """Subtrees that no case reached, and tests that always let their parent go on."""
    spec, skip_to = candidate.spec, 0
    for spot in candidate.spots:
        if spot.start < skip_to or not spot.address or spot.frozen:
            continue
        parent = spec.trees[spot.tree].root.at(spot.address[:-1])
        stopping = {"sequence": FAILED, "selector": SUCCEEDED}.get(parent.kind)
        if not visits & spot.bits:
            is_else = spot.address[-1] == 2  # Of a `branch`.
            can_go = stopping is not None or parent.kind == "switch" or is_else
            is_idle = can_go and not _holds(spot.node, held)
        elif spot.node.kind in TEST_KINDS and stopping is not None:
            is_idle = not visits & spot.bit(stopping) and not _holds(parent, held)
        else:
            is_idle = False
        if is_idle:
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
    children = []
    for index in staying:
        below = {address[1:] for address in gone if address[0] == index and len(address) > 1}
        children.append(_thinned(node.children[index], below))
    return regrouped(node, children)


def _simplified(spec: Spec, search: SearchView, held: set[int]) -> Spec:
    """Removes nodes for as long as the spec must still behave the same."""
    signatures = search.library.signatures
    wanted = fingerprint(spec, signatures)
    while spec.size <= MOST_SPOTS_TO_SIMPLIFY:
        for smaller in _smaller(spec, held):
            if fingerprint(smaller, signatures) == wanted:
                spec = smaller
                break
        else:
            break
    return spec
