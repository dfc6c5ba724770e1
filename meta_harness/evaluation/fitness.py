"""How evaluations add up, and how two specs compare."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from operator import mul, sub
from typing import Any

from bt_harness.errors import ConfigurationError, SearchError
from bt_harness.spec.messages import suggest
from meta_harness.evaluation.scores import Evaluation

Limits = Mapping[str, float | tuple[float | None, float | None]]
MEASURED = ("tokens", "usd", "size")
"""The search measures these itself when `minimize` or `limits` names one that the evaluator does not give."""

_A_HAIR = 1e-9


def dominates_objectives(a: Sequence[float], b: Sequence[float]) -> bool:
    """Compare two lists of objectives, in all of which higher is better.

    Args:
        a: The objectives of one spec.
        b: Those of another, in the same order.

    Returns:
        Whether `a` is at least as high in each, and higher in one. False if they are empty, differ in length,
            or hold NaN.
    """
    if len(a) != len(b):
        return False
    pairs = list(zip(a, b, strict=True))
    return all(x >= y for x, y in pairs) and any(x > y for x, y in pairs)


class Objectives(list[float]):
    """Scores in the evaluator's order, which can also be read by name."""

    def __init__(self, values: Sequence[float] = (), labels: Sequence[str] = ()) -> None:
        super().__init__(values)
        self.labels = tuple(labels)

    def __getitem__(self, key: Any) -> Any:
        return dict(self.items())[key] if isinstance(key, str) else super().__getitem__(key)

    def keys(self) -> tuple[str, ...]:
        return self.labels

    def values(self) -> list[float]:
        return list(self)

    def items(self) -> Iterator[tuple[str, float]]:
        return zip(self.labels, self, strict=True)

    def __str__(self) -> str:
        return ", ".join(f"{label} {value:.4g}" for label, value in self.items())


class Scale:
    """The objectives of one search: their names, directions and limits, and the worst seen of each."""

    def __init__(
        self,
        first: Evaluation,
        names: Sequence[str] | None = None,
        minimize: Sequence[str] = (),
        limits: Limits | None = None,
        failed_score: float | None = None,
    ) -> None:
        count = len(first.objectives or ())
        limits = limits or {}
        self._given = first.labels
        labels = names or first.labels or [f"objective {index + 1}" for index in range(count)]
        if len(labels) != count:
            raise ConfigurationError(
                f"there are {len(labels)} labels for the evaluator's {count} objective(s)"
            )
        self._count = count
        self._measured = [name for name in MEASURED if name in (*minimize, *limits) and name not in labels]
        self.labels = (*labels, *self._measured)
        for name in (*minimize, *limits):
            if name not in self.labels:
                advice = suggest(str(name), self.labels, f"the evaluator gives {', '.join(labels)}")
                raise ConfigurationError(f"there is no objective named {name!r}; {advice}")
        self._bounds = {
            index: _bounds(name, limits[name], is_floor=index == 0 and name not in minimize)
            for index, name in enumerate(self.labels)
            if name in limits
        }
        capped = [self.labels[index] for index, (low, _) in self._bounds.items() if low == -math.inf]
        self.signs = tuple(-1 if name in minimize or name in capped else 1 for name in self.labels)
        everything = range(len(self.labels))
        self.compared = [index for index in everything if index not in self._bounds] or list(everything)
        self._failed_score = failed_score
        # Higher is better in these. A failure starts at zero, so that it counts as a wrong answer does.
        self.worst = [0.0] * len(self.labels)
        self.highest = [-math.inf] * len(self.labels)

    def conformed(self, evaluation: Evaluation, size: int) -> Evaluation:
        """The evaluation with its objectives in this scale's order, or marked as malformed."""
        values, given = evaluation.objectives, evaluation.labels
        if values is None:
            return evaluation
        is_as_before = given == self._given and len(values) == self._count
        if is_as_before and given == self.labels:
            return evaluation
        if not is_as_before:
            named = dict(zip(given, values, strict=False))
            if not self._given or named.keys() != set(self._given):
                now = ", ".join(named) or len(values)
                before = ", ".join(self._given) or self._count
                error = f"the evaluator changed its objectives: it gave {now}, and before {before}"
                return evaluation._replace(objectives=None, malformed=True, error=error)
            values = tuple(named[label] for label in self._given)
        spent = {"tokens": evaluation.tokens, "usd": evaluation.usd, "size": size}
        for name in self._measured:
            if (amount := spent[name]) is None:
                raise ConfigurationError(
                    f"{name} cannot be compared: the model reports no usage, or has no known price"
                )
            values += (float(amount),)
        return evaluation._replace(objectives=values, labels=self.labels)

    def first(self, evaluation: Evaluation) -> float:
        """A case's first objective, with higher being better."""
        return self.oriented(evaluation.objectives)[0]

    def resized(self, values: tuple[float, ...], size: int) -> tuple[float, ...]:
        """The objectives that a case would have under a spec of another size that runs the same way."""
        return (*values[:-1], float(size)) if "size" in self._measured else values

    def oriented(self, objectives: Sequence[float] | None, margin: float = _A_HAIR) -> Sequence[float]:
        """A case's objectives, with higher being better."""
        if objectives is None:
            return self._failure(margin)
        return tuple(map(mul, objectives, self.signs))

    def gain(
        self, new: Sequence[float] | None, old: Sequence[float] | None, margin: float = _A_HAIR
    ) -> list[float]:
        """By how much one case's objectives are better than another's."""
        return list(map(sub, self.oriented(new, margin), self.oriented(old, margin)))

    def fitness(self, evaluations: Sequence[Evaluation]) -> Fitness:
        """The mean of conformed evaluations. It also takes note of the worst and highest scores."""
        real = [evaluation.objectives for evaluation in evaluations if evaluation.objectives]
        sums = [0.0] * len(self.labels)
        for index, column in enumerate(zip(*real, strict=True)):
            sign = self.signs[index]
            low, high = sorted((sign * min(column), sign * max(column)))
            self.worst[index] = min(self.worst[index], low)
            self.highest[index] = max(self.highest[index], high)
            sums[index] = sign * math.fsum(column)
        count = len(evaluations)
        fitness = Fitness(self, [total / count for total in sums], failed=1 - len(real) / count)
        if shown := [evaluation.reported for evaluation in evaluations if evaluation.reported is not None]:
            fitness.reported = math.fsum(shown) / len(shown)
        return fitness

    def stored(self, score: float, objectives: Sequence[float]) -> Fitness:
        """The fitness that had this `score` and these `objectives` in an earlier process."""
        fitness = Fitness(self, list(map(mul, objectives, self.signs)))
        if score != objectives[0]:
            fitness.reported = score
        return fitness

    def excess(self, means: Sequence[float]) -> float:
        """How far oriented objectives are outside the limits."""
        total = 0.0
        for index, (low, high) in self._bounds.items():
            value = means[index] * self.signs[index]
            for beyond, bound in ((low - value, low), (value - high, high)):
                if beyond > _A_HAIR * abs(bound):
                    total += beyond / (abs(bound) or 1)
        return total

    def _failure(self, margin: float = _A_HAIR) -> list[float]:
        """The oriented objectives of a failed case: a little below the worst that have been seen."""
        values = [worst - margin * (1 + abs(worst)) for worst in self.worst]
        if self._failed_score is not None:
            values[0] = self._failed_score * self.signs[0]
        return values

    def __str__(self) -> str:
        aims = [f"{'maximize' if self.signs[i] > 0 else 'minimize'} {self.labels[i]}" for i in self.compared]
        for index, (low, high) in self._bounds.items():
            ends = []
            if low > -math.inf:
                ends.append(f"at least {low:g}")
            if high < math.inf:
                ends.append(f"at most {high:g}")
            aims.append(f"keep {self.labels[index]} {' and '.join(ends)}")
        return "; ".join(aims)


