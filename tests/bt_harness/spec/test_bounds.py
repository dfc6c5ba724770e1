import math

import pytest

from bt_harness import Library, Status, parse_bt_spec
from bt_harness.spec import can_fail, most_model_calls, most_passes, parse_node, restarted_children

library = Library()
library.add_spec('tree outside(q: str)\n  call inside(q)\ntree inside(q: str)\n  action vote("{q}", 3)')


@library.action
def beep() -> None: ...


@library.action
def grab() -> Status: ...


@library.composite
def in_turn(children, reactive: bool = False):
    yield


@pytest.mark.parametrize(
    ("text", "passes"),
    [
        ("loop(max=4)\n check true", 4),
        ("retry(3)\n check true", 3),
        ("loop(max=n + 1)\n check true", None),
        ('action vote("q")', 5),
        ('action vote("q", 9)', 9),
        ('action llm("q")', 1),
        ("sequence\n check true", 1),
    ],
)
def test_passes(text, passes):
    assert most_passes(parse_node(text), library.signatures) == passes


@pytest.mark.parametrize(
    ("line", "restarted"),
    [
        ("sequence", 0),
        ("sequence(true)", 2),
        ("selector(reactive=false)", 0),
        ("composite f(reactive=true)", 2),
    ],
)
def test_a_reactive_node_restarts_all_children_but_its_last(line, restarted):
    assert len(restarted_children(parse_node(line + "\n check true" * 3))) == restarted


@pytest.mark.parametrize(
    ("body", "calls"),
    [
        ("loop(max=n)\n  action beep", 0),
        ('sequence\n  action llm("a")\n  retry(times=3)\n   action vote("b", samples=4)', 13),
        ('loop(max=n)\n  action llm("a")', 100),
        ('loop(max=2)\n  call outside("a")', 6),
        ('sequence(true)\n  check true\n  action llm("a")', 1),
        ('sequence(true)\n  action llm("a")\n  check true', math.inf),
        ('composite in_turn(reactive=true)\n  action llm("a")\n  check true', math.inf),
    ],
)
def test_model_calls(body, calls):
    assert most_model_calls(parse_bt_spec(f"tree t(n: int)\n {body}"), library) == calls


@pytest.mark.parametrize(
    ("text", "fails"),
    [
        ("action beep", False),
        ("action grab", True),
        ("selector\n action grab\n set a = 1", False),
        ("sequence\n action grab\n set a = 1", True),
        ("branch\n check a\n action beep", True),
        ("branch\n check a\n action beep\n action beep", False),
        ("loop(max=2)\n action beep", False),
        ("loop(2, a)\n action beep", True),
        ("switch a\n case 1\n  action beep", True),
        ("switch a\n default\n  action beep", False),
    ],
)
def test_what_can_fail(text, fails):
    assert can_fail(parse_node(text), library.signatures) is fails
