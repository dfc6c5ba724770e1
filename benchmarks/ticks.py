"""Ticking, running and editing a tree beside py_trees, and awaiting beside LangGraph. Prints Markdown rows.

The tree is a selector of rules, each a condition and an action. Only the last rule applies, so a tick tries
them all. Both sides call the same leaf functions. Needs the `bench` extra.
"""

import argparse
import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from importlib.metadata import version
from pathlib import Path
from random import Random
from typing import Any, TypedDict

import py_trees
from timing import compare, heading

from bt_harness import Harness, Library, Res, Status, wrap
from bt_harness.runtime import Recording
from bt_harness.spec import Argument, Node, literal

PY_TREES = f"py_trees {version('py_trees')}"
SUCCESS, FAILURE = Status.SUCCESS, Status.FAILURE
library = Library()


class World:
    def __init__(self, rule: int) -> None:
        self.rule, self.acted = rule, 0


@library.condition
def applies(world: Res[World], rule: int) -> bool:
    return world.rule == rule


@library.action
def act(world: Res[World]) -> None:
    world.acted += 1


@library.action
def keep_acting(world: Res[World]) -> Iterator[None]:
    while True:
        world.acted += 1
        yield


@library.action
async def count(n: int) -> int:
    await asyncio.sleep(0)
    return n + 1


class Applies(py_trees.behaviour.Behaviour):
    def __init__(self, world: World, rule: int) -> None:
        super().__init__("applies")
        self.world, self.rule = world, rule

    def update(self) -> Status:
        return SUCCESS if applies(self.world, self.rule) else FAILURE


class Act(py_trees.behaviour.Behaviour):
    def __init__(self, world: World, answer: Status) -> None:
        super().__init__("act")
        self.world, self.answer = world, answer

    def update(self) -> Status:
        act(self.world)
        return self.answer


def rules_by_hand(rules: int, world: World, answer: Status = SUCCESS) -> py_trees.behaviour.Behaviour:
    # Without memory, since that is py_trees' quicker form, and what it calls reactive.
    children = [
        py_trees.composites.Sequence("rule", False, [Applies(world, rule), Act(world, answer)])
        for rule in range(rules)
    ]
    return py_trees.composites.Selector("rules", False, children)


def rules_spec(rules: int) -> str:
    lines = (f"    sequence\n      condition applies({rule})\n      action act\n" for rule in range(rules))
    return "tree rules\n  selector\n" + "".join(lines)


def ticking(rules: int, seconds: float) -> None:
    world, nodes = World(rules - 1), f"{3 * rules + 1:,} nodes"
    harness, theirs = Harness(rules_spec(rules), library), rules_by_hand(rules, world)
    theirs.tick_once()
    assert (harness.run(resources=[world]).status, theirs.status, world.acted) == (SUCCESS, SUCCESS, 2)
    with harness.start(resources=[world]) as run:
        compare(f"`run.tick()`, {nodes}", run.tick, PY_TREES, theirs.tick_once, seconds)
    for work, ours in [
        ("fresh state", lambda: harness.run(None, [world])),
        ("a trace", lambda: harness.run(None, [world], trace=True)),
    ]:
        compare(
            f"`harness.run()` with {work}, {nodes}", ours, f"{PY_TREES}, one tick", theirs.tick_once, seconds
        )


def reacting(rules: int, seconds: float) -> None:
    """The last rule's action stays RUNNING, and every tick tries the rules above it again."""
    spec = rules_spec(rules).replace("selector", "selector(reactive=true)").replace("n act", "n keep_acting")
    world = World(rules - 1)
    theirs = rules_by_hand(rules, world, Status.RUNNING)
    with Harness(spec, library).start(resources=[world]) as run:
        assert run.tick() is Status.RUNNING
        work = f"`run.tick()`, reactive with a RUNNING action, {3 * rules + 1:,} nodes"
        compare(work, run.tick, PY_TREES, theirs.tick_once, seconds)


