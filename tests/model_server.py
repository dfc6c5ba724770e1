"""A loopback server that speaks OpenAI's chat completions and answers from a script.

    with ModelServer("first reply", {"a": "JSON reply"}, http_error(429), "last, and from then on") as server:
        model = server.model()              # or Model(name, base_url=server.url)
        ...
        server.calls[0].prompt, server.calls[0].body, server.calls[0].headers

A step is text, a dict or list (sent as JSON text), a `Says`, a `Raw`, `HANG`, `DROP`, or a function from
the `Call` to one of those. A token is four characters, and the token limit is honored.
"""

import json
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from bt_harness.models import Model
from bt_harness.models.messages import text_of

HANG = object()  # Accept the request and never answer; `server.hung_up` is set when the client leaves.
DROP = object()  # Close the connection without a reply.
COUNTED = object()


@dataclass
class Says:
    """`usage=None` leaves the usage out; `finish=None` breaks a stream off."""

    text: str | None
    finish: str | None = "stop"
    usage: object = COUNTED
    thinking: int = 0  # Tokens that are spent, and not shown, before the text.
    more: dict = field(default_factory=dict)  # Further fields of the message.


def calls_tools(*calls, **more):
    """A step of native tool calls, each a pair of a name and its arguments."""
    listed = [
        {"id": f"id{index}", "type": "function", "function": {"name": name, "arguments": json.dumps(given)}}
        for index, (name, given) in enumerate(calls)
    ]
    return Says(None, "tool_calls", more={"tool_calls": listed, **more})


@dataclass
class Raw:
    body: object
    status: int = 200
    headers: dict = field(default_factory=dict)


def http_error(status, message="something went wrong", retry_after=None):
    headers = {} if retry_after is None else {"Retry-After": str(retry_after)}
    return Raw({"error": {"message": message}}, status, headers)


@dataclass
class Call:
    path: str
    headers: dict
    body: dict
    number: int

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def prompt(self):
        """The last message."""
        return text_of(self.messages[-1])

    @property
    def text(self):
        """All the messages."""
        return "\n".join(map(text_of, self.messages))

    @property
    def schema(self):
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")


class ModelServer:
    def __init__(self, *script):
        self.script = list(script) or ["ok"]
        self.calls = []
        self.tokens = 0
        self.hanging, self.hung_up = threading.Event(), threading.Event()
        self._lock = threading.Lock()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *error):
        self._http.shutdown()
        self._http.server_close()

    def model(self, name="scripted", **options):
        return Model(name, base_url=self.url, **options)

    def _next(self, path, headers, body):
        with self._lock:
            call = Call(path, headers, body, len(self.calls))
            self.calls.append(call)
            step = self.script.pop(0) if len(self.script) > 1 else self.script[0]
        step = step(call) if callable(step) else step
        if isinstance(step, dict | list):
            step = json.dumps(step)
        return call, Says(step) if isinstance(step, str) else step

    def _meter(self, call, says):
        text, finish, usage = says.text, says.finish, says.usage
        limit = call.body.get("max_tokens") or call.body.get("max_completion_tokens")
        thinking = min(says.thinking, limit or says.thinking)
        if limit and len(text or "") > 4 * (limit - thinking):
            text, finish = text[: 4 * (limit - thinking)], "length"
        read, written = len(call.text) // 4 + 1, thinking + (len(text or "") + 3) // 4
        with self._lock:
            self.tokens += read + written
        if usage is COUNTED:
            usage = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        return text, finish, usage


class _Server(ThreadingHTTPServer):
    request_queue_size = 256
    block_on_close = False


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def handle(self):
        with suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        server = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        call, step = server._next(self.path, {k.lower(): v for k, v in self.headers.items()}, body)
        if step is HANG:
            server.hanging.set()
            with suppress(ConnectionError):
                self.rfile.read(1)
            server.hung_up.set()
        elif isinstance(step, Raw):
            self._send(step)
        elif step is not DROP:
            text, finish, usage = server._meter(call, step)
            if body.get("stream"):
                self._stream(text or "", finish, usage if "stream_options" in body else None)
            else:
                choice = {
                    "index": 0,
                    "message": {"role": "assistant", "content": text, **step.more},
                    "finish_reason": finish,
                }
                self._send(Raw({"model": body["model"], "choices": [choice], "usage": usage}))

    def _send(self, raw):
        data = (raw.body if isinstance(raw.body, str) else json.dumps(raw.body)).encode()
        self.send_response(raw.status)
        for name, value in {
            "Content-Type": "application/json",
            "Content-Length": len(data),
            **raw.headers,
        }.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(data)

    def _stream(self, text, finish, usage):
        chunks = [{"choices": [{"delta": {"content": text[i : i + 4]}}]} for i in range(0, len(text), 4)]
        if finish:
            chunks += [{"choices": [{"delta": {}, "finish_reason": finish}]}, {"choices": [], "usage": usage}]
        events = [json.dumps(chunk, ensure_ascii=False) for chunk in chunks] + (["[DONE]"] if finish else [])
        body = "".join(f"data: {event}\n\n" for event in events)
        self._send(Raw(body, headers={"Content-Type": "text/event-stream"}))
