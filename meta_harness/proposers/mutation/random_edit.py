"""Proposers that make one kind of edit, where a failing case went."""

from __future__ import annotations

from collections.abc import Hashable

from bt_harness.spec import Spec, node_line
from bt_harness.spec.messages import shorten
from meta_harness.evaluation.coverage import Spot
from meta_harness.evaluation.syntax import TEST_KINDS
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.mutation.finishing import finished, is_sensible
from meta_harness.proposers.mutation.operators import PARAMETRIC, STRUCTURAL, Operator, Site
from meta_harness.proposers.mutation.primitives import PrimitiveSet
from meta_harness.proposers.mutation.sensors import Sensors
from meta_harness.proposers.subjects import quotes_a_text
from meta_harness.search.candidate import Candidate

ATTEMPTS = 6
GOING_ON = 0.5
_IN_WORDS = {
    "add step": "add a step",
    "add rule": "add a rule",
    "add precondition": "add a precondition",
    "add guard": "add a test",
    "replace node": "replace a node",
    "delete": "remove a part",
    "wrap": "wrap a node in another",
    "regroup": "change a group",
    "move": "move a node",
    "cross": "take a part of another spec",
    "change expression": "change an expression",
    "change argument": "change an argument",
    "nudge": "change a number",
}


def primitives_for(search: SearchView, spec: Spec, tree: int) -> PrimitiveSet:
    """The leaves that can be added to one tree of a spec. Trees with the same symbols share them."""
    made: dict[Hashable, PrimitiveSet] = search.notes.setdefault(PrimitiveSet, {})
    own_symbols = [symbol for symbol in spec.trees[tree].symbols if symbol.name not in Sensors.of(search)]
    key = tree, spec.functions, spec.trees[tree].inputs, *own_symbols
    if key not in made:
        made[key] = PrimitiveSet(search, spec, tree)
    return made[key]


class RandomEdit(OfflineProposer):
    """Makes one kind of edit at a node that a failing case reached."""

    def __init__(self, operator: Operator) -> None:
        self.name = _name_of(operator)
        self._operator = operator

    def propose(self, search: SearchView) -> list[Proposal]:
        edits, rng = search.edits, search.rng
        allowed = []
        if edits.structure:
            allowed += STRUCTURAL
        if edits.parameters:
            allowed += PARAMETRIC
        if self._operator not in allowed:
            return []
        parent = search.parent()
        if search.config.blame:
            case = rng.choice(search.weak_cases(parent))
            spots = _blamed(parent, parent.outcomes[case].visits)
        else:
            case = rng.randrange(len(search.cases))
            spots = _blamed(parent, None)
        if self._operator in PARAMETRIC:
            spots = [spot for spot in spots if spot.node.arguments or spot.node.expr]
        if not spots:
            return []
        for _ in range(ATTEMPTS):
            spot = rng.choice(spots)
            primitives = primitives_for(search, parent.spec, spot.tree)
            primitives.case = case
            root = self._operator(Site(search, primitives, parent.spec.trees[spot.tree].root, spot.address))
            made = [self.name]
            # Where single edits have been tried, a second one reaches further.
            while root:
                spec = finished(search, parent.spec.with_root(root, spot.tree))
                if search.is_new(spec):
                    if _has_sound_tests(search, spec, parent) and is_sensible(search, spec):
                        story = ", then ".join(_IN_WORDS.get(name, name) for name in made)
                        reason = f"{story}, at `{shorten(node_line(spot.node), 60)}`"
                        return [Proposal(spec, reason, [parent], cases=[case])]
                    break
                if rng.random() > GOING_ON:
                    break
                operator = rng.choice(allowed)
                made.append(_name_of(operator))
                address, _ = rng.choice(list(root.walk()))
                root = operator(Site(search, primitives, root, address))
        return []


def _name_of(operator: Operator) -> str:
    return operator.__name__.replace("_", " ")


def _has_sound_tests(search: SearchView, spec: Spec, parent: Candidate) -> bool:
    """No new test quotes a case. On a sample, which cannot show how many cases support one, none is added."""
    old = [spot.node for spot in parent.spots if spot.node.kind in TEST_KINDS]
    new = [node for tree in spec.trees for _, node in tree.root.walk() if node.kind in TEST_KINDS]
    if search.spare_cases and search.labels and len(new) > len(old):
        return False
    return not any(quotes_a_text(test) for test in new if test not in old)


def _blamed(parent: Candidate, visits: int | None) -> list[Spot]:
    """The editable nodes that a run reached, or all of them if it reached none."""
    spots = [spot for spot in parent.spots if not spot.frozen and spot.node.kind not in ("case", "default")]
    return [spot for spot in spots if visits is None or visits & spot.bits] or spots
