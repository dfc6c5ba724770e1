import textwrap
from typing import Annotated, Literal

import pydantic
import pytest
from annotated_types import Interval

from bt_harness import Harness, Library, SpecError, Template, check_spec, parse_bt_spec

library = Library()


@library.type
class Answer(pydantic.BaseModel):
    text: str


@library.action
def lookup(
    order: str, shop: Literal["eu", "us"] = "eu", depth: Annotated[int, Interval(ge=1, lt=5)] = 1
) -> dict: ...


@library.action
def say(text: Template) -> None: ...


def check(body):
    header = 'tree t(text: str, answer: Answer) -> label\n  symbol label: "a" | "b"\n  symbol n: int\n'
    return check_spec(parse_bt_spec(header + textwrap.indent(body, "  ").replace("  tree", "tree")), library)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("action lokup(text)", "4:3: unknown action 'lokup'; did you mean 'lookup'?"),
        ("condition lookup(text)", "write `action lookup`"),
        ("action lookup(txet)", "4:17: unknown symbol 'txet'; did you mean 'text'?"),
        ("action lookup", "needs the argument `order: str`"),
        ("action lookup(text, shp=1)", "did you mean 'shop'?"),
        ("action lookup(text, order=text)", "given twice"),
        ("action lookup(3)", "'order' of lookup must be str, not 3"),
        ('action lookup(text, "uk")', 'must be "eu" | "us", not "uk"'),
        ("action lookup(text, depth=5)", "must be at least 1 and below 5, not 5"),
        ("action lookup(text) -> n", "lookup returns dict, but 'n' is int"),
        ('action say("hi") -> n', "say returns no value"),
        ('action say("{txt}")', "unknown symbol 'txt'"),
        ('set label = "c"', """'label' must be "a" | "b", not "c\""""),
        ('set lable = "a"', "did you mean 'label'?"),
        ("set n = 1.5", "'n' must be int"),
        ("check answer.txt", "has no field 'txt'; did you mean 'text'?"),
        ("check text > 3", "`>` does not work on str and int"),
        ("check text == True", "write true"),
        ("check eval(text)", "unknown function 'eval'"),
        ("check n > 0", "4:9: nothing can have set 'n'"),
        ("set n = n + 1", "nothing can have set 'n'"),
        ("sequence\n check n > 0\n set n = 1", "nothing can have set 'n'"),
        ("scope\n check text", "nothing can have set 'text'"),
        ("sequence\n each x in [1]\n  set n = x\n check n", "nothing can have set 'n'"),
        ("check error.code", "unknown symbol 'error'"),
        ("parallel\n set n = 1\n invert\n  set n = 2", "6:4: two parallel branches write 'n'"),
        ("parallel(need=2)\n check true", "only 1 children"),
        ("loop(max=0)\n check true", "must be at least 1"),
        ("each x in text\n check x", "must be list[any]"),
        ("symbol m: Anwser\ncheck true", "did you mean 'Answer'?"),
        ("symbol n: int\ncheck true", "declared twice"),
        ("call u\ntree u\n call t(1, 2)", "recursion is not allowed (t → u → t)"),
        ("call u -> n\ntree u\n check true", "u has 0 output(s)"),
    ],
)
def test_faults_are_found_before_running(body, message):
    with pytest.raises(SpecError) as raised:
        check(body)
    assert message in str(raised.value)


@pytest.mark.parametrize(
    ("body", "size"),
    [
        ("selector\n sequence\n  check text\n  check n > 0\n set n = 1", 5),
        ("loop(max=2, until=n > 0)\n set n = 1", 2),
        ('try\n check text\n check error.code == "x" or text', 4),
        ("parallel\n each x in [1]\n  set n = x\n set n = 2", 4),
        ("sequence\n call u\n call u\ntree u\n invert\n  check true", 7),
    ],
)
def test_sound_specs_pass_and_are_sized_with_calls_expanded(body, size):
    assert check(body).size == size


@pytest.mark.parametrize(("calls", "trees"), [(2, 40), (1, 3000)])
def test_limits_count_the_expanded_tree(calls, trees):
    text = "".join(f"tree t{n}\n sequence\n" + f"  call t{n + 1}\n" * calls for n in range(trees))
    with pytest.raises(SpecError, match=r"calls expanded"):
        check_spec(parse_bt_spec(f"{text}tree t{trees}\n check true"))


def test_recursion_through_other_files_is_refused():
    shared = Library()
    shared.add_spec("tree a\n call b\n")
    shared.add_spec("tree b\n call a\n")
    with pytest.raises(SpecError, match="recursion"):
        Harness("tree t\n call a", shared)


def test_externs_are_checked_without_a_library_but_do_not_run():
    spec = "extern action plan(goal: str, out path: any)\n"
    spec += "tree t -> route\n sequence\n  action plan({}, route)\n  check route"
    assert check_spec(parse_bt_spec(spec.format('"home"'))).leaves == {"plan"}
    with pytest.raises(SpecError, match="must be str"):
        check_spec(parse_bt_spec(spec.format(1)))
    with pytest.raises(SpecError, match=r"4:3: 'plan' is declared `extern`"):
        Harness(spec.format('"home"'))


def test_reads_that_would_take_ages_to_follow_are_left_to_the_run():
    lines = ["tree t", " symbol z: int", *(f" symbol a{n}: int" for n in range(50))]
    for n in range(50):
        lines += [" " * 2 * n + line for line in (" each x in [1]", "  parallel", f"   set a{n} = 1")]
    harness = Harness("\n".join([*lines, " " * 101 + "check z > 1"]))
    assert harness.run().error.code == "unset_symbol"


@pytest.mark.parametrize("level", ["abs(abs({}))", "int({} == 1)", "sum([{}])", "int({} in [1, 2])"])
def test_a_deep_expression_is_checked_at_once(level):
    expr = "0"
    for _ in range(19):
        expr = level.format(expr)
    assert check_spec(parse_bt_spec(f"tree t\n check {expr}")).size == 1
