import random
from itertools import product

import pytest

from bt_harness import Harness
from bt_harness.spec.model import variable
from bt_harness.spec.printer import print_expr
from meta_harness.proposers.induction.rules import formulas


def found(rows, wanted, **options):
    columns = [
        (variable(name), values) for name, values in zip("abcdefghijk", zip(*rows, strict=True), strict=False)
    ]
    return [formula for formula in formulas(columns, wanted, **options) if formula]


def assert_computes(formula, rows, function):
    names = "abcdefghijk"[: len(rows[0])]
    inputs = ", ".join(f"{name}: {type(value).__name__}" for name, value in zip(names, rows[0], strict=True))
    kind = type(function(*rows[0]))
    harness = Harness(
        f"tree t({inputs}) -> out\n  symbol out: {kind.__name__}\n  set out = {print_expr(formula)}\n"
    )
    for row in rows:
        assert harness.run(dict(zip(names, row, strict=True))).outputs["out"] == pytest.approx(function(*row))


@pytest.mark.parametrize("kind", [bool, int])
@pytest.mark.parametrize(
    ("width", "function", "size"),
    [
        (2, lambda a, b: a != b, 0),
        (7, lambda *bits: sum(bits) % 2, 0),
        (7, lambda *bits: sum(bits) > 3, 0),
    ],
)
def test_boolean_functions_are_exact_and_small(kind, width, function, size):
    rows = list(product(map(kind, (0, 1)), repeat=width))
    formula = found(rows, [kind(function(*row)) for row in rows], steps=20_000)[-1]
    assert formula.size <= size
    assert_computes(formula, rows, lambda *row: kind(function(*row)))


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b, c, d: a * b + c,
        lambda a, b, c, d: 1.8 * a + 32,
        lambda a, b, c, d: abs(a - c),
        lambda a, b, c, d: max(a, b, c),
        lambda a, b, c, d: a + b > c,
        lambda a, b, c, d: a * c > 200,
        lambda a, b, c, d: 7 * len(d) - 1,
    ],
)
def test_arithmetic_carries_over_to_unseen_cases(function):
    rng = random.Random(0)
    rows = [(*rng.choices(range(-20, 40), k=3), "x" * rng.randrange(9)) for _ in range(430)]
    assert_computes(found(rows[:400], [function(*row) for row in rows[:400]])[-1], rows[400:], function)


@pytest.mark.parametrize("count", [12, 20, 100])
def test_random_answers_get_no_formula(count):
    rng = random.Random(count)
    rows = [rng.choices(range(100), k=3) for _ in range(count)]
    assert found(rows, [rng.random() < 0.5 for _ in rows], steps=30_000) == []


@pytest.mark.parametrize("wanted", [["x", "y"], [None, 1], [3, 3]])
def test_other_targets_get_no_formula(wanted):
    assert found([(1,), (2,)], wanted) == []
