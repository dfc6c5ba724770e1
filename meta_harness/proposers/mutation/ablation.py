"""Asking of each model call whether the spec does as well without it."""

from __future__ import annotations

from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.mutation.surgery import put


class Ablation(OfflineProposer):
    """Random edits get there too, but where every evaluation costs tokens they take too long."""

    name = "ablate"
    eager = True

    def propose(self, search: SearchView) -> list[Proposal]:
        best = search.best
        done = search.notes.setdefault(Ablation, set())
        if best.id in done or not search.edits.structure:
            return []
        done.add(best.id)
        paid = {leaf.name for leaf in search.leaves if leaf.calls_model}
        calls = [spot for spot in best.spots if spot.node.kind == "action" and spot.node.name in paid]
        if len(calls) < 2:
            return []
        proposals = []
        # The last first: the replies before it are in the cache.
        for spot in reversed(calls):
            root = put(best.spec.trees[spot.tree].root, spot.address, None)
            if root and search.is_admissible(spec := best.spec.with_root(root, spot.tree)):
                proposals.append(Proposal(spec, f"do without {spot.node.name}", [best]))
        return proposals
