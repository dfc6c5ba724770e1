"""What each node kind means, fused and unfused."""

import enum
import textwrap
from typing import Annotated

import pydantic
import pytest
from annotated_types import Interval

from bt_harness import (
    Child,
    Harness,
    InputError,
    Library,
    Model,
    NodeError,
    Port,
    SpecError,
    Status,
    Template,
)

SUCCESS, FAILURE, RUNNING = Status.SUCCESS, Status.FAILURE, Status.RUNNING


class Answer(pydantic.BaseModel):
    text: str
    score: float = 0


@pytest.fixture(params=[True, False], ids=["fused", "unfused"])
def build(request, log):
    library = Library()
    library.type(Answer)

    @library.action
    def note(word: str) -> None:
        log.append(word)

    @library.action
    def echo(value):
        return value

    @library.action
    def say(text: Template) -> str:
        return text

    @library.action
    def boom(outage: bool = False) -> None:
        log.append("boom")
        raise ConnectionError("down") if outage else ValueError("bad")

    @library.action
    def work(name: str, ticks: int, succeeds: bool = True):
        log.append(f"start {name}")
        try:
            yield from range(ticks)
        except GeneratorExit:
            log.append(f"halt {name}")
            raise
        return SUCCESS if succeeds else FAILURE

    @library.action
    def count(total: Port[int]) -> Status:
        total.set(total.get(0) + 1)
        return SUCCESS if total.get() >= 3 else RUNNING

    @library.condition
    def near(metres: Annotated[float, Interval(ge=0, le=5)]) -> bool:
        return True

    @library.composite
    def backwards(children: list[Child]):
        for child in reversed(children):
            if not (yield from child()):
                return False
        return True

    @library.decorator
    def twice(child: Child, pause: bool = False):
        yield from child()
        if pause:
            yield
        return (yield from child())

    def make(body, header="tree t -> out", **options):
        text = header + "\n" + textwrap.indent(textwrap.dedent(body), "  ")
        return Harness(text, library, fuse=request.param, tick_period=0, **options)

    make.library = library
    return make


@pytest.fixture
def log():
    return []


@pytest.mark.parametrize(
    ("body", "status", "out"),
    [
        ("sequence\n set out = 1\n check false\n set out = 2", FAILURE, 1),
        ("selector\n check false\n set out = 1\n set out = 2", SUCCESS, 1),
        ("branch\n check true\n set out = 1\n set out = 2", SUCCESS, 1),
        ("branch\n check false\n set out = 1\n set out = 2", SUCCESS, 2),
        ("branch\n check true\n check false\n set out = 2", FAILURE, None),
        ("branch\n check false\n set out = 1", FAILURE, None),
        ("invert\n set out = 1", FAILURE, 1),
        ("optional\n check false", SUCCESS, None),
        ("switch 1 + 1\n case 1\n  set out = 1\n case 2\n  set out = 2", SUCCESS, 2),
        ("switch [3]\n default\n  set out = 9", SUCCESS, 9),
        ("switch 3\n case 1\n  set out = 1", FAILURE, None),
        ("symbol out: int = 0\nloop(max=4)\n set out = out + 1", SUCCESS, 4),
        ("symbol out: int = 0\nloop(max=9, until=out == 2)\n set out = out + 1", SUCCESS, 2),
        ("symbol out: int = 0\nloop(max=3, until=out == 9)\n set out = out + 1", FAILURE, 3),
        ("symbol out: int = 0\nloop(max=3)\n invert\n  set out = out + 1", FAILURE, 1),
        ("symbol out: int = 0\nloop(max=2000)\n set out = out + 1", SUCCESS, 2000),
        ("symbol y: int\neach x in [1, 2, 3] -> out\n set y = x * x", SUCCESS, [1, 4, 9]),
        ("symbol y: int\neach x in [] -> out\n set y = x", SUCCESS, []),
        ("each x in [1, 2]\n check x == 1", FAILURE, None),
        ("try\n action boom\n set out = [error.code, error.node]", SUCCESS, ["leaf_error", "boom"]),
        ("try\n check false\n set out = 1", FAILURE, None),
        ("symbol a: int = 1\nsequence\n scope(b=a + 1)\n  set a = b\n set out = a", SUCCESS, 1),
        ("symbol a: int = 1\nscope(b=a + 1) -> out\n set out = b", SUCCESS, 2),
        ("action echo(false) -> out", SUCCESS, False),
        ("symbol out: int\naction count(out)", SUCCESS, 3),
        ('symbol a: Answer = {"text": "hi"}\nset out = a.text', SUCCESS, "hi"),
    ],
)
def test_meaning(build, body, status, out):
    result = build(body).run()
    assert (result.status, result.outputs.get("out"), result.error) == (status, out, None)


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        ("1 + 2 * 3 - -4 % 3", 5),
        ("7 // 2 + 7 / 2", 6.5),
        ('"a" + "b" in ["ab"] and 2 not in [1]', True),
        ('{"a": [5, 6]}.a[-1]', 6),
        ("max(len([1, 2]), abs(-1)) + sum([true, true])", 4),
        ('upper(strip(" a ")) + str([1])', "A[1]"),
        ('"" or "fallback"', "fallback"),
        ('"\\") or __import__(\\"os\\"\\n#0"', '") or __import__("os"\n#0'),
    ],
)
def test_expressions(build, expression, value):
    assert build(f"set out = {expression}").run().outputs == {"out": value}


