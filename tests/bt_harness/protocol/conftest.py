import queue
import sys
import textwrap
import threading
from pathlib import Path

import pytest
import trio

from bt_harness.errors import ModelError
from bt_harness.protocol import Tool


class Worker:
    """A handler that does what a call's content says, and records what became of each call."""

    def __init__(self):
        self.started, self.running, self.cleaned = queue.Queue(), set(), []
        self.go = threading.Event()

    async def __call__(self, call):
        done = {}
        call.so_far = lambda: done
        self.running.add(call)
        self.started.put(call.id)
        try:
            for step in range(call.content.get("steps", 0)):
                await (call.pace or trio.lowlevel.checkpoint)()
                done["steps"] = step + 1
                call.emit(dict(done))
            match call.content.get("then"):
                case "hang":
                    await trio.sleep_forever()
                case "wait":
                    await trio.to_thread.run_sync(self.go.wait, abandon_on_cancel=True)
                case "outage":
                    raise ModelError("the model is down", retryable=True, context={"status": 503})
                case "raise":
                    raise KeyError("oops")
                case "fail":
                    return "failure", done
            return "success", done | call.content.get("answer", {})
        finally:
            self.running.remove(call)
            self.cleaned.append(call.id)


@pytest.fixture(scope="session")
def new_worker():
    return Worker


@pytest.fixture
def worker():
    worker = Worker()
    yield worker
    worker.go.set()


@pytest.fixture
def make(worker, monkeypatch):
    # On a loaded machine even an empty tick can outlast the usual grace.
    monkeypatch.setattr("bt_harness.protocol.tool.TICK_GRACE_SECONDS", 30)
    monkeypatch.setattr("bt_harness.protocol.tool.CANCEL_GRACE_SECONDS", 30)
    tools = []

    def make(handler=worker, name="demo", **options):
        tools.append(Tool(handler, name=name, **options))
        return tools[-1]

    yield make
    for tool in tools:
        tool.abort()


@pytest.fixture
def script(tmp_path, monkeypatch):
    """The command that runs a piece of Python as a program."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]))

    def script(*parts):
        path = tmp_path / f"script{len(list(tmp_path.glob('script*')))}.py"
        path.write_text("\n".join(map(textwrap.dedent, parts)))
        return [sys.executable, str(path)]

    return script
