"""However a spec is compiled, it does the same; and that is what py_trees does."""

import itertools

import py_trees
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import Harness, Library, NodeError, Res, Status, parse_bt_spec
from bt_harness.runtime import Recording
from bt_harness.spec import parse_node

SUCCESS, FAILURE, RUNNING = Status.SUCCESS, Status.FAILURE, Status.RUNNING
library = Library(builtins=False)


class Script:
    """Answers leaves in turn, so any change in the order of calls changes everything after it."""

    def __init__(self, answers):
        self.answers, self.calls = itertools.cycle(answers), []

    def answer(self, call):
        self.calls.append(call)
        return next(self.answers)


@library.condition
def ask(script: Res[Script], n: int) -> bool:
    return script.answer(("ask", n)) % 2 == 0


@library.action
def act(script: Res[Script], n: int) -> Status:
    return [SUCCESS, FAILURE, RUNNING][script.answer(("act", n)) % 3]


@library.action
def risky(script: Res[Script], n: int) -> int:
    return 12 // script.answer(("risky", n))


@library.action
def walk(script: Res[Script], n: int):
    try:
        yield from range(script.answer(("walk", n)) % 3)
    finally:
        script.calls.append(("walked", n))


def trees(leaves, groups):
    def leaf(line, n):
        return parse_node(line.format(n=n))

    def group(head, fewest, most, children):
        template = parse_node(head + "\n check true" * fewest)
        return st.lists(children, min_size=fewest, max_size=most).map(
            lambda c: template.with_children(tuple(c))
        )

    start = st.builds(leaf, st.sampled_from(leaves), st.integers(0, 9))
    return st.recursive(start, lambda inner: st.one_of(group(*g, inner) for g in groups), max_leaves=14)


PLAIN_LEAVES = ["condition ask({n})", "action act({n})"]
PLAIN_GROUPS = [("sequence", 1, 4), ("selector", 1, 4), ("invert", 1, 1), ("optional", 1, 1)]
ALL_TREES = trees(
    [*PLAIN_LEAVES, "action risky({n}) -> x", "action walk({n})", "check x > {n}", "set x = x + {n}"],
    [
        *PLAIN_GROUPS * 2,
        ("branch", 2, 3),
        ("try", 2, 2),
        ("sequence(reactive=true)", 1, 3),
        ("selector(reactive=true)", 1, 3),
        ("loop(max=3, until=x > 5)", 1, 1),
        ("retry(times=2, delay=1)", 1, 1),
        ("timeout(seconds=2)", 1, 1),
        ("each i in [1, 2]", 1, 1),
        ("scope(x) -> x", 1, 1),
    ],
)
ANSWERS = st.lists(st.integers(0, 5), min_size=1, max_size=11)
BASE = parse_bt_spec("tree t -> x\n symbol x: int = 0\n check true")


def play(harness, answers, trace=False):
    script, ticks = Script(answers), []
    with harness.start(resources=[script], trace=trace) as run:
        for _ in range(8):
            try:
                ticks.append((run.tick(dt=1), dict(run.symbols)))
            except NodeError as error:
                ticks.append(error.to_json())
    spans = run.trace and [(s.address, s.status, s.reason, s.writes) for s in run.trace]
    return (ticks, script.calls), spans


@given(ALL_TREES, ANSWERS)
@settings(max_examples=250)
def test_fused_equals_unfused(root, answers):
    spec = parse_bt_spec(str(BASE.with_root(root)))
    fused, unfused = Harness(spec, library), Harness(spec, library, fuse=False)
    expected, spans = play(unfused, answers, trace=True)
    assert play(fused, answers, trace=True) == (expected, spans)
    recording = Recording()
    for harness in (fused, unfused, fused.recorded(recording), Harness(BASE, library).edited(spec)):
        assert play(harness, answers)[0] == expected
    leaves = {address: node for address, node in spec.entry.root.walk() if not node.children}
    visited = {address for address, node in leaves.items() if id(node) in recording.visits}
    assert visited == {address for address, *_ in spans} & leaves.keys()


def test_an_edited_harness_does_the_same_before_and_after_it_fuses():
    spec = BASE.with_root(
        parse_node("selector\n sequence\n  condition ask(1)\n  action act(2)\n set x = x + 1")
    )
    histories = []
    for harness in (Harness(spec, library), Harness(BASE, library).edited(spec)):
        with harness.start(resources=[Script([0, 2, 1, 1, 4])]) as run:
            histories.append([(run.tick(), run.outputs) for _ in range(400)])
    assert histories[0] == histories[1]


class Call(py_trees.behaviour.Behaviour):
    def __init__(self, node, script):
        super().__init__(node.name)
        self.script, self.n = script, node.arguments[0].value.value

    def update(self):
        if self.name == "act":
            return act(self.script, self.n)
        return SUCCESS if ask(self.script, self.n) else FAILURE


def by_hand(node, script):
    children = [by_hand(child, script) for child in node.children]
    match node.kind:
        case "sequence":
            return py_trees.composites.Sequence("", memory=True, children=children)
        case "selector":
            return py_trees.composites.Selector("", memory=True, children=children)
        case "invert":
            return py_trees.decorators.Inverter("", children[0])
        case "optional":
            return py_trees.decorators.FailureIsSuccess("", children[0])
    return Call(node, script)


@given(trees(PLAIN_LEAVES, PLAIN_GROUPS), ANSWERS)
@settings(max_examples=150)
def test_plain_nodes_equal_the_same_tree_in_py_trees(root, answers):
    script = Script(answers)
    theirs = by_hand(root, script)
    statuses = [theirs.tick_once() or theirs.status for _ in range(8)]
    (ticks, calls), _ = play(Harness(BASE.with_root(root), library), answers)
    assert ([status for status, _ in ticks], calls) == (statuses, script.calls)


@given(trees(PLAIN_LEAVES, PLAIN_GROUPS), ANSWERS)
@settings(max_examples=60)
def test_visitors_see_what_they_would_in_py_trees(root, answers):
    def visits(top):
        places = {node: place for place, node in enumerate(top.iterate())}
        return [[(places[node], node.status) for node in top.tick()] for _ in range(6)]

    with Harness(BASE.with_root(root), library, fuse=False).start(resources=[Script(answers)]) as run:
        assert visits(run.root) == visits(by_hand(root, Script(answers)))
