"""Taking out of the leading specs what never ran or never mattered."""

from __future__ import annotations

from collections.abc import Iterator

from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import Node, Spec
from meta_harness.candidates import Candidate
from meta_harness.coverage import Spot
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.edits.surgery import holds_frozen, put
from meta_harness.selection.behavior import fingerprint

MOST_SPOTS_TO_SIMPLIFY = 60


class Pruning:
    name = "prune"
    eager = True

    def propose(self, search: SearchView) -> list[Proposal]:
        done = search.notes.setdefault(Pruning, set())
        leaders = [c for c in (search.best, *search.front) if c.id not in done and c.visits]
        if not leaders or not search.edits.structure:
            return []
        done.add((leader := leaders[0]).id)
        spec = _simplified(_without(leader.spec, list(_idle_spots(leader))), search)
        if spec.size < leader.size and search.is_admissible(spec):
            return [Proposal(spec, "remove what never ran or never mattered", [leader])]
        return []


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
    """Last first, and with nothing regrouped until the end, so that the other addresses stay right."""
    for tree in {spot.tree for spot in spots}:
        gone = {spot.address for spot in spots if spot.tree == tree}

        def kept(node: Node, address: tuple[int, ...], gone: set[tuple[int, ...]] = gone) -> Node:
            if not any(other[: len(address)] == address for other in gone):
                return node
            indexes = [i for i in range(len(node.children)) if (*address, i) not in gone] or [0]
            thinned = node.with_children(tuple(kept(node.children[i], (*address, i)) for i in indexes))
            for index in reversed(range(len(indexes)) if len(indexes) > 1 else [0]):
                thinned = put(thinned, (index,), thinned.children[index]) or thinned
            return thinned

        spec = spec.with_root(kept(spec.trees[tree].root, ()), tree)
    return spec


def _simplified(spec: Spec, search: SearchView) -> Spec:
    """Removes nodes for as long as the entry tree must still behave the same."""
    signatures = search.library.signatures
    wanted = fingerprint(spec, signatures)
    while spec.entry.root.size <= MOST_SPOTS_TO_SIMPLIFY:
        root = spec.entry.root
        places = [(address, node) for address, node in root.walk() if not holds_frozen(node)]
        roots = (put(root, address, new) for address, node in places for new in (None, *node.children))
        specs = (spec.with_root(smaller) for smaller in roots if smaller)
        same = next((other for other in specs if fingerprint(other, signatures) == wanted), None)
        if same is None:
            break
        spec = same
    return spec
