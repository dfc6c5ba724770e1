import random
from typing import Literal

import pytest

from bt_harness import Harness, Library, Res, Status
from meta_harness import Budget, Score, optimize
from meta_harness.proposers.mutation.chaining import Chaining

RECIPE = ["fill", "heat", "grind", "brew", "pour"]


def searched(spec, evaluate, library, **options):
    settings = {"train": range(4), "target": 1, "budget": Budget(1000), "proposers": [Chaining()]}
    return optimize(spec, evaluate, library=library, **settings | options)


def kitchen(annotation):
    """Each step works only after the one before it."""
    library = Library(builtins=False)

    def make(name):
        def act(done: Res[list]):
            if RECIPE[len(done) :][:1] != [name]:
                return Status.FAILURE
            done.append(name)
            return Status.SUCCESS

        act.__annotations__ |= annotation
        return act

    for name in sorted(RECIPE):
        library.action(make(name), name=name)
    return library


def brews(harness, case):
    harness.run(resources=[done := []])
    return done == RECIPE


def test_a_plan_costs_the_same_with_and_without_return_annotations():
    typed, bare = (searched("tree t\n  action pour\n", brews, kitchen(a)) for a in ({"return": Status}, {}))
    assert typed.best_score == 1
    assert (typed.best_spec, typed.evaluations) == (bare.best_spec, bare.evaluations)
    assert typed.evaluations < 80


def test_a_plan_goes_on_from_the_base_spec():
    start = "tree t\n  sequence\n    action fill\n    action heat\n    action grind\n"
    mended, anew = (searched(spec, brews, kitchen({})) for spec in (start, "tree t\n  action pour\n"))
    assert mended.best_score == 1
    assert mended.evaluations < anew.evaluations


@pytest.mark.parametrize("tells_state", [True, False])
def test_the_evaluators_state_leads_through_actions_that_never_fail(tells_state):
    library, code = Library(builtins=False), "cabbaca"

    @library.action
    def press(lock: Res[list], key: Literal["a", "b", "c"]) -> None:
        lock[:] = [*lock, key] if code.startswith("".join(lock) + key) else []

    def opens(harness, case):
        harness.run(resources=[lock := []])
        return Score("".join(lock) == code, state={"pins": len(lock)} if tells_state else None)

    assert searched('tree t\n  action press(key="a")\n', opens, library).best_score == tells_state


def test_a_step_that_fails_on_other_cases_gets_a_second_try():
    library = Library(builtins=False)

    @library.action
    def push(door: Res[set]) -> Status:
        if "jammed" in door:
            return Status.FAILURE
        door.add("open")
        return Status.SUCCESS

    @library.action
    def kick(door: Res[set]) -> Status:
        if "jammed" not in door:
            return Status.FAILURE
        door.remove("jammed")
        return Status.SUCCESS

    def opens(harness, case):
        harness.run(resources=[door := {"jammed"} if case % 2 else set()])
        return "open" in door

    assert searched("tree t\n  action kick\n", opens, library).best_score == 1


def test_a_plan_that_starts_over_skips_what_it_has_done():
    library = Library(builtins=False)

    class Shelf:
        def __init__(self, seed):
            self.rng, self.items = random.Random(seed), []

    @library.action
    def fetch(shelf: Res[Shelf], item: Literal["cup", "jug"]) -> Status:
        if item in shelf.items or shelf.rng.random() < 0.4:
            return Status.FAILURE
        shelf.items.append(item)
        return Status.SUCCESS

    @library.condition
    def has(shelf: Res[Shelf], item: Literal["cup", "jug"]) -> bool:
        return item in shelf.items

    def has_both(harness, seed):
        with harness.start(resources=[shelf := Shelf(seed)]) as run:
            for _ in range(30):
                run.tick()
        return len(shelf.items) == 2

    result = searched('tree t\n  action fetch(item="cup")\n', has_both, library, train=range(30))
    assert all(has_both(Harness(result.best_spec, library=library), seed) for seed in range(100, 200))
