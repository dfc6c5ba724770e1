"""A server as others write them: over HTTP, with sessions, outages and schemas of older drafts."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from bt_harness import Harness, Library
from bt_harness.interop.mcp import add_mcp_tools

ECHO = {"name": "echo", "inputSchema": {"type": "object"}}


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        method, parameters = message.get("method"), message.get("params") or {}

        def answer(status=200, **body):
            self.send(status, json.dumps({"jsonrpc": "2.0", "id": message.get("id"), **body}))

        if method == "initialize":
            server.session += 1
            about = {"name": "old", "version": "1"}
            answer(
                result={"protocolVersion": "2025-06-18", "capabilities": {"tools": {}}, "serverInfo": about}
            )
        elif "id" not in message:
            self.send(202)
        elif method not in ("tools/list", "tools/call"):
            answer(error={"code": -32601, "message": "Method not found"})
        elif self.headers["Mcp-Session-Id"] != str(server.session):
            answer(server.status_of_lost_session, error={"code": -32000, "message": "No valid session ID"})
        elif method == "tools/list":
            page = server.pages.get(parameters.get("cursor"))
            answer(result=page) if page else answer(error={"code": -32602, "message": "Invalid cursor"})
        elif server.outages:
            self.send(server.outages.pop())
        else:
            server.calls.append(parameters["arguments"])
            answer(result=server.result)

    def do_GET(self):
        self.send(405)

    do_DELETE = do_GET

    def send(self, status, body=""):
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("Mcp-Session-Id", str(self.server.session))
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/mcp"
        server.session, server.status_of_lost_session, server.outages, server.calls = 0, 404, [], []
        server.pages = {None: {"tools": [ECHO]}}
        server.result = {"content": [{"type": "text", "text": "pong"}]}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def echo(server):
    library = Library()
    with add_mcp_tools(library, server.url):
        yield Harness("tree t -> reply\n  action echo -> reply", library)


@pytest.mark.parametrize("status", [404, 400])
def test_a_session_that_ends_is_replaced_and_the_call_is_made_once(server, echo, status):
    server.status_of_lost_session = status
    server.session += 1
    assert echo.run().outputs == {"reply": "pong"}
    assert server.calls == [{}]


def test_an_outage_is_retryable_and_a_refusal_is_not(server, echo):
    for status, retryable in {503: True, 502: True, 429: True, 401: False, 403: False}.items():
        server.outages.append(status)
        error = echo.run().error
        assert (f"HTTP {status}" in str(error), error.retryable) == (True, retryable)
    assert echo.run().outputs == {"reply": "pong"}


@pytest.mark.parametrize(
    ("after_the_empty_cursor", "names"),
    [
        ({"tools": [ECHO | {"name": "more"}]}, {"echo", "more"}),
        ({"tools": [ECHO], "nextCursor": ""}, {"echo"}),
        (None, {"echo"}),
    ],
    ids=["a page", "the same page", "an error"],
)
def test_an_empty_cursor_is_followed(server, after_the_empty_cursor, names):
    server.pages = {None: {"tools": [ECHO], "nextCursor": ""}, "": after_the_empty_cursor}
    library = Library(builtins=False)
    with add_mcp_tools(library, server.url):
        assert library.leaves.keys() == names


def test_an_errors_structured_content_is_kept(server, echo):
    details = {"reason": "sold_out", "left": 0}
    server.result = {
        "isError": True,
        "content": [{"type": "text", "text": "No."}],
        "structuredContent": details,
    }
    error = echo.run().error
    assert error.context["content"] == details
    assert str(error).endswith(f"No.\n{json.dumps(details)}")


def test_references_are_followed_and_names_that_collide_are_both_usable(server):
    schema = {
        "type": "object",
        "definitions": {"Size": {"enum": ["s", "l"]}, "a/b": {"type": "integer", "minimum": 0}},
        "properties": {
            "size": {"allOf": [{"$ref": "#/definitions/Size"}]},
            "max-age": {"$ref": "#/definitions/a~1b"},
            "max_age": {"$ref": "#/properties/size"},
            "loop": {"$ref": "#/properties/loop"},
        },
    }
    server.pages = {None: {"tools": [{"name": "get", "inputSchema": schema}]}}
    library = Library()
    with add_mcp_tools(library, server.url):
        assert [f"{p.name}: {p.type}" for p in library.signatures["get"].parameters] == [
            'size: "s" | "l"',
            "max_age_2: int",
            'max_age: "s" | "l"',
            "loop: any",
        ]
        Harness('tree t\n  action get(max_age="s", max_age_2=60)', library).run()
    assert server.calls == [{"max_age": "s", "max-age": 60}]
