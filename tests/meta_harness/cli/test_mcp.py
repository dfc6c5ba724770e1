import json
import signal
import subprocess
import sys
import threading

import pytest
import trio
from mcp import Client, StdioServerParameters, stdio_client

from bt_harness import Harness, parse_bt_spec
from bt_harness.interop.mcp import create_mcp_server
from meta_harness import Edits
from meta_harness.cli.mcp import Optimizer
from meta_harness.cli.options import ServingOptions

COMMAND = [sys.executable, "-m", "meta_harness.cli", "mcp"]
NOISY = """
import os
from bt_harness import Library
library = Library()
os.write(1, b"noise on import")

@library.action
def shout(text: str) -> str:
    print("noise from a leaf")
    return text.upper()
"""
WRONG_WORD = """
tree spam(text: str) -> junk
  symbol junk: bool = false
  optional
    sequence
      condition mentions(text, "hello")
      set junk = true
"""
CASES = [
    {"text": f"{word} number {n}", "junk": word == "prize"}
    for word in ("prize", "hello", "lunch")
    for n in range(6)
]


async def test_specs_and_the_optimizer_on_stdio(bth):
    bth.write("noisy.py", NOISY)
    bth.write("loud.bt", "tree loud(text: str) -> text\n  action shout(text) -> text\n")
    words = [*COMMAND[1:], ".", "--library", "noisy.py", "--optimizer"]
    server = StdioServerParameters(command=COMMAND[0], args=words)
    with open("stderr.txt", "w") as log:
        async with Client(stdio_client(server, log)) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["loud", "route", "optimize"]
            assert (await client.call_tool("loud", {"text": "hé"})).structured_content == {"text": "HÉ"}
            result = await client.call_tool("optimize", {"tree": "route", "maxImprovements": 1})
    assert result.structured_content["executed"] is False


@pytest.mark.parametrize(
    ("words", "names"),
    [
        ("router.bt", ["route", "optimize"]),
        ("router.bt -l noisy.py", ["route"]),
        ("-l noisy.py", ["optimize"]),
    ],
)
def test_leaves_behind_served_specs_are_out_of_a_clients_reach(bth, monkeypatch, words, names):
    served = []
    bth.write("noisy.py", NOISY)
    monkeypatch.setattr("meta_harness.cli.mcp.serve_mcp_stdio", lambda make: served.extend(make()))
    monkeypatch.setattr("meta_harness.cli.mcp.create_mcp_server", list)
    assert bth("mcp", *words.split()).code == 0
    assert [tool.spec.entry.name if isinstance(tool, Harness) else tool.name for tool in served] == names


def test_a_signal_ends_the_server_while_it_waits_for_input(bth):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*COMMAND, "router.bt", "--no-optimizer"], text=True, **pipes) as server:
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}), file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(signal.SIGTERM)
        assert (server.wait(), server.stderr.read()) == (143, "")


def serving(**settings):
    optimizer = Optimizer({"spam": parse_bt_spec(WRONG_WORD)}, ServingOptions(), Edits())
    vars(optimizer).update(settings)
    return Client(create_mcp_server([optimizer.offer()]))


async def test_the_optimizer_learns_from_cases_and_reports_progress():
    messages = []

    async def on_progress(progress, total, message):
        messages.append(message)

    async with serving() as client:
        arguments = {"baseSpec": WRONG_WORD, "cases": CASES, "target": 1, "seconds": 100}
        result = (
            await client.call_tool("optimize", arguments, progress_callback=on_progress)
        ).structured_content
    assert result["bestScore"] == 1
    assert Harness(result["bestSpec"]).run({"text": "a prize"}).outputs == {"junk": True}
    assert any(message.startswith("best score") for message in messages)


@pytest.mark.parametrize(
    ("arguments", "told"),
    [
        ({}, "no spec to start from"),
        ({"tree": "ham"}, "$.tree: 'ham' is not one of"),
        ({"tree": "spam", "seconds": -1}, "$.seconds"),
        ({"baseSpec": "tree t\n  action nothing"}, "unknown action 'nothing'"),
        ({"tree": "spam", "cases": [{"text": "no answer"}]}, "give it 'junk'"),
    ],
)
async def test_bad_arguments_are_told(arguments, told):
    async with serving() as client:
        result = await client.call_tool("optimize", arguments)
    assert result.is_error
    assert told in result.content[0].text


async def test_cancelling_stops_the_evaluator():
    started, stopped = threading.Event(), threading.Event()

    def evaluate(harness, case):
        try:
            started.set()
            while True:
                stopped.wait(0.01)
        finally:
            stopped.set()

    async with serving(evaluate=evaluate) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "optimize", {"tree": "spam", "seconds": 3600})
            assert await trio.to_thread.run_sync(started.wait, 60)
            nursery.cancel_scope.cancel()
        assert await trio.to_thread.run_sync(stopped.wait, 30)
