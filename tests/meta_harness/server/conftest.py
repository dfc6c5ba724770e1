import json
import ssl
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import httpx2
import pytest

from meta_harness.server import Gateway, Setup, create_app, serving
from meta_harness.server.keys import AGENT_SCOPES

LIBRARY = str(Path(__file__).with_name("served_leaves.py"))
SPECS = sorted(Path(__file__).with_name("specs").glob("*.bt"))
_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Loading the system's certificates is slow.


class Client(httpx2.Client):
    @contextmanager
    def events(self, path, method="GET", **options):
        """An iterator of server-sent events, each {event, data, id?}."""

        def read(lines):
            event = {}
            for line in lines:
                name, _, value = line.partition(": ")
                if name:
                    event[name] = value if name == "event" else json.loads(value)
                elif event:
                    yield event
                    event = {}

        with self.stream(method, path, **options) as response:
            assert response.status_code == 200, response.read()
            yield read(response.iter_lines())

    def upload(self, name, content):
        """Put a file in the drive."""
        reply = self.post("/api/polarislink/drive/upload", files={"file": (name, content)})
        assert reply.status_code == 201, reply.text
        return reply.json()["file"]

    def until_ended(self, id):
        """The job, once its process has gone."""
        with self.events("/api/polarislink/stream", headers={"Last-Event-ID": "0"}) as events:
            next(e for e in events if e["data"].get("jobId") == id and "durationSeconds" in e["data"])
        return self.get(f"/api/polarislink/compute/jobs/{id}").json()["job"]


class Served:
    """A real server on a free loopback port, whose clock a test can move."""

    def __init__(self, folder, stack, **setup):
        self.skipped, self._stack = 0, stack
        setup = Setup(**{"specs": SPECS, "library": LIBRARY, "cores": 1} | setup)
        self.gateway = stack.enter_context(Gateway(folder, setup, lambda: time.time() + self.skipped))
        self.app = create_app(self.gateway)
        self.url = stack.enter_context(serving(self.app))
        self.admin = self.client(self.gateway.keys.replace_admin())

    def client(self, token=None):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        client = Client(base_url=self.url, headers=headers, timeout=60, trust_env=False, verify=_NO_TLS)
        client.token = token
        return self._stack.enter_context(client)

    def node(self, name, workspace="default", scopes=AGENT_SCOPES, rate=100_000):
        """A client with a key of its own."""
        self.gateway.add_workspace(workspace)
        return self.client(self.gateway.keys.create(name, scopes, workspace, rate=rate))

    def stop(self):
        self._stack.close()


@pytest.fixture
def start_server(tmp_path):
    """Every server of one test has the same folder, so a second start is a restart."""
    with ExitStack() as stack:
        yield lambda **setup: Served(tmp_path / "data", stack.enter_context(ExitStack()), **setup)


@pytest.fixture
def server(start_server):
    return start_server()


@pytest.fixture
def a(server):
    """A node's client."""
    return server.node("a")


@pytest.fixture
def b(server):
    return server.node("b")
