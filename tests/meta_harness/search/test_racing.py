import pytest

from meta_harness.evaluation.fitness import Scale
from meta_harness.evaluation.scores import evaluation_of
from meta_harness.search.racing import Race


def raced(rival, scores, telling, **options):
    """How many cases the candidate met, and its estimated gain if it was dropped."""
    evaluations = list(map(evaluation_of, rival))
    scale = Scale(evaluations[0], (), (), {}, None)
    scale.fitness(evaluations)
    race = Race(evaluations, range(len(rival)), telling, scale, **options)
    while cases := race.next_cases():
        race.note(cases, [evaluation_of(scores[case]) for case in cases])
    return len(race.evaluations), race.estimate and race.estimate[0]


RIVAL = [1, 0] * 50
WEAK = [1, 3, 5, 7]


def test_a_better_candidate_meets_every_case():
    assert raced(RIVAL, [1] * 100, WEAK) == (100, None)


def test_a_gain_on_one_case_is_enough_if_nothing_breaks():
    assert raced(RIVAL, [*RIVAL[:7], 1, *RIVAL[8:]], WEAK) == (100, None)


def test_a_candidate_that_fixes_none_of_its_telling_cases_meets_no_others():
    assert raced(RIVAL, RIVAL, WEAK) == (4, 0)


def test_a_smaller_candidate_may_go_on_at_a_tie():
    assert raced(RIVAL, RIVAL, WEAK, is_smaller=True) == (100, None)


def test_a_candidate_that_breaks_more_than_it_fixes_is_dropped_soon():
    met, estimate = raced(RIVAL, [0, 1, *[0] * 98], WEAK)
    assert met <= 16
    assert estimate < 0


@pytest.mark.parametrize(("losses", "met"), [(1, 1), (2, 2), (None, 100)])
def test_losses_before_any_gain_end_the_race(losses, met):
    assert raced([0.5] * 100, [0.4] * 100, range(12), losses=losses)[0] == met


def test_cases_that_run_at_once_are_met_together():
    assert raced([0.5] * 100, [0.4] * 100, range(12), stride=8)[0] == 8
