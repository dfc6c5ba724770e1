"""Reading a request's body: once, within limits, and without holding up other requests."""

import re
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeVar

import trio
from fastapi import Request, Response
from fastapi.routing import APIRoute
from starlette.datastructures import Headers
from starlette.types import Message, Receive, Scope

from meta_harness.server.parsing import PIECE_BYTES, parse_body
from meta_harness.server.threads import aside
from meta_harness.server.wire import JSON_TYPE, ROOT, Refusal

T = TypeVar("T")
MAX_FILE_BYTES = 25 * 2**20
MAX_BODY_BYTES = 16_000_000
"""For the routes that take inputs, cases or batches."""
MAX_RECORD_BYTES = 1_500_000
"""For the others, which store what they are sent."""
BODY_SECONDS = 60

_TAKES_A_FILE = re.compile(r".*/(drive/upload|attachments)")
_TAKES_RECORDS = re.compile(rf"{ROOT}/(?!compute/dispatch|swarm/[^/]+/\w+/batch)")


def limit_for(path: str, is_plugins: bool) -> int:
    if _TAKES_A_FILE.fullmatch(path):
        return MAX_FILE_BYTES * 7 // 5  # With room for base64, in lines.
    if _TAKES_RECORDS.match(path) and not is_plugins:
        return MAX_RECORD_BYTES
    return MAX_BODY_BYTES


def is_form(headers: Headers) -> bool:
    return headers.get("content-type", "").lower().startswith("multipart/form-data")


def paced(request: Request, work: Callable[[], Awaitable[T]]) -> Callable[[], Awaitable[T]]:
    """`work`, which goes to a thread if the request's body is so large that others would feel it."""
    return partial(aside, work) if request.scope["body_size"] > PIECE_BYTES else work


def json_of(request: Request) -> Any:
    """The parsed body. An empty one is an empty object."""
    if is_form(request.headers):
        raise Refusal(400, "this route takes JSON, not a form")
    return request.scope.get("json", {})


class ParsedOnce(APIRoute):
    """A route that may get a large body. FastAPI would parse it again, in one step."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle = super().get_route_handler()

        async def handle_parsed(request: Request) -> Response:
            return await handle(_ParsedRequest(request.scope, request.receive))

        return handle_parsed


class _ParsedRequest(Request):
    async def json(self) -> Any:
        return json_of(self)


async def with_body(scope: Scope, headers: Headers, receive: Receive, limit: int) -> Receive:
    """Read the whole body, and return a `receive` that replays it.

    Unless it is a multipart form it is JSON, whatever type it claims, and `json_of` has its value.
    """
    if scope["type"] != "http":
        return receive
    body = await _read(scope, headers, receive, limit)
    scope["body_size"] = len(body)
    if body and not is_form(headers):
        body = body.removeprefix(b"\xef\xbb\xbf")
        if len(body) > PIECE_BYTES:
            scope["json"] = await trio.to_thread.run_sync(parse_body, body)
        else:
            scope["json"] = parse_body(body)
        scope["headers"] = [JSON_TYPE, *(pair for pair in scope["headers"] if pair[0] != JSON_TYPE[0])]
    starts = deque(range(0, len(body), PIECE_BYTES) or [0])

    async def replay() -> Message:
        if not starts:
            return await receive()
        start = starts.popleft()
        if start:
            await trio.lowlevel.checkpoint()
        return {"type": "http.request", "body": body[start : start + PIECE_BYTES], "more_body": bool(starts)}

    return replay


async def _read(scope: Scope, headers: Headers, receive: Receive, limit: int) -> bytes:
    too_large = f"the body is over the limit of {limit:,} bytes"
    if int(headers.get("content-length", 0)) > limit:
        raise Refusal(413, too_large)
    pieces: list[bytes] = []
    size = 0
    message: Message = {"more_body": True}
    with trio.move_on_after(BODY_SECONDS):
        while message.get("more_body"):
            message = await receive()
            pieces.append(bytes(message.get("body", b"")))
            size += len(pieces[-1])
            if size > limit:
                raise Refusal(413, too_large)
    scope["body_ended"] = not message.get("more_body")
    if not scope["body_ended"] or message["type"] != "http.request":
        raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} seconds")
    if size > 16 * PIECE_BYTES:
        return await trio.to_thread.run_sync(b"".join, pieces)
    return b"".join(pieces)
