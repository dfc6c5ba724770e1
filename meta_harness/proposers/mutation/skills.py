"""The calls by which a tree acts on a world, and asks about it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import islice

from bt_harness.spec import Node, Signature
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.calls import every_call

MOST_CALLS_OF_A_LEAF = 8
MOST_CONDITIONS = 24


class Skills:
    """Lists the calls for one search. A tree with outputs acts through those, and has no skills.

    Attributes:
        actions: Each way to call an action that has an effect.
        conditions: Each way to call a condition that reads a resource.
        can_fail: Whether any of the actions can.
    """

    def __init__(self, search: SearchView) -> None:
        leaves = [leaf for leaf in search.addable if not leaf.calls_model]
        if search.base.spec.entry.outputs:
            leaves = []
        actions = [leaf for leaf in leaves if leaf.kind == "action" and not leaf.pure]
        conditions = [leaf for leaf in leaves if leaf.kind == "condition" and leaf.needs]
        self.actions = list(_calls(search, actions))
        self.conditions = list(islice(_calls(search, conditions), MOST_CONDITIONS))
        self.can_fail = any(leaf.can_fail for leaf in actions)


def _calls(search: SearchView, leaves: Sequence[Signature]) -> Iterator[Node]:
    for leaf in leaves:
        for arguments in islice(every_call(leaf, search.base.spec.entry), MOST_CALLS_OF_A_LEAF):
            yield Node(leaf.kind, leaf.name, arguments)
