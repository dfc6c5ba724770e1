"""Pipes, back-pressure, and the hosts that a tool is used from."""

import asyncio
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from bt_harness.errors import ConfigurationError
from bt_harness.protocol import stage

TICK, CANCEL, ABORT = {"type": "TICK"}, {"type": "CANCEL"}, {"type": "ABORT"}


def call(id=None, **content):
    return {"type": "TOOL_CALL", "id": id, "content": content}


def statuses(frames):
    return {frame["id"]: frame["status"] for frame in frames if frame["type"] == "TOOL_RESULT"}


class Collected(list):
    write = list.append


@pytest.fixture
def small_queues(monkeypatch):
    monkeypatch.setattr(stage, "MAX_HELD_FRAMES", 10)


def writes_until_full(sink, frame):
    async def fill():
        for written in range(1000):
            with trio.move_on_after(0.2) as waited:
                await sink.send(frame)
            if waited.cancelled_caught:
                return written
        return None

    return trio.run(fill)


def test_frames_wait_until_piped_and_close_waits_for_their_delivery(make, worker):
    tool = make()
    tool.sink.write(call(1))
    worker.started.get()
    collected = tool.source.pipe(Collected())
    tool.sink.write(call(2, steps=100))
    tool.close()
    assert statuses(collected) == {1: "success", 2: "success"}


def test_each_of_several_sinks_gets_its_own_copy_and_the_end(make):
    tool, first, second, ended = make(), Collected(), [], []
    tool.source.pipe(first)
    tool.source.pipe({"write": second.append, "close": lambda: ended.append(len(second))})
    tool.sink.write(call(1))
    tool.close()
    assert (first, ended) == (second, [1])
    assert first[0] is not second[0]


def test_an_unpiped_sink_gets_nothing_more(make):
    tool, other = make(), make()
    collected = tool.source.pipe(Collected())
    tool.source.pipe(other.sink)
    tool.source.unpipe(collected)
    tool.source.unpipe(other.sink)
    tool.sink.write(call(1))
    tool.close()
    assert (statuses(tool.source), collected) == ({1: "success"}, [])
    other.sink.write(call(2))
    assert next(other.source)["id"] == 2


def test_a_success_is_a_call_downstream_and_the_rest_passes_through(make):
    seen = []

    async def second_stage(call):
        seen.append((call.id, call.content, call.from_upstream))
        return "success", {"y": 2}

    first, second = make(events=True), make(second_stage)
    first.source.pipe(second.sink)
    for frame in (call(1, answer={"x": 1}), call(2, then="fail", steps=1), call(3, then="raise"), "junk"):
        first.sink.write(frame)
    first.close()
    frames = list(second.source)
    assert seen == [(1, {"x": 1}, True)]
    assert statuses(frames) == {1: "success", 2: "failure", 3: "error", None: "error"}
    assert {"type": "EVENT", "id": 2, "content": {"steps": 1}} in frames


@pytest.mark.parametrize("control", [CANCEL, CANCEL | {"id": 1}, ABORT])
@pytest.mark.parametrize("closed", [False, True])
def test_control_reaches_a_call_that_has_moved_downstream(make, worker, control, closed):
    first, second = make(), make()
    first.source.pipe(second.sink)
    first.sink.write(call(1, answer={"then": "hang"}))
    assert [worker.started.get(), worker.started.get()] == [1, 1]
    if closed:
        first.close()
    first.sink.write(control)
    assert statuses([next(second.source)]) == {1: "cancelled"}


def test_ticks_drive_a_whole_pipeline_one_step_each(make):
    first, second = make(ticks="manual"), make(ticks="manual")
    first.source.pipe(second.sink)

    first.sink.write(call(1, steps=2, answer={"steps": 9}))
    for _ in range(5):
        first.sink.write(TICK)
    first.close()
    assert [(f["status"], f["content"]) for f in second.source] == [("cancelled", {"steps": 3})]


def test_abort_leaves_after_the_results(make):
    tool = make()
    collected = tool.source.pipe(Collected())
    for frame in (call(1, then="hang"), CANCEL | {"id": 2}, ABORT):
        tool.sink.write(frame)
    tool.close()
    assert [frame["type"] for frame in collected] == ["CANCEL", "TOOL_RESULT", "ABORT"]


def test_closing_a_later_stage_loses_no_call_of_an_earlier_one(make):
    with make() as first, make() as second:
        first.source.pipe(second.sink)
        first.sink.write(call(1, steps=200))
    assert statuses(second.source) == {1: "success"}


def test_a_sink_with_two_feeders_ends_with_the_last(make):
    left, right, joined = make(), make(), make()
    collected = joined.source.pipe(Collected())
    for feeder in (left, right):
        feeder.source.pipe(joined.sink)
    for id, feeder in enumerate((left, right)):
        feeder.sink.write(call(id))
        feeder.close()
    assert statuses(collected) == {0: "success", 1: "success"}


def test_wrong_pipes_are_refused(make):
    first, second = make(), make()
    first.source.pipe(second.sink)
    with pytest.raises(ConfigurationError, match="itself"):
        second.source.pipe(first.sink)
    with pytest.raises(ConfigurationError, match=r"\.sink"):
        first.source.pipe(print)


