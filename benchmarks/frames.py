"""Frames over stdio beside the MCP Python SDK, waiting calls, and a long stream. Prints Markdown rows.

Each side is its own client calling its own server in a child process, and both serve the same `echo`.
Needs the `bench` extra, and Linux for the memory and CPU figures.
"""

import argparse
import asyncio
import json
import os
import statistics
import subprocess
import sys
import threading
import time
from importlib.metadata import version
from pathlib import Path
from typing import Any

from timing import heading, row

from bt_harness.protocol import ProcessTool, ToolClient

ROUNDS = 5
PAYLOADS = {
    "a few words": {"text": "Where is my card?"},
    "100 KB of text": {"text": 'A line of a long "document", with its end.\n' * 2300},
    "100 KB of records": {"rows": [{"id": n, "name": f"row {n}", "score": n / 7} for n in range(2000)]},
}

OUR_SERVER = """
import sys, trio
from bt_harness import Library
from bt_harness.protocol import create_bt_harness_tool, serve_stdio

library = Library()

@library.action
def echo_sync(payload: dict) -> dict:
    return payload

@library.action
async def echo_async(payload: dict) -> dict:
    return payload

@library.action
async def wait(payload: dict) -> dict:
    if payload:
        await trio.sleep_forever()
    return payload

sys.exit(serve_stdio(lambda: create_bt_harness_tool(sys.argv[1], library)))
"""

MCP_SERVER = """
from typing import Any
from mcp.server.mcpserver import MCPServer

server = MCPServer("echo", log_level="ERROR")

# Without structured output a result is sent once and not validated, which is the SDK's fastest form.
@server.tool(structured_output=False)
def echo_sync(payload: dict[str, Any]) -> dict[str, Any]:
    return payload

@server.tool(structured_output=False)
async def echo_async(payload: dict[str, Any]) -> dict[str, Any]:
    return payload

server.run()
"""


def our_command(spec: str) -> list[str]:
    return [sys.executable, "-c", OUR_SERVER, spec]


def one_leaf(leaf: str) -> list[str]:
    return our_command(f"tree {leaf}(payload: dict) -> reply\n  action {leaf}(payload) -> reply\n")


async def calls_a_second(call: Any, payload: dict[str, Any], seconds: float) -> float:
    assert await call(payload) == payload
    calls, started = 0, time.perf_counter()
    while (elapsed := time.perf_counter() - started) < seconds:
        await call(payload)
        calls += 1
    return calls / elapsed


async def one_after_another(leaf: str, seconds: float) -> None:
    from mcp import Client, StdioServerParameters

    server = StdioServerParameters(command=sys.executable, args=["-c", MCP_SERVER])
    async with Client(server) as mcp, ProcessTool(one_leaf(leaf)) as tool:
        client = ToolClient(tool)

        async def ours(payload: dict[str, Any]) -> Any:
            return client.call({"payload": payload})["reply"]

        async def theirs(payload: dict[str, Any]) -> Any:
            return json.loads((await mcp.call_tool(leaf, {"payload": payload})).content[0].text)

        for name, payload in PAYLOADS.items():
            # Turn about, so that a change in the machine's load meets both sides.
            rounds = [
                [await calls_a_second(side, payload, seconds / ROUNDS) for side in (ours, theirs)]
                for _ in range(ROUNDS)
            ]
            us, peer = map(statistics.median, zip(*rounds, strict=True))
            row(
                f"Calls one after another over stdio, {leaf.removeprefix('echo_')} function, {name}",
                f"{us:,.0f} a second",
                f"MCP SDK {version('mcp')}: {peer:,.0f} a second",
                f"{us / peer:.1f}x",
            )


def memory_kb(pid: int, field: str = "VmRSS") -> int:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def waiting_calls(count: int, idle_seconds: float) -> None:
    with ProcessTool(one_leaf("wait")) as tool:
        client, pid = ToolClient(tool), tool.process.pid
        client.call({"payload": {}})
        before = memory_kb(pid)
        waiting = [client.submit({"payload": {"n": n}}) for n in range(count)]
        client.call({"payload": {}})  # Calls start in order, so all have started once this is answered.
        time.sleep(0.5)
        each, cpu = (memory_kb(pid) - before) / count, cpu_seconds(pid)
        time.sleep(idle_seconds)
        idle = cpu_seconds(pid) - cpu
        assert not any(future.done() for future in waiting)
        started = time.perf_counter()
        tool.sink.write({"type": "CANCEL"})
        assert all(future.exception().code == "cancelled" for future in waiting)
        cancelling = time.perf_counter() - started
    row(
        f"{count:,} calls waiting at once",
        f"{each:.1f} KB a call; {idle * 1000:.0f} ms of CPU in {idle_seconds:g} s idle; "
        f"all cancelled in {cancelling:.1f} s",
    )


def long_stream(count: int) -> None:
    """The reader stalls once, early, so that full queues are not taken for memory that keeps growing."""
    command = our_command("tree count(n: int) -> n\n  set n = n + 1\n")
    with (
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as head,
        subprocess.Popen(command, stdin=head.stdout, stdout=subprocess.PIPE) as tail,
    ):

        def feed() -> None:
            head.stdin.writelines(
                b'{"type":"TOOL_CALL","id":%d,"content":{"n":%d}}\n' % (n, n) for n in range(count)
            )
            head.stdin.flush()

        def receive(calls: int) -> float:
            for _ in range(calls):
                result = json.loads(tail.stdout.readline())
                assert result["content"]["n"] == result["id"] + 2
            return max(memory_kb(process.pid, "VmHWM") for process in (head, tail)) / 1024

        threading.Thread(target=feed, daemon=True).start()
        first, cpu = receive(1), -1.0
        while cpu != (cpu := cpu_seconds(head.pid) + cpu_seconds(tail.pid)):
            time.sleep(0.5)
        tenth, started = receive(count // 10), time.perf_counter()
        last = receive(rest := count - count // 10 - 1)
        rate = rest / (time.perf_counter() - started)
        head.stdin.close()
    row(
        f"{count:,} calls through two tools joined by a pipe",
        f"{rate:,.0f} a second; a process peaks at {first:.0f} MB by the first call, "
        f"{tenth:.0f} MB with full queues after a tenth, {last:.0f} MB at the end",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=3, help="for each side of each timed row")
    parser.add_argument("--waiting", type=int, default=10_000)
    parser.add_argument("--frames", type=int, default=1_000_000)
    options = parser.parse_args()
    heading()
    for leaf in ("echo_sync", "echo_async"):
        asyncio.run(one_after_another(leaf, options.seconds))
    waiting_calls(options.waiting, options.seconds)
    long_stream(options.frames)


if __name__ == "__main__":
    main()
