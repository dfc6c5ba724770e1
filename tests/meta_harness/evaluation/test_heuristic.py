from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import Library, Node, SpecError, Status, parse_bt_spec
from bt_harness.files import shipped
from bt_harness.spec import load_spec, parse_node, print_node
from meta_harness.evaluation.heuristic import structural_score

library = Library()


@library.action
def fetch(key: str) -> int: ...


@library.action
def notify(text: str = "") -> None: ...


@library.action
def dock() -> Status: ...


@library.condition
def charged() -> bool: ...


HEADER = """tree t(text: str, n: int, flag: bool, kind: "a" | "b" | "c") -> out
  symbol out: int
  symbol spare: int = 0
  symbol junk: int = 0
  symbol said: str
"""


def spec_of(root):
    return parse_bt_spec(HEADER + "  check true\n").with_root(
        parse_node(root) if isinstance(root, str) else root
    )


def objectives(root):
    return structural_score(spec_of(root), library).objectives


def test_each_part_that_matters_earns_credit():
    bare = objectives("set out = 1")
    assert list(bare) == ["structure", "actions", "conditions", "symbols", "checks"]
    for name, root in {
        "actions": "action fetch(text) -> out",
        "conditions": 'branch\n condition mentions(text, word="hi")\n set out = 1\n set out = 2',
        "symbols": "set out = n",
        "checks": "sequence\n check n > 3\n set out = 1",
    }.items():
        better = objectives(root)
        assert better[name] > bare[name]
        assert 1 >= better["structure"] > bare["structure"] >= 0


LEAVES = [
    "set out = 1",
    "set out = n",
    "set out = spare",
    "set spare = n + 1",
    "action fetch(text) -> out",
    "action fetch(kind) -> spare",
    "action notify(text)",
    "action dock",
    "condition charged",
    'condition mentions(text, word="hi")',
    "check n > 3",
    "check spare < 10",
    "check flag",
    'check kind == "a"',
    "check len(text) > 5",
]
ALWAYS_SUCCEED = [
    "check true",
    "check 1 + 1 == 2",
    "check text == text",
    "check len(text) >= 0",
    "check n + 1 > n",
    "check abs(n) >= 0",
    "check n * n >= 0",
    'check "" in text',
    "check flag or not flag",
    'check kind in ["a", "b", "c"]',
    "check n > 0 or n < 1",
    'condition mentions("a b", word="a")',
    "selector\n check n > 0\n check n < 1",
    'selector\n check text == "x"\n check "x" != text',
    'selector\n check kind == "a"\n check kind == "b"\n check kind == "c"',
    'selector\n condition mentions(text, word="yo")\n check true',
    'selector\n condition mentions(text, word="yo")\n invert\n  condition mentions(text, "yo")',
    "selector\n check true\n action notify",
    "optional\n check n > 7",
    "optional\n condition charged",
    "optional\n sequence\n  check n > 5\n  check n < 2\n  action notify",
    'optional\n action llm("{text} {n}") -> said',
    'optional\n action llm("{text}")',
    "invert\n check false",
    "set junk = n",
    "set spare = spare",
    "action fetch(text) -> junk",
    "sequence\n set junk = 1\n check junk == 1",
    "branch\n check flag\n set junk = 1\n set junk = 2",
    "each item in []\n action notify",
    'switch kind\n case "a"\n  check true\n default\n  check true',
]
trees = st.recursive(
    st.sampled_from(LEAVES).map(parse_node),
    lambda below: st.one_of(
        st.builds(
            lambda kind, children: Node(kind, children=tuple(children)),
            st.sampled_from(["sequence", "selector"]),
            st.lists(below, min_size=2, max_size=3),
        ),
        st.tuples(below, below, below).map(lambda children: Node("branch", children=children)),
        st.builds(
            lambda kind, child: Node(kind, children=(child,)), st.sampled_from(["invert", "optional"]), below
        ),
    ),
    max_leaves=8,
)


@st.composite
def padded(draw, root):
    address, node = draw(
        st.sampled_from([(a, n) for a, n in root.walk() if n.kind not in ("case", "default")])
    )
    filler, anything = parse_node(draw(st.sampled_from(ALWAYS_SUCCEED))), draw(trees)
    ways = [
        Node("sequence", children=(filler, node)),
        Node("sequence", children=(node, filler)),
        Node("branch", children=(filler, node, anything)),
        Node("branch", children=(parse_node('check text == "zebra"'), node, node)),
        Node("selector", children=(node, Node("sequence", children=(parse_node("check false"), anything)))),
    ]
    if not node.children:
        ways.append(Node("sequence", children=(node, replace(node))))
    return root.replaced(address, draw(st.sampled_from(ways)))


