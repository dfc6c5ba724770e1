"""Two patterns in numbers that thresholds cannot express: straight lines, and remainders."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

from bt_harness.spec import Expr, Node, literal
from meta_harness.proposers.rules import Answer, Test, mask_of
from meta_harness.proposers.rules.candidates import is_number, shortest
from meta_harness.proposers.subjects import Subject

MOST_TERMS = 8
DIVISORS = range(2, 13)
STANDARD_ERRORS = 4
"""By which a remainder must go with an answer. A lucky one would make a rule that no reader believes."""


def linear_fit(subjects: Sequence[Subject], wanted: Sequence[float]) -> Expr | None:
    """Least squares, taking in one term at a time for as long as that lowers Schwarz's criterion."""
    import numpy

    unused = [subject for subject in subjects if all(map(is_number, subject.values))]
    count, goal = len(wanted), numpy.array(wanted, float)
    exact = 1e-18 * (float(goal @ goal) or 1)

    def fit(terms: list[Subject]) -> tuple[float, list[float], list[Subject]]:
        columns = numpy.column_stack([*(term.values for term in terms), numpy.ones(count)])
        weights = numpy.linalg.lstsq(columns, goal, rcond=None)[0]
        error = max(exact, float(((columns @ weights - goal) ** 2).sum()))
        return count * math.log(error) + len(terms) * math.log(count), weights.tolist(), terms

    cost, weights, terms = fit([])
    while unused and len(terms) < min(MOST_TERMS, count - 2):
        best = min((fit([*terms, subject]) for subject in unused), key=lambda found: found[0])
        if best[0] >= cost:
            break
        cost, weights, terms = best
        unused = [subject for subject in unused if subject is not terms[-1]]
    formula = None
    for weight, term in zip(weights, [*terms, None], strict=True):
        weight = shortest(float(f"{round(weight, 12):.5g}"))
        factor = literal(abs(weight) if formula else weight)
        part = factor if term is None else term.expr if factor.value == 1 else Expr("*", (factor, term.expr))
        if weight:
            formula = Expr("+" if weight > 0 else "-", (formula, part)) if formula else part
    return formula


def remainder_tests(subjects: Sequence[Subject], answers: Sequence[Answer]) -> Iterator[Test]:
    for expr, values in subjects:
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
    return abs((first & second).bit_count() - count * p * q) / (
        math.sqrt(count * p * (1 - p) * q * (1 - q)) or 1
    )
