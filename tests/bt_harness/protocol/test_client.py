import os
import queue
import re
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from bt_harness.errors import ConfigurationError, InputError, ToolError
from bt_harness.protocol import ProcessTool, ToolClient


class Bare:
    """The barest duplex. The test, or `on_call`, answers for it."""

    def __init__(self, on_call=None, keeps_all_sinks=False):
        self.source = self.sink = self
        self.frames, self.sinks = queue.Queue(), []
        self.on_call, self.keeps_all_sinks = on_call, keeps_all_sinks

    def pipe(self, sink):
        self.sinks = [*self.sinks, sink] if self.keeps_all_sinks else [sink]

    def write(self, frame):
        self.frames.put(frame)
        if self.on_call and frame["type"] == "TOOL_CALL":
            self.reply(self.on_call(frame["content"]))

    def reply(self, content, **fields):
        for sink in self.sinks:
            sink.write({"type": "TOOL_RESULT", "content": content, **fields})


def test_threads_share_a_client(make):
    client = ToolClient(make())
    with ThreadPoolExecutor(8) as pool:
        results = pool.map(lambda n: client.call({"steps": n % 3, "answer": {"n": n}}), range(300))
        assert [result["n"] for result in results] == list(range(300))


@pytest.mark.parametrize(
    ("then", "code", "retryable"),
    [("outage", "model_error", True), ("raise", "error", False), ("fail", "failure", False)],
)
def test_any_other_end_than_success_raises(make, then, code, retryable):
    with pytest.raises(ToolError) as caught:
        ToolClient(make()).call({"then": then})
    assert (caught.value.code, caught.value.retryable) == (code, retryable)


def test_a_timeout_cancels_the_call(make, worker):
    client = ToolClient(make())
    with pytest.raises(ToolError, match="no answer within") as caught:
        client.call({"then": "hang"}, timeout=0.05)
    assert (caught.value.code, client.call({}), worker.running) == ("timeout", {}, set())


def test_closing_the_client_cancels_its_calls_and_leaves_the_tool_open(make, worker):
    tool = make()
    with ToolClient(tool) as client:
        future = client.submit({"then": "hang"})
    assert future.exception().code == "cancelled"
    assert (ToolClient(tool).call({}), worker.running) == ({}, set())


def test_an_aborted_tool_fails_pending_and_later_calls(make):
    tool = make()
    client = ToolClient(tool)
    futures = [client.submit({"then": "hang"}) for _ in range(2)]
    tool.abort()
    assert [future.exception().code for future in futures] == ["cancelled", "closed"]
    assert ToolClient(tool).submit({}).exception().code == "closed"


def test_a_pipeline_is_called_as_one_tool(make):
    first, second = make(), make()
    first.source.pipe(second.sink)
    client = ToolClient({"sink": first.sink, "source": second.source})
    assert client.call({"answer": {"answer": {"x": 1}}}) == {"x": 1}


@pytest.mark.parametrize("holder", [dict, SimpleNamespace])
def test_the_barest_duplex(holder):
    bare = Bare(lambda content: {"score": content["n"]})
    client = ToolClient(holder(source=holder(pipe=bare.pipe), sink=holder(write=bare.write)))
    futures = [client.submit({"n": n}) for n in range(2000)]
    assert [future.result()["score"] for future in futures] == list(range(2000))


def test_one_call_is_in_flight_until_an_id_is_echoed():
    bare = Bare()
    client = ToolClient(bare)
    futures = [client.submit({"n": n}) for n in range(4)]
    bare.frames.get()
    bare.reply({"n": 0})
    second = bare.frames.get()
    assert bare.frames.empty()
    bare.reply({"n": 1}, id=second["id"])
    for frame in reversed([bare.frames.get(), bare.frames.get()]):
        bare.reply(frame["content"], id=frame["id"])
    assert [future.result()["n"] for future in futures] == [0, 1, 2, 3]


@pytest.mark.parametrize("echoes", [False, True])
@pytest.mark.parametrize("keeps_all_sinks", [False, True])
def test_a_late_result_satisfies_nothing_even_for_another_client(echoes, keeps_all_sinks):
    bare = Bare(keeps_all_sinks=keeps_all_sinks)
    with pytest.raises(ToolError):
        ToolClient(bare).call({}, timeout=0.01)
    first, cancel = bare.frames.get(), bare.frames.get()
    assert cancel == {"type": "CANCEL", "id": first["id"]}
    retry = ToolClient(bare).submit({})
    bare.reply({"late": True}, id=first["id"] if echoes else None)
    second = bare.frames.get()
    assert second["id"] != first["id"]
    assert not retry.done()
    bare.reply({"late": False}, id=second["id"] if echoes else None)
    assert retry.result() == {"late": False}


def test_a_timeout_holds_while_write_itself_blocks():
    release = threading.Event()
    with pytest.raises(ToolError, match="no answer"):
        ToolClient(Bare(lambda _: release.wait())).call({}, timeout=0.01)
    release.set()


