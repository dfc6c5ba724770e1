"""Policies for choosing the spec that the next edit starts from."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Mapping
from typing import Protocol

from meta_harness.search.archive import Archive
from meta_harness.search.candidate import Candidate, best_first
from meta_harness.search.population import Population

SHARES = {"front": 15, "lean": 15, "ranked": 20, "species": 30, "novelty": 15, "cases": 5}
"""Of the parents that come from each part of the archive."""
_ELITE_SHARES = {"front": 1, "cases": 1}
_TURNS_OF_THE_BEST = 0.3


class ParentSelector(Protocol):
    """Give a function that makes one as `SearchConfig(parents=…)`."""

    def choose(self, population: Population, rng: random.Random, elite: bool) -> Candidate:
        """A parent. An `elite` one is for a costly proposer, and is best overall or on some cases."""


class NicheParents:
    """Draws two specs from the archive and takes the less tried, so that a stale line gives way to others."""

    def __init__(self, shares: Mapping[str, float] = SHARES) -> None:
        self._shares = shares
        self._tries: Counter[int] = Counter()

    def choose(self, population: Population, rng: random.Random, elite: bool) -> Candidate:
        # The front may hold a lucky or overfitted spec, so the validated one gets turns of its own.
        if population.best not in population.front and rng.random() < _TURNS_OF_THE_BEST:
            return population.best
        shares = _ELITE_SHARES if elite else self._shares
        parts = rng.choices(list(shares), list(shares.values()), k=2)
        drawn = [_drawn_from(population.archive, part, rng) for part in parts]
        parent = min(drawn, key=lambda candidate: self._tries[candidate.id])
        self._tries[parent.id] += 1
        return parent


class LeaderParents:
    """Takes only validated specs. A few sampled cases cannot tell which others are worth tokens."""

    def choose(self, population: Population, rng: random.Random, elite: bool) -> Candidate:
        front = population.front
        return rng.choice([population.best, population.best_asking, front[0], rng.choice(front)])


def _drawn_from(archive: Archive, part: str, rng: random.Random) -> Candidate:
    if part == "novelty" and archive.novelty.holders:
        return archive.novelty.rare_holder(rng)
    if part == "species":
        return min(rng.choices(list(archive.species.values()), k=rng.choice((2, 8))), key=best_first)
    if part == "lean":
        return rng.choice(archive.lean[: rng.choice((3, 8, None))])
    if part == "ranked":
        return rng.choice(archive.ranked[: rng.choice((8, 24, None))])
    if part == "cases" and (winners := [each[1] for each in rng.choices(archive.winners, k=4) if each]):
        return rng.choice(winners)
    return rng.choice(archive.front.members)
