"""The specs that are kept as parents, and the choice among them."""

from __future__ import annotations

import random
from bisect import insort
from collections.abc import Hashable

from meta_harness.evaluation.fitness import Fitness, Scale
from meta_harness.search.candidate import Candidate
from meta_harness.search.front import Front
from meta_harness.search.novelty import Novelty

MOST_NICHES, FEWEST_NICHES = 200, 10
MOST_OUTCOMES = 500_000
"""Each kept spec holds an outcome for every case, so with many cases fewer are kept."""
SHARES = {"front": 15, "lean": 15, "ranked": 20, "species": 30, "feats": 15, "cases": 5}
"""Of the parents that come from each part of the archive."""


class Archive:
    """It keeps the smallest spec for each score and each feat, and the best for each size, each case and each
    species: the set of leaves that it uses.
    """

    def __init__(self, scale: Scale, cases: int, rng: random.Random) -> None:
        self._room = max(FEWEST_NICHES, min(MOST_NICHES, MOST_OUTCOMES // cases))
        self.front = Front(lambda candidate: candidate.train)
        self.feats = Novelty(self._room)
        self._scale, self._rng = scale, rng
        self._niches: dict[tuple[float, ...], Candidate] = {}
        self._filed_under: dict[Candidate, tuple[float, ...]] = {}
        self._ranked: list[Candidate] = []
        self._lean: list[Candidate] = []
        self._species: dict[frozenset[Hashable], Candidate] = {}
        self._winners: list[tuple[float, Candidate] | None] = [None] * cases

    def add(self, candidate: Candidate) -> bool:
        """Whether it is better than what was kept, in any of these ways."""
        rank, rival = candidate.train.rank, self._niches.get(candidate.train.rank)
        kept = candidate.size < rival.size if rival else self._has_room_for(candidate)
        if kept or (rival and candidate.size == rival.size):
            if rival:
                self._unfile(rival)
            self._niches[rank], self._filed_under[candidate] = candidate, rank
            insort(self._ranked, candidate, key=best_first)
            self.front.add(candidate)
            self._find_lean()
            if len(self._ranked) > self._room:
                self._evict()
        return any(
            [self.feats.add(candidate), self._note_species(candidate), self._note_wins(candidate), kept]
        )

    def holds(self, merit: Fitness) -> bool:
        return merit.rank in self._niches

    def remove(self, candidate: Candidate) -> None:
        if candidate in self._filed_under:
            self._unfile(candidate)
        self.front.remove(candidate)
        for other in self._ranked:
            self.front.add(other)
        self._find_lean()

    def parent(self, elite: bool) -> Candidate:
        """The less tried of two, so that a stale part of the archive gives way to the others."""
        shares = {"front": 1, "cases": 1} if elite else SHARES
        parts = self._rng.choices(list(shares), list(shares.values()), k=2)
        parent = min(map(self._drawn_from, parts), key=lambda candidate: candidate.tries)
        parent.tries += 1
        return parent

    def _drawn_from(self, part: str) -> Candidate:
        rng = self._rng
        if part == "feats" and self.feats.holders:
            return self.feats.rare_holder(rng)
        if part == "species":
            return min(rng.choices(list(self._species.values()), k=rng.choice((2, 8))), key=best_first)
        if part == "lean":
            return rng.choice(self._lean[: rng.choice((3, 8, None))])
        if part == "ranked":
            return rng.choice(self._ranked[: rng.choice((8, 24, None))])
        return rng.choice(self._case_winners() if part == "cases" else self.front.members)

    def _case_winners(self) -> list[Candidate]:
        return [winner[1] for winner in self._rng.choices(self._winners, k=4) if winner] or self.front.members

    def _find_lean(self) -> None:
        """Those that every better spec is larger than."""
        self._lean = self._ranked[:1]
        for candidate in self._ranked:
            if candidate.size < self._lean[-1].size:
                self._lean.append(candidate)

    def _has_room_for(self, candidate: Candidate) -> bool:
        return (
            len(self._ranked) < self._room
            or any(
                other not in self._lean and candidate.train.rank > other.train.rank
                for other in self._ranked[-20:]
            )
            or all(
                other.size > candidate.size or other.train.rank < candidate.train.rank for other in self._lean
            )
            or self.front.has_room_for(candidate.train, candidate.size)
        )

    def _evict(self) -> None:
        spared = {*self._lean, *self.front.members}
        worst = next((other for other in reversed(self._ranked) if other not in spared), self._ranked[-1])
        self._unfile(worst)

    def _unfile(self, candidate: Candidate) -> None:
        self._ranked.remove(candidate)
        del self._niches[self._filed_under.pop(candidate)]

    def _note_species(self, candidate: Candidate) -> bool:
        visits = -1 if candidate.visits is None else candidate.visits
        leaves = [spot.node for spot in candidate.spots if not spot.node.children and visits & spot.bits]
        species = frozenset(leaf.name or leaf.targets for leaf in leaves if leaf.kind != "check")
        rival = self._species.get(species)
        if rival and best_first(rival) < best_first(candidate):
            return False
        self._species[species] = candidate
        if len(self._species) > self._room:
            del self._species[max(self._species, key=lambda other: best_first(self._species[other]))]
        return species in self._species

    def _note_wins(self, candidate: Candidate) -> bool:
        sign, has_won = self._scale.signs[0], False
        for case, (outcome, winner) in enumerate(zip(candidate.outcomes, self._winners, strict=True)):
            if outcome.objectives is None:
                continue
            score = outcome.objectives[0] * sign
            if winner is None or score > winner[0]:
                self._winners[case], has_won = (score, candidate), True
            elif score == winner[0] and best_first(candidate) < best_first(winner[1]):
                self._winners[case] = score, candidate
        return has_won


def best_first(candidate: Candidate) -> tuple[float, ...]:
    return (*(-value for value in candidate.train.rank), candidate.size, candidate.id)
