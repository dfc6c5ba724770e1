"""Trees come in from py_trees and go back to it, tick for tick."""

import math
import operator
import pickle
import threading
from dataclasses import dataclass, field
from typing import Annotated

import cloudpickle
import py_trees
import pytest
from annotated_types import Interval
from hypothesis import given, settings
from hypothesis import strategies as st
from py_trees import behaviours, composites, decorators
from py_trees.behaviour import Behaviour
from py_trees.blackboard import Blackboard
from py_trees.common import Access, ComparisonExpression, OneShotPolicy, ParallelPolicy

from bt_harness import Harness, InputError, Library, Res, Status, unwrap, wrap
from meta_harness import Budget, optimize

SUCCESS, FAILURE, RUNNING, INVALID = Status.SUCCESS, Status.FAILURE, Status.RUNNING, Status.INVALID
TICKS = 10


@pytest.fixture(autouse=True)
def _empty_blackboard():
    Blackboard.clear()
    yield
    Blackboard.clear()


@dataclass
class World:
    now: int = 0
    log: list = field(default_factory=list)


class Guard(Behaviour):
    def __init__(self, name, world, open_at):
        super().__init__(name)
        self.world, self.open_at = world, open_at

    def update(self):
        return SUCCESS if self.world.now in self.open_at else FAILURE


class Work(Behaviour):
    def __init__(self, name, world, ticks, outcome=SUCCESS):
        super().__init__(name)
        self.world, self.ticks, self.outcome = world, ticks, outcome

    def initialise(self):
        self.left = self.ticks
        self.world.log.append(f"start {self.name}")

    def update(self):
        self.left -= 1
        return RUNNING if self.left else self.outcome

    def terminate(self, new_status):
        if self.status is RUNNING and new_status is INVALID:
            self.world.log.append(f"halt {self.name}")


def tick_theirs(root, world, ticks=TICKS):
    tree = py_trees.trees.BehaviourTree(root)
    tree.setup()
    statuses = []
    for world.now in range(ticks):
        tree.tick()
        statuses.append(root.status)
    return statuses


def tick_ours(harness, world, ticks=TICKS, resources=()):
    with harness.start(resources=resources) as run:
        return [run.tick() for world.now in range(ticks)]


DECORATORS = [
    decorators.Inverter,
    decorators.FailureIsSuccess,
    decorators.FailureIsRunning,
    decorators.RunningIsFailure,
    decorators.SuccessIsRunning,
    lambda name, child: decorators.Retry(name, child, 2),
    lambda name, child: decorators.Repeat(name, child, 2),
    lambda name, child: decorators.Condition(name, child, FAILURE),
    lambda name, child: decorators.OneShot(name, child, OneShotPolicy.ON_SUCCESSFUL_COMPLETION),
]
POLICIES = [
    lambda children: ParallelPolicy.SuccessOnAll(),
    lambda children: ParallelPolicy.SuccessOnAll(synchronise=False),
    lambda children: ParallelPolicy.SuccessOnOne(),
    lambda children: ParallelPolicy.SuccessOnSelected(children[-1:]),
]
moments = st.frozensets(st.integers(0, TICKS - 1))
statuses = st.sampled_from([SUCCESS, FAILURE, RUNNING])
shapes = st.recursive(
    st.tuples(st.just("guard"), moments)
    | st.tuples(st.just("work"), st.integers(2, 4), st.sampled_from([SUCCESS, FAILURE]))
    | st.tuples(st.just("queue"), st.lists(statuses, min_size=1, max_size=5)),
    lambda inner: (
        st.tuples(
            st.sampled_from([composites.Sequence, composites.Selector]),
            st.booleans(),
            st.lists(inner, min_size=2, max_size=3),
        )
        | st.tuples(st.just("parallel"), st.sampled_from(POLICIES), st.lists(inner, min_size=1, max_size=3))
        | st.tuples(st.just("decorator"), st.sampled_from(DECORATORS), inner)
        | st.tuples(st.just("eternal"), moments, inner)
    ),
    max_leaves=12,
)


