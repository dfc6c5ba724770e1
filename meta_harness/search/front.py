"""The specs that nothing else beats in every objective."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from meta_harness.evaluation.fitness import Fitness
from meta_harness.search.candidate import Candidate

MOST_MEMBERS = 50


class Front:
    """Best first. Of specs with equal objectives it holds the smallest."""

    def __init__(self, merit_of: Callable[[Candidate], Fitness]) -> None:
        self.members: list[Candidate] = []
        self._merit_of = merit_of

    def has_room_for(self, merit: Fitness, size: int, *, on_training_cases: bool = False) -> bool:
        for member in self.members:
            theirs = member.train if on_training_cases else self._merit_of(member)
            if theirs.covers(merit) and (member.size <= size or theirs.rank != merit.rank):
                return False
        return True

    def add(self, candidate: Candidate) -> bool:
        merit = self._merit_of(candidate)
        if not self.has_room_for(merit, candidate.size):
            return False
        members = [candidate, *(m for m in self.members if not merit.covers(self._merit_of(m)))]
        members.sort(key=lambda member: self._merit_of(member).rank, reverse=True)
        if len(members) > MOST_MEMBERS:
            del members[_most_crowded([self._merit_of(member).rank[1:] for member in members])]
        self.members = members
        return candidate in members

    def remove(self, candidate: Candidate) -> None:
        self.members = [member for member in self.members if member is not candidate]


def _most_crowded(points: Sequence[Sequence[float]]) -> int:
    import numpy
    from pymoo.operators.survival.rank_and_crowding.metrics import calc_crowding_distance

    return int(calc_crowding_distance(-numpy.array(points)).argmin())


def hypervolume(points: Sequence[Sequence[float]], reference: Sequence[float]) -> float:
    """The room between `reference` and the points above it. Higher is better in every objective."""
    import numpy
    from pymoo.indicators.hv import HV

    return float(HV(ref_point=-numpy.array(reference, float))(-numpy.array(points, float)))
