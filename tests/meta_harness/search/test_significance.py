import random

import pytest
from scipy import stats

from meta_harness.search.significance import evidence, mean_interval, paired_interval


@pytest.mark.parametrize(("right", "count"), [(0, 10), (7, 10), (90, 100), (300, 300)])
def test_a_share_has_wilsons_interval(right, count):
    wanted = stats.binomtest(right, count).proportion_ci(method="wilson")
    assert mean_interval([1] * right + [0] * (count - right))[1:] == pytest.approx(wanted, abs=1e-9)


def test_graded_scores_and_gains_have_students_interval():
    values = [0.3, -0.2, 0.9, 0.4, 0.1]
    wanted = stats.ttest_1samp(values, 0).confidence_interval()
    assert mean_interval(values)[1:] == paired_interval(values)[1:] == pytest.approx(wanted)


def test_the_interval_of_graded_shares_ends_at_one():
    values = [1, 1, 0.9, 0.5, 1]
    low, high = stats.ttest_1samp(values, 0).confidence_interval()
    assert high > 1
    assert mean_interval(values)[1:] == pytest.approx((low, 1))


def share_called_better(wins, losses, count, repeats=1):
    rng, better = random.Random(0), 0
    for _ in range(1500):
        gains = rng.choices([1, -1, 0], [wins, losses, 1 - wins - losses], k=count // repeats) * repeats
        better += paired_interval(gains, repeats).low > 0
    return better / 1500


@pytest.mark.parametrize(("disputed", "count"), [(0.02, 300), (0.1, 30), (0.25, 300), (0.5, 8)])
def test_equal_specs_are_seldom_told_apart(disputed, count):
    assert share_called_better(disputed, disputed, count) < 0.04


def test_repeated_cases_count_once():
    gains = [1, 1, 1, 0, 0, -1]
    assert paired_interval(gains * 4, repeats=4) == pytest.approx(paired_interval(gains))
    assert share_called_better(0.25, 0.25, 200, repeats=4) < 0.04


def test_a_gain_of_ten_points_shows_on_three_hundred_cases():
    assert share_called_better(0.15, 0.05, 300) > 0.95


def test_one_win_is_no_proof_and_no_difference_is_no_certainty():
    assert paired_interval([1]).low < 0
    assert paired_interval([0] * 50).high > 0


def test_evidence_goes_by_agreement_and_not_by_size():
    assert [evidence([0.001] * 9), evidence([1000] * 9)] == pytest.approx([3, 3])
    assert evidence([100, -1, -1, -1]) < 1
    assert evidence([0, 0]) == 0
