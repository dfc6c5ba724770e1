"""Finding out in few evaluations that a candidate is no better than its parent."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from bt_harness.spec import Spec
from meta_harness.config import SearchConfig
from meta_harness.evaluation.coverage import EditedRegion, edited_region, spots_of
from meta_harness.evaluation.fitness import Scale
from meta_harness.evaluation.scores import Evaluation
from meta_harness.search.candidate import Candidate
from meta_harness.search.population import Population

FEWEST_TO_RACE = 3
"""With fewer cases than this, every candidate meets them all."""
PAID_BATCH = 4
"""Fewer cases at a time would save few tokens, and leave workers idle."""


class Race:
    """Chooses the batches of cases that a candidate meets, and drops it once it is unlikely to win.

    Call `next_cases` and `note` in turn, until there are no more cases.

    Args:
        rival: The evaluations that it must beat, one for each case.
        order: The cases that it must meet to finish, in a random order.
        telling: Some of those on which the rival is weak. It meets them first, and must gain on one.
        scale: How evaluations compare.
        stride: How many cases can run at once.
        losses: How many cases it may break before it has fixed one. With None it is never dropped.
        is_smaller: A tie would do.
        hearing: The random cases that it meets, once it has gained on one, before it may be dropped.
        news: A run whose visits have all the bits of any of these did something new, which ends the racing.
        is_paid: Cases cost tokens, so it is worth many small batches to save a few.
    """

    def __init__(
        self,
        rival: Sequence[Evaluation],
        order: Sequence[int],
        telling: Sequence[int],
        scale: Scale,
        stride: int = 1,
        losses: int | None = 2,
        is_smaller: bool = False,
        news: Sequence[int] = (),
        hearing: int = 2,
        is_paid: bool = False,
    ) -> None:
        self.order = order
        self.evaluations: dict[int, Evaluation] = {}
        self.estimate: list[float] | None = None
        """For a dropped candidate, by how much its mean objectives seem to differ from the rival's."""
        self._rival, self._scale, self._news, self._hearing = rival, scale, news, hearing
        self._stride, self._is_smaller = stride, is_smaller
        self._gains: dict[int, list[float]] = {}
        self._is_novel = False
        self._batches: Iterator[Sequence[int]] = iter([order])
        if losses is not None:
            is_out_of_one = is_paid and scale.highest == [1]
            rest = self._weakest_first() if is_out_of_one else self._at_random()
            self._batches = chain(self._until_a_gain(telling, losses), rest)

    def next_cases(self) -> list[int]:
        """The cases to meet next. There are none when it has finished or been dropped."""
        for batch in self._batches:
            if self.estimate is not None:
                break
            if fresh := [case for case in batch if case not in self.evaluations]:
                return fresh
        return []

    def note(self, cases: Sequence[int], evaluations: Sequence[Evaluation]) -> None:
        """Take the candidate's evaluations of the cases that `next_cases` gave."""
        for case, evaluation in zip(cases, evaluations, strict=True):
            self.evaluations[case] = evaluation
            self._gains[case] = self._scale.gain(evaluation.objectives, self._rival[case].objectives)
            if self._news and not self._is_novel:
                self._is_novel = any((evaluation.visits or 0) & bits == bits for bits in self._news)

    @property
    def first_gains(self) -> dict[int, float]:
        """Over the rival, in the first objective, on each case that was met."""
        return {case: gain[0] for case, gain in self._gains.items()}

    def drop(self, sample: Sequence[int] = ()) -> None:
        """End the race. The estimate goes by `sample`, or by all the cases that were met."""
        gains = [self._gains[case] for case in sample or self._gains]
        share = len(self.order) / len(self._rival) / (len(gains) or 1)
        self.estimate = [
            share * sum(gain[index] for gain in gains) for index in range(len(self._scale.labels))
        ]

    def _until_a_gain(self, telling: Sequence[int], losses: int) -> Iterator[Sequence[int]]:
        gains = self._gains.values()
        for count in _doubling(self._stride, len(telling)):
            yield telling[:count]
            if self._is_novel or any(max(gain) > 0 for gain in gains):
                return
            has_run_out = count == len(telling) and not self._is_smaller
            if has_run_out or sum(min(gain) < 0 for gain in gains) >= losses:
                self.drop()
                return

    def _at_random(self) -> Iterator[Sequence[int]]:
        for count in _doubling(max(self._hearing, self._stride), len(self.order))[:-1]:
            if self._is_novel:
                break
            yield self.order[:count]
            if not self._is_novel and not _may_win(self._gains, self.order[:count], len(self.order)):
                self.drop(self.order[:count])
                return
        yield self.order

    def _weakest_first(self) -> Iterator[Sequence[int]]:
        """Where scores end at 1, only the rival's weak cases hold gains. After those, each loss is final."""
        room = {case: 1 - self._scale.first(self._rival[case]) for case in self.order}
        weak = [case for case in self.order if room[case] > 0]
        perfect = [case for case in self.order if room[case] <= 0]
        step = max(self._stride, PAID_BATCH)
        for cases in (weak, perfect):
            for start in range(0, len(cases), step):
                met = cases[: start + step]
                yield met
                unmet = [case for case in self.order if case not in self._gains]
                most = sum(self.first_gains.values()) + sum(room[case] for case in unmet)
                is_beaten = most < 0 or (most == 0 and not self._is_smaller)
                if len(met) >= self._hearing and not is_beaten:
                    total = len(self._gains.keys() | cases)
                    is_beaten = not _may_win(self._gains, met, total)
                if unmet and is_beaten:
                    # The cases met are no random sample, so the rest are taken to be level.
                    self.estimate = [sum(self.first_gains.values()) / len(self._rival)]
                    return


