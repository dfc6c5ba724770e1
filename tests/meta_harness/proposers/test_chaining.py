import random
from typing import Literal

import pytest

from bt_harness import Harness, Library, Res, Status
from meta_harness import Budget, Score, optimize
from meta_harness.proposers.mutation.chaining import Chaining
from meta_harness.proposers.reflection import ModelProposer
from tests.model_server import ModelServer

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
        if item in shelf.items or shelf.rng.random() < 0.65:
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


class Hoist:
    """Lifting slips one time in four, and then the hook must be set again."""

    def __init__(self, seed, is_on):
        self.rng, self.is_on, self.is_hooked, self.height = random.Random(seed), is_on, False, 0


def hoisting():
    library = Library(builtins=False)

    @library.action
    def switch_on(hoist: Res[Hoist], code: str) -> None:
        hoist.is_on = code == "K7"

    @library.action
    def hook(hoist: Res[Hoist]) -> None:
        """Sets the hook in the crate."""
        hoist.is_hooked = True

    @library.action
    def lift(hoist: Res[Hoist], floor: Literal[1, 2, 3]) -> Status:
        """Raises the crate from the floor below."""
        hoist.is_hooked &= hoist.rng.random() < 0.75
        if not (hoist.is_on and hoist.is_hooked) or floor != hoist.height + 1:
            return Status.FAILURE
        hoist.height = floor
        return Status.SUCCESS

    return library


def height(harness, seed, is_on=True):
    harness.run(resources=[hoist := Hoist(seed, is_on)])
    return hoist.height


def test_a_plan_is_built_through_steps_that_fail_by_chance_and_recovers_from_them():
    library = hoisting()
    result = searched("tree t\n  action hook\n", height, library, train=range(20), target=3)
    harness = Harness(result.best_spec, library=library)
    assert sum(height(harness, seed) == 3 for seed in range(100, 200)) >= 95


def test_a_model_is_shown_the_skills_and_its_plan_is_repaired_and_finished():
    """Only the model can read the code. It forgets two steps, and knows nothing of slipping."""
    plan = 'sequence\n  action switch_on(code="K7")\n  action lift(floor=1)\n  action lift(floor=2)'
    reply = {"proposals": [{"diagnosis": "no plan", "edits": [{"op": "replace", "node": 1, "text": plan}]}]}

    def arrives(harness, seed):
        floor = height(harness, seed, is_on=False)
        return Score(floor == 3, f"the crate is on floor {floor}")

    with ModelServer(reply) as server:
        proposers = [ModelProposer(server.model(retries=0)), Chaining()]
        options = {"train": range(20), "proposers": proposers, "task": "Raise the crate. The code is K7."}
        result = searched("tree t\n  action lift(floor=3)\n", arrives, hoisting(), **options)

    shown = server.calls[0].text
    for needed in [
        "Raise the crate. The code is K7.",
        "Sets the hook in the crate.",
        "1 | 2 | 3",
        "on floor 0",
    ]:
        assert needed in shown
    (mended, *_) = [entry for entry in result.history if entry.reason.startswith("a written plan")]
    assert "retry" in mended.spec
    assert "floor=3" not in mended.spec
    assert result.best_score == 1
