import math
import random

import pytest

from bt_harness import ConfigurationError, Harness, SearchError
from meta_harness import Budget, Score, Trials, dominates_objectives, optimize


def answering(n):
    return f"tree t -> n\n  symbol n: int\n  set n = {n}\n"


def answer(harness):
    return harness.run().outputs.get("n", 0)


@pytest.mark.parametrize(
    ("a", "b", "wanted"),
    [
        ([2, 1], [1, 1], True),
        ([1, 1], [1, 1], False),
        ([2, 0], [1, 1], False),
        ([], [], False),
        ([2], [1, 1], False),
        ([2, math.nan], [1, 1], False),
        ([2, 2], [1, math.nan], False),
    ],
)
def test_dominance(a, b, wanted):
    assert dominates_objectives(a, b) is wanted


def test_only_a_dominating_spec_is_promoted_and_trade_offs_join_the_front(offering):
    table = {0: (5, 5), 1: (9, 8), 2: (6, 5), 3: (4, 9), 4: (3, 1)}

    def evaluate(harness, case):
        return dict(zip(("accuracy", "cost"), table[answer(harness)], strict=True))

    proposers = offering(*map(answering, (1, 2, 3, 4)))
    result = optimize(answering(0), evaluate, minimize="cost", proposers=proposers)
    assert result.best_spec == answering(2)
    assert (result.improvements, result.best_score, result.objective_scores) == (1, 6, [6, 5])
    assert dict(result.objective_scores) == {"accuracy": 6, "cost": 5}
    assert [point.objective_scores for point in result.front] == [[9, 8], [6, 5], [3, 1]]
    assert result.pick("cost", accuracy=5).spec == answering(2)
    assert result.pick(cost=8).spec == answering(1)
    assert result.pick(accuracy=10) is None
    assert result.hypervolume([0, 10]) == 9 * 2 + 6 * 3 + 3 * 4
    assert "top: accuracy 9, cost 8" in result.summary()
    assert result.stop_reason == "exhausted"


def test_a_limit_turns_an_objective_into_a_constraint():
    def evaluate(harness, case):
        return {"accuracy": answer(harness), "usd": answer(harness) / 1000}

    result = optimize(answering(40), evaluate, limits={"usd": 0.007}, budget=Budget(evaluations=300))
    assert result.objective_scores == [7, 0.007]


def test_size_can_be_an_objective_without_the_evaluator_giving_it(steps):
    result = optimize(
        "tree t\n  action a\n",
        lambda harness, case: len(set(steps.done(harness))),
        library=steps,
        minimize=["size"],
        budget=Budget(evaluations=200),
    )
    assert [point.objective_scores for point in result.front] == [[3, 4], [2, 3], [1, 1]]


def test_an_unknown_objective_is_named():
    with pytest.raises(ConfigurationError, match="did you mean 'cost'"):
        optimize(answering(0), lambda harness, case: {"cost": 1}, minimize=["cots"])


@pytest.mark.parametrize("bad", [math.nan, math.inf, "9", None, [9, 9], {"other": 9}, Score([])])
def test_what_is_no_score_is_never_promoted_even_over_negative_scores(offering, bad):
    result = optimize(
        answering(0), lambda harness, case: bad if answer(harness) else -5, proposers=offering(answering(1))
    )
    entry = result.history[1]
    assert (result.best_score, entry.status, entry.score) == (-5, "invalid", 0)
    assert "evaluator" in entry.error


@pytest.mark.parametrize(
    ("spec", "why"),
    [
        ("tree t -> n\n  sett n = 1\n", "2:3"),
        ("tree t -> m\n  set m = 1\n", "inputs and outputs"),
        ('tree t -> n\n  symbol n: int\n  action llm("hi") -> n\n', "needs a model"),
        ("tree t -> n\n  symbol n: int\n  sequence\n    set n = 1\n    set n = 2\n", "max_nodes is 2"),
    ],
)
def test_an_invalid_spec_is_recorded_and_never_evaluated(offering, spec, why):
    result = optimize(answering(0), lambda harness, case: -5, proposers=offering(spec), max_nodes=2)
    assert (result.evaluations, result.best_score, result.history[1].score) == (1, -5, 0)
    assert why in result.history[1].error


def test_a_smaller_equal_spec_replaces_the_best_and_is_no_improvement(steps):
    base = "tree t\n  selector\n    sequence\n      action a\n      action b\n    action c\n"
    result = optimize(
        base, lambda harness, case: "a" in steps.done(harness), library=steps, budget=Budget(evaluations=60)
    )
    assert (result.best_spec, result.improvements) == ("tree t\n  action a\n", 0)


