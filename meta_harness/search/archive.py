"""The specs that are kept as parents."""

from __future__ import annotations

from bisect import insort
from collections.abc import Hashable

from meta_harness.config import SearchConfig
from meta_harness.evaluation.fitness import Fitness
from meta_harness.search.candidate import Candidate, best_first
from meta_harness.search.front import Front, outdoes
from meta_harness.search.novelty import Novelty

FEWEST_NICHES = 10
MOST_EVALUATIONS = 500_000
"""Each kept spec holds an evaluation for every case, so with many cases fewer are kept."""


class Archive:
    """Keeps specs that are good in different ways, judged on the training cases.

    Attributes:
        front: The best trade-offs.
        ranked: The smallest spec for each score, best first.
        lean: Those of them that every better spec is larger than.
        species: The best spec for each set of leaves.
        winners: The best spec on each case, with its score there.
        novelty: The smallest spec for each thing that a leaf has been seen to do.
    """

    def __init__(self, cases: int, config: SearchConfig) -> None:
        self._room = max(FEWEST_NICHES, min(config.niches, MOST_EVALUATIONS // cases))
        self.front = Front[Candidate](lambda candidate: candidate.train, min(config.front_size, self._room))
        self.novelty = Novelty(min(self._room, config.novelties))
        self.ranked: list[Candidate] = []
        self.lean: list[Candidate] = []
        self.species: dict[frozenset[Hashable], Candidate] = {}
        self.winners: list[tuple[float, Candidate] | None] = [None] * cases
        self._niches: dict[tuple[float, ...], Candidate] = {}

    def add(self, candidate: Candidate) -> bool:
        """File a candidate. Returns whether it is better than what was kept, in any of these ways."""
        rival = self._niches.get(candidate.train.rank)
        has_a_niche = candidate.size < rival.size if rival else self._has_room_for(candidate)
        # One that is only as good takes over too, so that the search drifts across plateaus.
        if has_a_niche or (rival and candidate.size == rival.size):
            self._file(candidate, rival)
        gains = [self.novelty.add(candidate), self._note_species(candidate), self._note_wins(candidate)]
        return has_a_niche or any(gains)

    def holds(self, fitness: Fitness) -> bool:
        """Whether a spec with these scores is kept."""
        return fitness.rank in self._niches

    def remove(self, id: int) -> None:
        """Forget a spec's score, which has proved wrong."""
        self._unfile(id)
        self.front.refill(self.ranked)
        self._find_lean()

    def _file(self, candidate: Candidate, rival: Candidate | None) -> None:
        if rival:
            self.ranked.remove(rival)
        self._niches[candidate.train.rank] = candidate
        insort(self.ranked, candidate, key=best_first)
        self.front.add(candidate)
        self._find_lean()
        if len(self.ranked) > self._room:
            spared = {*self.lean, *self.front.members}
            self._unfile(next((c for c in reversed(self.ranked) if c not in spared), self.ranked[-1]).id)

    def _unfile(self, id: int) -> None:
        self.ranked = [candidate for candidate in self.ranked if candidate.id != id]
        self._niches = {rank: candidate for rank, candidate in self._niches.items() if candidate.id != id}

    def _find_lean(self) -> None:
        self.lean = self.ranked[:1]
        for candidate in self.ranked:
            if candidate.size < self.lean[-1].size:
                self.lean.append(candidate)

    def _has_room_for(self, candidate: Candidate) -> bool:
        train, size = candidate.train, candidate.size
        if len(self.ranked) < self._room:
            return True
        if any(other not in self.lean and train.rank > other.train.rank for other in self.ranked[-20:]):
            return True
        if all(other.size > size or other.train.rank < train.rank for other in self.lean):
            return True
        return not any(outdoes(other.train, other.size, train, size) for other in self.front.members)

    def _note_species(self, candidate: Candidate) -> bool:
        visits = -1 if candidate.visits is None else candidate.visits
        leaves = [spot.node for spot in candidate.spots if not spot.node.children and visits & spot.bits]
        species = frozenset(leaf.name or leaf.targets for leaf in leaves if leaf.kind != "check")
        rival = self.species.get(species)
        if rival and best_first(rival) < best_first(candidate):
            return False
        self.species[species] = candidate
        if len(self.species) > self._room:
            del self.species[max(self.species, key=lambda other: best_first(self.species[other]))]
        return species in self.species

    def _note_wins(self, candidate: Candidate) -> bool:
        sign, has_won = candidate.train.scale.signs[0], False
        is_fitter: dict[Candidate, bool] = {}
        for case, (evaluation, winner) in enumerate(zip(candidate.outcomes, self.winners, strict=True)):
            if evaluation.objectives is None:
                continue
            score = evaluation.objectives[0] * sign
            if winner is None or score > winner[0]:
                self.winners[case], has_won = (score, candidate), True
            elif score == winner[0]:
                if winner[1] not in is_fitter:
                    is_fitter[winner[1]] = best_first(candidate) < best_first(winner[1])
                if is_fitter[winner[1]]:
                    self.winners[case] = score, candidate
        return has_won
