"""Building a plan step by step, while no score shows the way."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import islice

from bt_harness.runtime.fusion import SUCCEEDED
from bt_harness.spec import Node, Spec
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.calls import every_call
from meta_harness.proposers.mutation.finishing import finished, is_sensible
from meta_harness.proposers.mutation.surgery import copy_of, group, put
from meta_harness.search.candidate import Candidate

MOST_CALLS_OF_A_LEAF = 8


class Chaining(OfflineProposer):
    """Tries every action after the spec that achieved something new last, as width-based planners do.

    An action that has never succeeded is tried first, after all such specs.
    """

    name = "chain"
    weight = 12

    def propose(self, search: SearchView) -> Iterator[Proposal]:
        tried, novelty = search.once(_tried_steps), search.archive.novelty
        steps = list(_steps(search)) if search.edits.structure and not search.is_paid else []
        while _is_flat(search.front[0]):
            untried = (
                (holder, step)
                for some in ([step for step in steps if not novelty.has_succeeded(step)], steps)
                for holder in reversed(novelty.holders.values())
                for step in some
                if (holder.id, step) not in tried
            )
            if (pair := next(untried, None)) is None:
                return
            tried.add((pair[0].id, pair[1]))
            spec = _extended(search, *pair)
            if spec and search.is_new(spec) and is_sensible(search, spec):
                yield Proposal(spec, f"go on with {pair[1].name}", [pair[0]])


def _tried_steps(search: SearchView) -> set[tuple[int, Node]]:
    return set()


def _is_flat(leader: Candidate) -> bool:
    """It scores the same on every case, so none of them tells where to edit."""
    first = leader.outcomes[0].objectives
    return all(outcome.objectives == first for outcome in leader.outcomes)


def _steps(search: SearchView) -> Iterator[Node]:
    """Only actions that can fail can do something new, so with none there is nothing to chain."""
    actions = [leaf for leaf in search.addable if leaf.kind == "action" and leaf.returns is None]
    for leaf in actions if any(leaf.can_fail for leaf in actions) else ():
        for arguments in islice(every_call(leaf, search.base.spec.entry), MOST_CALLS_OF_A_LEAF):
            yield Node("action", leaf.name, arguments)


def _extended(search: SearchView, holder: Candidate, step: Node) -> Spec | None:
    """The step follows the last action that succeeded."""
    visits, signatures = holder.visits or 0, search.library.signatures
    for spot in reversed(holder.spots):
        leaf = signatures.get(spot.node.name or "") if spot.node.kind == "action" else None
        if leaf and not spot.frozen and visits & (spot.bit(SUCCEEDED) if leaf.can_fail else spot.bits):
            root = put(
                holder.spec.trees[spot.tree].root, spot.address, group("sequence", spot.node, copy_of(step))
            )
            return finished(search, holder.spec.with_root(root, spot.tree)) if root else None
    return None
