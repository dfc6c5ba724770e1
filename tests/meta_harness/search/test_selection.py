"""The front, and the policies that a `SearchConfig` replaces."""

from collections import Counter
from itertools import pairwise

from meta_harness import Budget, SearchConfig, optimize
from tests.counting_up import Offering, Steps, answer, answering, count_up


def test_a_full_front_keeps_its_ends_and_thins_its_crowds():
    numbers = [*range(1, 60), *range(100, 2100, 100)]

    def evaluate(harness, case):
        return {"right": answer(harness), "cost": answer(harness) ** 2}

    result = optimize(answering(0), evaluate, minimize="cost", proposers=[Offering(*map(answering, numbers))])
    kept = [point.score for point in result.front]
    assert len(kept) == 50
    assert {0, *range(100, 2100, 100)} <= set(kept)
    assert all(higher > lower for higher, lower in pairwise(kept))


def test_a_dominated_spec_leaves_the_front():
    table = [(1, 1), (5, 5), (3, 3), (6, 2)]

    def evaluate(harness, case):
        return dict(zip(("right", "cost"), table[answer(harness)], strict=True))

    proposers = [Offering(*map(answering, (1, 2, 3)))]
    result = optimize(answering(0), evaluate, minimize="cost", proposers=proposers)
    assert [point.objective_scores for point in result.front] == [[6, 2], [1, 1]]


def test_parents_are_mostly_good_and_not_all_the_best():
    result = count_up(
        lambda harness, case: -abs(answer(harness) - 100 * case), 3000, proposers=[Steps(-90, 90)]
    )
    scores = {entry.id: entry.score for entry in result.history}
    parents = Counter(entry.parents[0] for entry in result.history[1:])
    assert len(parents) > 15
    assert (
        sum(scores[id] * count for id, count in parents.items()) / parents.total() > result.base_score / 1.5
    )


def test_the_policies_can_be_replaced():
    class AlwaysTheBase:
        def choose(self, population, rng, elite):
            return population.base

    class AfterTwenty:
        def reason(self, course):
            return "stalled" if course.proposals >= 20 else ""

        def share_done(self, course):
            return course.proposals / 20

    result = count_up(budget=Budget(), config=SearchConfig(parents=AlwaysTheBase, stopping=AfterTwenty))
    assert {entry.parents for entry in result.history[1:]} == {(0,)}
    assert (result.stop_reason, 12 <= result.proposals < 30) == ("stalled", True)


def test_a_proposer_that_gains_gets_more_turns_than_one_that_does_not():
    useful, useless = Steps(1, 500), Steps(-500, -1)
    useless.name = "useless"
    options = {"base": answering(10**6), "train": [1], "proposers": [useful, useless]}
    result = count_up(lambda harness, case: answer(harness), 600, **options)
    turns = Counter(entry.proposer for entry in result.history)
    assert turns["steps"] > 1.5 * turns["useless"] > 0