def test_a_sink_that_raises_aborts_the_work_that_nobody_reads(make, worker, caplog):
    tool = make()
    tool.source.pipe({"write": lambda _: 1 / 0})
    tool.sink.write(call(1, then="hang"))
    tool.sink.write(call(2))
    tool.close()
    assert not worker.running
    assert "ZeroDivisionError" in caplog.text


def test_a_sink_may_write_to_its_tool_and_close_it(make, small_queues):
    tool, results, ended = make(), [], threading.Event()

    def write(frame):
        results.append(frame)
        if len(results) == 1:
            for _ in range(30):
                tool.sink.write(call())
            tool.close()

    tool.source.pipe({"write": write, "close": ended.set})
    tool.sink.write(call())
    ended.wait()
    assert len(results) == 31


def test_thousands_of_calls_can_be_written_before_any_is_read(make):
    tool = make()
    for id in range(5000):
        tool.sink.write(call(id))
    tool.close()
    assert sorted(frame["id"] for frame in tool.source) == list(range(5000))


def test_an_unread_pipeline_pushes_back_at_its_entrance(make, small_queues):
    first, second = make(), make()
    first.source.pipe(second.sink)
    written = writes_until_full(first.sink, call())
    assert 10 <= written <= 30
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(list, second.source)
        for _ in range(100):
            first.sink.write(call())
        first.close()
        assert len(reading.result()) == written + 100


def test_large_frames_push_back_by_their_size(make, monkeypatch):
    monkeypatch.setattr(stage, "MAX_HELD_BYTES", 10_000)
    assert writes_until_full(make().sink, call(then="hang", text="x" * 4000)) <= 3


@pytest.mark.parametrize("control", [CANCEL, ABORT])
def test_a_full_pipeline_never_holds_up_cancel_or_abort(make, small_queues, control):
    first, second = make(), make()
    first.source.pipe(second.sink)
    written = writes_until_full(first.sink, call(answer={"then": "hang"}))
    first.sink.write(control)
    assert [next(second.source)["status"] for _ in range(written)] == ["cancelled"] * written


def test_calls_that_wait_for_ticks_never_keep_ticks_out(make, small_queues):
    tool = make(ticks="manual")
    collected = tool.source.pipe(Collected())
    for frame in [call(steps=1)] * 12 + [TICK] * 50:
        tool.sink.write(frame)
    tool.close()
    codes = [frame.get("error", {}).get("code") for frame in collected if frame["type"] != "TICK"]
    assert codes == ["overloaded"] * 2 + [None] * 10


def test_events_are_dropped_rather_than_queued_without_bound(make, small_queues):
    with make(events=True) as tool:
        tool.sink.write(call(1, steps=500))
    *events, result = tool.source
    assert (len(events), result["status"]) == (10, "success")


def test_many_threads_write_and_read(make, small_queues):
    tool = make()
    with ThreadPoolExecutor(8) as pool:
        readers = [pool.submit(list, tool.source) for _ in range(3)]
        list(pool.map(lambda id: tool.sink.write(call(id)), range(1000)))
        tool.close()
        assert sorted(frame["id"] for reader in readers for frame in reader.result()) == list(range(1000))


@pytest.mark.parametrize("run", [trio.run, lambda main: asyncio.run(main())], ids=["trio", "asyncio"])
def test_inside_an_event_loop(make, run):
    async def main():
        async with make() as tool:
            await tool.sink.send(call(1, steps=3))
            assert (await anext(tool.source))["id"] == 1
            tool.sink.write(call(2, steps=50))
        return [frame["id"] async for frame in tool.source]

    assert run(main) == [2]


def test_an_exception_in_a_with_block_aborts(make):
    tool = make()
    tool.sink.write(call(1, then="hang"))
    with pytest.raises(ZeroDivisionError), tool:
        raise ZeroDivisionError
    assert statuses(tool.source) == {1: "cancelled"}


def test_close_aborts_at_its_timeout(make):
    tool = make()
    tool.sink.write(call(1, then="hang"))
    tool.close(timeout=0.01)
    assert statuses(tool.source) == {1: "cancelled"}


SLEEPER = """
    import trio
    from bt_harness.protocol import Tool

    async def handler(call):
        await trio.sleep(call.content["seconds"])
        return "success", {}

    class Printer:
        def write(self, frame):
            print(frame.get("status", ""))

    tool = Tool(handler)
    def start(seconds):
        tool.sink.write({"type": "TOOL_CALL", "content": {"seconds": seconds}})
"""


@pytest.mark.parametrize(
    ("ending", "printed"),
    [
        ("start(9999); tool.source.pipe(Printer())", "cancelled"),
        ("start(0.1); tool.source.pipe(Printer()); tool.close()", "success"),
        ("start(1.2); tool.close(); tool.source.pipe(Printer())", "success"),
    ],
)
def test_a_script_exits_cleanly_and_loses_no_result(script, ending, printed):
    done = subprocess.run(script(SLEEPER, ending), capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout.strip(), done.stderr) == (0, printed, "")
