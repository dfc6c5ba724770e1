"""The specs that are kept as parents, and the choice among them."""

from __future__ import annotations

import random
from bisect import insort
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from meta_harness.candidates import Candidate
from meta_harness.coverage import Spot
from meta_harness.selection.front import Front
from meta_harness.selection.merit import Merit, Scale

MOST_NICHES = 200
MOST_FEATS = 200
SHARES = {"front": 20, "lean": 25, "ranked": 35, "feats": 10, "cases": 10}
"""Of the parents that come from each part of the archive."""
RIVALS = 2
FRESH = 0
TOPS = (8, 24, MOST_NICHES)
PAIRS = 1
SK = (2, 8)
SIZE_POWER = 1


class Archive:
    """It keeps the smallest spec for each score, the best for each size and for each case, and the smallest
    that achieves each feat: a leaf that runs, succeeds or fails. Feats lead across plateaus of the score.
    """

    def __init__(self, scale: Scale, cases: int, rng: random.Random) -> None:
        self.front = Front(lambda candidate: candidate.train)
        self._scale, self._rng = scale, rng
        self._niches: dict[tuple[float, ...], Candidate] = {}
        self._ranked: list[Candidate] = []
        self._lean: list[Candidate] = []
        self._feats: dict[Hashable, Candidate] = {}
        self._species: dict[frozenset[Hashable], Candidate] = {}
        self._seen: Counter[Hashable] = Counter()
        self._winners: list[tuple[float, Candidate] | None] = [None] * cases

    def add(self, candidate: Candidate) -> bool:
        """Whether it is better than what was kept, in any of these ways."""
        rank, rival = candidate.train.rank, self._niches.get(candidate.train.rank)
        kept = rival is None or candidate.size < rival.size
        if kept or (rival and candidate.size == rival.size):
            if rival:
                self._ranked.remove(rival)
            self._niches[rank] = candidate
            insort(self._ranked, candidate, key=best_first)
            self.front.add(candidate)
            self._find_lean()
            if len(self._ranked) > MOST_NICHES:
                kept = self._evict() is not candidate and kept
        return any([self._note_feats(candidate), self._note_wins(candidate), kept])

    def holds(self, merit: Merit) -> bool:
        return merit.rank in self._niches

    def remove(self, candidate: Candidate) -> None:
        self._niches = {rank: other for rank, other in self._niches.items() if other is not candidate}
        self._ranked = [other for other in self._ranked if other is not candidate]
        self.front.remove(candidate)
        for other in self._ranked:
            self.front.add(other)
        self._find_lean()

    def news_in(self, spots: Sequence[Spot]) -> list[int]:
        """For each feat that would be new, the bits that a run's visits must all have."""
        if len(self._feats) >= MOST_FEATS:
            return []
        return [bits for feat, bits in _feats_in(spots) if feat not in self._feats]

    def parent(self, elite: bool) -> Candidate:
        rng = self._rng
        parts = (
            rng.choices(("front", "cases"), k=2)
            if elite
            else rng.choices(list(SHARES), list(SHARES.values()), k=RIVALS)
        )
        parent = min(map(self._drawn_from, parts), key=lambda c: (c.tries + FRESH) * c.size**SIZE_POWER)
        parent.tries += 1
        return parent

    def _drawn_from(self, part: str) -> Candidate:
        rng = self._rng
        if part == "feats" and self._feats:
            return rng.choices(list(self._feats.values()), [1 / self._seen[feat] for feat in self._feats])[0]
        if part == "species" and self._species:
            return min(rng.choices(list(self._species.values()), k=rng.choice(SK)), key=best_first)
        if part == "lean":
            return rng.choice(self._lean[: rng.choice((3, 8, MOST_NICHES))])
        if part == "ranked":
            return rng.choice(self._ranked[: rng.choice(TOPS)])
        return rng.choice(self._case_winners() if part == "cases" else self.front.members)

    def _case_winners(self) -> list[Candidate]:
        return [winner[1] for winner in self._rng.choices(self._winners, k=4) if winner] or self.front.members

    def _find_lean(self) -> None:
        """Those that every better spec is larger than."""
        self._lean = self._ranked[:1]
        for candidate in self._ranked:
            if candidate.size < self._lean[-1].size:
                self._lean.append(candidate)

    def _evict(self) -> Candidate:
        spared = {*self._lean, *self.front.members}
        worst = next((other for other in reversed(self._ranked) if other not in spared), self._ranked[-1])
        self._ranked.remove(worst)
        self._niches = {rank: other for rank, other in self._niches.items() if other is not worst}
        return worst

    def _note_feats(self, candidate: Candidate) -> bool:
        runs = list(dict.fromkeys(outcome.visits for outcome in candidate.outcomes[:32] if outcome.visits))
        feats = dict.fromkeys(
            feat for feat, bits in _feats_in(candidate.spots) if any(run & bits == bits for run in runs)
        )
        species = frozenset(
            s.node.name or s.node.targets
            for s in candidate.spots
            if not s.node.children and s.node.kind != "check" and (candidate.visits or -1) & s.bits
        )
        rival = self._species.get(species)
        is_new = "species" in SHARES and (
            best_first(candidate) < best_first(rival) if rival else len(self._species) < MOST_NICHES
        )
        if is_new:
            self._species[species] = candidate
        for feat in feats:
            holder = self._feats.get(feat)
            if holder or len(self._feats) < MOST_FEATS:
                self._seen[feat] += 1
                if holder is None or candidate.size < holder.size:
                    self._feats[feat], is_new = candidate, True
        return is_new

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


def _feats_in(spots: Sequence[Spot]) -> Iterator[tuple[Hashable, int]]:
    successes = []
    for spot in spots:
        node = spot.node
        if node.kind in ("action", "condition"):
            # Numbers and free text would make every call a feat of its own.
            words = [a.value.value for a in node.arguments if isinstance(a.value.value, str)]
            call = (node.name, *words) if node.kind == "action" and sum(map(len, words)) < 30 else node.name
            yield (call, SUCCEEDED), spot.bit(SUCCEEDED)
            yield (call, FAILED), spot.bit(FAILED)
            if node.kind == "action" and PAIRS:
                successes.append((call, spot.bit(SUCCEEDED)))
    for (first, bit), (second, other) in combinations(successes[:12], 2):
        if first != second:
            yield (first, second), bit | other