@pytest.mark.parametrize(
    ("start", "step"),
    [('"ab"', "out + out"), ("3", "out * out"), ("[1]", "[out, out]"), ("[1]", "out + out")],
)
def test_values_cannot_grow_without_bound(build, start, step):
    result = build(f"symbol out: any = {start}\nloop(max=1000)\n set out = {step}").run()
    assert "at most" in result.error.message


@pytest.mark.parametrize("expression", ["x * 99", "x % 1", "x.__class__", "x.upper"])
def test_expressions_reach_nothing_of_python(build, expression):
    result = build(f"set out = {expression}", "tree t(x) -> out").run({"x": "%999999999d"})
    assert result.error.code == "expression_error"


def test_templates_are_filled_once(build):
    harness = build("""action say("{x} {{x}} {d.a} {\\"k\\": {\\"n\\": 1}}") -> out""", "tree t(x, d) -> out")
    result = harness.run({"x": "{d}", "d": {"a": [True]}})
    assert result.outputs["out"] == '{d} {x} [true] {"k": {"n": 1}}'


def test_an_error_is_not_hidden_by_a_selector_and_names_its_line(build, log):
    result = build('selector\n check false\n action boom\n action note("hidden")').run()
    assert (result.status, result.outcome, log) == (FAILURE, "error", ["boom"])
    assert result.error.context == {"file": "<spec>", "line": 4, "tree": "t", "node": "boom"}
    assert isinstance(result.error.__cause__, ValueError)
    assert result.error.__cause__.__traceback__.tb_next.tb_frame.f_code.co_name == "boom"


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ('symbol out: "a" | "b"\naction echo("c") -> out', """'out' must be "a" | "b", not 'c'"""),
        ("symbol m: float = 9\ncondition near(m)", "at most 5"),
        (
            "symbol a: int\nsequence\n optional\n  branch\n   check false\n   set a = 1\n check a",
            "not been set",
        ),
        ('symbol out: Answer\naction echo({"score": 1}) -> out', "text: Field required"),
    ],
)
def test_what_the_checker_cannot_know_is_checked_at_run_time(build, body, words):
    assert words in build(body).run().error.message


@pytest.mark.parametrize(
    ("inputs", "words"),
    [({}, "missing input 'count'"), ({"cuont": 1}, "did you mean 'count'"), ({"count": "1"}, "must be int")],
)
def test_bad_inputs_are_refused(build, inputs, words):
    with pytest.raises(InputError, match=words):
        build("check true", "tree t(count: int)").run(inputs)


def test_runs_share_no_state(build):
    build.library.action(lambda items: items.append(1), name="push")
    harness = build("symbol out: list[int] = []\naction push(out)")
    assert [harness.run().outputs for _ in range(2)] == [{"out": [1]}] * 2


def test_runs_side_by_side_share_no_symbol_and_no_literal(build):
    build.library.action(lambda items, n: items.append(n) or items, name="push")
    body = """
    symbol total: int = 0
    sequence
     set total = total + n
     action work("pause", 1)
     action push([0], total) -> out
    """
    harness = build(body, "tree t(n: int) -> out")
    with harness.start({"n": 1}) as first, harness.start({"n": 10}) as second:
        assert [run.tick() for run in (first, second) * 2] == [RUNNING, RUNNING, SUCCESS, SUCCESS]
    assert (first.outputs, second.outputs) == ({"out": [0, 1]}, {"out": [0, 10]})


