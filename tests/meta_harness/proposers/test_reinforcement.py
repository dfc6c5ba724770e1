import random

import pytest

from bt_harness import Harness
from bt_harness.errors import SearchError
from meta_harness import Budget, Score, optimize
from meta_harness.proposers.reinforcement.proposer import Reinforcement

SPEC = """
tree walk(cell: int) -> move
  symbol move: "up" | "down" | "left" | "right"
  set move = "up"
"""
MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}
SIDE, GOAL = 5, (2, 3)
CELLS = [(row, column) for row in range(SIDE) for column in range(SIDE) if (row, column) != GOAL]


class Field:
    """Every step costs one, until the goal. A case is the number of the cell to start in."""

    def __init__(self):
        self.played = []

    def __call__(self, harness, case):
        self.played.append(case)
        (row, column), rewards = CELLS[case], []
        with harness.start() as run:
            while (row, column) != GOAL and len(rewards) < 20:
                run.tick(inputs={"cell": row * SIDE + column})
                down, right = MOVES[run.outputs["move"]]
                row, column = min(max(row + down, 0), SIDE - 1), min(max(column + right, 0), SIDE - 1)
                rewards.append(-1)
        return Score(sum(rewards), rewards=rewards)


class EndlessField(Field):
    def fresh_case(self, case, rng):
        return rng.randrange(len(CELLS))


def search(evaluate, spec=SPEC, **options):
    settings = {"train": range(len(CELLS)), "budget": Budget(600), "proposers": [Reinforcement()]}
    return optimize(spec, evaluate, **settings | options)


def is_shortest(spec):
    shortest = [-abs(row - GOAL[0]) - abs(column - GOAL[1]) for row, column in CELLS]
    return [Field()(Harness(spec), case).objectives for case in range(len(CELLS))] == shortest


def test_the_best_policy_is_learned_as_a_small_tree_and_every_episode_is_counted():
    field = Field()
    result = search(field)
    assert is_shortest(result.best_spec)
    assert result.best.size <= 12
    assert "explorer" not in result.best_spec
    assert result.evaluations == len(field.played) < 300


def test_it_is_among_the_default_proposers_and_keeps_to_a_size_limit():
    result = search(Field(), proposers=None, max_nodes=8, budget=Budget(300))
    (learned,) = [entry for entry in result.history if entry.proposer == "policy"]
    assert learned.valid
    assert learned.score > result.base_score


def test_fresh_episodes_teach_what_the_training_cases_never_reach():
    assert is_shortest(search(EndlessField(), train=[0, 1, 2, 3]).best_spec)


def test_a_spec_that_only_fits_the_training_seeds_is_not_promoted():
    class Guessing:
        def __call__(self, harness, seed):
            return harness.run().outputs["guess"] == random.Random(seed).choice("aaab")

        def fresh_case(self, case, rng):
            return rng.getrandbits(32)

    unlucky = [seed for seed in range(40) if random.Random(seed).choice("aaab") == "b"]
    spec = 'tree t -> guess\n  symbol guess: "a" | "b"\n  set guess = "a"\n'
    options = {"train": unlucky, "budget": Budget(400)}
    assert '= "b"' in optimize(spec, Guessing().__call__, **options).best_spec
    assert optimize(spec, Guessing(), **options).best_spec == spec


def test_the_better_gamble_is_told_from_the_luckier():
    class Gamble:
        def __call__(self, harness, seed):
            rng = random.Random(seed)
            sign = rng.randrange(6)
            has_bet = harness.run({"sign": sign}).outputs["bet"]
            reward = has_bet * (1 if rng.random() < (0.8 if sign > 3 else 0.3) else -1)
            return Score(reward, rewards=[reward])

        def fresh_case(self, case, rng):
            return rng.getrandbits(32)

    spec = "tree t(sign: int) -> bet\n  symbol bet: bool\n  set bet = true\n"
    harness = Harness(search(Gamble(), spec, train=range(60), budget=Budget(1500)).best_spec)
    assert [harness.run({"sign": sign}).outputs["bet"] for sign in range(6)] == [False] * 4 + [True] * 2


def test_a_resumed_search_does_not_explore_again(tmp_path):
    first, field = search(Field(), run_dir=tmp_path), Field()
    assert search(field, run_dir=tmp_path, budget=Budget(700)).best_spec == first.best_spec
    assert field.played == []


def test_rewards_that_do_not_go_with_the_ticks_are_named():
    result = search(lambda harness, case: Score(-1, rewards=[*Field()(harness, case).rewards, 0]))
    assert "No policy is learned from the rewards, since an episode had" in result.summary()


@pytest.mark.parametrize("wrong", [{"rewards": 3}, {"rewards": ["high"]}, {"state": "open"}])
def test_an_episode_of_the_wrong_kind_is_named(wrong):
    with pytest.raises(SearchError, match=f"a Score's {next(iter(wrong))}"):
        search(lambda harness, case: Score(0, **wrong))
