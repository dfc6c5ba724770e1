"""Tuning all the numbers of a leading spec together, with CMA-ES."""

from __future__ import annotations

import math
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

from bt_harness.spec import Spec
from meta_harness.evaluation.coverage import Spot
from meta_harness.evaluation.fitness import Fitness
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView, Turn
from meta_harness.proposers.mutation.finishing import is_sensible
from meta_harness.proposers.mutation.numbers import Knob, knobs_of, rounded
from meta_harness.proposers.mutation.random_edit import primitives_for
from meta_harness.search.candidate import Candidate

PROPOSALS_BEFORE_TUNING = 40
"""A shorter search has no room for several generations, and `cma` takes a second to load."""
MOST_KNOBS = 30
FRUITLESS_GENERATIONS = 6


class Tuning(OfflineProposer):
    """Turns all the numbers of a leading spec together."""

    name = "tune"
    weight = 3

    def propose(self, search: SearchView) -> Iterator[Turn]:
        while len(search.history) < PROPOSALS_BEFORE_TUNING:
            yield None
        parent = search.parent(elite=True)
        knobs = list(_knobs(search, parent)) if search.edits.parameters else []
        if any(not spot.node.children and (not knob.whole or knob.span > 20) for spot, knob in knobs):
            yield from _tune(search, parent, search.rng.sample(knobs, min(len(knobs), MOST_KNOBS)))


def _knobs(search: SearchView, parent: Candidate) -> Iterator[tuple[Spot, Knob]]:
    for spot in parent.spots:
        if not spot.frozen and (parent.visits is None or parent.visits & spot.bits):
            primitives = primitives_for(search, parent.spec, spot.tree)
            for knob in knobs_of(spot.node, primitives.signatures, primitives.types, primitives.spread_of):
                yield spot, knob


def _tune(search: SearchView, parent: Candidate, knobs: list[tuple[Spot, Knob]]) -> Iterator[Turn]:
    """None stands for a turn that is passed, while results are awaited."""
    strategy = _strategy(len(knobs), search.rng.choice((0.02, 0.1, 0.3)), search.rng.getrandbits(32))
    record: tuple[float, ...] = ()
    fruitless = 0
    ranks: dict[Spec, tuple[float, ...] | None] = {parent.spec: parent.train.rank}

    def note(spec: Spec, fitness: Fitness | None) -> None:
        ranks[spec] = fitness.rank if fitness else (-math.inf,)

    while fruitless < FRUITLESS_GENERATIONS:
        points = strategy.ask()
        specs = [_turned(parent.spec, knobs, point, strategy.stds) for point in points]
        generation = []
        for spec in specs:
            if spec in ranks:
                continue
            if is_sensible(search, spec):
                ranks[spec] = None
                generation.append(Proposal(spec, "tune numbers", [parent], on_result=partial(note, spec)))
            else:
                note(spec, None)
        yield generation
        while any(ranks[spec] is None for spec in specs):
            yield None
        scores = [ranks[spec] or () for spec in specs]
        order = sorted(range(len(specs)), key=lambda index: scores[index], reverse=True)
        if len(set(scores)) > 1:
            strategy.tell(points, [float(order.index(index)) for index in range(len(specs))])
        else:
            fruitless += 2
        fruitless = 0 if max(scores) > record else fruitless + 1
        record = max(record, *scores)
        if search.front[0].train.rank > max(record, parent.train.rank) and fruitless > 1:
            return


def _turned(spec: Spec, knobs: list[tuple[Spot, Knob]], point: Any, spreads: Any) -> Spec:
    for (spot, knob), offset, spread in zip(knobs, point, spreads, strict=False):
        precision = min(spread * 3, 1) * knob.span
        value = rounded(knob.value + offset * knob.span, precision, knob.whole, knob.bounds)
        spec = spot.put(spec, knob.turned(spec.trees[spot.tree].root.at(spot.address), value))
    return spec


def _strategy(dimensions: int, step: float, seed: int) -> Any:
    import numpy

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # That it cannot plot.
        import cma

    normal = numpy.random.default_rng(seed).standard_normal
    # Its own seed option would reseed numpy for the whole program.
    options = {
        "verbose": -9,
        "seed": math.nan,
        "randn": lambda *shape: normal(shape),
        "CMA_mirrors": 0,
        "signals_filename": "",
    }
    return cma.CMAEvolutionStrategy([0.0] * max(2, dimensions), step, options)
