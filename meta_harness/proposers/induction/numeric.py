"""Patterns in numbers that a threshold on one cannot express: lines, ratios and remainders."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any

from bt_harness.spec import Expr, Node, literal
from meta_harness.proposers.induction.rules import RuleAnswer, Test, flags_of, mask_of
from meta_harness.proposers.induction.rules.candidates import is_measure, is_number, shortest, thresholds
from meta_harness.proposers.subjects import Subject

MOST_TERMS = 10
MOST_CATEGORIES = 12
MOST_MEASURES = 16
MOST_RATIOS = 2
ANSWERS_SEPARATED = 4
ROUNDING_LOSS = 1.01
"""By which short weights may multiply the squared error."""
DIVISORS = range(2, 13)
STANDARD_ERRORS = 4
"""By which a remainder must go with an answer. A lucky one would make a rule that no reader believes."""


def linear_fit(subjects: Sequence[Subject], wanted: Sequence[float]) -> Expr | None:
    """A weighted sum of numbers, flags and categories."""
    terms, weights = _least_squares([column for s in subjects for column in _as_numbers(s)], wanted)
    return _sum(weights, [*terms, None])


def _as_numbers(subject: Subject) -> Iterator[Subject]:
    expr, values = subject
    if all(isinstance(value, bool) or is_number(value) for value in values):
        yield subject
    elif all(isinstance(value, str) for value in values) and len(set(values)) <= MOST_CATEGORIES:
        for category in dict.fromkeys(values):
            yield Subject(Expr("==", (expr, literal(category))), [value == category for value in values])


def _least_squares(columns: Sequence[Subject], wanted: Sequence[float]) -> tuple[list[Subject], list[float]]:
    """Takes in one term at a time for as long as that lowers Schwarz's criterion. The constant is last."""
    import numpy

    count, goal = len(wanted), numpy.array(wanted, float)
    table = numpy.array([*(column.values for column in columns), [1] * count], float).T
    exact = 1e-18 * (float(goal @ goal) or 1)

    def error(terms: list[int], weights: Any) -> float:
        return max(exact, float(((table[:, terms] @ weights - goal) ** 2).sum()))

    def fit(terms: list[int]) -> tuple[float, list[int], Any]:
        weights = numpy.linalg.lstsq(table[:, terms], goal, rcond=None)[0]
        return count * math.log(error(terms, weights)) + len(terms) * math.log(count), terms, weights

    cost, terms, weights = fit([-1])
    while len(terms) <= min(MOST_TERMS, count - 2, len(columns)):
        best = min(fit([*terms[:-1], new, -1]) for new in range(len(columns)) if new not in terms)
        if best[0] >= cost:
            break
        cost, terms, weights = best
    for digits in range(2, 8):
        short = [_short(weight, digits) for weight in weights.tolist()]
        if error(terms, short) <= error(terms, weights) * ROUNDING_LOSS:
            break
    return [columns[term] for term in terms[:-1]], short


def _short(number: float, digits: int) -> float:
    return shortest(float(f"{round(number, 12):.{digits}g}"))


def _sum(weights: Sequence[float], terms: Sequence[Subject | None]) -> Expr | None:
    """The weighted sum as an expression, or None if all weights are 0. A term of None is the constant."""
    formula = None
    for weight, term in zip(weights, terms, strict=True):
        part = literal(abs(weight) if formula else weight)
        if term:
            is_plain = part.value == 1 and is_number(term.values[0])
            part = term.expr if is_plain else Expr("*", (part, term.expr))
        if weight:
            formula = Expr("+" if weight > 0 else "-", (formula, part)) if formula else part
    return formula


def numeric_tests(subjects: Sequence[Subject], answers: Sequence[RuleAnswer]) -> Iterator[Test]:
    """Tests of remainders, of weighted sums and of ratios, where those go with an answer."""
    measures = [subject for subject in subjects if is_measure(subject.values)]
    yield from _remainders(measures, answers)
    if len(measures) > 1:
        common = sorted(answers, key=lambda answer: -answer.right.bit_count())
        for answer in common[: ANSWERS_SEPARATED if len(answers) > 2 else 1]:
            right = flags_of(answer.right, len(measures[0].values))
            yield from _boundaries(measures, right)
            yield from _ratios(measures, right)


def _boundaries(measures: Sequence[Subject], right: Sequence[bool]) -> Iterator[Test]:
    """Thresholds along Fisher's discriminant, which has the direction of the least-squares line."""
    terms, weights = _least_squares(measures, right)
    if len(terms) > 1 and weights[0]:
        weights = [_short(weight / weights[0], 2) for weight in weights[:-1]]
        rows = zip(*(term.values for term in terms), strict=True)
        sums = [sum(weight * value for weight, value in zip(weights, row, strict=True)) for row in rows]
        line = _sum(weights, terms) or literal(0)
        for threshold in thresholds(sums):
            above = Expr(">", (line, literal(threshold)))
            yield Test(Node("check", expr=above), mask_of([value > threshold for value in sums]))


def _ratios(measures: Sequence[Subject], right: Sequence[bool]) -> Iterator[Test]:
    """`a > 0.4 * b`, for the pairs whose ratio goes with the answer better than either does alone."""
    import numpy

    def strength(values: Any) -> float:
        spread = float(values.std())
        return abs(float((values - values.mean()) @ right)) / spread if spread > 1e-9 else 0

    positive = [subject for subject in measures if min(subject.values) > 0][:MOST_MEASURES]
    logs = [numpy.log(numpy.array(subject.values, float)) for subject in positive]
    pairs = [
        (strength(logs[a] - logs[b]) - max(strength(logs[a]), strength(logs[b])), a, b)
        for a, b in combinations(range(len(logs)), 2)
    ]
    for _, a, b in sorted((pair for pair in pairs if pair[0] > 0), reverse=True)[:MOST_RATIOS]:
        rows = list(zip(positive[a].values, positive[b].values, strict=True))
        for factor in thresholds([x / y for x, y in rows]):
            above = Expr(">", (positive[a].expr, Expr("*", (literal(factor), positive[b].expr))))
            yield Test(Node("check", expr=above), mask_of([x > factor * y for x, y in rows]))


def _remainders(measures: Sequence[Subject], answers: Sequence[RuleAnswer]) -> Iterator[Test]:
    for expr, values in measures:
        if not all(type(value) is int for value in values) or len(set(values)) < 2 * DIVISORS[-1]:
            continue
        for divisor in DIVISORS:
            holds = mask_of([value % divisor == 0 for value in values])
            if any(association(holds, answer.right, len(values)) > STANDARD_ERRORS for answer in answers):
                remainder = Expr("%", (expr, literal(divisor)))
                yield Test(Node("check", expr=Expr("==", (remainder, literal(0)))), holds)


def association(first: int, second: int, count: int) -> float:
    """By how many standard errors two sets of cases overlap more, or less, than chance would have them."""
    p, q = first.bit_count() / count, second.bit_count() / count
    spread = math.sqrt(count * p * (1 - p) * q * (1 - q))
    return abs((first & second).bit_count() - count * p * q) / (spread or 1)
