"""Choosing among one proposer's kinds of edit, by how often each has helped."""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from meta_harness.evaluation.fitness import Fitness
    from meta_harness.search.candidate import Candidate


class Odds:
    def __init__(self) -> None:
        self._tries, self._wins = Counter[str](), Counter[str]()

    def draw(self, rng: random.Random, priors: Mapping[str, float], count: int) -> list[str]:
        """Some kinds, each as likely as its prior times its rate of success."""
        weights = [prior * (1 + self._wins[kind]) / (2 + self._tries[kind]) for kind, prior in priors.items()]
        return rng.choices(list(priors), weights, k=count)

    def has_tried(self, kind: str) -> bool:
        return kind in self._tries

    def learner(self, kind: str, parent: Candidate) -> Callable[[Fitness | None], None]:
        """For a proposal's `on_result`."""

        def learn(fitness: Fitness | None) -> None:
            self._tries[kind] += 1
            if fitness is not None and not parent.train.covers(fitness):
                self._wins[kind] += 1

        return learn