def build(shape, world, name="n"):
    match shape:
        case "guard", open_at:
            return Guard(name, world, open_at)
        case "work", ticks, outcome:
            return Work(name, world, ticks, outcome)
        case "queue", queue:
            return behaviours.StatusQueue(name, queue, None)
        case "decorator", kind, child:
            return kind(name, build(child, world, f"{name}0"))
        case "eternal", open_at, child:
            return decorators.EternalGuard(
                name, build(child, world, f"{name}0"), lambda: world.now in open_at
            )
    kind, option, inner = shape
    children = [build(child, world, f"{name}{index}") for index, child in enumerate(inner)]
    if kind == "parallel":
        return composites.Parallel(name, option(children), children)
    return kind(name, option, children)


def starts(world):
    started = [line for line in world.log if line.startswith("start")]
    world.log.clear()
    return started


@settings(max_examples=100)
@given(shapes)
def test_a_wrapped_tree_and_its_unwrapped_spec_tick_as_the_original(shape):
    world = World()
    root = build(shape, world)
    harness = wrap(root)
    back = unwrap(str(harness.spec), root)
    wanted = tick_theirs(root, world), starts(world)
    assert (tick_ours(harness, world), starts(world)) == wanted
    assert (tick_ours(harness, world), starts(world)) == wanted
    assert (tick_theirs(back, world), starts(world)) == wanted
    assert [(type(node), node.name) for node in back.iterate()] == [(type(n), n.name) for n in root.iterate()]


def spec_library():
    library = Library()

    @library.condition
    def at(world: Res[World], times: list[int]) -> bool:
        return world.now in times

    @library.action
    def fails_unless(world: Res[World], times: list[int]) -> Status:
        return SUCCESS if world.now in times else FAILURE

    @library.action
    def work(world: Res[World], ticks: int, succeeds: bool):
        world.log.append(f"start {ticks}")
        for _ in range(ticks - 1):
            yield
        return SUCCESS if succeeds else FAILURE

    return library


def under(heads, children):
    return st.builds(lambda head, lines: "\n".join([head, *lines]).replace("\n", "\n  "), heads, children)


COMPOSITES = ["sequence", "selector", "sequence(reactive=true)", "selector(reactive=true)", "branch"]
bodies = st.recursive(
    st.builds("{}({})".format, st.sampled_from(["condition at", "action fails_unless"]), moments.map(sorted))
    | st.builds("action work({}, {})".format, st.integers(2, 4), st.sampled_from(["true", "false"]))
    | st.sampled_from(["set n = n + 1", "check n % 2 == 0"]),
    lambda inner: (
        under(
            st.sampled_from([*COMPOSITES, "parallel", "parallel(need=1)", "parallel(need=2)"]),
            st.lists(inner, min_size=2, max_size=3),
        )
        | under(st.sampled_from(["invert", "optional", "loop(max=2)"]), st.tuples(inner))
    ),
    max_leaves=10,
).filter(lambda body: "parallel" not in body or body.count("set n") < 2)


@settings(max_examples=100)
@given(bodies)
def test_a_spec_ticks_the_same_under_py_trees(body):
    harness = Harness("tree t -> n\n  symbol n: int = 0\n  " + body.replace("\n", "\n  "), spec_library())
    world = World()
    wanted = tick_ours(harness, world, resources=[world]), starts(world)
    assert (tick_theirs(harness.to_py_trees(resources=[world]), world), starts(world)) == wanted


