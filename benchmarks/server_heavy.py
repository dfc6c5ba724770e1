"""How long one heavy request delays the others, on a real `bth serve`.

python benchmarks/server_heavy.py [WORD]

While each request is served, another client asks for the server's health over and over. The figure is its
longest wait, as the median of three tries. Other programs stretch it, so the CPU time that the server used
during the wait stands beside it. WORD keeps only the requests whose names have it.
"""

import base64
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPConnection
from pathlib import Path

import psutil

P = "/api/polarislink"
TRIES = 3
SPECS = {
    "text": "tree text(x: str) -> n\n  set n = len(x)",
    "numbers": "tree numbers(x: list[int]) -> n\n  set n = len(x)",
    "anything": "tree anything(x: list[any]) -> n\n  set n = len(x)",
}
LABELS = 'tree t(text: str) -> label\n  symbol label: "a" | "b"\n  set label = "a"'


def ask(connection, key, path, body=None, content_type="application/json"):
    connection.request(
        "POST" if body else "GET", path, body, {"X-API-Key": key, "Content-Type": content_type}
    )
    reply = connection.getresponse()
    content = b"".join(iter(lambda: reply.read(2**16), b""))
    assert reply.status < 300, content[:500]
    return content


def as_json(value):
    return json.dumps(value, separators=(",", ":")).encode()


def as_form(name, content):
    head = f'--b0\r\nContent-Disposition: form-data; name="file"; filename="{name}"\r\n\r\n'
    return head.encode() + content + b"\r\n--b0--\r\n", "multipart/form-data; boundary=b0"


def heavy_requests(send):
    """Each is a name, and a function that prepares it and returns the arguments of `ask`."""
    chance = random.Random(0)
    words = ["".join(chance.choices("abcdefgh", k=6)) for _ in range(5000)]

    def cases(count):
        return [{"text": " ".join(chance.choices(words, k=16)), "label": "ab"[n % 2]} for n in range(count)]

    def call(name, value):
        return f"/v1/harnesses/{name}/call", as_json({"x": value})

    def job(given):
        return P + "/compute/dispatch", as_json({"parameters": {"kind": "score", "spec": LABELS} | given})

    def job_from_the_drive():
        table = "text,label\n" + "".join(f"{case['text']},{case['label']}\n" for case in cases(200_000))
        send(P + "/drive/upload", *as_form("cases.csv", table.encode()))
        return job({"cases": "cases.csv"})

    def turn():
        send("/v1/sessions", as_json({"id": "s", "agent": "text"}))
        return "/v1/sessions/s/turns", as_json({"inputs": {"x": "word " * 2_800_000}})

    def long_list():
        for _ in range(50):
            send(P + "/runs", as_json({"strategyName": "s", "metrics": {"losses": [0.123456] * 100_000}}))
        return (P + "/runs",)

    def scars():
        batch = [{"scarId": str(n), "title": "t", "spec": "x" * 7000} for n in range(2000)]
        return P + "/swarm/default/scars/batch", as_json({"scars": batch})

    def encoded():
        content = base64.b64encode(chance.randbytes(25_000_000)).decode()
        return P + "/drive/upload", as_json({"name": "f", "content": content})

    endless = "tree t\n  loop(max=1000)\n    loop(max=1000)\n      check true"
    return {
        "a call with 14 MB of text": lambda: call("text", "word " * 2_800_000),
        "a call with 7,000,000 numbers": lambda: call("numbers", [1] * 7_000_000),
        "a call with 100,000 records": lambda: call("anything", cases(100_000)),
        "a call with 1,000,000 tiny records": lambda: call("anything", [{"a": 1, "b": 2}] * 1_000_000),
        "a call with 1,000,000 tiny lists": lambda: call("anything", [[1.25, 123.25]] * 1_000_000),
        "a call with 4,600,000 empty lists": lambda: call("anything", [[]] * 4_600_000),
        "a turn with 14 MB of text": turn,
        "an upload of 25 MB, as a form": lambda: (
            P + "/drive/upload",
            *as_form("f", chance.randbytes(25_000_000)),
        ),
        "an upload of 25 MB, in base64": encoded,
        "a job with 100,000 cases": lambda: job({"cases": cases(100_000)}),
        "a job that names a table of 23 MB": job_from_the_drive,
        "a batch of 2,000 scars, 14 MB": scars,
        "a list of 50 runs, 45 MB": long_list,
        "20,000 steps in the playground": lambda: ("/playground/run", as_json({"spec": endless})),
    }


def longest_wait(server, work):
    """Of the health checks that are made while `work` runs: by the clock, and in the server's CPU time."""
    process, connection = psutil.Process(server.pid), HTTPConnection("127.0.0.1", server.port)
    waits, until = [], None
    with ThreadPoolExecutor(1) as pool:
        working = pool.submit(work)
        while until is None or time.perf_counter() < until:
            before = time.perf_counter(), sum(process.cpu_times()[:2])
            ask(connection, server.key, "/status")
            waits.append((time.perf_counter() - before[0], sum(process.cpu_times()[:2]) - before[1]))
            time.sleep(0.005)
            if until is None and working.done():
                until = time.perf_counter() + 0.3  # What it leaves behind is freed after its reply.
        working.result()
    connection.close()
    return [1000 * max(column) for column in zip(*waits, strict=True)]


def measure(server, word):
    port, key = server.port, server.key

    def send(*request):
        connection = HTTPConnection("127.0.0.1", port)
        try:
            return ask(connection, key, *request)
        finally:
            connection.close()

    def report(name, work):
        tries = [longest_wait(server, work) for _ in range(TRIES)]
        clock, cpu = map(statistics.median, zip(*tries, strict=True))
        print(f"{name:36} {clock:5.0f} ms by the clock {cpu:5.0f} ms of CPU", flush=True)

    def work(request):
        reply = send(*request)
        if request[0].endswith("/dispatch"):  # Its process would compete for the cores.
            connection = HTTPConnection("127.0.0.1", port)
            connection.request(
                "DELETE", f"{P}/compute/jobs/{json.loads(reply)['jobId']}", None, {"X-API-Key": key}
            )
            connection.getresponse().read()
            connection.close()

    report("nothing", lambda: time.sleep(1))
    for name, prepare in heavy_requests(send).items():
        if word in name:
            request = prepare()
            report(name, lambda request=request: work(request))


def main():
    with tempfile.TemporaryDirectory() as folder:
        for name, text in SPECS.items():
            Path(folder, f"{name}.bt").write_text(text)
        command = [
            sys.executable,
            "-m",
            "meta_harness.cli",
            "serve",
            folder,
            "--port=0",
            f"--data={folder}/data",
        ]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True
        ) as server:
            try:
                address, server.key = (server.stdout.readline().strip().partition("=")[2] for _ in range(2))
                print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")
                server.port = int(address.rpartition(":")[2])
                measure(server, "".join(sys.argv[1:2]))
            finally:
                server.terminate()


if __name__ == "__main__":
    main()
