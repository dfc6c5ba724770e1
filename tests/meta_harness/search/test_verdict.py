"""A search claims only what unseen cases show, and what it returns is clean."""

import random
import re

import pytest

from bt_harness import Harness, Library, parse_bt_spec
from meta_harness import Budget, Edits, SearchConfig, Trials, answered_right, optimize
from meta_harness.datasets.measurements import evaluator_for
from tests.counting_up import Offering, answer, answering

BASE = 'tree t(id: int, x: int, text: str) -> label\n  symbol label: "a" | "b" | "c"\n  set label = "a"\n'
RULES = Edits(fitted=False)


def rows(count, label, seed, first=0):
    rng = random.Random(seed)
    cases = [
        {"id": first + n, "x": rng.randrange(100), "text": " ".join(f"w{rng.randrange(40)}" for _ in "123")}
        for n in range(count)
    ]
    return [case | {"label": label(case, rng)} for case in cases]


def by_x(case, rng):
    return "abc"[(case["x"] > 30) + (case["x"] > 70)] if rng.random() < 0.95 else rng.choice("abc")


def test_a_real_gain_is_better_and_its_rules_say_what_they_cover():
    cases = {"train": rows(200, by_x, 0), "validation": rows(60, by_x, 1), "test": rows(100, by_x, 2)}
    result = optimize(BASE, answered_right, edits=RULES, budget=Budget(1500), **cases)
    assert (result.verdict, result.to_json()["verdict"]) == ("better", "better")
    assert result.base.test.score == sum(case["label"] == "a" for case in cases["test"]) / 100
    assert result.best.difference.mean == pytest.approx(result.test.score - result.base.test.score)
    assert result.summary().splitlines()[-1].startswith("verdict: better (+0.")
    covers = [
        tuple(map(int, found)) for found in re.findall(r"covers (\d+) cases, (\d+) right", result.best_spec)
    ]
    assert covers
    assert all(1 < right <= covered for covered, right in covers)
    assert result.best.size <= 8


def test_row_numbers_are_nothing_to_learn_from():
    cases = rows(300, lambda case, rng: "ab"[case["id"] >= 150], 0)
    random.Random(0).shuffle(cases)
    splits = {"train": cases[:200], "validation": cases[200:240], "test": cases[240:]}
    result = optimize(BASE, answered_right, budget=Budget(1500), **splits)
    assert result.verdict == "unclear"
    assert not any(re.search(r"(check|classify).*\bid\b", entry.spec) for entry in result.history)


def test_test_cases_that_were_trained_on_are_named_and_never_scored():
    cases = rows(60, by_x, 0)
    result = optimize(BASE, answered_right, train=cases, test=cases, edits=RULES, budget=Budget(800))
    assert (result.test, result.verdict) == (None, "untested")
    assert "60 of the 60 test cases overlap" in result.summary()
    renumbered = [case | {"id": case["id"] + 60} for case in cases[:20]]
    test = [*renumbered, *rows(30, by_x, 1, first=80)]
    assert optimize(BASE, answered_right, train=cases, test=test, proposers=[]).test.cases == 30


def test_a_winner_that_does_worse_on_unseen_cases_is_called_worse():
    def evaluate(harness, case):
        return answer(harness) == (case < 50)

    options = {"train": range(50), "test": range(50, 90), "proposers": [Offering(answering(1))]}
    result = optimize(answering(0), evaluate, **options)
    assert (result.best_score, result.base.test.score, result.test.score) == (1, 1, 0)
    assert result.verdict == "worse"


def test_with_a_trade_off_each_pick_meets_the_test_cases():
    right, cost = [20, 90, 89, 50], [1, 100, 10, 3]

    def evaluate(harness, case):
        return {"right": case % 100 < right[answer(harness)], "cost": cost[answer(harness)]}

    options = {"train": range(100), "test": range(100, 200), "minimize": "cost"}
    result = optimize(answering(0), evaluate, proposers=[Offering(*map(answering, (1, 2, 3)))], **options)
    picks = {name: (point.spec, point.test.score, point.verdict) for name, point in result.picks.items()}
    assert picks == {
        "best": (answering(0), 0.2, "unclear"),
        "top": (answering(1), 0.9, "better"),
        "value": (answering(2), 0.89, "better"),
    }
    assert "verdict for top: better (+0.7;" in result.summary()