def test_a_write_that_raises_fails_that_call_only():
    client = ToolClient(Bare(lambda content: {"x": 1 / content["n"]}))
    with pytest.raises(ToolError, match="ZeroDivisionError"):
        client.call({"n": 0})
    assert client.call({"n": 1}) == {"x": 1}


def test_misuse_is_named(make):
    with pytest.raises(ConfigurationError, match=r"source\.pipe"):
        ToolClient(object())
    with pytest.raises(InputError, match="JSON"):
        ToolClient(make()).call({"x": object()})
    with pytest.raises(ToolError, match="JSON object"):
        ToolClient(Bare(lambda _: 0.5)).call({})
    with pytest.raises(ConfigurationError, match="cannot start"):
        ProcessTool(["/no/such/program"])
    with pytest.raises(ConfigurationError, match="list of words"):
        ProcessTool("node evaluate.js")


CHILD = """
    import json, os, signal, subprocess, sys, time
    for line in sys.stdin:
        frame = json.loads(line)
        if frame["type"] == "TOOL_CALL":
            content = frame["content"]
            exec(content.pop("run", ""))
            print(json.dumps({"type": "TOOL_RESULT", "id": frame["id"], "content": content}), flush=True)
"""


def test_a_subprocess_answers_whatever_else_it_prints(script, caplog):
    with ProcessTool(script(CHILD)) as tool:
        client = ToolClient(tool)
        assert client.call({"run": "print({'debug': 1})", "x": 1}) == {"x": 1}
        with pytest.raises(ToolError, match="not valid JSON"):
            client.call({"run": "content['score'] = float('nan')"})
        large = [client.submit({"text": str(n) * 300_000}) for n in range(5)]
        assert [future.result()["text"] for future in large] == [str(n) * 300_000 for n in range(5)]
    assert tool.process.returncode == 0
    assert "debug" in caplog.text


@pytest.mark.parametrize(
    ("run", "reason"),
    [
        ("sys.exit(3)", "exited with code 3|closed its output"),
        ("subprocess.Popen(['sleep', '999']); os._exit(4)", "exited with code 4"),
        ("os.close(1); time.sleep(999)", "closed its output"),
    ],
)
def test_pending_calls_fail_at_once_when_the_other_side_goes(script, run, reason):
    with ProcessTool(script(CHILD)) as tool:
        client = ToolClient(tool)
        client.call({})
        errors = [future.exception() for future in [client.submit({"run": run}), client.submit({})]]
    assert [(error.code, error.retryable) for error in errors] == [("closed", True)] * 2
    assert re.search(reason, str(errors[0]))


def test_abort_kills_a_process_that_ignores_everything(script):
    tool = ProcessTool(script(CHILD))
    client = ToolClient(tool)
    client.call({"run": "signal.signal(signal.SIGTERM, signal.SIG_IGN)"})
    stuck = client.submit({"run": "time.sleep(999)"})
    with pytest.raises(ToolError, match="no answer within"):
        client.call({"text": "x" * 1_000_000}, timeout=0.05)
    tool.abort()
    assert stuck.exception().code == "closed"
    with pytest.raises(ProcessLookupError):
        os.kill(tool.process.pid, 0)


def test_frames_of_any_size_cross_a_pipe_whole():
    serve = (
        "from bt_harness.protocol import *\n"
        "serve_stdio(lambda: create_bt_harness_tool('tree echo(text: str) -> text\\n check true'))"
    )
    with ProcessTool([sys.executable, "-c", serve]) as tool:
        client = ToolClient(tool)
        texts = [str(size % 7) * size for size in (10, 4_000, 5_000, 70_000, 262_100, 900_000, 10)]
        assert [client.call({"text": text})["text"] for text in texts] == texts
        assert [call.result()["text"] for call in [client.submit({"text": text}) for text in texts]] == texts


def test_a_subprocess_is_a_stage_in_a_pipeline(script, make):
    first, last = ProcessTool(script(CHILD)), make()
    first.source.pipe(last.sink)
    first.sink.write({"type": "TOOL_CALL", "id": 1, "content": {"answer": {"x": 1}}})
    last.close()
    assert [frame["content"] for frame in last.source] == [{"x": 1}]


SLOW_ECHO = """
import json, sys, time
for line in sys.stdin:
    call = json.loads(line)
    if call["type"] == "TOOL_CALL":
        result = json.dumps(call | {"type": "TOOL_RESULT"})
        print(result[:10], end="", flush=True)
        time.sleep(call["content"]["pause"])
        print(result[10:], flush=True)
"""


def test_results_come_whole_whether_the_caller_or_the_readers_thread_takes_them_from_the_pipe():
    contents = [{"pause": pause, "text": "x" * size} for pause in (0, 0.001, 0.03) for size in (1, 300_000)]
    with ProcessTool([sys.executable, "-c", SLOW_ECHO]) as tool:
        client = ToolClient(tool)
        for content in contents:
            assert client.call(content, timeout=30) == content
            assert client.submit(content).result(30) == content
        with ThreadPoolExecutor(3) as pool:
            assert list(pool.map(client.call, contents * 2)) == contents * 2