def _bounds(name: str, limit: Any, is_floor: bool) -> tuple[float, float]:
    """A limit's two ends. A single number is the lower one if `is_floor`, and otherwise the upper."""
    if isinstance(limit, tuple | list):
        ends = limit
    else:
        ends = (limit, None) if is_floor else (None, limit)
    try:
        low, high = ends
        return -math.inf if low is None else float(low), math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ConfigurationError(f"the limit on {name} is a number or (low, high), not {limit!r}") from None


class Fitness:
    """A spec's mean objectives over some cases. Failed cases sink with the worst score that is ever seen."""

    __slots__ = ("_rank", "failed", "real", "reported", "scale")

    def __init__(self, scale: Scale, real: Sequence[float], failed: float = 0) -> None:
        self.scale, self.real, self.failed = scale, real, failed
        self.reported: float | None = None
        self._rank: tuple[float, ...] | None = None

    def means(self, margin: float = _A_HAIR) -> Sequence[float]:
        """Every objective, with higher being better."""
        if not self.failed:
            return self.real
        failure = self.scale.oriented(None, margin)
        return [real + self.failed * low for real, low in zip(self.real, failure, strict=True)]

    @property
    def rank(self) -> tuple[float, ...]:
        """Higher is better: how near it is to the limits (0 if within), then the compared objectives."""
        if self._rank is None or self.failed:
            means = self.means()
            self._rank = (-self.scale.excess(means), *(means[index] for index in self.scale.compared))
        return self._rank

    @property
    def objectives(self) -> Objectives:
        values = [mean * sign + 0.0 for mean, sign in zip(self.means(0), self.scale.signs, strict=True)]
        return Objectives(values, self.scale.labels)

    @property
    def score(self) -> float:
        """The first objective, unless the evaluator reported another number as the score."""
        if self.reported is not None:
            return self.reported
        return self.objectives[0]  # type: ignore[no-any-return]

    def covers(self, other: Fitness) -> bool:
        """It is at least as good in every way. Of two specs outside the limits, the nearer is better."""
        mine, theirs = self.rank, other.rank
        if mine[0] != theirs[0] or len(mine) == 2:
            return mine >= theirs
        return mine == theirs or dominates_objectives(mine, theirs)

    def dominates(self, other: Fitness) -> bool:
        """It is at least as good in every way, and better in one."""
        return self.rank != other.rank and self.covers(other)


def first_real(evaluations: Sequence[Evaluation], whose: str) -> Evaluation:
    """The first evaluation that has a score. Raises `SearchError` if every case of `whose` failed."""
    for evaluation in evaluations:
        if evaluation.objectives:
            return evaluation
    why = evaluations[0].error if evaluations else "there are none"
    raise SearchError(f"every case of {whose} failed: {why}", code="every_case_failed")
