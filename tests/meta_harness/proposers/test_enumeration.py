from typing import Literal

from bt_harness import Harness, Library, Res
from meta_harness import Budget, optimize
from meta_harness.proposers.mutation.enumeration import Enumeration

library = Library(builtins=False)


@library.condition
def is_full(jug: Res[dict]) -> bool:
    return jug["level"] >= jug["size"]


@library.action
def do(jug: Res[dict], job: Literal["pour", "serve", "wait"]) -> None:
    jug["served"] += job == "serve" and jug["level"] == jug["size"]
    jug["level"] = {"pour": jug["level"] + 1, "serve": 0, "wait": jug["level"]}[job]


def serves(harness, size):
    harness.run(resources=[jug := {"size": size, "level": 0, "served": 0}])
    return jug["served"]


def search(spec, evaluate, **options):
    return optimize(spec, evaluate, **{"budget": Budget(2000), "proposers": [Enumeration()]} | options)


def test_a_loop_is_found_though_no_part_of_it_scores_alone():
    result = search('tree t\n  action do(job="wait")\n', serves, library=library, train=[5, 6, 7], target=1)
    assert serves(Harness(result.best_spec, library=library), 8) == 1


def test_a_larger_tree_is_left_to_the_other_proposers():
    spec = "tree t\n  sequence\n" + '    action do(job="wait")\n' * 10
    assert len(search(spec, serves, library=library, train=[5, 6, 7]).history) == 1


def test_a_switch_goes_by_the_sum_of_two_inputs_where_one_is_not_enough():
    def settles(harness, start):
        place, speed = start, -start / 10
        with harness.start() as run:
            for _ in range(80):
                run.tick(inputs={"place": place, "speed": speed})
                speed += 0.01 if run.outputs["push"] == "on" else -0.01
                place += speed
        return abs(place) + 10 * abs(speed) < 0.4

    spec = 'tree t(place: float, speed: float) -> push\n  symbol push: "on" | "off"\n  set push = "on"\n'
    result = search(spec, settles, train=[-2.0, -1.0, 1.5, 2.0], target=1)
    assert result.best_score == 1
    assert "* speed" in result.best_spec
