import runpy
from pathlib import Path

import pytest

from meta_harness import Budget

EXAMPLES = Path(__file__).parents[3] / "examples"

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


def test_the_pole_is_balanced_from_unseen_starts():
    result = runpy.run_path(str(EXAMPLES / "cart_pole.py"))["search"](train=range(5), test=range(100, 110))
    assert result.best_score == 500
    assert result.test.score > 400


def test_the_way_out_of_the_room_is_found_for_unseen_layouts():
    example = runpy.run_path(str(EXAMPLES / "door_key.py"))
    result = example["search"](budget=Budget(evaluations=2500), test=range(1000, 1020))
    assert (result.base_score, result.best_score, result.test.score) == (0, 1, 1)