def test_odd_values_from_python_are_errors_of_the_node_or_the_input(build):
    class Undecided:
        def __bool__(self):
            raise ValueError("ambiguous")

    looping = build("loop(max=2, until=x)\n check true", "tree t(x: any)")
    assert looping.run({"x": Undecided()}).error.code == "expression_error"
    switching = build("switch x\n case 1\n  check false\n default\n  check true", "tree t(x: any)")
    assert switching.run({"x": (1, [])}).status is SUCCESS
    with pytest.raises(InputError, match="must be float"):
        build("check true", "tree t(x: float)").run({"x": 10**400})


def test_called_trees_have_their_own_symbols(build, tmp_path):
    (tmp_path / "double.bt").write_text("tree double(n: int) -> n\n  set n = n * 2\n")
    build.library.add_spec(tmp_path / "double.bt")
    harness = build("sequence\n call double(n) -> out\n call double(out) -> out", "tree t(n: int) -> out, n")
    assert harness.run({"n": 3}).outputs == {"out": 12, "n": 3}


def test_a_sequence_resumes_and_a_finished_tree_starts_over(build, log):
    with build('sequence\n action note("a")\n action work("b", 1)').start() as run:
        assert [run.tick() for _ in range(3)] == [RUNNING, SUCCESS, RUNNING]
    assert log == ["a", "start b", "a", "start b", "halt b"]


def test_a_run_goes_on_after_an_error_and_not_after_close(build):
    with build("check 1 / n > 0", "tree t(n: int)").start({"n": 0}) as run:
        with pytest.raises(NodeError, match="ZeroDivision"):
            run.tick()
        assert run.tick(inputs={"n": 1}) is SUCCESS
    with pytest.raises(InputError, match="closed"):
        run.tick()


def test_parallel_keeps_finished_children_and_halts_the_rest_once(build, log):
    body = 'parallel(need=2)\n action work("a", 0)\n action work("b", 9)\n action work("c", 2)'
    assert build(body).run().status is SUCCESS
    assert log == ["start a", "start b", "start c", "halt b"]


def test_parallel_fails_as_soon_as_it_cannot_succeed(build, log):
    assert build('parallel\n action work("a", 9)\n action work("b", 1, false)').run().status is FAILURE
    assert log == ["start a", "start b", "halt a"]


def test_an_error_in_one_branch_halts_the_others(build, log):
    assert build('parallel\n action work("a", 9)\n action boom').run().outcome == "error"
    assert log == ["start a", "boom", "halt a"]


def test_a_failing_clean_up_stops_no_other(build, log, caplog):
    @build.library.action
    def messy():
        try:
            yield
        finally:
            raise OSError("stuck")

    with build('parallel\n action messy\n action work("a", 9)').start() as run:
        run.tick()
    assert log == ["start a", "halt a"]
    assert "stuck" in caplog.text


def test_each_bounds_its_concurrency(build, log):
    with build('each x in ["a", "b", "c"] (concurrency=2)\n action work(x, 1)').start() as run:
        run.tick()
        assert log == ["start a", "start b"]
        assert [run.tick(), run.tick()] == [RUNNING, SUCCESS]


def test_a_reactive_selector_halts_the_old_action_before_the_new_starts(build, log):
    body = """
        selector(reactive=true)
          sequence
            check alarm
            action work("flee", 2)
          action work("patrol", 9)
    """
    with build(body, "tree t(alarm: bool)").start({"alarm": False}) as run:
        assert [run.tick(), run.tick(), run.tick(inputs={"alarm": True})] == [RUNNING] * 3
        assert log == ["start patrol", "halt patrol", "start flee"]
        assert [run.tick(), run.tick()] == [RUNNING, SUCCESS]
    assert len(log) == 3


def test_a_reactive_sequence_halts_when_its_guard_fails(build, log):
    body = 'sequence(reactive=true)\n action note("look")\n check safe\n action work("go", 9)'
    with build(body, "tree t(safe: bool)").start({"safe": True}) as run:
        assert [run.tick(), run.tick(), run.tick(inputs={"safe": False})] == [RUNNING, RUNNING, FAILURE]
    assert log == ["look", "start go", "look", "look", "halt go"]


