"""Every answer here goes to a new `Sessions` and a new `Harness`, as after a restart."""

import subprocess
import sys
import textwrap
import time

import pydantic
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import Harness, InputError, Library, NodeContext, Res, ResourceError, parse_bt_spec
from bt_harness.sessions import MemoryStore, SessionError, Sessions, add_ask_person
from bt_harness.spec import parse_node, print_node

HEADER = "tree t -> x, n\n symbol x: int = 0\n symbol n: int\n symbol all: list[int] = []\n"


class Desk:
    def __init__(self, body):
        self.spec, self.store, self.log = HEADER + textwrap.indent(body, " "), MemoryStore(), []
        self.library, self.down = Library(), False
        add_ask_person(self.library)

        @self.library.action
        def pay(amount: int) -> int:
            if self.down:
                raise ConnectionError("down")
            self.log.append(amount)
            return 12 // amount

        @self.library.action(loop="trio")
        async def pay_slowly(amount: int) -> int:
            for _ in range(5):
                await trio.lowlevel.checkpoint()
            return pay(amount)

        @self.library.action
        def blink():
            while True:
                yield

        self.library.action(lambda items, item: items.append(item), name="push")
        self.library.condition(lambda: not self.down, name="is_up")

    @property
    def session(self):
        return Sessions(Harness(self.spec, self.library), self.store).open("s")


APPROVAL = 'sequence\n action pay(3) -> x\n action ask_person("After {x}?") -> n\n action pay(n) -> x'


def test_nothing_before_the_question_runs_again():
    desk = Desk(APPROVAL)
    turn = desk.session.turn()
    assert (turn.status, turn.questions[0].text) == ("waiting", "After 4?")
    assert desk.session.questions[0].answer_schema == {"type": "integer"}
    turn = desk.session.answer(6, trace=True)
    assert (turn.status, turn.number, turn.outputs, desk.log) == ("success", 1, {"x": 2, "n": 6}, [3, 6])
    assert "done before the wait" in str(turn.trace)


def test_wrong_stale_and_unfitting_answers_leave_the_question_open():
    desk = Desk(APPROVAL)
    stale = desk.session.turn().questions[0].id
    assert desk.session.cancel().status == "cancelled"
    desk.session.turn()
    with pytest.raises(SessionError, match="is not open"):
        desk.session.answer(1, stale)
    with pytest.raises(InputError, match="must be int"):
        desk.session.answer("six")
    with pytest.raises(SessionError, match="answer or cancel"):
        desk.session.turn()
    assert desk.session.answer(6).status == "success"
    with pytest.raises(SessionError, match="no turn"):
        desk.session.answer(6)


def test_an_outage_after_the_answer_leaves_the_question_open():
    desk = Desk(APPROVAL)
    desk.session.turn()
    desk.down = True
    assert desk.session.answer(6).error["retryable"]
    desk.down = False
    assert (desk.session.answer(6).status, desk.log) == ("success", [3, 6])


def test_a_turn_finishes_under_the_spec_that_it_began_with():
    desk = Desk(APPROVAL)
    desk.session.turn()
    desk.spec = HEADER + " set x = 100"
    assert (desk.session.answer(6).outputs["x"], desk.session.turn().outputs["x"]) == (2, 100)


def test_a_turn_under_its_earlier_spec_still_looks_for_files_beside_the_spec():
    desk, files = Desk("check true"), []

    @desk.library.action
    def look(node: Res[NodeContext]):
        files.append(node.file)

    def session(text):
        return Sessions(Harness(parse_bt_spec(text, "app/t.bt"), desk.library), desk.store).open("a")

    session('tree t\n sequence\n  action ask_person("?")\n  action look').turn()
    assert session("tree t -> x\n set x = 1").answer("yes").status == "success"
    assert files == ["app/t.bt"]


async def test_calls_beside_a_question_finish_first_and_generators_are_halted():
    desk = Desk('parallel(need=2)\n action ask_person("?") -> n\n action pay_slowly(2) -> x\n action blink')
    assert ((await desk.session.aturn()).status, desk.log) == ("waiting", [2])
    assert ((await desk.session.aanswer(1)).outputs, desk.log) == ({"x": 6, "n": 1}, [2])


def test_several_questions_are_answered_in_any_order():
    desk = Desk('each i in [1, 2, 3] -> all\n action ask_person("{i}?") -> n')
    questions = desk.session.turn().questions
    with pytest.raises(InputError, match="3 questions"):
        desk.session.answer(1)
    for question in reversed(questions):
        desk.session.answer(int(question.text[0]) * 10, question.id)
    assert desk.session.symbols["all"] == [10, 20, 30]


@pytest.mark.parametrize(("hours", "outputs"), [(0.5, {"x": 0, "n": 5}), (2, {"x": -1})])
def test_a_timeout_counts_the_time_between_processes(monkeypatch, hours, outputs):
    desk = Desk('try\n timeout(seconds=3600)\n  action ask_person("?") -> n\n set x = -1')
    desk.session.turn()
    later = time.time() + hours * 3600
    monkeypatch.setattr(time, "time", lambda: later)
    assert desk.session.answer(5).outputs == outputs


