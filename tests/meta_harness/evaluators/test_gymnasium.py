import pickle
import random

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from bt_harness import ConfigurationError, Harness, InputError
from meta_harness import Budget, optimize
from meta_harness.evaluators.gymnasium import Episodes


def by_hand(name, policy, seed):
    environment = gymnasium.make(name)
    observation, _ = environment.reset(seed=seed)
    rewards, is_over = [], False
    while not is_over:
        observation, reward, has_ended, was_cut, _ = environment.step(policy(observation))
        rewards.append(float(reward))
        is_over = has_ended or was_cut
    return rewards


@pytest.mark.parametrize(
    ("name", "options", "body", "policy"),
    [
        (
            "CartPole-v1",
            {"inputs": ["x", "speed", "angle", "spin"], "actions": ["left", "right"]},
            'branch\n    check angle > 0\n    set action = "right"\n    set action = "left"',
            lambda seen: int(seen[2] > 0),
        ),
        (
            "Blackjack-v1",
            {},
            "branch\n    check observation_0 < 17\n    set action = 1\n    set action = 0",
            lambda seen: int(seen[0] < 17),
        ),
        (
            "FrozenLake-v1",
            {"inputs": lambda cell: {"row": cell // 4}},
            "set action = row",
            lambda cell: cell // 4,
        ),
        ("Pendulum-v1", {}, "set action = 9 * observation_2", lambda seen: np.float32([9 * float(seen[2])])),
    ],
)
def test_an_episode_earns_what_the_same_policy_does_by_hand(name, options, body, policy):
    episodes = Episodes(name, **options)
    header = str(episodes.spec).rpartition("  set")[0]
    for seed in range(3):
        score = episodes(Harness(f"{header}  {body}"), {"seed": str(seed)})
        assert score.objectives == pytest.approx(sum(by_hand(name, policy, seed)))


class Switches(gymnasium.Env):
    observation_space = spaces.Dict({"lit": spaces.MultiBinary(2), "room no": spaces.Discrete(3)})

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, *, seed=None, options=None):
        return {"room no": np.int64(1), "lit": np.int8([0, 1])}, {}

    def step(self, action):
        return self.reset()[0], action in self.action_space, False, False, {}


@pytest.mark.parametrize(
    "space",
    [
        spaces.MultiBinary(2),
        spaces.MultiDiscrete([2, 3], start=[1, 5]),
        spaces.Box(1, 2, (2, 2)),
        spaces.Discrete(2, start=4),
    ],
)
def test_the_starting_spec_fits_the_spaces_and_an_endless_episode_is_cut(space):
    episodes = pickle.loads(pickle.dumps(Episodes(Switches, action_space=space, max_steps=7)))
    assert "(observation_lit_0: int, observation_lit_1: int, observation_room_no: int)" in str(episodes.spec)
    assert episodes(Harness(str(episodes.spec)), 0).objectives == 7


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("CartPol-v1", {}, "Did you mean: `CartPole`"),
        ("CartPole-v1", {"inputs": ["x"]}, "list of 4 different names"),
        ("CartPole-v1", {"actions": "lr"}, "list of 2 different names"),
        (Switches, {"action_space": spaces.Text(3)}, "an action must be"),
    ],
)
def test_a_wrong_setting_is_named(name, options, message):
    with pytest.raises(ConfigurationError, match=message):
        Episodes(name, **options)


def test_a_case_that_is_no_seed_is_named():
    episodes = Episodes("CartPole-v1")
    with pytest.raises(InputError, match="a case is a seed"):
        episodes(Harness(episodes.spec), {"id": 3})


def test_a_name_is_enough_for_a_search():
    episodes = Episodes("CartPole-v1", max_steps=30)
    result = optimize(episodes.spec, episodes, train=range(4), target=30, budget=Budget(evaluations=1500))
    assert result.base_score < 12 < 25 < result.best_score


@pytest.mark.parametrize(
    ("name", "fresh", "is_new"),
    [
        ("FrozenLake-v1", None, True),
        ("FrozenLake-v1", False, False),
        ("CartPole-v1", None, False),
        ("CartPole-v1", True, True),
    ],
)
def test_seeds_are_fresh_by_default_where_the_inputs_are_discrete(name, fresh, is_new):
    assert (Episodes(name, fresh=fresh).fresh_case(7, random.Random(0)) != 7) == is_new


def test_an_expert_is_turned_into_a_small_tree():
    def expert(seen):
        return np.int64(seen[2] + 0.3 * seen[3] > 0)

    episodes = Episodes("CartPole-v1", actions=["left", "right"], expert=expert, max_steps=100)
    result = optimize(episodes.spec, episodes, train=range(4), test=range(50, 55), target=100)
    assert [entry.proposer for entry in result.history if entry.promoted][-1] == "imitate"
    assert result.test.score == 100


@pytest.mark.parametrize("advice", [2, 0.5, "left", None, [0, 1]])
def test_an_expert_that_gives_no_action_is_named(advice):
    episodes = Episodes("CartPole-v1", actions=["left", "right"], expert=lambda seen: advice)
    with pytest.raises(InputError, match="the expert returned"):
        episodes(Harness(episodes.spec), 0)
