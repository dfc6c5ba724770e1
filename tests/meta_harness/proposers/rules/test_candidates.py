import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import Harness, Status
from bt_harness.leaves.text import mentions
from bt_harness.spec.model import Node, variable
from bt_harness.spec.printer import print_expr
from meta_harness.proposers.induction.rules import mask_of, members, pair_tests, value_tests, word_tests


def phrases(texts):
    return {
        test.node.name: test.holds for test in word_tests(texts, lambda phrase: Node("condition", phrase))
    }


def written(tests):
    return {print_expr(test.node.expr): test.holds for test in tests}


def test_masks_round_trip():
    assert mask_of([True, False, 1, 0]) == 0b101
    assert list(members(0b10110)) == [1, 2, 4]
    assert list(members(mask_of([]))) == []


@settings(derandomize=True, max_examples=100, deadline=None)
@given(st.lists(st.text("abAßİ_1退款 \n-',", max_size=12), max_size=8))
def test_word_tests_hold_where_mentions_does(texts):
    for phrase, holds in phrases(texts * 2).items():
        assert holds == mask_of(mentions(text, phrase) for text in texts * 2)


def test_phrases_ignore_case_and_spacing_but_not_punctuation():
    found = phrases(["Top  up now", "top\nUP", "top, up", "stop up", "a top-up"])
    assert found["top up"] == 0b00011
    assert found["top"] == 0b10111


def test_a_word_seen_once_counts_only_among_few_texts():
    assert "rare" in phrases(["rare", "usual"])
    assert list(phrases(["rare"] + ["usual"] * 500)) == ["usual"]


def test_thresholds_are_the_shortest_decimals_between_values():
    tests = written(value_tests(variable("x"), [1.7, 1.8, 2.345, 97.1, 131.9]))
    assert tests == {"x > 1.75": 0b11110, "x > 2": 0b11100, "x > 50": 0b11000, "x > 100": 0b10000}


def test_a_big_column_gets_a_bounded_number_of_thresholds():
    assert 100 < len(value_tests(variable("x"), [i / 7 for i in range(5000)])) <= 128


@pytest.mark.parametrize(
    "values",
    [
        [True, False, True],
        [True, None, False],
        [0, 1, 1, 5, -3],
        ["a", "b", None, "a"],
        [1.5, None, 2.5, math.nan, -4.0],
        [0.1, math.nextafter(0.1, 1), 1e-320, 1e200, math.inf, 10**30, 10**30 + 1],
        ["a", 1, [2], {"b": 3}],
    ],
)
def test_value_tests_hold_where_the_harness_says(values):
    tests = written(value_tests(variable("x"), values))
    assert tests
    for text, holds in tests.items():
        harness = Harness(f"tree t(x: any)\n  check {text}\n")
        results = [harness.run({"x": value}) for value in values]
        assert not any(result.error for result in results)
        assert holds == mask_of(result.status == Status.SUCCESS for result in results), text


def test_pairs_compare_only_numbers_on_one_scale():
    columns = {"a": [1, 2, 3], "b": [3, 2, 1], "far": [70, 80, 90], "word": ["x", "y", "z"]}
    tests = pair_tests([(variable(name), values) for name, values in columns.items()])
    assert written(tests) == {"a > b": 0b100, "a >= b": 0b110, "a == b": 0b010}