def test_promotion_goes_by_validation_which_proposers_never_see(offering):
    seen = []

    class Spy:
        name = "spy"

        def propose(self, search):
            seen.extend(search.cases)
            return []

    calls = []

    def evaluate(harness, case):
        calls.append(case)
        return {"train": [0, 9, 5], "validation": [1, 0, 2], "test": [7, 7, 3]}[case][answer(harness)]

    options = {"train": ["train"], "validation": ["validation"], "test": ["test"]}
    result = optimize(
        answering(0), evaluate, proposers=[Spy(), *offering(answering(1), answering(2))], **options
    )
    assert (result.best_spec, result.best_score, result.test.score) == (answering(2), 2, 3)
    assert set(seen) == {"train"}
    assert calls[calls.index("test") :] == ["test", "test"]


def test_the_test_score_has_wilsons_interval():
    result = optimize(
        answering(0), lambda harness, case: case < 90, train=[-1], test=range(100), proposers=[], target=1
    )
    assert (result.test.score, round(result.test.low, 3), round(result.test.high, 3)) == (0.9, 0.826, 0.945)


def test_a_failed_case_ranks_below_real_scores_and_disqualifies_only_where_the_base_had_none(offering):
    def evaluate(harness, case):
        n = answer(harness)
        if case == 0 or (case, n) == (1, 2):
            raise ValueError("no")
        return {0: -5, 1: -4, 2: -1}[n]

    def best(n):
        return optimize(answering(0), evaluate, train=range(200), proposers=offering(answering(n)))

    assert best(2).best_spec == answering(0)
    assert "ValueError: no" in best(2).history[1].error
    assert best(1).best_spec == answering(1)
    assert best(1).best_score == pytest.approx((199 * -4 - 5) / 200)
    assert "ValueError: no" in best(1).summary()


def test_a_failed_case_can_be_given_a_score():
    result = optimize(
        answering(0),
        lambda harness, case: 1 / case,
        train=[0, 1],
        trials=Trials(failed_score=-3),
        proposers=[],
    )
    assert result.best_score == -1


def test_the_search_stops_at_once_if_every_case_of_the_base_fails():
    with pytest.raises(SearchError, match="every case of the base spec failed: KeyError: 'text'"):
        optimize(answering(0), lambda harness, case: case["text"], train=[{}, {}])


@pytest.mark.parametrize("cases", [None, range(8)])
@pytest.mark.parametrize("draw", [lambda rng: rng.random(), lambda rng: rng.random() < 0.5])
def test_luck_is_seldom_promoted(steps, draw, cases):
    promoted = 0
    for seed in range(20):
        rng = random.Random(seed)

        def evaluate(harness, case, rng=rng):
            steps.done(harness)
            return draw(rng)

        budget = Budget(evaluations=150)
        result = optimize(
            "tree t\n  action a\n", evaluate, library=steps, train=cases, budget=budget, seed=seed
        )
        promoted += result.improvements > 0
    assert promoted <= 2


def test_a_real_gain_is_found_through_noise(steps):
    rng = random.Random(0)

    def evaluate(harness, case):
        return len(set(steps.done(harness))) + rng.gauss(0, 0.5)

    result = optimize("tree t\n  action a\n", evaluate, library=steps, budget=Budget(evaluations=1500))
    assert all(f"action {name}" in result.best_spec for name in "abc")
    assert result.best_score == pytest.approx(3, abs=0.4)


def test_scores_stay_right_when_the_evaluator_also_reads_the_spec():
    base = "tree t(x: int) -> y\n  symbol y: int\n  branch\n    check x > 5\n    set y = 1\n    set y = 0\n"

    def evaluate(harness, x):
        return (harness.run({"x": x}).outputs.get("y") == (x > 5)) + str(harness.spec).count("7") / 100

    result = optimize(base, evaluate, train=range(12), budget=Budget(evaluations=2500), max_nodes=8)
    assert result.best_score > 1
    assert result.best_score == pytest.approx(
        sum(evaluate(Harness(result.best_spec), x) for x in range(12)) / 12
    )


@pytest.mark.parametrize(("lowest_price", "repeats"), [(50, False), (0, True)])
def test_a_noisy_spec_is_not_paid_for_again_if_it_broke_a_limit_on_every_case(lowest_price, repeats):
    rng, runs = random.Random(0), []

    class Cheap:
        name = "cheap"

        def propose(self, search):
            return [answering(1)]

    def evaluate(harness, case):
        is_base = answer(harness) == 40
        runs.append(is_base)
        price = lowest_price + 20 * case if is_base else 1
        return {"score": rng.random(), "price": price}

    result = optimize(answering(40), evaluate, train=range(8), limits={"price": 10}, proposers=[Cheap()])
    assert result.best_spec == answering(1)
    assert (sum(runs) > 8) == repeats
