import threading

import pydantic
import pytest
import trio

from bt_harness.errors import ConfigurationError, NodeTimeout, ToolError
from bt_harness.protocol import Answer
from bt_harness.protocol.frames import MAX_NESTING


def call(id=None, **content):
    return {"type": "TOOL_CALL", "id": id, "content": content}


def answers(tool, *frames):
    for frame in frames:
        tool.sink.write(frame)
    tool.close()
    return list(tool.source)


def brief(frames):
    return [(frame["id"], frame["status"], frame["content"]) for frame in frames]


def returning(*answer):
    async def handler(_):
        return Answer(*answer)

    return handler


def nested(levels):
    value = []
    for _ in range(levels):
        value = [value]
    return value


TICK, CANCEL, ABORT = {"type": "TICK"}, {"type": "CANCEL"}, {"type": "ABORT"}


def test_a_call_gets_one_result(make):
    assert answers(make(), call("a", answer={"x": 1})) == [
        {"type": "TOOL_RESULT", "id": "a", "status": "success", "content": {"x": 1}}
    ]


def test_calls_without_ids_get_distinct_ones(make):
    results = [result for _ in range(2) for result in answers(make(), call(), {"type": "TOOL_CALL"})]
    assert len({result["id"] for result in results if result["status"] == "success"} - {None}) == 4


def test_a_slow_call_stalls_no_other(make, worker):
    tool = make()
    tool.sink.write(call("slow", then="wait"))
    tool.sink.write(call(0))
    assert next(tool.source)["id"] == 0
    worker.go.set()
    assert brief(answers(tool)) == [("slow", "success", {})]


def test_a_frame_is_copied_when_it_is_written(make):
    tool, frame = make(ticks="manual"), call("a", steps=1, answer={"x": 1})
    tool.sink.write(frame)
    frame["content"]["answer"]["x"] = 2
    assert answers(tool, TICK)[0]["content"]["x"] == 1


def test_errors_keep_their_code_and_name_the_tree(make):
    outage, crash, fine = answers(
        make(), call(1, then="outage"), call(2, then="raise", steps=9), call(3, steps=99)
    )
    assert outage["error"] == {
        "code": "model_error",
        "message": "demo: the model is down",
        "retryable": True,
        "context": {"tree": "demo", "status": 503},
    }
    assert (crash["status"], crash["error"]["message"]) == ("error", "demo: KeyError: 'oops'")
    assert fine["status"] == "success"


@pytest.mark.parametrize(
    "error",
    [SystemExit(3), KeyboardInterrupt(), ExceptionGroup("", [ValueError()]), ToolError("", code=object())],
)
def test_no_exception_brings_the_loop_down(make, error):
    async def handler(_):
        raise error

    assert [result["status"] for result in answers(make(handler), call(), call())] == ["error", "error"]


def test_a_failure_may_have_an_error_with_any_context(make):
    error = NodeTimeout("too slow \udc80", context={"lock": threading.Lock(), "line": 3})
    [result] = answers(make(returning("failure", {"x": 1}, error)), call())
    assert (result["status"], result["content"], result["error"]["code"]) == ("failure", {"x": 1}, "timeout")
    assert result["error"]["context"]["line"] == 3


@pytest.mark.parametrize("answer", [("done", {}), ("success", [1]), ()])
def test_a_wrong_answer_is_an_error(make, answer):
    assert answers(make(returning(*answer)), call())[0]["status"] == "error"


class Record(pydantic.BaseModel):
    text: str
    score: float = 0.5


def test_records_travel_as_json(make):
    [result] = answers(make(returning("success", {"all": [Record(text="é")]})), call())
    assert result["content"] == {"all": [{"text": "é", "score": 0.5}]}


NOT_JSON = [float("nan"), float("inf"), object(), {1}, b"", "\ud800", nested(250), nested(5000)]


@pytest.mark.parametrize(
    "value", [*NOT_JSON, Record(text="", score=float("nan"))], ids=lambda v: type(v).__name__
)
def test_what_cannot_be_json_is_an_error_going_in_or_out(make, value):
    [going_out] = answers(make(returning("success", {"x": value})), call("a"))
    [going_in] = answers(make(), call("a", x=value))
    assert (going_out["id"], going_out["error"]["code"]) == ("a", "invalid_output")
    assert (going_in["id"], going_in["error"]["code"]) == ("a", "malformed_frame")


