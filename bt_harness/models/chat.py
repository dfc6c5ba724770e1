"""The adapter for servers that speak OpenAI's chat completions. Importing it loads the SDK."""

from __future__ import annotations

import json
import os
import re
import time
from collections.abc import Awaitable, Callable
from email.utils import mktime_tz, parsedate_tz
from typing import Any

import openai
import trio

from bt_harness.errors import ModelError
from bt_harness.models.exchange import Completion, Request
from bt_harness.models.providers import OPENAI, SERVER, Endpoint
from bt_harness.models.refusals import refusal_code

_clients: trio.lowlevel.RunVar[dict[tuple[str, str | None], openai.AsyncOpenAI]] = trio.lowlevel.RunVar(
    "clients"
)
_CUT_OFF = ("length", "max_tokens", "model_length")


class ChatAdapter:
    """Starts from what the provider documents, and drops for good what the server says it cannot take."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._structure = endpoint.provider.structure
        self._token_field = endpoint.provider.token_field
        self._refused: set[str] = set()

    async def __call__(self, request: Request) -> Completion:
        while True:
            body = self._body(request)
            try:
                return await self._post(body, request)
            except openai.APIStatusError as error:
                message = _message(error.body)
                if error.status_code in (400, 422) and self._give_way(body, message):
                    continue
                failure = self._failure(error.status_code, error.body, _retry_after(error.response.headers))
            except openai.APIConnectionError as error:
                cause = type(error.__cause__).__name__
                failure = ModelError(
                    f"the connection to {self._endpoint.host} failed ({cause}: {error.__cause__})",
                    code="outage",
                    retryable=True,
                    context={"billed": not cause.startswith("Connect")},
                )
            except json.JSONDecodeError as error:
                failure = self._error_body(f"a reply that is not JSON: {error.doc}")
            # Raised out here, so that it does not keep the SDK's error, which holds the key.
            raise failure

    def _body(self, request: Request) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self._endpoint.model, "messages": request.messages}
        if request.temperature is not None:
            body["temperature"] = min(request.temperature, self._endpoint.provider.max_temperature)
        if request.max_tokens is not None:
            body[self._token_field] = request.max_tokens
        if request.schema and self._structure == "json_schema":
            schema, strict = _closed(request.schema)
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "answer", "schema": schema, "strict": strict},
            }
        elif request.schema and self._structure == "json_object":
            body["response_format"] = {"type": "json_object"}
        if request.on_text:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return {name: value for name, value in body.items() if name not in self._refused}

    def _give_way(self, body: dict[str, Any], message: str) -> bool:
        """Whether the server named something in `body` that the request can do without."""
        if "response_format" in body and re.search(
            r"response_format|schema|json.?(mode|object)", message, re.I
        ):
            self._structure = "json_object" if body["response_format"]["type"] == "json_schema" else "text"
        elif "max_tokens" in body and re.search(r"use\W+max_completion_tokens", message, re.I):
            self._token_field = "max_completion_tokens"
        elif named := {
            name for name in ("temperature", "stream_options") if name in body and name in message
        }:
            self._refused |= named
        else:
            return False
        return True

    async def _post(self, body: dict[str, Any], request: Request) -> Completion:
        create = _client(self._endpoint).chat.completions.with_streaming_response.create
        async with create(**body) as response:
            if not request.on_text or "event-stream" not in response.headers.get("content-type", ""):
                await _received(response.read(), response)
                return self._completion(json.loads(await response.text()))
            stream, received, rest = _Stream(request.on_text), response.iter_bytes(), b""
            # Lines are split here because the SDK also splits them at U+2028. Read to the very end:
            # leaving early would drop its generators unfinished.
            while (data := await _received(anext(received, None), response)) is not None:
                *lines, rest = (rest + data).split(b"\n")
                for line in lines:
                    stream.take(line)
        stream.take(rest)
        return self._completion(stream.whole())

    def _completion(self, data: Any) -> Completion:
        choice = _at(data, "choices", 0)
        finish = _at(choice, "finish_reason")
        if not isinstance(_at(choice, "message"), dict) or finish in (
            "error",
            "insufficient_system_resource",
        ):
            raise self._error_body(choice if _at(choice, "error") else data)
        if finish == "content_filter" or _at(choice, "message", "refusal"):
            reason = _at(choice, "message", "refusal") or "its content filter stopped the reply"
            raise ModelError(f"the model refused: {reason}", code="refused", context={"billed": True})
        usage = _at(data, "usage")
        read, written = _count(usage, "prompt_tokens"), _count(usage, "completion_tokens")
        if not read:
            # No prompt is empty; some servers send zeros when they have not counted.
            read = written = None
        elif total := _count(usage, "total_tokens"):
            # Gemini bills thinking, yet counts it only in the total.
            written = max(written or 0, total - read)
        cached = min(_count(usage, "prompt_tokens_details", "cached_tokens") or 0, read or 0)
        return Completion(_text(_at(choice, "message", "content")), read, written, finish in _CUT_OFF, cached)

    def _failure(self, status: int, body: Any, retry_after: float | None = None) -> ModelError:
        code = refusal_code(status, json.dumps(body))
        message = f"{self._endpoint.host} answered {status}: {_message(body)}"
        if code == "unauthorized" and status != 403:
            variables = self._endpoint.provider.key_variables or OPENAI.key_variables
            message += f" (check api_key or {variables[0]})"
        context = {"status": status, "retry_after": retry_after, "billed": False}
        return ModelError(message, code=code, retryable=code == "outage", context=context)

    def _error_body(self, data: Any) -> ModelError:
        """A 200 with no completion. Gateways answer so when the provider behind them has failed."""
        status = _count(data, "error", "code") or _count(data, "code") or 0
        if 400 <= status < 600:
            return self._failure(status, data)
        return ModelError(
            f"{self._endpoint.host} sent no completion: {_message(data)}",
            code="outage",
            retryable=True,
            context={"billed": True},
        )


class _Stream:
    """Server-sent chunks, put together into the reply that an unstreamed request would get."""

    def __init__(self, on_text: Callable[[str], object]) -> None:
        self._on_text = on_text
        self._pieces: list[str] = []
        self._finish = self._usage = self._error = None

    def take(self, line: bytes) -> None:
        if not re.match(rb"data:\s*\{", line):
            return
        chunk = json.loads(line.removeprefix(b"data:").decode(errors="replace"))
        self._finish = _at(chunk, "choices", 0, "finish_reason") or self._finish
        self._usage = chunk.get("usage") or self._usage
        self._error = chunk.get("error") or self._error
        if piece := _text(_at(chunk, "choices", 0, "delta", "content")):
            self._pieces.append(piece)
            self._on_text(piece)

    def whole(self) -> dict[str, Any]:
        if self._error or not self._finish:
            return {"error": self._error or "the stream ended before the reply did"}
        choice = {"message": {"content": "".join(self._pieces)}, "finish_reason": self._finish}
        return {"choices": [choice], "usage": self._usage}


def _client(endpoint: Endpoint) -> openai.AsyncOpenAI:
    """One connection pool for each address and key, however many models use it."""
    clients = _clients.get({})
    _clients.set(clients)
    if (endpoint.address, endpoint.key) not in clients:
        headers: dict[str, Any] = {}
        if endpoint.provider not in (OPENAI, SERVER):
            # The SDK fills these from OPENAI_* variables, which are no business of other providers.
            custom = re.findall(r"(?m)^\s*([^:\s]+)\s*:", os.environ.get("OPENAI_CUSTOM_HEADERS", ""))
            headers = dict.fromkeys(["OpenAI-Organization", "OpenAI-Project", *custom], openai.Omit())
        key = endpoint.key or "none"
        clients[endpoint.address, endpoint.key] = openai.AsyncOpenAI(
            api_key=key,
            base_url=endpoint.address,
            max_retries=0,
            timeout=openai.Timeout(None, connect=10),
            default_headers=headers | {"Authorization": f"Bearer {key}"},
            http_client=openai.DefaultAsyncHttpxClient(follow_redirects=False),
        )
    return clients[endpoint.address, endpoint.key]


async def _received(reading: Awaitable[Any], response: Any) -> Any:
    """The SDK translates transport errors only up to the headers."""
    try:
        return await reading
    except Exception as error:
        raise openai.APIConnectionError(request=response.http_request) from error


def _closed(schema: dict[str, Any]) -> tuple[dict[str, Any], bool]:
    """The schema with no room for undeclared fields, and whether OpenAI's strict mode can take it."""
    strict = True

    def close(node: dict[str, Any]) -> dict[str, Any]:
        nonlocal strict
        if node.get("type") == "object":
            if fields := node.get("properties"):
                node.setdefault("additionalProperties", False)
            required = set(node.get("required", ()))
            strict &= node.get("additionalProperties") is False and required == set(fields or ())
        strict &= bool(node)
        return node

    return json.loads(json.dumps(schema), object_hook=close), strict


def _at(data: Any, *path: str | int) -> Any:
    """What lies at `path` in JSON of any shape, or None."""
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return None
    return data


def _count(data: Any, *path: str) -> int | None:
    value = _at(data, *path)
    return value if type(value) is int and 0 <= value < 2**40 else None


def _text(content: Any) -> str:
    if isinstance(content, list):
        return "".join(_text(_at(part, "text")) for part in content if _at(part, "type") == "text")
    return content if isinstance(content, str) else ""


def _message(body: Any) -> str:
    for path in [("error", "message"), (0, "error", "message"), ("message",), ("error",), ("detail",), ()]:
        if isinstance(found := _at(body, *path), str) and found:
            return found
    return json.dumps(body)


def _retry_after(headers: Any) -> float | None:
    value = headers.get("retry-after", "")
    if re.fullmatch(r"\d+(\.\d+)?", value):
        return float(value)
    date = parsedate_tz(value)
    return max(0, mktime_tz(date) - time.time()) if date else None
