"""`bth serve` as a process."""

import itertools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import httpx2

from meta_harness.cli import main

RUNS = "/api/polarislink/runs"


@contextmanager
def started(folder):
    command = [sys.executable, "-m", "meta_harness.cli", "serve", "--port", "0", "--data", folder]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process, process.stdout.readline().strip().removeprefix("BTH_SERVER=")
        finally:
            process.kill()


def test_every_acknowledged_write_outlives_sigkill(tmp_path):
    acknowledged, under_load = [], threading.Event()

    def write(client):
        with suppress(httpx2.TransportError):
            for number in itertools.count():
                acknowledged.append(client.post(RUNS, json={"strategyName": "s"}).json()["run"]["id"])
                if number == 20:
                    under_load.set()

    with started(tmp_path) as (process, address), ThreadPoolExecutor(8) as pool:
        assert address.startswith("http://127.0.0.1:")
        options = {"headers": {"X-API-Key": process.stdout.readline().strip().removeprefix("BTH_KEY=")}}
        with httpx2.Client(base_url=address, trust_env=False, timeout=60, **options) as client:
            writers = [pool.submit(write, client) for _ in range(8)]
            assert under_load.wait(60)
            process.kill()
            for writer in writers:
                writer.result()
    with started(tmp_path) as (process, address):
        runs = httpx2.get(address + RUNS + "?limit=10000", trust_env=False, timeout=60, **options).json()[
            "runs"
        ]
        process.terminate()
        assert (process.stdout.read(), process.wait()) == ("", 0)  # The key is not shown again.
    assert set(acknowledged) <= {run["id"] for run in runs}


def test_a_port_in_use_is_named_and_uses_up_no_key(server, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)
    assert main(["serve", "--port", str(server.admin.base_url.port), "--data", str(tmp_path / "second")]) == 2
    out, err = capsys.readouterr()
    assert (out, "already in use" in err) == ("", True)
