"""The specs that are kept as parents, and the choice among them."""

from __future__ import annotations

import random
from bisect import insort
from collections.abc import Hashable, Iterator, Sequence

from bt_harness.runtime.fusion import FAILED, STARTED, SUCCEEDED
from meta_harness.candidates import Candidate
from meta_harness.coverage import Spot
from meta_harness.selection.front import Front
from meta_harness.selection.merit import Merit, Scale

MOST_NICHES = 200
MOST_FEATS = 200
SHARES = {"front": 20, "lean": 25, "ranked": 35, "feats": 10, "cases": 10}
"""Of the parents that come from each part of the archive."""
RIVALS = 2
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

    def news_in(self, spots: Sequence[Spot]) -> int:
        """The bits of the visits that would be new feats."""
        if len(self._feats) >= MOST_FEATS:
            return 0
        return sum(bit for feat, bit in _feats_in(spots) if feat not in self._feats)

    def parent(self, elite: bool) -> Candidate:
        rng = self._rng
        (part,) = (
            rng.choices(("front", "cases")) if elite else rng.choices(list(SHARES), list(SHARES.values()))
        )
        if part == "lean":
            pool = self._lean[: rng.choice((3, 8, MOST_NICHES))]
        elif part == "ranked":
            pool = self._ranked[: rng.choice((8, 24, MOST_NICHES))]
        elif part == "feats":
            pool = list(self._feats.values())
        else:
            pool = self._case_winners() if part == "cases" else self.front.members
        rivals = rng.choices(pool or self._ranked, k=RIVALS)
        parent = min(rivals, key=lambda candidate: candidate.tries * candidate.size**SIZE_POWER)
        parent.tries += 1
        return parent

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
        visits, is_new = candidate.visits, False
        for feat, bit in _feats_in(candidate.spots) if visits else ():
            holder = self._feats.get(feat)
            if not (visits or 0) & bit or (holder is None and len(self._feats) >= MOST_FEATS):
                continue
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
    for spot in spots:
        node = spot.node
        if node.kind in ("action", "condition"):
            # Numbers and free text would make every call a feat of its own.
            words = [a.value.value for a in node.arguments if isinstance(a.value.value, str)]
            call = (node.name, *words) if node.kind == "action" and sum(map(len, words)) < 30 else node.name
            for event in (STARTED, SUCCEEDED, FAILED):
                yield (call, event), spot.bit(event)
