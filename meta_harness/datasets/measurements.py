"""Answers that are measurements: telling them from labels, and scoring them by their error."""

from __future__ import annotations

import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any, NamedTuple

from bt_harness import Harness, Status
from bt_harness.spec import Tree
from bt_harness.spec.types import ANY, FLOAT, STR
from meta_harness.datasets.cases import Comparison, answered_right, compare, feedback_on, wanted_columns
from meta_harness.evaluation.scores import Evaluator, Score

_FEW_VALUES = 12
"""A column with no more holds classes or grades, or is a short list of examples."""
_MANY_VALUES = 100
"""A column of whole numbers with more is not a list of class codes."""
_LEAST_LOSS = 1e-4
"""A wrong answer always costs this, so that only exact answers pass a bar of 1."""
_MOST_DEVIATIONS = 1e6
"""Keeps the square of an absurd error finite."""
_TEXTS_SAMPLED = 200
_NUMBER_IN_TEXT = re.compile(r"[0-9]+(?:\.[0-9]+)?")


class Spread(NamedTuple):
    """How the right answers in one column vary."""

    deviation: float
    lowest: float
    highest: float


@dataclass(frozen=True)
class AnsweredClosely:
    """An evaluator whose mean over a table is R²: 1 for exact answers, and 0 for always giving the mean.

    With several outputs, a case's score is their mean, and one that is no measurement counts 1 or 0.
    """

    columns: Mapping[str, Spread]
    __name__ = "answered_closely"

    def __call__(self, harness: Harness, case: Mapping[str, Any]) -> Score:
        result, comparisons = compare(harness, case)
        succeeded = result.status is Status.SUCCESS
        scores = [self._score(comparison, succeeded) for comparison in comparisons]
        return Score(sum(scores) / len(scores), feedback_on(result, comparisons))

    def _score(self, comparison: Comparison, succeeded: bool) -> float:
        if succeeded and comparison.is_right:
            return 1.0
        spread = self.columns.get(comparison.column)
        wanted = _finite(comparison.wanted)
        if spread is None or wanted is None:
            return 0.0
        given = _finite(comparison.given) if succeeded else None
        if given is None:
            # Giving up must not beat any plausible answer.
            error = max(abs(wanted - guess) for guess in (0, spread.lowest, spread.highest))
        else:
            error = abs(wanted - given)
        deviations = min(error / spread.deviation, _MOST_DEVIATIONS)
        return 1 - max(deviations**2, _LEAST_LOSS)


def evaluator_for(tree: Tree, cases: Sequence[Mapping[str, Any]]) -> Evaluator:
    """Choose how a table of cases is scored when the user gives no evaluator.

    Args:
        tree: The entry tree of the spec, `spec.entry`.
        cases: The table, as `read_cases` gives it. Specs that are compared must share one evaluator.

    Returns:
        An evaluator whose mean is R² if an answer is a measurement, and otherwise `answered_right`.
        Under both, higher is better and 1 is perfect.
    """
    columns = measured_columns(tree, cases)
    return AnsweredClosely(columns) if columns else answered_right


def measured_columns(tree: Tree, cases: Sequence[Mapping[str, Any]]) -> dict[str, Spread]:
    """The answer columns that hold measurements. An output that is declared `int` is a count, and exact."""
    measured = {}
    for column, declared in wanted_columns(tree).items():
        if declared not in (FLOAT, ANY):
            continue
        answered = [case for case in cases if case.get(column) is not None]
        values = [number for case in answered if (number := _finite(case[column])) is not None]
        if len(values) < len(answered) or not _is_continuous(values):
            continue
        if not _is_worked_out_from_text(tree, answered, values):
            measured[column] = _spread_of(values)
    return measured


def _is_continuous(values: Sequence[float]) -> bool:
    counts = Counter(values)
    if len(counts) <= _FEW_VALUES:
        return False
    if len(counts) > _MANY_VALUES or not all(value.is_integer() for value in counts):
        return True
    # Every class has several cases, while a measurement has rare values in its tails.
    seen_once = sum(count == 1 for count in counts.values())
    return seen_once >= len(counts) / 10


def _is_worked_out_from_text(tree: Tree, cases: Sequence[Mapping[str, Any]], values: Sequence[float]) -> bool:
    """The answer to a word problem, or an amount copied from an invoice, is either right or wrong."""
    texts = [symbol.name for symbol in tree.inputs if symbol.type in (STR, ANY)]
    sample = list(zip(cases[:_TEXTS_SAMPLED], values, strict=False))
    quoting = 0
    for case, value in sample:
        text = " ".join(case[name] for name in texts if isinstance(case.get(name), str))
        written = _NUMBER_IN_TEXT.findall(text.replace(",", ""))
        if abs(value) in map(float, written):
            quoting += 1
    if quoting > len(sample) / 2:
        return True
    has_only_text = all(isinstance(cases[0].get(symbol.name, ""), str) for symbol in tree.inputs)
    is_free_text = any(len({str(case.get(name)) for case, _ in sample}) > len(sample) / 2 for name in texts)
    is_mostly_whole = sum(value.is_integer() for _, value in sample) > len(sample) / 2
    return has_only_text and is_free_text and is_mostly_whole


def _spread_of(values: Sequence[float]) -> Spread:
    mean = math.fsum(value / len(values) for value in values)
    deviation = math.hypot(*(value - mean for value in values)) / math.sqrt(len(values))
    return Spread(deviation, min(values), max(values))


def _finite(value: Any) -> float | None:
    if isinstance(value, bool) or not isinstance(value, Real | Decimal):
        return None
    try:
        number = float(value)
    except OverflowError:
        return None
    return number if math.isfinite(number) else None
