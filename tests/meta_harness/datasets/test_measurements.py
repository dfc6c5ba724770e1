import pickle
import random
from statistics import fmean

import pytest

from bt_harness import Harness
from meta_harness import answered_right
from meta_harness.datasets.measurements import evaluator_for

chance = random.Random(0)
XS = [chance.uniform(0, 10) for _ in range(400)]
NOISY = [{"x": x, "y": round(30 * x + chance.gauss(50, 20))} for x in XS]


def spec(body="set y = 0", answer="float", inputs="x: float"):
    return Harness(f"tree t({inputs}) -> y\n  symbol y: {answer}\n  {body}\n")


def mean_score(harness, cases):
    evaluate = pickle.loads(pickle.dumps(evaluator_for(harness.spec.entry, cases)))
    return fmean(evaluate(harness, case).objectives for case in cases)


@pytest.mark.parametrize(("slope", "offset"), [(30, 50), (0, 200), (0, 0), (-90, 0)])
def test_the_mean_score_of_a_measurement_is_r_squared(slope, offset):
    mean = fmean(case["y"] for case in NOISY)
    residual = sum((case["y"] - slope * case["x"] - offset) ** 2 for case in NOISY)
    total = sum((case["y"] - mean) ** 2 for case in NOISY)
    score = mean_score(spec(f"set y = {slope} * x + {offset}"), NOISY)
    assert score == pytest.approx(1 - residual / total, abs=1e-4)


def test_feedback_names_the_expected_value():
    harness = spec("set y = 200")
    evaluate = evaluator_for(harness.spec.entry, NOISY)
    assert evaluate(harness, {"x": 1, "y": 151}).feedback == "y was 200, wanted 151"
    assert evaluate(harness, {"x": 1, "y": 200}).feedback == ""


def test_only_exact_answers_score_one():
    cases = [{"x": x, "y": 1000 * x} for x in XS]
    assert mean_score(spec("set y = x * 10 * 100"), cases) == 1
    assert mean_score(spec("set y = x * 1000 + 0.01"), cases) <= 0.9999


def test_failing_is_worse_than_any_plausible_answer_and_absurd_ones_stay_finite():
    failing = mean_score(spec("sequence\n    set y = 30 * x + 50\n    check false"), NOISY)
    assert all(failing < mean_score(spec(f"set y = {constant}"), NOISY) for constant in (0, 200, 350))
    assert -1e13 < mean_score(spec("set y = 1e308"), NOISY) < failing


TEXT = {"inputs": "x: str"}
TABLES = {
    "a declared count": (NOISY, {"answer": "int"}, False),
    "an untyped measurement": (NOISY, {"answer": "any"}, True),
    "a few examples": (NOISY[:8], {}, False),
    "ten digits": ([{"x": x, "y": int(x)} for x in XS], {}, False),
    "codes of 26 letters": ([{"x": x, "y": int(x * 2.6)} for x in XS], {}, False),
    "each row four times": (NOISY * 4, {}, True),
    "word problems": ([{"x": f"Ann has {n} and doubles them", "y": 2 * n} for n in range(200)], TEXT, False),
    "invoices": ([{"x": f"Total: ${n * 99.5:,.2f}.", "y": n * 99.5} for n in range(200)], TEXT, False),
    "ratings of text": ([{"x": "very " * n, "y": n / 7 + 0.01} for n in range(200)], TEXT, True),
    "prices by town": ([{"x": "abc"[n % 3], "y": 900 + n} for n in range(200)], TEXT, True),
}


@pytest.mark.parametrize("table", TABLES)
def test_which_tables_are_scored_by_their_error(table):
    cases, options, is_measured = TABLES[table]
    assert (evaluator_for(spec(**options).spec.entry, cases) is not answered_right) == is_measured