def test_a_tie_on_validation_goes_to_the_spec_that_is_right_on_more_training_cases():
    def evaluate(harness, case):
        return case >= 100 or case < answer(harness)

    options = {"train": range(10), "validation": [100, 101], "proposers": [Offering(*map(answering, (8, 3)))]}
    assert optimize(answering(5), evaluate, **options).best_spec == answering(8)


def test_slight_gains_in_training_do_not_wear_out_the_validation_cases():
    looked_at = set()

    def evaluate(harness, case):
        n = answer(harness)
        if case == "validation":
            looked_at.add(n)
            return -n
        return n / 1000 + (n > 0) * (-1) ** case

    options = {"train": range(20), "validation": ["validation"], "trials": Trials(proposals=1)}
    proposers = [Offering(*map(answering, range(1, 100)))]
    result = optimize(
        answering(0), evaluate, proposers=proposers, config=SearchConfig(racing=False), **options
    )
    assert result.proposals == 99
    assert 5 < len(looked_at) < 15


@pytest.mark.parametrize(("fixed", "is_promoted"), [(5, False), (40, True)])
def test_a_narrow_win_on_validation_needs_a_clear_gain_in_training(fixed, is_promoted):
    def evaluate(harness, case):
        return [case == 100, case < fixed or case > 100][answer(harness)]

    options = {"train": range(60), "validation": [100, 101, 102], "config": SearchConfig(racing=False)}
    result = optimize(answering(0), evaluate, proposers=[Offering(answering(1))], **options)
    assert result.improvements == is_promoted


def test_no_rule_is_learned_from_one_case_and_no_test_quotes_one():
    rng = random.Random(0)
    texts = [" ".join(f"w{rng.randrange(3000)}" for _ in range(12)) for _ in range(60)]
    cases = [{"id": n, "x": 0, "text": text, "label": rng.choice("abc")} for n, text in enumerate(texts)]
    result = optimize(BASE, answered_right, train=cases, budget=Budget(1200))
    assert "covers 1 case" not in result.best_spec
    assert result.best_score < 0.8
    assert not any(text in entry.spec for text in texts for entry in result.history)


def test_a_leaf_that_changes_its_input_does_not_change_the_case():
    library = Library()

    @library.action(pure=True)
    def grow(items: list) -> int:
        items.append(0)
        return len(items)

    cases = [{"items": [1], "n": 2}]
    base = "tree t(items: list[int]) -> n\n  action grow(items) -> n\n"
    result = optimize(base, answered_right, library=library, train=cases, budget=Budget(40))
    assert cases == [{"items": [1], "n": 2}]
    assert result.best_score == 1


def test_the_last_of_many_columns_is_seen():
    rng, names = random.Random(0), [f"c{n}" for n in range(90)]
    cases = [{name: rng.randrange(16) for name in names} for _ in range(80)]
    cases = [case | {"label": "ab"[case["c89"] > 7]} for case in cases]
    header = ", ".join(f"{name}: int" for name in names)
    base = f'tree t({header}) -> label\n  symbol label: "a" | "b"\n  set label = "a"\n'
    result = optimize(base, answered_right, train=cases, target=1, edits=RULES, budget=Budget(600))
    assert Harness(result.best_spec).run(dict.fromkeys(names, 0) | {"c89": 15}).outputs == {"label": "b"}
    assert result.best_score == 1


@pytest.mark.parametrize("seed", range(8))
def test_a_line_through_noisy_measurements_is_not_lost_to_a_few_unlucky_cases(seed):
    rng = random.Random(seed)
    cases = [{"x": (x := rng.gauss(0, 1)), "y": x + rng.gauss(0, 1)} for _ in range(200)]
    base = parse_bt_spec("tree t(x: float) -> y\n  symbol y: float\n  set y = 0\n")
    evaluate = evaluator_for(base.entry, cases)
    result = optimize(base, evaluate, train=cases, seed=seed, target=0.3, budget=Budget(700))
    assert (result.stop_reason, result.history[1].status) == ("target", "promoted")