@pytest.mark.parametrize(
    "frame",
    [None, "TICK", [], {}, {"type": "NOPE", "id": 1}, {"type": []}, call([1]), call(True), call("x" * 2000)],
    ids=lambda frame: str(frame)[:40],
)
def test_a_malformed_frame_gets_an_error_and_the_tool_lives_on(make, frame):
    refusal, result = answers(make(), frame, call("next"))
    assert (refusal["id"], refusal["status"], refusal["error"]["code"]) == (None, "error", "malformed_frame")
    assert result["status"] == "success"


def test_whatever_nesting_is_accepted_can_be_read_back(make):
    def status(levels):
        return answers(make(returning("success", {"x": nested(levels - 3)})), call())[0]["status"]

    # The innermost list is empty, and the parser does not count an empty one.
    assert [status(MAX_NESTING + more) for more in (0, 1, 2)] == ["success", "success", "error"]


def test_values_arrive_exactly(make):
    content = {"big": 10**30 + 1, "float": 0.1 + 0.2, "none": None, "text": "null \x00 😀"}
    assert answers(make(), call(answer=content))[0]["content"] == content


def test_content_must_be_an_object(make):
    assert brief(answers(make(), {"type": "TOOL_CALL", "id": 1, "content": []})) == [(1, "error", {})]


def test_a_duplicate_id_is_refused_without_answering_the_open_call(make):
    refusal, result = answers(make(ticks="manual"), call("a", steps=1), call("a"), TICK)
    assert (refusal["id"], refusal["error"]["code"]) == (None, "duplicate_id")
    assert refusal["error"]["context"]["id"] == "a"
    assert brief([result]) == [("a", "success", {"steps": 1})]


def test_an_id_is_free_again_once_answered(make):
    tool = make()
    for _ in range(50):
        tool.sink.write(call("a"))
        assert next(tool.source)["status"] == "success"


def test_manual_ticks_reach_one_call_or_all(make):
    frames = call("a", steps=9), call("b", steps=9), TICK, TICK | {"id": "a"}, TICK, CANCEL
    assert sorted(brief(answers(make(ticks="manual"), *frames))) == [
        ("a", "cancelled", {"steps": 3}),
        ("b", "cancelled", {"steps": 2}),
    ]


def test_the_end_of_input_cancels_only_calls_that_need_more_ticks(make):
    assert brief(answers(make(ticks="manual"), call("a", steps=2), call("b", steps=3), TICK, TICK)) == [
        ("a", "success", {"steps": 2}),
        ("b", "cancelled", {"steps": 2}),
    ]


def test_a_tick_that_never_ends_holds_up_nothing(make, monkeypatch):
    monkeypatch.setattr("bt_harness.protocol.tool.TICK_GRACE_SECONDS", 0.5)
    frames = call("stuck", steps=1, then="hang"), *[TICK] * 2000, call("b", steps=1), TICK, CANCEL
    assert brief(answers(make(ticks="manual"), *frames)) == [
        ("b", "success", {"steps": 1}),
        ("stuck", "cancelled", {"steps": 1}),
    ]


def test_cancel_waits_only_briefly_for_slow_ticks_before_it(make, monkeypatch):
    monkeypatch.setattr("bt_harness.protocol.tool.CANCEL_GRACE_SECONDS", 0.05)

    async def slow(call):
        while True:
            await call.pace()
            await trio.sleep(0.1)

    assert brief(answers(make(slow, ticks="manual"), call(1), *[TICK] * 5000, CANCEL)) == [
        (1, "cancelled", {})
    ]


def test_ticks_are_harmless_when_automatic(make):
    assert brief(answers(make(), TICK, call(1, steps=2), TICK)) == [(1, "success", {"steps": 2})]


