"""Proposers that make one kind of edit, where a failing case went."""

from __future__ import annotations

from bt_harness.spec import Spec
from meta_harness.evaluation.coverage import Spot
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.finishing import finished, is_sensible
from meta_harness.proposers.mutation.operators import PARAMETRIC, STRUCTURAL, Operator, Site
from meta_harness.proposers.mutation.primitives import PrimitiveSet
from meta_harness.proposers.mutation.sensors import Sensors
from meta_harness.search.candidate import Candidate

ATTEMPTS = 6
GOING_ON = 0.5


def palette_for(search: SearchView, spec: Spec, tree: int) -> PrimitiveSet:
    palettes, header = search.notes.setdefault(PrimitiveSet, {}), spec.trees[tree]
    key = tree, header.inputs, *(symbol for symbol in header.symbols if symbol.name not in Sensors.of(search))
    if key not in palettes:
        palettes[key] = PrimitiveSet(search, spec, tree)
    palette: PrimitiveSet = palettes[key]
    return palette


class RandomEdit:
    def __init__(self, operator: Operator) -> None:
        self.name = operator.__name__.replace("_", " ")
        self._operator = operator

    def propose(self, search: SearchView) -> list[Proposal]:
        edits, rng = search.edits, search.rng
        allowed = STRUCTURAL * edits.structure + PARAMETRIC * edits.parameters
        if self._operator not in allowed:
            return []
        parent = search.parent()
        case = rng.choice(search.weak_cases(parent))
        spots = _blamed(parent, parent.outcomes[case].visits)
        if self._operator in PARAMETRIC:
            spots = [spot for spot in spots if spot.node.arguments or spot.node.expr]
        for _ in range(ATTEMPTS if spots else 0):
            spot = rng.choice(spots)
            palette = palette_for(search, parent.spec, spot.tree)
            palette.case = case
            root = self._operator(Site(search, palette, parent.spec.trees[spot.tree].root, spot.address))
            names = [self.name]
            # Where single edits have been tried, a second one reaches further.
            while root:
                spec = finished(search, parent.spec.with_root(root, spot.tree))
                if search.is_new(spec):
                    if is_sensible(search, spec):
                        return [Proposal(spec, ", ".join(names), [parent], cases=[case])]
                    break
                if rng.random() > GOING_ON:
                    break
                operator = rng.choice(allowed)
                names.append(operator.__name__.replace("_", " "))
                root = operator(Site(search, palette, root, rng.choice(list(root.walk()))[0]))
        return []


def _blamed(parent: Candidate, visits: int | None) -> list[Spot]:
    spots = [spot for spot in parent.spots if not spot.frozen and spot.node.kind not in ("case", "default")]
    return [spot for spot in spots if visits is None or visits & spot.bits] or spots
