from collections import Counter
from itertools import product

import pytest

from bt_harness import parse_bt_spec
from meta_harness.datasets.splitting import hold_out


def tree(inputs):
    return parse_bt_spec(f"tree t({inputs}) -> y\n  set y = 0\n").entry


def test_each_answer_gives_its_share_and_a_rare_one_is_on_every_side():
    cases = [{"x": str(n), "y": y} for n, y in enumerate("a" * 200 + "b" * 100 + "c" * 3)]
    train, validation, test, explanation = hold_out(cases, tree("x: str"), seed=0)
    assert Counter(case["y"] for case in test) == {"a": 40, "b": 20, "c": 1}
    assert Counter(case["y"] for case in validation) == {"a": 23, "b": 12, "c": 1}
    assert sorted(train + validation + test, key=cases.index) == cases
    assert "206 cases, with 36 held out for validation and 61 held out for the test" in explanation
    assert (
        hold_out(cases, tree("x: str"), 0).validation
        == validation
        != hold_out(cases, tree("x: str"), 1).validation
    )


@pytest.mark.parametrize("count", range(100, 121))
def test_equal_inputs_stay_on_one_side(count):
    cases = [{"x": n % count, "y": n % count / 2, "id": n} for n in range(3 * count)]
    *sides, _ = hold_out(cases, tree("x: int"), seed=0)
    assert [len(side) / len(cases) for side in sides] == pytest.approx([0.68, 0.12, 0.2], abs=0.01)
    assert sum(len({case["x"] for case in side}) for side in sides) == count


def test_few_cases_are_all_trained_on():
    cases = [{"x": n % 50, "y": n % 2} for n in range(500)]
    *sides, explanation = hold_out(cases, tree("x: int"), seed=0)
    assert (sides, "too few" in explanation) == ([cases, None, None], True)


@pytest.mark.parametrize("kind", ["bool", "int"])
def test_a_whole_truth_table_keeps_every_row(kind):
    header = tree(", ".join(f"{name}: {kind}" for name in "abcdefgh"))
    cases = [dict(zip("abcdefgh", row, strict=True), y=sum(row) % 2) for row in product([0, 1], repeat=8)]
    assert "every combination" in hold_out(cases, header, seed=0).explanation
    assert hold_out(cases, header, seed=0).validation is None
    assert hold_out(cases[::2] + cases[1::4], header, seed=0).validation


def test_a_large_table_gives_no_more_validation_cases_than_tell_specs_apart():
    cases = [{"x": str(n), "y": n % 2} for n in range(24_000)]
    assert list(map(len, hold_out(cases, tree("x: str"), seed=0)[:3])) == [20_500, 3000, 500]
