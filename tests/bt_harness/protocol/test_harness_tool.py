import threading
from collections.abc import Iterator

import pydantic
import pytest
import trio

from bt_harness import Harness, Library, NodeContext, Res
from bt_harness.errors import ConfigurationError, SpecError, ToolError
from bt_harness.protocol import ToolClient, create_bt_harness_tool

TICK, CANCEL = {"type": "TICK"}, {"type": "CANCEL"}
DOUBLE = """
tree double(n: int) -> twice, note
  sequence
    check n >= 0
    set twice = n * 2
    set note = 1
"""


def call(id=None, **content):
    return {"type": "TOOL_CALL", "id": id, "content": content}


def answers(tool, *frames):
    with tool:
        for frame in frames:
            tool.sink.write(frame)
    return list(tool.source)


def test_each_way_that_a_run_ends():
    frames = call(1, n=2), call(2, n=-1), call(3, n="two"), call(4, n=1, extra=0), call(5)
    fine, failed, *refused = sorted(answers(create_bt_harness_tool(DOUBLE), *frames), key=lambda f: f["id"])
    assert (fine["status"], fine["content"]) == ("success", {"twice": 4, "note": 1})
    assert (failed["status"], "error" in failed) == ("failure", False)
    assert [(f["status"], f["error"]["code"]) for f in refused] == [("error", "invalid_input")] * 3
    assert all("double" in f["error"]["message"] for f in refused)


def test_extra_outputs_from_upstream_are_fine_and_carry_keeps_them():
    first = create_bt_harness_tool(DOUBLE, carry=True)
    second = create_bt_harness_tool(
        "tree add(n: int, twice: int) -> sum\n  set sum = n + twice\n", carry=True
    )
    first.source.pipe(second.sink)
    first.sink.write(call("a", n=2))
    assert answers(second)[0]["content"] == {"n": 2, "twice": 4, "note": 1, "sum": 6}


def test_a_blocked_leaf_stalls_no_other_call_and_cancel_abandons_it():
    library, entered, release = Library(), threading.Event(), threading.Event()

    @library.action
    def fetch(block: bool) -> str:
        if block:
            entered.set()
            release.wait()
        return "fetched"

    spec = (
        "tree t(block: bool) -> early, late\n  sequence\n    set early = 1\n    action fetch(block) -> late\n"
    )
    tool = create_bt_harness_tool(spec, library)
    tool.sink.write(call("slow", block=True))
    entered.wait()
    tool.sink.write(call("quick", block=False))
    assert next(tool.source)["content"] == {"early": 1, "late": "fetched"}
    [result] = answers(tool, CANCEL)
    release.set()
    assert (result["id"], result["status"], result["content"]) == ("slow", "cancelled", {"early": 1})


@pytest.mark.parametrize(
    ("ticks", "status", "steps"), [(0, "cancelled", 0), (2, "cancelled", 2), (4, "success", 3)]
)
def test_each_tick_advances_the_tree_once(make, ticks, status, steps):
    library, log = Library(), []

    @library.action
    def walk():
        try:
            for _ in range(3):
                log.append("step")
                yield
        finally:
            log.append("stop")

    tool = create_bt_harness_tool("tree t\n  action walk\n", library, ticks="manual")
    assert answers(tool, call(), *[TICK] * ticks, CANCEL)[0]["status"] == status
    assert log == ["step"] * steps + ["stop"] * bool(steps)


def test_errors_timeouts_records_and_events():
    library = Library()

    @library.type
    class Note(pydantic.BaseModel):
        text: str

    @library.action
    async def revise(note: Note, context: Res[NodeContext]) -> Note:
        context.emit({"revising": note.text})
        if note.text == "slow":
            await trio.sleep_forever()
        return Note(text=note.text[3] * 2)

    spec = "tree t(note: Note, s: float) -> note\n  timeout(seconds=s)\n    action revise(note) -> note\n"
    event, result = answers(
        create_bt_harness_tool(spec, library, events=True), call(note={"text": "fine"}, s=99)
    )
    assert (event["content"], result["content"]) == ({"revising": "fine"}, {"note": {"text": "ee"}})
    with create_bt_harness_tool(spec, library) as tool:
        for text, status, code in [("slow", "failure", "timeout"), ("", "error", "leaf_error")]:
            with pytest.raises(ToolError) as caught:
                ToolClient(tool).call({"note": {"text": text}, "s": 0.01 if text else 99})
            assert (caught.value.context["status"], caught.value.code) == (status, code)


class Connection:
    pass


@pytest.mark.parametrize("scope", ["session", "harness"])
@pytest.mark.parametrize("ready", [False, True])
def test_a_tool_is_one_session_and_closes_only_a_harness_that_it_made(scope, ready):
    library, log = Library(), []

    @library.resource(scope=scope)
    def connection() -> Iterator[Connection]:
        log.append("open")
        yield Connection()
        log.append("close")

    @library.action
    def query(connection: Res[Connection]):
        log.append("query")

    harness = Harness("tree t\n  action query\n", library)
    answers(
        create_bt_harness_tool(harness) if ready else create_bt_harness_tool(harness.spec, library),
        call(),
        call(),
    )
    assert log == ["open", "query", "query"] + ["close"] * (scope == "session" or not ready)
    harness.close()


def test_a_wrong_set_up_is_refused_at_once():
    with pytest.raises(SpecError):
        create_bt_harness_tool("tree t\n  action nothing\n")
    with pytest.raises(ConfigurationError, match="already has"):
        create_bt_harness_tool(Harness(DOUBLE), Library())


def test_a_blocking_leaf_reads_the_clock_and_records_travel_under_their_aliases():
    library = Library()

    class Stamp(pydantic.BaseModel):
        made_at: float = pydantic.Field(alias="madeAt")

    @library.action
    def stamp(node: Res[NodeContext]) -> Stamp:
        return Stamp(madeAt=node.now)

    [result] = answers(create_bt_harness_tool("tree t -> s\n  action stamp -> s\n", library=library), call(1))
    assert Stamp.model_validate(result["content"]["s"]).made_at > 0


def test_calls_that_never_wait_are_answered_in_order():
    results = answers(create_bt_harness_tool(DOUBLE), *(call(n, n=n) for n in range(300)))
    assert [result["id"] for result in results] == list(range(300))


def test_a_call_waits_while_the_system_has_no_thread_for_it(monkeypatch):
    library, start, refusals = Library(), trio.lowlevel.start_thread_soon, [1, 2]
    library.action(lambda: "done", name="work")

    def start_or_refuse(*arguments):
        if refusals and refusals.pop():
            raise RuntimeError("can't start new thread")
        start(*arguments)

    monkeypatch.setattr(trio.lowlevel, "start_thread_soon", start_or_refuse)
    [result] = answers(create_bt_harness_tool("tree t -> x\n action work -> x", library), call())
    assert (result["content"], refusals) == ({"x": "done"}, [])