def test_a_reactive_guard_is_asked_again():
    desk = Desk('sequence(reactive=true)\n condition is_up\n action ask_person("?") -> n')
    desk.session.turn()
    assert desk.session.resume().status == "waiting"
    desk.down = True
    assert desk.session.answer(1).status == "failure"


def test_outside_a_session_the_leaf_is_refused_before_anything_runs():
    desk = Desk(APPROVAL)
    with pytest.raises(ResourceError, match="run the spec in a session"):
        Harness(desk.spec, desk.library).run()


def test_what_follows_an_answer_sees_what_a_later_branch_wrote_before_the_wait():
    desk = Desk('parallel\n sequence\n  action ask_person("?") -> n\n  set n = n + x\n action pay(3) -> x')
    desk.session.turn()
    assert (desk.session.answer(1).outputs, desk.log) == ({"x": 4, "n": 5}, [3])


def test_changes_in_place_outlive_a_wait_in_the_order_in_which_they_were_made():
    body = """
    parallel
     sequence
      action ask_person("?") -> n
      action push(all, n)
     sequence
      action pay_slowly(1)
      action push(all, 2)
     call add(all)
    """
    desk = Desk(textwrap.dedent(body))
    desk.spec += "tree add(items: list[int])\n action push(items, 1)"
    desk.session.turn()
    desk.session.answer(3)
    assert desk.session.symbols["all"] == [1, 2, 3]


def test_a_record_that_was_changed_in_place_outlives_a_wait():
    class Cart(pydantic.BaseModel):
        total: int = 0

    def add(cart: Cart):
        cart.total += 5

    desk = Desk(
        'symbol cart: Cart = {}\nsequence\n action add(cart)\n action ask_person("?")\n set x = cart.total'
    )
    desk.library.action(add)
    desk.session.turn()
    assert desk.session.answer(1).outputs == {"x": 5}


def test_a_back_off_from_before_the_wait_is_not_slept_again(monkeypatch):
    desk = Desk(
        'retry(times=2, delay=0.01)\n sequence\n  set x = x + 1\n  check x > 1\n  action ask_person("?")'
    )
    desk.session.turn()
    monkeypatch.setattr("bt_harness.runtime.state.RunState.wake_at", lambda *_: pytest.fail("it slept"))
    assert desk.session.answer(1).outputs == {"x": 2}


def groups(inner):
    heads = {
        "sequence": 3,
        "selector": 2,
        "branch": 3,
        "try": 2,
        "invert": 1,
        "scope(x) -> x": 1,
        "loop(max=3, until=x > 5)": 1,
        "retry(times=2, delay=0)": 1,
        "each i in [1, 2] (concurrency=1)": 1,
    }
    return st.one_of(
        st.tuples(*[inner] * count).map(parse_node(head + "\n check true" * count).with_children)
        for head, count in heads.items()
    )


LEAVES = ['action ask_person("{x}") -> x'] * 2 + ["action pay(x) -> x", "check x > 2", "set x = x + 1"]
LEAVES += ["action push(all, x)", "set x = sum(all)"]


@given(st.recursive(st.sampled_from(LEAVES).map(parse_node), groups, max_leaves=9))
@settings(max_examples=80)
def test_a_turn_with_restarts_equals_a_run_that_is_answered_on_the_spot(root):
    def reply(desk, question):
        desk.log.append(question)
        return len(desk.log) % 5

    waiting, direct = Desk(print_node(root)), Desk(print_node(root).replace('ask_person("{x}")', "reply(x)"))
    direct.library.action(lambda x: reply(direct, str(x)), name="reply")
    turn, expected = waiting.session.turn(), direct.session.turn()
    while turn.status == "waiting":
        turn = waiting.session.answer(reply(waiting, turn.questions[0].text))
    assert (turn.status, turn.outputs, waiting.log) == (expected.status, expected.outputs, direct.log)


def test_a_process_that_dies_in_a_turn_frees_the_session_and_keeps_the_question(tmp_path):
    spec = 'tree t -> n\n sequence\n  action ask_person("?") -> n\n  action die'
    program = f"""
        import os
        from bt_harness import Harness, Library
        from bt_harness.sessions import Sessions, add_ask_person
        add_ask_person(library := Library())
        library.action(lambda: os._exit(9), name="die")
        session = Sessions(Harness({spec!r}, library), {str(tmp_path)!r}).create("s")
        session.turn()
        session.answer(1)
    """
    assert subprocess.run([sys.executable, "-c", textwrap.dedent(program)], check=False).returncode == 9
    add_ask_person(library := Library())
    library.action(lambda: None, name="die")
    assert Sessions(Harness(spec, library), tmp_path).get("s").answer(2).outputs == {"n": 2}