def wrapping(rules: int, seconds: float) -> None:
    """The same Behaviours on both sides."""
    world, nodes = World(rules - 1), f"{3 * rules + 1:,} nodes"
    theirs = rules_by_hand(rules, world)
    harness = wrap(theirs)
    with harness.start() as run:
        assert (run.tick(), world.acted) == (SUCCESS, 1)
        compare(f"`run.tick()` of `wrap(root)`, {nodes}", run.tick, PY_TREES, theirs.tick_once, seconds)
    compare(
        f"`run()` of `wrap(root)`, with fresh Behaviours, {nodes}",
        harness.run,
        f"{PY_TREES}, building and one tick",
        lambda: rules_by_hand(rules, world).tick_once(),
        seconds,
    )


def editing(rules: int, ticks: int, seconds: float) -> None:
    """What a search does for each candidate: edit the last one, check, compile, and tick while recording."""
    world, random = World(rules - 1), Random(0)
    base = Harness(rules_spec(rules), library)
    spec = base.spec

    def ours() -> None:
        nonlocal spec
        test = Node("condition", "applies", (Argument(None, literal(-random.randrange(1, 10**6))),))
        # Shapes differ too, so that no cache of compiled code has seen the candidate.
        new = random.choice([test, Node("sequence", children=(test,))])
        spec = spec.with_root(spec.entry.root.replaced((random.randrange(rules - 1), 0), new))
        with base.edited(spec).recorded(Recording()).start(resources=[world]) as run:
            for _ in range(ticks):
                run.tick()

    def theirs() -> None:
        tree = rules_by_hand(rules, world)
        for _ in range(ticks - 1):
            tree.tick_once()

    work = "its first tick" if ticks == 1 else f"{ticks} ticks"
    peer = f"{PY_TREES}, " + ("building the tree" if ticks == 1 else "building and ticking")
    compare(f"A candidate after one edit, and {work}, {3 * rules + 1:,} nodes", ours, peer, theirs, seconds)


class Counter(TypedDict):
    n: int


def awaiting(steps: int, seconds: float) -> None:
    from langgraph.graph import END, START, StateGraph

    async def step(state: Counter) -> Counter:
        return {"n": await count(state["n"])}

    builder, names = StateGraph(Counter), [f"step{index}" for index in range(steps)]
    for name in names:
        builder.add_node(name, step)
    for edge in itertools.pairwise([START, *names, END]):
        builder.add_edge(*edge)
    graph = builder.compile()
    harness = Harness("tree chain(n: int) -> n\n  sequence\n" + "    action count(n) -> n\n" * steps, library)

    with asyncio.Runner() as runner:

        def ours() -> Any:
            return runner.run(harness.arun({"n": 0})).outputs

        def theirs() -> Any:
            return runner.run(graph.ainvoke({"n": 0}, {"recursion_limit": steps + 1}))

        assert ours() == theirs() == {"n": steps}
        work = f"A chain of {steps} steps that each await, for a step"
        compare(work, ours, f"LangGraph {version('langgraph')}", theirs, seconds, each=steps)


def scoring(rules: int, seconds: float) -> None:
    def process(*command: str | Path) -> Callable[[], object]:
        # Both sides run from cached bytecode, as installed packages do.
        env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": folder}
        return lambda: subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=env)

    lines = (
        f'    sequence\n      condition mentions(ticket, "word{rule}")\n      set label = "team{rule}"\n'
        for rule in range(rules)
    )
    with tempfile.TemporaryDirectory() as folder:
        spec = Path(folder, "triage.bt")
        spec.write_text("tree triage(ticket: str) -> label\n  selector\n" + "".join(lines))
        compare(
            f"`bth score`, whole process, {3 * rules + 1:,} nodes",
            process(Path(sys.executable).with_name("bth"), "score", spec),
            '`python -c "import py_trees, lark, trio"`',
            process(sys.executable, "-c", "import py_trees, lark, trio"),
            seconds,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=1, help="for each side of each row")
    parser.add_argument("--only", choices=["tick", "edit", "await", "score"])
    options = parser.parse_args()
    groups = {
        "tick": [(measure, rules) for measure in (ticking, reacting, wrapping) for rules in (16, 160)],
        "edit": [(editing, rules, ticks) for rules, ticks in [(16, 1), (160, 1), (16, 600)]],
        "await": [(awaiting, steps) for steps in (20, 200)],
        "score": [(scoring, rules) for rules in (16, 160)],
    }
    heading()
    for name, rows in groups.items():
        for measure, *sizes in rows if options.only in (None, name) else ():
            measure(*sizes, options.seconds)


if __name__ == "__main__":
    main()