def test_timers_follow_simulated_time(build, log):
    with build('timeout(seconds=1)\n action work("a", 99)').start() as run:
        assert [run.tick(dt=0.1) for _ in range(11)] == [RUNNING] * 10 + [FAILURE]
        assert run.error.code == "timeout"
    assert log == ["start a", "halt a"]


def test_a_timeout_is_a_failure_that_try_can_see(build):
    slow = 'timeout(seconds=0.001)\n   action work("a", 9999999)'
    assert build(f"selector\n {slow}\n set out = 1").run().outputs == {"out": 1}
    assert build(f"try\n sequence\n  {slow}\n set out = error.code").run().outputs == {"out": "timeout"}


def test_a_timeout_stops_a_loop_that_never_waits(build):
    body = "timeout(seconds=0.01)\n loop(max=1000000)\n  loop(max=1000000)\n   check true"
    assert build(body).run().error.code == "timeout"


def test_retry_backs_off(build, log):
    with build('retry(times=3, delay=1)\n action work("a", 0, false)').start() as run:
        tries = [(run.tick(dt=1), len(log)) for _ in range(4)]
    assert tries == [(RUNNING, 1), (RUNNING, 2), (RUNNING, 2), (FAILURE, 3)]


@pytest.mark.parametrize(("outage", "tries"), [("true", 3), ("false", 1)])
def test_retry_repeats_only_outages_among_errors(build, log, outage, tries):
    result = build(f"retry(times=3, delay=0)\n action boom({outage})").run()
    assert (len(log), result.error.retryable) == (tries, tries == 3)


def test_retry_asks_a_model_again_after_an_unusable_reply():
    replies = iter(["many", "a lot", "7"])
    model = Model("m", create_adapter=lambda config: lambda request: next(replies))
    spec = 'tree t -> n\n symbol n: int\n retry(times=2, delay=0)\n  action llm("How many?") -> n'
    assert Harness(spec, model=model).run().outputs == {"n": 7}


def test_a_library_has_its_own_composites_and_decorators(build, log):
    body = 'composite backwards\n action work("a", 5)\n decorator twice(pause=true)\n  action note("b")'
    with build(body).start() as run:
        assert [run.tick(), run.tick()] == [RUNNING, RUNNING]
    assert log == ["b", "b", "start a", "halt a"]


def test_the_deepest_and_widest_specs_run(build):
    deep = "".join(" " * level + "sequence\n" for level in range(119)) + " " * 119 + 'action work("a", 1)'
    assert build(deep).run(trace=True).status is SUCCESS
    assert build(deep.replace('action work("a", 1)', "set out = 1")).run().outputs == {"out": 1}
    assert build("selector\n" + " check false\n" * 3000 + " set out = 1").run().outputs == {"out": 1}


@pytest.mark.parametrize(
    ("text", "word", "holds"),
    [
        ("A REFUND, please", "refund", True),
        ("refunds", "refund", False),
        ("my top\n up", "Top up", True),
        ("costs $5.", "$5", True),
        ("anything", "", False),
        ("请给我退款吧", "退款", True),
        ("请refund吧", "refund", True),
        ("xa a a", "a a", True),
    ],
)
def test_mentions(build, text, word, holds):
    result = build("condition mentions(text, word)", "tree t(text: str, word: str)").run(
        {"text": text, "word": word}
    )
    assert (result.status is SUCCESS) == holds


def test_an_enum_is_a_choice_in_the_spec_and_a_member_in_python():
    library, Side = Library(), enum.Enum("Side", {"LEFT": "left", "RIGHT": "right"})

    @library.action
    def mirror(side: Side = Side.LEFT) -> Side:
        return Side.RIGHT if side is Side.LEFT else Side.LEFT

    spec = 'tree t -> a, b\n symbol a: "left" | "right"\n symbol b: str\n sequence\n  action mirror -> a\n  '
    assert Harness(spec + "action mirror(a) -> b", library).run().outputs == {"a": "right", "b": "left"}
    with pytest.raises(SpecError, match="did you mean 'left'"):
        Harness(spec + 'action mirror("lft")', library)