@settings(max_examples=150)
@given(st.data())
def test_padding_raises_nothing(data):
    root = bigger = data.draw(trees)
    for _ in range(data.draw(st.integers(1, 3))):
        bigger = data.draw(padded(bigger))
    before, after = objectives(root), objectives(bigger)
    assert all(after[name] <= before[name] for name in before), f"{print_node(root)}\n\n{print_node(bigger)}"


@pytest.mark.parametrize("filler", ALWAYS_SUCCEED)
def test_no_filler_earns_anything(filler):
    root = parse_node("set out = 1")
    after = objectives(Node("sequence", children=(parse_node(filler), root)))
    assert after | {"structure": 0} == objectives(root) | {"structure": 0}


def test_piling_up_parts_stops_paying():
    def rules(count):
        rule = ' sequence\n  condition mentions(text, word="w{0}")\n  set out = {0}\n'
        return objectives("selector\n" + "".join(map(rule.format, range(count))) + " set out = -1")

    assert rules(2)["conditions"] == rules(40)["conditions"] == 1
    assert rules(40) == rules(2)


@pytest.mark.parametrize(
    "test",
    ['condition mentions(text, word="w{0}")', "check n < {0}", 'check "w{0}" in text and n != {0}'],
)
def test_only_the_shadowed_rule_of_a_long_selector_never_runs(test):
    rule = f" sequence\n  {test}\n  set out = 1{{1}}\n"
    rules = [rule.format(number, number) for number in range(160)] + [rule.format(150, "000")]
    feedback = structural_score(spec_of("selector\n" + "".join(rules)), library).feedback
    (remark,) = [line for line in feedback.splitlines() if "never" in line or "always" in line]
    assert "`set out = 1000` seems never to run" in remark


def test_the_end_of_a_long_sequence_of_tests_counts():
    checks = "".join(f' check "a{number}" in text\n check "b{number}" not in text\n' for number in range(20))
    score = structural_score(
        spec_of(f'sequence\n{checks} check flag\n check kind == "a"\n set out = n'), library
    )
    assert score.objectives["symbols"] == 1
    assert "never" not in score.feedback


def test_a_spec_with_too_many_paths_is_scored_on_a_sample():
    # Asking about all the a's before any b makes the diagram of these pairs grow exponentially.
    asking = "".join(f' optional\n  check "a{number}" in text\n' for number in range(30))
    pairs = "".join(f' check "a{number}" in text or "b{number}" in text\n' for number in range(30))
    score = structural_score(spec_of(f"sequence\n{asking}{pairs} set out = n"), library)
    assert score.objectives["checks"] == 0.5
    assert "never" not in score.feedback


def test_feedback_names_what_to_improve():
    text = """tree t(text: str, n: int) -> out
  symbol idle: int
  selector
    check len(text) >= 0
    set out = n

tree lost
  check true
"""
    feedback = structural_score(parse_bt_spec(text), library).feedback
    for part in [
        "line 4: `check len(text) >= 0` always passes",
        "line 5: `set out = n` seems never to run",
        "nothing uses 'idle'",
        "tree lost is never called",
        "input 'n' changes nothing",
        "without setting 'out'",
        "add an action",
    ]:
        assert part in feedback


@pytest.mark.parametrize("file", sorted(shipped("specs/starters").glob("*.bt")), ids=lambda file: file.stem)
def test_the_starters_have_no_waste(file):
    score = structural_score(load_spec(file), library)
    assert score.objectives["actions"] > 0
    assert score.objectives["symbols"] == 1
    assert [line for line in score.feedback.splitlines() if not line.startswith("add ")] == []


def test_every_kind_of_node_is_followed():
    text = """extern action go(goal: str, out path: any)
extern action follow(path: any)
extern condition lost
extern decorator rate(hz: float)

tree t(goals: list[str], limit: int) -> sizes, tries
  symbol size: int
  symbol sizes: list[int]
  symbol tries: int = 0
  sequence
    each goal in goals -> sizes
      call visit(goal) -> size
    loop(max=9, until=tries > 5)
      set tries = tries + 1
    parallel(need=1)
      scope(limit)
        check limit > 0
      condition lost

tree visit(goal: str) -> size
  symbol path: any
  try
    decorator rate(2)
      sequence
        action go(goal, path)
        timeout(seconds=1)
          action follow(path)
        set size = len(goal)
    set size = len(error.message)
"""
    score = structural_score(parse_bt_spec(text), library)
    assert score.objectives | {"structure": 0} == {
        "structure": 0,
        "actions": 2 / 3,
        "conditions": 0.5,
        "symbols": 1,
        "checks": 0.5,
    }
    assert "line" not in score.feedback


def test_an_invalid_spec_is_refused():
    with pytest.raises(SpecError, match="unknown action"):
        structural_score(parse_bt_spec("tree t\n  action nope\n"), library)
