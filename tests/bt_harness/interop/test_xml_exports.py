"""Exports tick in the real BehaviorTree.CPP as their specs do here."""

from collections import Counter

import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

from bt_harness import Harness, InputError, Library, SpecError, Status
from bt_harness.interop.btcpp import export_xml

cpp = pytest.importorskip("behaviortreepy")

TICKS = 8
PLANS = {
    "yes": "S",
    "no": "F",
    "mostly": "SSF",
    "seldom": "FFS",
    "slow": "RRS",
    "stuck": "RF",
    "long": "RRRRS",
}
CONDITIONS = [name for name, plan in PLANS.items() if "R" not in plan]
HEADER = """tree t -> n, x
  symbol n: int = 0
  symbol x: float = 1
  symbol on: bool = false
  symbol word: str = "a"
"""


class Events(list):
    """A condition goes through its plan call by call, and an action starts its plan anew each time."""

    def __init__(self):
        self.calls = Counter()

    def answer(self, name):
        self.calls[name] += 1
        self.append(name)
        return PLANS[name][(self.calls[name] - 1) % len(PLANS[name])] == "S"


def library_for(events):
    library = Library()

    def register(name, plan):
        def act():
            events.append(name)
            for _ in plan[1:]:
                yield
            return Status.SUCCESS if plan[-1] == "S" else Status.FAILURE

        if name in CONDITIONS:
            library.condition(lambda: events.answer(name), name=name)
        else:
            library.action(act, name=name)

    for name, plan in PLANS.items():
        register(name, plan)
    return library


def ticks_here(spec):
    events = Events()
    with Harness(spec, library_for(events)).start() as run:
        for _ in range(TICKS):
            events.append((run.tick().name, run.outputs["n"], run.outputs["x"]))
    return events


def ticks_there(xml):
    events, factory, left = Events(), cpp.BehaviorTreeFactory(), {}
    statuses = {"S": cpp.NodeStatus.SUCCESS, "F": cpp.NodeStatus.FAILURE, "R": cpp.NodeStatus.RUNNING}
    for name in PLANS:

        def start(node, name=name):
            events.append(name)
            left[node.uid()] = iter(PLANS[name])
            return go_on(node)

        def go_on(node):
            return statuses[next(left[node.uid()])]

        if name in CONDITIONS:
            factory.register_simple_condition(name, lambda _, name=name: statuses["FS"[events.answer(name)]])
        else:
            factory.register_simple_stateful_action(name, start, go_on, lambda _: None)
    tree = factory.create_tree_from_text(xml)
    for _ in range(TICKS):
        status, board = tree.tick_exactly_once(), tree.root_blackboard()
        events.append((status.name, board.get_double("n"), board.get_double("x")))
    tree.halt_tree()
    return events


def under(heads, children):
    return st.builds(lambda head, lines: "\n".join([head, *lines]).replace("\n", "\n  "), heads, children)


TESTS = ["n < 2", "x >= 1.5 or on", "not on and n != 1", 'word in ["a", "c"]', "n", "word", "x - n == 0.5"]
WRITES = [
    "n = n + 1",
    "n = -n * 2",
    "x = x / 2 + n",
    "x = 3",
    "x = n",
    "on = not on",
    "on = n > 1",
    'word = word + "b"',
]
COMPOSITES = ["sequence", "selector", "sequence(reactive=true)", "selector(reactive=true)", "branch"]
DECORATORS = ["invert", "optional", "loop(max=3)", "loop(max=3, until=n > 1)", "retry(times=2, delay=0)"]
leaves = st.sampled_from(
    [f"{'condition' if name in CONDITIONS else 'action'} {name}" for name in PLANS]
    + [f"check {test}" for test in TESTS]
    + [f"set {write}" for write in WRITES]
    + ["call helper"]
)
bodies = st.recursive(
    leaves | st.sampled_from(["action slow", "action stuck", "condition mostly"]),
    lambda inner: (
        under(
            st.sampled_from([*COMPOSITES, "parallel", "parallel(need=1)"]),
            st.lists(inner, min_size=2, max_size=3),
        )
        | under(st.sampled_from([*DECORATORS, "timeout(seconds=999)"]), st.tuples(inner))
        | under(
            st.just("switch n"),
            st.tuples(
                under(st.just("case 1"), st.tuples(inner)), under(st.just("default"), st.tuples(inner))
            ),
        )
    ),
    max_leaves=10,
)
HELPER = (
    "\n\ntree helper\n  symbol k: int = 0\n  sequence\n    set k = k + 1\n    check k == 1\n    action slow"
)


@settings(max_examples=100)
@given(bodies)
def test_an_export_ticks_there_as_its_spec_does_here(body):
    spec = HEADER + "  " + body.replace("\n", "\n  ") + HELPER
    try:
        xml, _ = export_xml(spec, library_for(Events()))
    except SpecError:  # Two parallel branches write one symbol.
        assume(False)
    assert ticks_there(xml) == ticks_here(spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("tree t(n: int)\n  loop(max=n)\n    check n", "must be a literal.*decorator Repeat"),
        ("tree t\n  retry(times=1001)\n    check true", "at most 1,000 nodes"),
        (
            "extern decorator RunOnce\ntree t\n  loop(max=2)\n    sequence\n"
            "      decorator RunOnce\n        check 1\n      check 1",
            "RunOnce cannot",
        ),
        ("extern decorator RunOnce\ntree t\n  invert\n    decorator RunOnce\n      check 1", "skipped child"),
        ("def one() -> int:\n    return 1\n\ntree t\n  action one()", "<spec>:1:1: .* cannot run `def one`"),
    ],
)
def test_what_would_tick_otherwise_is_refused(spec, message):
    with pytest.raises(InputError, match=message):
        export_xml(spec)


def test_an_unannotated_action_has_a_result_port_only_if_the_spec_stores_it():
    library = Library()
    library.action(lambda: 1, name="Dock")
    assert "output_port" not in export_xml("tree t\n  action Dock", library).xml
    stored = export_xml("tree t -> x\n  sequence\n    action Dock\n    action Dock -> x", library).xml
    assert '<output_port name="result"' in stored
