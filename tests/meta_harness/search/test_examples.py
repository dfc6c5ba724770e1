import runpy
from pathlib import Path

import pytest

from bt_harness import Harness
from meta_harness import Budget

EXAMPLES = Path(__file__).parents[3] / "examples"
BY_HAND = """
tree escape
  sequence
    action go_to(thing="key")
    action pick_up
    action go_to(thing="door")
    action toggle
    action go_to(thing="goal")
    action step_forward
"""

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def test_the_pole_is_balanced_from_unseen_starts():
    result = runpy.run_path(str(EXAMPLES / "cart_pole.py"))["search"](train=range(5), test=range(100, 110))
    assert result.best_score == 500
    assert result.test.score > 400


def test_the_room_can_be_left_but_not_by_the_base_spec():
    example = runpy.run_path(str(EXAMPLES / "door_key.py"))
    assert all(example["evaluate"](Harness(BY_HAND, example["library"]), layout) for layout in range(30))
    assert example["search"](budget=Budget(evaluations=200)).base_score == 0
