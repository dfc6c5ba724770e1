"""Telling a better spec from a lucky one."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from meta_harness.evaluation.fitness import Scale
from meta_harness.evaluation.scores import Evaluation
from meta_harness.search.candidate import Candidate

AGREEING_REPEATS = 6
"""An evaluator is taken to be steady once this many repeated evaluations have all given the same scores."""
MOST_REPEATS = 8
FALSE_PROMOTIONS = 0.05
"""The chance that luck alone wins any of the duels against one best spec."""
LOOKS = 4
FEWEST_PAIRS, MOST_PAIRS = 4, 256

Repeat = Callable[[Candidate, Sequence[int], int], list[Evaluation]]
"""Evaluates a candidate on some of the checking cases. The last argument numbers the samples of models."""


class Referee:
    def __init__(self, scale: Scale, repeat: Repeat) -> None:
        self.is_noisy = False
        self._scale, self._repeat = scale, repeat
        self._agreeing = self._samples = self._duels = 0

    @property
    def is_proven_steady(self) -> bool:
        return self._agreeing >= AGREEING_REPEATS and not self.is_noisy

    def confirms(self, challenger: Candidate, best: Candidate) -> bool:
        """Whether a challenger that looks better than the best spec, or as good, really is."""
        self.is_noisy = self.is_noisy or not self._repeats_agree(challenger, best)
        if not self.is_noisy:
            return True
        return challenger.standing.dominates(best.standing) and self._wins_duel(challenger, best)

    def _repeats_agree(self, challenger: Candidate, best: Candidate) -> bool:
        pairs = enumerate(zip(challenger.checked_outcomes, best.checked_outcomes, strict=True))
        decisive = [case for case, (new, old) in pairs if new.objectives != old.objectives]
        decisive = decisive or list(range(len(best.checked_outcomes)))
        cases, sides = decisive[:: len(decisive) // MOST_REPEATS + 1], [challenger, best]
        while True:
            self._samples += 1
            again = self._repeat(sides[0], cases, self._samples)
            before = [sides[0].checked_outcomes[case] for case in cases]
            if [outcome.objectives for outcome in again] != [outcome.objectives for outcome in before]:
                return False
            self._agreeing += len(cases)
            if self._agreeing >= AGREEING_REPEATS:
                return True
            sides.reverse()

    def _wins_duel(self, challenger: Candidate, best: Candidate) -> bool:
        """Both meet the same cases and samples afresh, for as long as the challenger looks like winning."""
        from statistics import NormalDist

        self._duels += 1
        scale, cases = self._scale, range(len(best.checked_outcomes))
        # The shares of all duels add up to one; a duel looks at its evidence several times.
        chance = FALSE_PROMOTIONS / (self._duels * (self._duels + 1)) / LOOKS / len(scale.compared)
        needed, most = -NormalDist().inv_cdf(chance), max(MOST_PAIRS, 2 * len(cases))
        new: list[Evaluation] = []
        old: list[Evaluation] = []
        while True:
            for _ in range(math.ceil(max(FEWEST_PAIRS, len(new)) / len(cases))):
                self._samples += 1
                new += self._repeat(challenger, cases, self._samples)
                old += self._repeat(best, cases, self._samples)
            mine, theirs = scale.fitness(new), scale.fitness(old)
            gains = [scale.gain(a.objectives, b.objectives) for a, b in zip(new, old, strict=True)]
            columns = list(zip(*gains, strict=True))
            evidence = max(_evidence(columns[index]) for index in scale.compared)
            is_ahead = mine.dominates(theirs)
            has_won = is_ahead and (evidence >= needed or mine.rank[0] == 0 > theirs.rank[0])
            hopeless = not is_ahead or len(new) >= most or evidence < needed * math.sqrt(len(new) / most)
            if has_won or hopeless:
                break
        # The scores that made them stand out were partly luck; these are not.
        challenger.checked = mine
        if has_won or len(old) > len(best.checked_outcomes) * 2:
            best.checked = theirs
        if has_won:
            self._duels = 0
        return has_won


def _evidence(gains: Sequence[float]) -> float:
    """About a standard normal when each gain is as likely to be a loss, whatever their sizes."""
    return sum(gains) / (math.sqrt(sum(gain * gain for gain in gains)) or 1)
