"""What a spec's leaves achieve, whatever it scores. That leads a search across plateaus of the score."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from heapq import heappop, heappush
from itertools import combinations
from typing import Generic, TypeVar

from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import Node
from meta_harness.evaluation.coverage import Spot
from meta_harness.search.candidate import Candidate

MOST_PAIRED_ACTIONS = 12
CASES_LOOKED_AT = 32
MOST_PAIRED_FACTS = 100

T = TypeVar("T")


class Novelty:
    """Keeps a spec for each event: a leaf that succeeds or fails, or two actions that succeed in one run."""

    def __init__(self, room: int) -> None:
        self.holders: dict[Hashable, Candidate] = {}
        """The smallest spec that achieves each."""
        self._seen: Counter[Hashable] = Counter()
        self._room = room

    def add(self, candidate: Candidate) -> bool:
        """Note what a candidate achieves. Returns whether it is now the smallest to achieve any event."""
        runs = {evaluation.visits for evaluation in candidate.outcomes[:CASES_LOOKED_AT] if evaluation.visits}
        achieved = [
            event for event, bits in _possible(candidate.spots) if any(r & bits == bits for r in runs)
        ]
        holds = False
        for event in dict.fromkeys(achieved):
            holder = self.holders.get(event)
            if holder or len(self.holders) < self._room:
                self._seen[event] += 1
                if holder is None or candidate.size < holder.size:
                    self.holders[event], holds = candidate, True
        return holds

    def news_in(self, spots: Sequence[Spot]) -> list[int]:
        """For each event that would be new, the bits that a run's visits must all have."""
        if len(self.holders) >= self._room:
            return []
        return [bits for event, bits in _possible(spots) if event not in self.holders]

    def rare_holder(self, rng: random.Random) -> Candidate:
        """A holder, drawn the more often the fewer specs have achieved its event."""
        return self.holders[rng.choices(list(self._seen), [1 / count for count in self._seen.values()])[0]]


class Frontier(Generic[T]):
    """A queue of plans, in which the one that reached the newest facts comes first.

    First come those with a fact that none had before, then those with a new pair of facts, and then the rest,
    by how many had their rarest pair. Of equals, the one with the latest discovery is first, so that a new
    lead is followed up at once. One with the very facts of an earlier plan is left out.
    """

    def __init__(self) -> None:
        self._queue: list[tuple[int, int, int, T]] = []
        self._numbers: dict[Hashable, int] = {}
        self._pairs: Counter[tuple[int, int]] = Counter()
        self._reached: set[tuple[int, ...]] = set()

    def __bool__(self) -> bool:
        return bool(self._queue)

    def add(self, plan: T, facts: Sequence[Hashable]) -> None:
        known = len(self._numbers)
        numbers = tuple(sorted({self._numbers.setdefault(fact, len(self._numbers)) for fact in facts}))
        if numbers in self._reached:
            return
        self._reached.add(numbers)
        pairs = list(combinations(numbers[-MOST_PAIRED_FACTS:], 2))
        if len(self._numbers) > known:
            rank = -1  # A fact that was never seen comes before any pair.
        else:
            rank = min(map(self._pairs.__getitem__, pairs), default=0)
        self._pairs.update(pairs)
        heappush(self._queue, (rank, -max(numbers, default=0), len(self._reached), plan))

    def pop(self) -> T:
        return heappop(self._queue)[-1]


def _call_in(leaf: Node) -> Hashable:
    """Numbers and free text would make every call an event of its own."""
    words = [a.value.value for a in leaf.arguments if isinstance(a.value.value, str)]
    if leaf.kind == "action" and sum(map(len, words)) < 30:
        return leaf.name, *words
    return leaf.name


def _possible(spots: Sequence[Spot]) -> Iterator[tuple[Hashable, int]]:
    successes = []
    for spot in spots:
        node = spot.node
        if node.kind in ("action", "condition"):
            call = _call_in(node)
            yield (call, SUCCEEDED), spot.bit(SUCCEEDED)
            yield (call, FAILED), spot.bit(FAILED)
            if node.kind == "action":
                successes.append((call, spot.bit(SUCCEEDED)))
    for (first, bit), (second, other) in combinations(successes[:MOST_PAIRED_ACTIONS], 2):
        if first != second:
            yield (first, second), bit | other