def test_py_trees_draws_and_visits_a_spec_and_shuts_it_down():
    library, log = Library(), []

    @library.action
    def drive():
        try:
            yield
        finally:
            log.append("halted")

    spec = """
tree t(far: bool) -> gear
  selector(reactive=true) choose
    check not far
    parallel
      set gear = 2
      retry(times=2)
        action drive
"""
    root = Harness(spec, library).to_py_trees({"far": True})
    tree, snapshot = py_trees.trees.BehaviourTree(root), py_trees.visitors.SnapshotVisitor()
    tree.add_visitor(snapshot)
    tree.tick()
    assert (type(root), root.memory, root.symbols["gear"]) == (composites.Selector, False, 2)
    assert isinstance(root.children[1], composites.Parallel)
    assert (root.status, root.tip().name) == (RUNNING, "drive")
    assert set(snapshot.visited) == {node.id for node in root.iterate()}
    assert "drive" in py_trees.display.unicode_tree(root, show_status=True)
    assert "retry(times=2)" in py_trees.display.dot_tree(root).to_string()
    tree.shutdown()
    assert log == ["halted"]


class Recharge(Work):
    """An action with its guard inside it."""

    def update(self):
        return super().update() if self.world.now >= 3 else FAILURE


def recharge_as_function(world: Res[World]) -> Status:
    return RUNNING if world.now >= 3 else FAILURE


def recharge_as_generator(world: Res[World]):
    while world.now >= 3:
        yield
    return FAILURE


class RegisteredRecharge(Recharge):
    def __init__(self, name, world: Res[World]):
        super().__init__(name, world, 9)


@pytest.mark.parametrize("guard", [RegisteredRecharge, recharge_as_function, recharge_as_generator])
def test_a_leaf_that_gives_way_does_not_restart_the_running_action(guard):
    library, world = spec_library(), World()
    library.action(guard, name="guard")
    harness = Harness(
        "tree t\n  selector(reactive=true)\n    action guard\n    action work(3, true)", library
    )
    assert tick_ours(harness, world, 4, [world]) == [RUNNING, RUNNING, SUCCESS, RUNNING]


def test_the_old_action_is_halted_before_the_new_one_starts():
    world = World()
    flee = composites.Sequence("", True, [Guard("alarm", world, {2}), Work("flee", world, 5)])
    tick_ours(wrap(composites.Selector("", False, [flee, Work("patrol", world, 9)])), world, 3)
    assert world.log == ["start patrol", "halt patrol", "start flee", "halt flee"]


class Count(Behaviour):
    """Counts on the blackboard, in the world that it is set up with."""

    def __init__(self, name):
        super().__init__(name)
        self.blackboard = self.attach_blackboard_client()
        self.blackboard.register_key("count", Access.EXCLUSIVE_WRITE)

    def setup(self, **kwargs):
        self.world = kwargs["world"]
        py_trees.blackboard.Client(name="forgotten").register_key("other", Access.READ)

    def update(self):
        self.blackboard.count = self.blackboard.count + 1 if self.blackboard.exists("count") else 1
        self.world.log.append(self.blackboard.count)
        return SUCCESS


def registered_count():
    library = Library()
    library.action(Count)
    return Harness("tree t\n  action Count", library)


@pytest.mark.parametrize("make", [registered_count, lambda: wrap(Count("count"))])
def test_a_behaviour_is_set_up_with_the_resources_and_leaks_nothing(make):
    harness, world = make(), World()
    clients, keys = dict(Blackboard.clients), Blackboard.keys()
    harness.run(resources=[world])
    harness.run(resources=[{"world": world}])
    with harness.start() as run:
        tree = py_trees.trees.BehaviourTree(run.root)
        tree.setup(world=world)
        tree.tick()
    assert (world.log, Blackboard.get("count")) == ([1, 1, 1], 1)
    assert (Blackboard.clients, Blackboard.keys()) == (clients, keys | {"/count"})
    # What an evaluator writes is where each run starts, even if a run left that very value.
    Blackboard.set("count", 1)
    for _ in range(2):
        harness.run(resources=[world])
    assert world.log[3:] == [2, 2]


def test_a_tree_that_was_set_up_keeps_what_it_was_given():
    root, world = Count("count"), World()
    root.setup(world=world)
    assert wrap(root).run().status is SUCCESS
    assert world.log == [1]


