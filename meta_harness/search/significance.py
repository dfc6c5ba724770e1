"""Telling a better spec from a lucky one."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from statistics import NormalDist
from typing import NamedTuple

from meta_harness.evaluation.fitness import Scale
from meta_harness.evaluation.scores import Evaluation
from meta_harness.search.candidate import Validated

AGREEING_REPEATS = 6
"""An evaluator is taken to be steady once this many repeated evaluations have all given the same scores."""
MOST_REPEATS = 8
LOOKS = 4
FEWEST_PAIRS, MOST_PAIRS = 4, 256
_Z = NormalDist().inv_cdf(0.975)

Repeat = Callable[[Validated, Sequence[int], int], Generator[None, None, list[Evaluation]]]
"""Evaluates a spec again on some of the cases that it was validated on, with the n-th sample of models."""


class Interval(NamedTuple):
    """A mean, with its 95% interval.

    Attributes:
        mean: The mean.
        low: The lower end of the interval.
        high: The upper end.
    """

    mean: float
    low: float
    high: float


def mean_interval(scores: Sequence[float], repeats: float = 1) -> Interval:
    """The interval of a mean score. Where each distinct case stands `repeats` times, fewer of them count."""
    mean, count = math.fsum(scores) / len(scores), len(scores) / repeats
    if not set(scores) <= {0, 1}:
        _, low, high = _student(scores, count)
        # Scores that all lie from 0 to 1 are taken for shares, such as F1, which cannot leave that range.
        if all(0 <= score <= 1 for score in scores):
            low, high = max(0, low), min(1, high)
        return Interval(mean, low, high)
    # Wilson's interval, which stays honest near 0 and 1.
    center = (mean * count + _Z**2 / 2) / (count + _Z**2)
    reach = _Z * math.sqrt(count * mean * (1 - mean) + _Z**2 / 4) / (count + _Z**2)
    return Interval(mean, max(0, min(mean, center - reach)), min(1, max(mean, center + reach)))


def paired_interval(gains: Sequence[float], repeats: float = 1) -> Interval:
    """The interval of the mean difference between two specs that met the same cases."""
    mean, count = math.fsum(gains) / len(gains), len(gains) / repeats
    if not set(gains) <= {-1, 0, 1}:
        return _student(gains, count)
    # Bonett and Price's interval for paired proportions: one more win and one more loss.
    wins, losses = ((gains.count(sign) / repeats + 1) / (count + 2) for sign in (1, -1))
    reach = _Z * math.sqrt((wins + losses - (wins - losses) ** 2) / (count + 2))
    return Interval(mean, max(-1, min(mean, wins - losses - reach)), min(1, max(mean, wins - losses + reach)))


def _student(values: Sequence[float], count: float) -> Interval:
    from scipy.special import stdtrit

    mean = math.fsum(values) / len(values)
    if count >= 2:
        variance = sum((value - mean) ** 2 for value in values) / (len(values) - 1)
    else:
        variance = mean**2  # One case shows no spread, so it is taken to be as large as the value.
    reach = float(stdtrit(max(1, count - 1), 0.975)) * math.sqrt(variance / count)
    return Interval(mean, mean - reach, mean + reach)


def evidence(gains: Sequence[float]) -> float:
    """About a standard normal when each gain is as likely to be a loss, whatever their sizes."""
    return sum(gains) / (math.hypot(*gains) or 1)


def paired_gains(scale: Scale, new: Sequence[Evaluation], old: Sequence[Evaluation]) -> list[list[float]]:
    """For each compared objective, by how much one spec is better than another on each case."""
    gains = [scale.gain(a.objectives, b.objectives) for a, b in zip(new, old, strict=True)]
    return [[gain[index] for gain in gains] for index in scale.compared]


def _is_always_beyond_the_limits(spec: Validated) -> bool:
    """Whether it broke a limit on each of so many cases that luck does not explain it."""
    scale = spec.fitness.scale
    excesses = [scale.excess(scale.oriented(each.objectives)) for each in spec.evaluations]
    return len(excesses) >= AGREEING_REPEATS and min(excesses) > 0


class Duel(NamedTuple):
    """Whether the challenger won, and both specs with the fitness that they should have from now on."""

    has_won: bool
    challenger: Validated
    best: Validated


class NoiseTest:
    """Finds out whether repeats give other scores. If they do, a promotion must win a paired test.

    `false_promotions` is the chance that luck alone wins any of the duels against one best spec.
    """

    def __init__(self, false_promotions: float) -> None:
        self.is_noisy = False
        self._false_promotions = false_promotions
        self._agreeing = self._samples = self._duels = 0

    def most_evaluations(self, cases: int) -> int:
        """What confirming one spec may take, if the evaluator is steady."""
        is_proven = self._agreeing >= AGREEING_REPEATS and not self.is_noisy
        repeats = min(MOST_REPEATS, cases)
        if not is_proven:
            repeats += AGREEING_REPEATS - 1
        return repeats

    def confirm(self, challenger: Validated, best: Validated, repeat: Repeat) -> Generator[None, None, Duel]:
        """Whether a challenger that looks better than the best spec, or as good, really is."""
        if not self.is_noisy:
            self.is_noisy = not (yield from self._repeats_agree(challenger, best, repeat))
        if self.is_noisy and challenger.fitness.dominates(best.fitness):
            return (yield from self._duel(challenger, best, repeat))
        return Duel(not self.is_noisy, challenger, best)

    def _repeats_agree(
        self, challenger: Validated, best: Validated, repeat: Repeat
    ) -> Generator[None, None, bool]:
        pairs = enumerate(zip(challenger.evaluations, best.evaluations, strict=True))
        decisive = [case for case, (new, old) in pairs if new.objectives != old.objectives]
        decisive = decisive or list(range(len(best.evaluations)))
        cases, sides = decisive[:: len(decisive) // MOST_REPEATS + 1], [challenger, best]
        while True:
            self._samples += 1
            again = yield from repeat(sides[0], cases, self._samples)
            before = [sides[0].evaluations[case].objectives for case in cases]
            if [each.objectives for each in again] != before:
                return False
            self._agreeing += len(cases)
            if self._agreeing >= AGREEING_REPEATS:
                return True
            sides.reverse()

    def _duel(self, challenger: Validated, best: Validated, repeat: Repeat) -> Generator[None, None, Duel]:
        """Both meet the same cases and samples afresh, for as long as the challenger looks like winning."""
        self._duels += 1
        scale, cases = best.fitness.scale, range(len(best.evaluations))
        # The shares of all duels add up to one; a duel looks at its evidence several times.
        chance = self._false_promotions / (self._duels * (self._duels + 1)) / LOOKS / len(scale.compared)
        needed, most = -NormalDist().inv_cdf(chance), max(MOST_PAIRS, 2 * len(cases))
        # A spec that is far over a limit on tokens is also the dearest to repeat.
        is_ruled_out = challenger.fitness.rank[0] == 0 and _is_always_beyond_the_limits(best)
        new: list[Evaluation] = []
        old: list[Evaluation] = []
        while True:
            for _ in range(math.ceil(max(FEWEST_PAIRS, len(new)) / len(cases))):
                self._samples += 1
                new += yield from repeat(challenger, cases, self._samples)
                if is_ruled_out:
                    old += best.evaluations
                else:
                    old += yield from repeat(best, cases, self._samples)
            mine, theirs = scale.fitness(new), scale.fitness(old)
            found = max(map(evidence, paired_gains(scale, new, old)))
            is_ahead = mine.dominates(theirs)
            has_won = is_ahead and (found >= needed or mine.rank[0] == 0 > theirs.rank[0])
            is_hopeless = not is_ahead or len(new) >= most or found < needed * math.sqrt(len(new) / most)
            if has_won or is_hopeless:
                break
        if has_won:
            self._duels = 0
        # The scores that made them stand out were partly luck; these are not.
        if has_won or len(old) > 2 * len(cases):
            best = replace(best, fitness=theirs)
        return Duel(has_won, replace(challenger, fitness=mine), best)
