import random
from itertools import product
from types import SimpleNamespace

import pytest

from meta_harness.search.front import Front, hypervolume


@pytest.mark.parametrize("objectives", [1, 2, 4])
def test_the_hypervolume_counts_the_cells_that_some_point_covers(objectives):
    rng = random.Random(0)
    points = [[rng.randint(-1, 5) for _ in range(objectives)] for _ in range(12)]
    covered = {cell for point in points for cell in product(*map(range, point))}
    assert hypervolume(points, [0] * objectives) == len(covered)


def test_a_full_front_keeps_its_ends_and_drops_the_most_crowded():
    points = [(0, 10), (4, 4), (5, 5), (9, 1), (9.5, 0.5), (10, 0)]
    front = Front(lambda spec: spec, room=4)
    front.refill(SimpleNamespace(rank=(0, *point), size=1) for point in points)
    assert [member.rank[1:] for member in front.members] == [(10, 0), (9, 1), (5, 5), (0, 10)]
