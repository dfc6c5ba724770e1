"""The Pareto front: the specs that nothing else beats in every objective."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from operator import ge, sub
from typing import Generic, TypeVar

from meta_harness.evaluation.fitness import Fitness
from meta_harness.search.candidate import Candidate, Validated

Member = TypeVar("Member", bound=Candidate | Validated)
Vector = tuple[float, ...]
"""A spec's objectives, with higher being better."""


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
        smallest: dict[Vector, Member] = {}
        for spec in sorted(specs, key=lambda spec: spec.size):
            smallest.setdefault(self._fitness_of(spec).rank, spec)
        # A rank starts with the nearness to the limits, which comes before any objective.
        nearest = max((rank[0] for rank in smallest), default=0)
        by_objectives = {rank[1:]: spec for rank, spec in smallest.items() if rank[0] == nearest}
        points = _undominated(by_objectives)
        while len(points) > self._room:
            distances = _crowding_distances(points)
            del points[distances.index(min(distances))]
        self.members = [by_objectives[point] for point in points]

    def remove(self, id: int) -> None:
        self.members = [member for member in self.members if member.id != id]


def outdoes(fitness: Fitness, size: int, other: Fitness, other_size: int) -> bool:
    """Whether one spec leaves no place on a front for another."""
    return fitness.covers(other) and (size <= other_size or fitness.rank != other.rank)


def hypervolume(points: Sequence[Sequence[float]], reference: Sequence[float]) -> float:
    """The room between `reference` and the points above it. Higher is better in every objective."""
    corners = [tuple(map(sub, point, reference)) for point in points]
    return _volume([corner for corner in corners if min(corner) > 0])


def _volume(corners: Iterable[Vector]) -> float:
    """That of a union of boxes from the origin. Each box adds what the earlier ones do not cover."""
    corners = _undominated(corners)
    total = 0.0
    for index, corner in enumerate(corners):
        overlaps = [tuple(map(min, corner, earlier)) for earlier in corners[:index]]
        total += math.prod(corner) - _volume(overlaps)
    return total


def _undominated(points: Iterable[Vector]) -> list[Vector]:
    """The distinct points that no other one dominates, in falling order."""
    kept: list[Vector] = []
    # In this order, a point comes after all that dominate it.
    for point in sorted(points, reverse=True):
        if not any(all(map(ge, other, point)) for other in kept):
            kept.append(point)
    return kept


def _crowding_distances(points: Sequence[Vector]) -> list[float]:
    """NSGA-II's measure of the room around each point. It is infinite at the ends of each objective."""
    distances = [0.0] * len(points)
    for values in zip(*points, strict=True):
        span = max(values) - min(values)
        if not span:
            continue
        order = sorted(range(len(points)), key=values.__getitem__, reverse=True)
        distances[order[0]] = distances[order[-1]] = math.inf
        for above, index, below in zip(order, order[1:], order[2:], strict=False):
            gap_above = (values[above] - values[index]) / span
            gap_below = (values[index] - values[below]) / span
            distances[index] += gap_above + gap_below
    return [distance / len(points[0]) for distance in distances]
