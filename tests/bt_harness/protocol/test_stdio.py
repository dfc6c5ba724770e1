import json
import os
import select
import signal
import subprocess
from contextlib import contextmanager
from subprocess import PIPE

import pytest

from bt_harness.protocol.frames import MAX_FRAME_BYTES, MAX_NESTING

SERVER = """
    import os, subprocess, sys, time, trio
    from bt_harness.protocol import Tool, serve_stdio

    async def handler(call):
        if call.content.get("noisy"):
            print("from a leaf")
            print("from the first stdout", file=sys.__stdout__, flush=True)
            subprocess.run("echo from a child; cat", shell=True)
        if call.content.get("hang"):
            try:
                call.emit("hanging")
                await trio.to_thread.run_sync(time.sleep, 999, abandon_on_cancel=True)
            finally:
                print("cleaned up")
        return "success", call.content.get("answer", call.content)

    def make_tool():
        print("at import")
        return Tool(handler, events=True)

    sys.exit(serve_stdio(make_tool))
"""
QUIET = b"at import\n"


def line(id=None, type="TOOL_CALL", **content):
    return json.dumps({"type": type, "id": id, "content": content}).encode() + b"\n"


def frames(output):
    return [json.loads(text) for text in output.splitlines()]


@contextmanager
def running(argv, stdin=PIPE):
    with subprocess.Popen(argv, stdin=stdin, stdout=PIPE, stderr=PIPE, bufsize=0) as process:
        try:
            yield process
        finally:
            process.kill()


def test_only_frames_reach_stdout_whatever_prints_and_however_lines_end(script, tmp_path):
    calls = tmp_path / "calls.jsonl"
    windows = b"\xef\xbb\xbf" + line(1, noisy=True).replace(b"\n", b"\r\n\r\n  \n")
    calls.write_bytes(windows + b"\n" * 200_000 + line(2, text="a\u2028é\n").rstrip())
    with calls.open() as stdin:
        done = subprocess.run(script(SERVER), stdin=stdin, capture_output=True)
    assert {f["id"]: f["content"] for f in frames(done.stdout)} == {
        1: {"noisy": True},
        2: {"text": "a\u2028é\n"},
    }
    assert done.stderr.splitlines() == [
        b"at import",
        b"from a leaf",
        b"from the first stdout",
        b"from a child",
    ]
    assert done.returncode == 0


def test_bad_lines_get_errors_and_the_tool_lives_on(script):
    def nested(levels):
        return b'{"type":"TOOL_CALL","content":{"x":' + b"[" * (levels - 2) + b"]" * (levels - 2) + b"}}\n"

    bad = {
        b"not json\n": "not valid JSON",
        b"\xff\xfe\n": "not valid JSON",
        b'{"type":"TOOL_CALL","content":{"x":NaN}}\n': "not valid JSON",
        b"[1]\n": "JSON object",
        nested(100_000): "nested deeper",
        line(text="x" * (MAX_FRAME_BYTES + 200_000)): "over the limit",
    }
    done = subprocess.run(script(SERVER), input=b"".join(bad) + nested(MAX_NESTING), capture_output=True)
    *errors, last = frames(done.stdout)
    for error, reason in zip(errors, bad.values(), strict=True):
        assert (error["id"], error["status"]) == (None, "error")
        assert reason in error["error"]["message"]
    assert (last["status"], done.returncode, done.stderr) == ("success", 0, QUIET)


def test_a_shell_pipe_is_controlled_as_one_tool(script):
    with running(script(SERVER)) as first, running(script(SERVER), first.stdout) as second:

        def exchange(text):
            first.stdin.write(text)
            frame = json.loads(second.stdout.readline())
            return frame["id"], frame.get("status", frame["type"])

        assert exchange(line(1, answer={"answer": {}})) == (1, "success")
        assert exchange(line(2, answer={"hang": True})) == (2, "EVENT")
        assert exchange(line(2, "CANCEL")) == (2, "cancelled")
        assert exchange(line(3, answer={"hang": True})) == (3, "EVENT")
        assert exchange(line(4, hang=True)) == (4, "EVENT")
        first.stdin.write(line(type="ABORT"))
        *results, last = frames(second.stdout.read())
        assert sorted((r["id"], r["status"]) for r in results) == [(3, "cancelled"), (4, "cancelled")]
        assert (last, first.wait(), second.wait()) == ({"type": "ABORT"}, 0, 0)


@pytest.mark.parametrize(
    ("stop", "code"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), ("reader leaves", 0)]
)
def test_it_stops_cleanly_with_a_leaf_blocked_and_stdin_open(script, stop, code):
    with running(script("import signal; signal.signal(2, signal.default_int_handler)", SERVER)) as process:
        process.stdin.write(line(1, hang=True))
        process.stdout.readline()
        if isinstance(stop, str):
            process.stdout.close()
        else:
            process.send_signal(stop)
            assert frames(process.stdout.read())[0]["status"] == "cancelled"
        assert (process.wait(), process.stderr.read()) == (code, QUIET + b"cleaned up\n")


def test_a_cancel_works_while_nobody_reads_stdout(script):
    with running(script(SERVER)) as process:
        process.stdin.write(line(0, hang=True))
        process.stdout.readline()
        for id in range(1, 20):
            process.stdin.write(line(id, text="x" * 20_000))
        process.stdin.write(line(0, "CANCEL"))
        assert [process.stderr.readline(), process.stderr.readline()] == [QUIET, b"cleaned up\n"]
        assert sorted(frame["id"] for frame in frames(process.communicate()[0])) == list(range(20))


@pytest.mark.parametrize("control", ["CANCEL", "ABORT"])
def test_a_full_tool_still_hears_cancel_and_abort(script, control):
    small = "from bt_harness.protocol import stage; stage.MAX_HELD_FRAMES = 5"
    calls = b"".join(line(id, hang=True) for id in range(3000))
    done = subprocess.run(script(small, SERVER), input=calls + line(type=control), capture_output=True)
    results = [frame for frame in frames(done.stdout) if frame["type"] == "TOOL_RESULT"]
    assert sorted((r["id"], r["status"]) for r in results) == [(id, "cancelled") for id in range(3000)]
    assert done.stderr.count(b"cleaned up") <= 5


def test_a_tool_that_nobody_reads_stops_reading(script):
    small = "from bt_harness.protocol import stage; stage.MAX_HELD_FRAMES = 5"
    with running(script(small, SERVER)) as process:
        process.stdin.write(line())
        process.stdout.readline()
        written = 0
        while written < 20_000_000 and select.select([], [process.stdin], [], 0.5)[1]:
            written += process.stdin.write(line(text="x" * 2000))
        assert written < 5_000_000


def test_a_non_blocking_stdin_is_not_taken_for_an_ended_one(script):
    theirs, ours = os.pipe()
    os.set_blocking(theirs, False)
    with running(script(SERVER), theirs) as process, open(ours, "wb", 0) as stdin:
        os.close(theirs)
        for id in range(3):
            stdin.write(line(id))
            assert json.loads(process.stdout.readline())["id"] == id
