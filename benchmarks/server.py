"""The server on loopback: the rate of calls, claims, many streams, SIGKILL under load, and large bodies.

python benchmarks/server.py
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import trio

from meta_harness import demo

P = "/api/polarislink"
CALL, TICKET = "/v1/harnesses/triage/call", {"ticket": "The invoice is wrong.", "amount": 20}
ROUNDS, CONNECTIONS, REQUESTS = 9, 16, 50
STREAMS, WRITES = 500, 30


def be_the_server(folder):
    """Beside it runs the same stack with nothing of ours: no key, no guard, one empty route."""
    from fastapi import FastAPI, Response

    from meta_harness.server import Gateway, Setup, create_app, serving

    bare = FastAPI()

    @bare.get("/empty")
    async def empty():
        return Response()

    with (
        Gateway(folder, Setup([demo.SPEC])) as gateway,
        serving(create_app(gateway)) as ours,
        serving(bare) as theirs,
    ):
        key = gateway.keys.create("benchmark", ["admin:*"], None, rate=10**9)
        print(key, *(address.rpartition(":")[2] for address in (ours, theirs)), flush=True)
        sys.stdin.read()  # Until the benchmark ends, however it does.


@contextmanager
def started(folder):
    with subprocess.Popen(
        [sys.executable, __file__, folder], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as server:
        server.key, *ports = server.stdout.readline().split()
        server.port, server.bare_port = map(int, ports)
        try:
            yield server
        finally:
            server.kill()


class Connection:
    """A client that costs far less than the server, which a full HTTP library would not."""

    def __init__(self, stream, key):
        self.stream, self.key, self.buffer = stream, key, b""

    @classmethod
    async def to(cls, server, port=None):
        return cls(await trio.open_tcp_stream("127.0.0.1", port or server.port), server.key)

    async def send(self, path, body=None, length=None):
        content = b"" if body is None else json.dumps(body).encode()
        head = (
            f"{'GET' if body is None else 'POST'} {path} HTTP/1.1\r\nHost: here\r\nX-API-Key: {self.key}\r\n"
        )
        await self.stream.send_all(
            f"{head}Content-Length: {length or len(content)}\r\n\r\n".encode() + content
        )

    async def fill(self):
        if not (piece := await self.stream.receive_some()):
            raise trio.BrokenResourceError
        self.buffer += piece

    async def until(self, mark):
        while mark not in self.buffer:
            await self.fill()
        before, _, self.buffer = self.buffer.partition(mark)
        return before

    async def ask(self, path, body=None, length=None):
        await self.send(path, body, length)
        head = await self.until(b"\r\n\r\n")
        size = int(head.partition(b"content-length: ")[2].split()[0])
        while len(self.buffer) < size:
            await self.fill()
        content, self.buffer = self.buffer[:size], self.buffer[size:]
        return int(head.split()[1]), content


async def together(work, items):
    async with trio.open_nursery() as nursery:
        for item in items:
            nursery.start_soon(work, item)


async def requests_a_second(server, port, path, body):
    async def work(connection):
        async with connection.stream:
            for _ in range(REQUESTS):
                status, content = await connection.ask(path, body)
                assert status == 200, content
                assert not body or b'"billing"' in content

    connections = [await Connection.to(server, port) for _ in range(CONNECTIONS)]
    began = time.perf_counter()
    await together(work, connections)
    return CONNECTIONS * REQUESTS / (time.perf_counter() - began)


async def calls(server):
    sides = [(server.bare_port, "/empty", None), (server.port, CALL, TICKET)]
    rounds = [[await requests_a_second(server, *side) for side in sides] for _ in range(ROUNDS)]
    empty, call = map(statistics.median, zip(*rounds, strict=True))
    ratios = sorted(ours / theirs for theirs, ours in rounds)
    print(f"requests a second: {empty:,.0f} empty, {call:,.0f} harness calls", end="; ")
    print(f"ratio {statistics.median(ratios):.2f} ({ratios[0]:.2f} to {ratios[-1]:.2f})")


async def claims(server):
    statuses = Counter()

    async def claim(connection):
        body = {"frontierId": "one", "nodeId": f"node-{id(connection)}"}
        async with connection.stream:
            status, _ = await connection.ask(P + "/swarm/default/leases/claim", body)
        statuses[status] += 1

    await together(claim, [await Connection.to(server) for _ in range(100)])
    print(f"100 claims at once, by status: {dict(statuses)}")


async def streams(server):
    async def follow(path):
        reader = await Connection.to(server)
        await reader.send(path)
        await reader.until(b"event: connected")
        return reader

    async def write_and_hear():
        began = time.perf_counter()
        await writer.ask(P + "/runs", {"strategyName": "s"})
        await together(lambda reader: reader.until(b"event: run_event"), readers)
        return (time.perf_counter() - began) * 1000

    readers = [await follow(P + "/stream?workspace=default") for _ in range(STREAMS)]
    writer, times = await Connection.to(server), {False: [], True: []}
    await writer.ask(P + "/workspaces", {"id": "noisy"})
    for has_stalled in (False, True) * 3:
        if has_stalled:  # 18 MB that it never reads: more than its socket's buffers hold.
            stalled = await follow(P + "/stream")
            for _ in range(20):
                await writer.ask(
                    P + "/runs", {"strategyName": "s", "workspaceId": "noisy", "x": "x" * 900_000}
                )
        times[has_stalled] += [await write_and_hear() for _ in range(WRITES // 3)]
        if has_stalled:
            now = json.loads((await writer.ask(P + "/telemetry"))[1])
            await stalled.stream.aclose()
    alone, beside = map(statistics.median, times.values())
    print(
        f"a write reaches all {STREAMS} streams in {alone:.0f} ms; beside a stalled reader, {beside:.0f} ms",
        end="; ",
    )
    print(f"{now['activeStreams']} streams were open, in {now['rssMb']} MB")
    await together(lambda connection: connection.stream.aclose(), [*readers, writer])


async def large_body(server):
    connection, began = await Connection.to(server), time.perf_counter()
    async with connection.stream:
        status, _ = await connection.ask(P + "/runs", {}, length=10**10)
    print(f"a 10 GB body gets {status} after {(time.perf_counter() - began) * 1000:.1f} ms and 2 bytes")


async def killed(server, folder):
    acknowledged, began = set(), time.perf_counter()

    async def write(connection):
        with suppress(trio.BrokenResourceError):
            async with connection.stream:
                while True:
                    _, content = await connection.ask(P + "/runs", {"strategyName": "killed"})
                    acknowledged.add(json.loads(content)["run"]["id"])
                    if len(acknowledged) == 3000:
                        server.kill()

    await together(write, [await Connection.to(server) for _ in range(CONNECTIONS)])
    rate = len(acknowledged) / (time.perf_counter() - began)
    server.wait()
    with started(folder) as again:
        url = f"http://127.0.0.1:{again.port}{P}/runs?strategy=killed&limit=10000"
        content = httpx2.get(url, headers={"X-API-Key": again.key}, trust_env=False, timeout=60).content
    lost = acknowledged - {run["id"] for run in json.loads(content)["runs"]}
    print(f"SIGKILL at {rate:,.0f} writes/s: {len(lost)} of {len(acknowledged):,} acknowledged are lost")


async def main():
    with tempfile.TemporaryDirectory() as folder, started(folder) as server:
        for measure in (calls, large_body, claims, streams):
            await measure(server)
        await killed(server, folder)


if __name__ == "__main__":
    be_the_server(Path(sys.argv[1])) if sys.argv[1:] else trio.run(main)