def test_py_trees_own_decorators_can_be_registered():
    library, world = spec_library(), World()
    for kind in (decorators.Retry, decorators.Condition, decorators.OneShot):
        library.decorator(kind)
    spec = """
tree t
  decorator OneShot(policy="ON_COMPLETION")
    decorator Condition(status="FAILURE")
      decorator Retry(num_failures=2)
        action work(2, false)
"""
    harness, wanted = Harness(spec, library), [RUNNING] * 3 + [SUCCESS] * 2
    assert tick_ours(harness, world, 5, [world]) == wanted
    root = harness.to_py_trees(resources=[world])
    assert (type(root), tick_theirs(root, world, 5)) == (decorators.OneShot, wanted)


class Remember(Behaviour):
    def __init__(self, name, shared, team, partner=None):
        super().__init__(name)
        self.shared, self.team, self.partner = shared, team, partner
        self.own, self.lock = {"seen": []}, threading.Lock()

    def update(self):
        with self.lock:
            self.own["seen"].append(1)
        self.team.append(1)
        self.shared.append((len(self.own["seen"]), len(self.team), self.partner and self.partner.status))
        return SUCCESS


def test_each_run_has_its_own_copy_of_what_only_the_tree_holds():
    def make_tree():
        first = Remember("step", shared, team := [])
        return composites.Sequence("", True, [first, Remember("step", shared, team, first)])

    shared = []
    harness = wrap(make_tree())
    for _ in range(2):
        harness.run()
    assert shared == [(1, 1, None), (1, 2, SUCCESS)] * 2
    harness.edited(str(harness.spec) + "    action step\n").run()
    assert shared[-1] == (1, 3, None)


def test_a_wrapped_tree_travels_to_a_worker_with_its_blackboard():
    Blackboard.set("door", "open")
    check = behaviours.CheckBlackboardVariableValue(
        "Is it open?", ComparisonExpression("door", "open", operator.eq)
    )
    sent = cloudpickle.dumps(wrap(decorators.Retry("again", check, 1)).blueprint())
    Blackboard.clear()
    harness = pickle.loads(sent)(None)
    assert 'condition "Is it open?"' in str(harness.spec)
    assert harness.run().status is SUCCESS


def stores(self):
    self.seen = True


@pytest.mark.parametrize(
    ("update", "kind"),
    [
        (
            lambda self: SUCCESS if abs(self.x) < math.hypot(1, self.blackboard.get("y")) else FAILURE,
            "condition",
        ),
        (lambda self: SUCCESS if self.min < math.pi < self.robot.move() else FAILURE, "action"),
        (lambda self: RUNNING, "action"),
        (stores, "action"),
    ],
)
def test_only_a_behaviour_that_cannot_change_anything_is_a_condition(update, kind):
    assert wrap(type("Leaf", (Behaviour,), {"update": update})("leaf")).spec.entry.root.kind == kind


def test_an_edit_that_py_trees_cannot_express_is_refused():
    with pytest.raises(InputError, match="no node like `loop`"):
        unwrap("tree main\n  loop(max=2)\n    condition ok", behaviours.Success("ok"))


class Late(Behaviour):
    def __init__(self, name, world, after: Annotated[int, Interval(ge=0, le=9)]):
        super().__init__(name)
        self.world, self.after = world, after

    def update(self):
        return SUCCESS if self.world.now > self.after else FAILURE


def test_a_search_tunes_a_tree_and_gives_back_the_users_classes():
    world = World()
    root = composites.Sequence("main", False, [Late("late", world, after=1), behaviours.Success("go")])
    wanted = [FAILURE] * 7 + [SUCCESS] * 3

    def evaluate(harness, case):
        return sum(map(operator.eq, tick_ours(harness, world), wanted))

    result = optimize(wrap(root), evaluate, target=TICKS, budget=Budget(evaluations=1000))
    better = unwrap(result.best_spec, root)
    assert tick_theirs(better, world) == wanted
    assert Late in map(type, better.iterate())
    assert root.children[0].after == 1