def test_cancel_before_the_start_twice_and_for_an_unknown_id(make, worker):
    cancel = CANCEL | {"id": "a"}
    frames = cancel, call("a", then="hang"), cancel, cancel, CANCEL | {"id": "nobody"}, call("b")
    assert sorted(brief(answers(make(), *frames))) == [("a", "cancelled", {}), ("b", "success", {})]
    assert not worker.running


def test_a_call_that_is_cancelled_before_its_start_does_no_work(make):
    worked, written = [], threading.Event()

    async def handler(asked):
        worked.append(asked.id)
        # From the tool's own loop, so that both frames are there before it looks.
        tool.sink.write(call("late"))
        tool.sink.write(CANCEL | {"id": "late"})
        written.set()
        return "success", {}

    tool = make(handler)
    tool.sink.write(call("first"))
    written.wait()
    assert sorted(brief(answers(tool))) == [("first", "success", {}), ("late", "cancelled", {})]
    assert worked == ["first"]


def test_cancel_answers_with_what_there_is_after_the_clean_up(make):
    started = threading.Event()

    async def handler(call):
        state = {"cleaned": False}
        call.so_far = lambda: state
        try:
            started.set()
            await trio.sleep_forever()
        finally:
            state["cleaned"] = True

    tool = make(handler)
    tool.sink.write(call(1))
    started.wait()
    assert brief(answers(tool, CANCEL)) == [(1, "cancelled", {"cleaned": True})]


def test_cancel_as_the_call_finishes_gives_one_result(make):
    async def handler(call):
        tool.sink.write(CANCEL)
        with trio.CancelScope(shield=True):
            while not call.scope.cancel_called:
                await trio.lowlevel.checkpoint()
        return "success", {"x": 1}

    tool = make(handler)
    assert brief(answers(tool, call(1))) == [(1, "cancelled", {"x": 1})]


def test_abort_cancels_everything_and_closes(make, worker):
    closed = []
    tool = make(on_close=lambda: closed.append(set(worker.running)))
    for id in "ab":
        tool.sink.write(call(id, then="hang"))
        worker.started.get()
    tool.sink.write(ABORT)
    assert sorted(brief(tool.source)) == [("a", "cancelled", {}), ("b", "cancelled", {})]
    assert (sorted(worker.cleaned), closed) == (["a", "b"], [set()])
    with pytest.raises(ToolError, match="closed"):
        tool.sink.write(call())
    for frame in (TICK, CANCEL, ABORT):
        tool.sink.write(frame)
    assert list(tool.source) == []


@pytest.mark.parametrize("control", [CANCEL, ABORT])
def test_a_closed_tool_can_still_be_stopped(make, control):
    tool = make()
    tool.sink.write(call(1, then="hang"))
    tool.close()
    tool.sink.write(control)
    assert brief(tool.source) == [(1, "cancelled", {})]


def test_events_come_only_when_asked_for(make):
    def kinds(tool, frame):
        return [(frame["type"], frame["content"]) for frame in answers(tool, frame)]

    result = ("TOOL_RESULT", {"steps": 1})
    assert kinds(make(), call(steps=1)) == [result]
    assert kinds(make(), call(steps=1) | {"events": True}) == [("EVENT", {"steps": 1}), result]
    assert kinds(make(events=True), call(steps=1)) == [("EVENT", {"steps": 1}), result]


def test_an_event_never_changes_or_follows_the_result(make):
    calls = []

    async def handler(call):
        calls.append(call)
        await trio.to_thread.run_sync(call.emit, {"x": float("nan")})
        return "success", {}

    tool = make(handler, events=True)
    tool.sink.write(call())
    assert "not valid JSON" in next(tool.source)["content"]["error"]
    assert next(tool.source)["status"] == "success"
    calls[0].emit("late")
    assert answers(tool) == []


def test_carry_keeps_the_input_as_it_came(make):
    async def handler(call):
        call.content["items"].clear()
        return "success", {"x": 2}

    assert answers(make(handler, carry=True), call(items=[1], x=1))[0]["content"] == {"items": [1], "x": 2}


def test_an_unknown_tick_mode_is_refused(make):
    with pytest.raises(ConfigurationError, match="manual"):
        make(ticks="slow")