def _doubling(first: int, total: int) -> list[int]:
    counts = []
    while first < total:
        counts.append(first)
        first *= 2
    return [*counts, total] if total else []


def _may_win(gains: Mapping[int, Sequence[float]], sample: Sequence[int], total: int) -> bool:
    """Whether, by a random sample, some objective may still end higher than the rival's, or all level."""
    hopes = []
    for index, known in enumerate(map(sum, zip(*gains.values(), strict=True))):
        drawn = [gains[case][index] for case in sample]
        mean = sum(drawn) / len(drawn)
        variance = sum((gain - mean) ** 2 for gain in drawn) / max(1, len(drawn) - 1)
        hopes.append(known + (total - len(gains)) * (mean + math.sqrt(variance / len(drawn)) / 2))
    return max(hopes) > 0 or min(hopes) == 0


class Screening:
    """A proposal's race against its parent on the training cases that its edit can have reached.

    Args:
        spec: What was proposed.
        parent: What it is an edit of.
        aimed: The cases that it is meant to fix.
        stride: How many cases can run at once.
        hearing: As for `Race`.
    """

    def __init__(
        self,
        population: Population,
        config: SearchConfig,
        rng: random.Random,
        spec: Spec,
        parent: Candidate,
        aimed: Sequence[int],
        stride: int,
        hearing: int,
    ) -> None:
        self._spec, self._parent, self._scale = spec, parent, population.scale
        self._change: EditedRegion | None = None
        self.control: int | None = None
        """A case that the edit cannot have reached. It is evaluated all the same, to test that reasoning."""
        count = len(population.cases)
        if count < FEWEST_TO_RACE:
            self.race = Race(parent.outcomes, range(count), (), self._scale, losses=None)
            return
        # One shuffle, entered at a random place, serves every race: shuffling costs more than most races do.
        start = rng.randrange(count)
        order = population.shuffled[start:] + population.shuffled[:start]
        if population.trusts_runs and config.skips_unreached:
            self._change = edited_region(parent.spec, parent.spots, spec)
        if self._change:
            reach = self._change.reach
            is_reached = [not e.objectives or e.visits is None or e.visits & reach for e in parent.outcomes]
            self.control = next((case for case in order if not is_reached[case]), None)
            order = [case for case in order if is_reached[case]]
        # Where each case is paid for, being new is no reason to meet them all.
        news = () if population.is_paid else population.archive.novelty.news_in(spots_of(spec))
        self.race = Race(
            parent.outcomes,
            order,
            _telling_cases(population, config, parent, order, aimed),
            self._scale,
            stride,
            max(config.losses, hearing // 2) if config.racing else None,
            population.may_replace_at_a_tie(spec, parent),
            news,
            hearing,
            population.is_paid,
        )

    def assumed(self, case: int) -> Evaluation:
        """The evaluation that the spec would have on a case that its edit cannot have reached."""
        evaluation = self._parent.outcomes[case]
        if self._change is None or evaluation.visits is None or evaluation.objectives is None:
            return evaluation
        visits = self._change.carried_over(evaluation.visits)
        objectives = self._scale.resized(evaluation.objectives, self._spec.size)
        if (visits, objectives) == (evaluation.visits, evaluation.objectives):
            return evaluation
        return evaluation._replace(visits=visits, objectives=objectives)


def _telling_cases(
    population: Population,
    config: SearchConfig,
    parent: Candidate,
    order: Sequence[int],
    aimed: Sequence[int],
) -> list[int]:
    aimed = [case for case in aimed if case in order]
    if aimed:
        enough = len(aimed) + 1
    else:
        enough = min(config.telling_cases, 2 + len(population.cases) // 4)
    weak = set(population.weak_cases(parent))
    telling = list(aimed)
    for case in order:
        if len(telling) == enough:
            return telling
        if case in weak and case not in aimed:
            telling.append(case)
    # Unless scores end at 1, or with several objectives, a case that went well can show a gain too.
    if not telling or population.scale.highest != [1]:
        telling += [case for case in order[: config.telling_cases] if case not in telling]
    return telling[:enough]
