import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from meta_harness.proposers.fitting.certificate import certify, fewest_handled, lower_bound, plan
from meta_harness.proposers.fitting.thresholds import sweep


@given(st.lists(st.tuples(st.integers(0, 9), st.booleans(), st.booleans(), st.integers(1, 4)), min_size=1))
def test_a_sweep_finds_every_trade_off_that_trying_each_threshold_finds(cases):
    values, cheap_is_right, dear_is_right, cost = np.array(cases, float).T
    above, below = np.column_stack([cheap_is_right, 0 * cost]), np.column_stack([dear_is_right, -cost])

    def run(threshold):
        return tuple(np.where((values >= threshold)[:, None], above, below).mean(axis=0))

    tried = {run(threshold) for threshold in range(11)}
    front = {a for a in tried if not any(b != a and b[0] >= a[0] and b[1] >= a[1] for b in tried)}
    cuts = sweep(values, above, below, most=99)
    assert sorted(run(cut.threshold) for cut in cuts) == sorted(front)
    assert all(cut.objectives == pytest.approx(run(cut.threshold)) for cut in cuts)
    assert {run(cut.threshold) for cut in sweep(values, above, below, most=2)} == {min(front), max(front)}


def test_the_bound_has_its_published_values():
    assert fewest_handled(0.95) == 59
    assert lower_bound(58, 58) < 0.95 < lower_bound(59, 59)
    assert lower_bound(95, 100) == pytest.approx(0.8977, abs=1e-4)


@pytest.mark.parametrize("overconfidence", [0, 0.04])
def test_a_promise_is_false_in_at_most_one_run_of_twenty(overconfidence):
    def draw(count):
        confidence = 1 - rng.random(count) ** 4 / 2
        return confidence, rng.random(count) < confidence - overconfidence

    rng = np.random.default_rng(0)
    confidence, agrees = draw(200_000)
    thresholds = plan(confidence[:2000], confidence[:2000], 0.95)[::8]
    truth = {threshold: agrees[confidence >= threshold].mean() for threshold in thresholds}
    found = [certify(thresholds, *draw(400), np.ones(400), 0.95) for _ in range(400)]
    promised = [truth[certificate.threshold] for certificate in found if certificate]
    assert sum(share < 0.95 for share in promised) <= 28  # 20 are allowed, give or take chance.
    assert overconfidence or len(promised) > 350


def test_copies_of_one_row_prove_nothing_and_a_common_mistake_counts_each_time():
    sure, right = np.ones(200), np.arange(200) > 0
    assert certify([0.5], sure, right, np.ones(200), 0.95)
    assert not certify([0.5], sure[:9], right[1:10], np.full(9, 100), 0.95)
    assert not certify([0.5], sure, right, np.where(right, 1, 50), 0.95)
