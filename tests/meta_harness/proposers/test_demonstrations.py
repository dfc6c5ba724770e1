import random

import numpy as np
import pytest

from bt_harness import Harness
from bt_harness.errors import SearchError
from meta_harness import Budget, Score, optimize
from meta_harness.proposers.reinforcement.demonstrations import Demonstrations

SPEC = """
tree walk(x: int, y: int) -> move
  symbol move: "up" | "right" | "stay"
  set move = "stay"
"""


def expert(x, y):
    return "right" if x < 6 else "up" if y < 4 else "stay"


def coached(harness, start):
    """The expert speaks only of the places that the tree gets to."""
    x, y, steps = 0, start, []
    with harness.start() as run:
        for _ in range(12):
            steps.append({"x": np.int64(x), "y": y, "move": expert(x, y)})
            run.tick(inputs={"x": x, "y": y})
            x, y = x + (run.outputs["move"] == "right"), y + (run.outputs["move"] == "up")
    return Score((x, y) == (6, 4), demonstration=steps)


def search(evaluate, spec=SPEC, **options):
    settings = {"train": range(4), "budget": Budget(300), "proposers": [Demonstrations()]}
    return optimize(spec, evaluate, **settings | options)


def test_the_tree_is_played_so_that_the_expert_shows_what_the_first_episodes_did_not():
    result = search(coached, proposers=None, target=1)
    assert result.best_score == 1
    assert result.best.size <= 8
    assert [entry.proposer for entry in result.history if entry.promoted][-1] == "imitate"


def test_recorded_steps_teach_a_number_and_a_flag():
    rng = random.Random(0)
    gaps = [(rng.uniform(0, 50), rng.uniform(0, 9)) for _ in range(60)]
    recorded = [{"gap": g, "speed": s, "gas": 0.2 * g - 0.5 * s, "horn": g < 10} for g, s in gaps]

    def drives(harness, case):
        step = recorded[case]
        given = harness.run({"gap": step["gap"], "speed": step["speed"]}).outputs
        error = abs(given["gas"] - step["gas"]) + (given["horn"] != step["horn"])
        return Score(-error, demonstration=recorded)

    spec = "tree t(gap: float, speed: float) -> horn, gas\n  symbol gas: float\n  symbol horn: bool\n"
    spec += "  sequence\n    set gas = 0\n    set horn = false\n"
    harness = Harness(search(drives, spec, train=range(10), target=-0.01).best_spec)
    assert harness.run({"gap": 5, "speed": 4}).outputs == {"gas": pytest.approx(-1), "horn": True}
    assert harness.run({"gap": 40, "speed": 2}).outputs == {"gas": pytest.approx(7), "horn": False}


def test_a_resumed_search_reads_the_demonstrations_from_its_store(tmp_path):
    played = []

    def counted(harness, start):
        played.append(start)
        return coached(harness, start)

    first = search(counted, run_dir=tmp_path)
    played.clear()
    assert search(counted, run_dir=tmp_path, budget=Budget(400)).best_spec == first.best_spec != SPEC
    assert played == []


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        ({"x": 0, "go": "up"}, "has no number, flag or name for the output 'move'"),
        ({"x": 0, "move": "jump"}, "'jump' is not a value of the output 'move'"),
        ({"row": 0, "move": "up"}, "has none of the tree's inputs"),
    ],
)
def test_steps_that_do_not_fit_the_tree_are_named(step, cause):
    assert cause in search(lambda harness, case: Score(0, demonstration=[step])).summary()


@pytest.mark.parametrize("wrong", ["up", {"x": 0, "move": "up"}, [(0, "up")]])
def test_a_demonstration_of_the_wrong_kind_is_named(wrong):
    with pytest.raises(SearchError, match="a Score's demonstration is a list with a dict for each step"):
        search(lambda harness, case: Score(0, demonstration=wrong))
