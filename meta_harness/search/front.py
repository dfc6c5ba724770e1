"""The specs that nothing else beats in every objective. pymoo sorts them, and tells which are crowded."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Generic, TypeVar

from meta_harness.evaluation.fitness import Fitness
from meta_harness.search.candidate import Candidate, Validated

Member = TypeVar("Member", bound=Candidate | Validated)


class Front(Generic[Member]):
    """At most `room` members, best first. Of specs with equal objectives it holds the smallest."""

    def __init__(self, fitness_of: Callable[[Member], Fitness], room: int) -> None:
        self.members: list[Member] = []
        self._fitness_of: Callable[[Member], Fitness] = fitness_of
        self._room = room

    def add(self, newcomer: Member) -> bool:
        """Take in a spec unless a member is as good. Returns whether it is now a member."""
        fitness = self._fitness_of(newcomer)
        if any(
            outdoes(self._fitness_of(other), other.size, fitness, newcomer.size) for other in self.members
        ):
            return False
        self.refill([newcomer, *self.members])
        return newcomer in self.members

    def refill(self, specs: Iterable[Member]) -> None:
        """Make the front of these specs."""
        smallest: dict[tuple[float, ...], Member] = {}
        for spec in sorted(specs, key=lambda spec: spec.size):
            smallest.setdefault(self._fitness_of(spec).rank, spec)
        ranks = sorted(smallest, reverse=True)
        # Nearness to the limits comes before any objective.
        ranks = [rank for rank in ranks if rank[0] == ranks[0][0]]
        survivors = _survivors([rank[1:] for rank in ranks], self._room)
        self.members = [smallest[ranks[index]] for index in survivors]

    def remove(self, id: int) -> None:
        self.members = [member for member in self.members if member.id != id]


def outdoes(fitness: Fitness, size: int, other: Fitness, other_size: int) -> bool:
    """Whether one spec leaves no place on a front for another."""
    return fitness.covers(other) and (size <= other_size or fitness.rank != other.rank)


def _survivors(points: Sequence[Sequence[float]], room: int) -> list[int]:
    """The indexes of the undominated among distinct points in falling order, less the most crowded."""
    if len(points) < 2 or len(points[0]) == 1:
        return [0] if points else []
    import numpy
    from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance
    from pymoo.util.nds.non_dominated_sorting import NonDominatedSorting

    costs = -numpy.array(points)
    kept = sorted(NonDominatedSorting().do(costs, only_non_dominated_front=True).tolist())
    while len(kept) > room:
        del kept[int(calc_crowding_distance(costs[kept]).argmin())]
    return kept


def hypervolume(points: Sequence[Sequence[float]], reference: Sequence[float]) -> float:
    """The room between `reference` and the points above it. Higher is better in every objective."""
    import numpy
    from pymoo.indicators.hv import HV

    return float(HV(ref_point=-numpy.array(reference, float))(-numpy.array(points, float)))
