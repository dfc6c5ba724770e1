"""What every request passes before any route sees it: its key, its rate, and the size of its body."""

from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

import trio
from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from bt_harness.protocol.frames import parse
from meta_harness.server.gateway import Gateway, log
from meta_harness.server.keys import Key
from meta_harness.server.routes.login import cookie_name, login_page
from meta_harness.server.wire import PROTOCOL, VERSION, Refusal

MAX_BODY_BYTES = 16_000_000
MAX_NESTING = 100
MAX_OPEN_REQUESTS = 1_000
"""For each key, streams included."""
BODY_SECONDS = 60
LINGER_SECONDS = 2

_JSON = (b"content-type", b"application/json")
_JSON_UTF8 = (b"content-type", b"application/json; charset=utf-8")
_STANDARD_HEADERS = [
    (b"x-polarislink-protocol", PROTOCOL.encode()),
    (b"x-polarislink-version", VERSION.encode()),
]
_BROWSER_HEADERS = [
    (b"x-content-type-options", b"nosniff"),
    (b"x-frame-options", b"SAMEORIGIN"),
    (b"cache-control", b"no-store"),
]
_OPENINGS = ("http.response.start", "websocket.http.response.start", "websocket.accept")


class Guard:
    """Only the `public` paths can be had without a key, so a route cannot be left open by mistake."""

    def __init__(self, app: ASGIApp, gateway: Gateway, public: Collection[str]) -> None:
        self._app, self._gateway, self._public = app, gateway, public

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        has_begun = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_begun
            if message["type"] in _OPENINGS:
                own = [_JSON_UTF8 if header == _JSON else header for header in message.get("headers", ())]
                # No browser frames or caches the reply to a POST.
                more = _BROWSER_HEADERS if scope.get("method") == "GET" else []
                has_begun, message["headers"] = True, own + _STANDARD_HEADERS + more
            await send(message)

        headers, response = Headers(scope=scope), None
        try:
            await self._admit(scope, headers, receive, send_with_headers)
        except Refusal as refusal:
            wants_page = refusal.status == 401 and "text/html" in headers.get("accept", "")
            response = login_page() if wants_page else refusal.reply()
        except Exception:
            log.exception("%s failed", scope["path"])
            response = Refusal(500, "the server failed; its log says why").reply()
        if response and not has_begun:
            await _refuse(response, scope, receive, send_with_headers)

    async def _admit(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        if scope["path"] in self._public:
            return await self._app(scope, await _with_body(scope, headers, receive, 0), send)
        scope["key"] = key = self._key(scope, headers)
        key.spend(self._gateway.database.clock())
        if len(key.requests) >= MAX_OPEN_REQUESTS:
            raise Refusal(429, f"this key has {MAX_OPEN_REQUESTS:,} requests open", {"Retry-After": "1"})
        with trio.CancelScope() as request:
            key.requests.add(request)
            try:
                return await self._app(scope, await _with_body(scope, headers, receive, MAX_BODY_BYTES), send)
            finally:
                key.requests.discard(request)
        raise Refusal(401, "this key has been revoked")

    def _key(self, scope: Scope, headers: Headers) -> Key:
        keys, (scheme, _, bearer) = self._gateway.keys, headers.get("authorization", "").partition(" ")
        token = (bearer if scheme.lower() == "bearer" else headers.get("x-api-key", "")).strip()
        if token:
            key, problem = keys.find(token), "this key is unknown or has been revoked"
        else:
            ticket = cookie_parser(headers.get("cookie", "")).get(cookie_name(scope))
            if ticket and not _is_own_page(scope, headers):
                raise Refusal(403, "a browser's login serves only this server's own pages")
            key = keys.find_by_ticket(ticket) if ticket else None
            problem = "a key is needed: send it as Authorization: Bearer KEY"
        if key is None:
            raise Refusal(401, problem, {"WWW-Authenticate": "Bearer"})
        return key


def _is_own_page(scope: Scope, headers: Headers) -> bool:
    """A browser sends the cookie from a page on any port of this host, so SameSite is not enough."""
    if "origin" not in headers:
        return scope.get("method") in ("GET", "HEAD")
    with suppress(ValueError):
        return urlsplit(headers["origin"]).netloc == headers.get("host")
    return False


async def _with_body(scope: Scope, headers: Headers, receive: Receive, limit: int) -> Receive:
    """Every body is JSON, whatever type it claims. It is read here, and handed on in one piece."""
    if scope["type"] != "http":
        return receive
    too_large = f"the body is over the limit of {limit:,} bytes"
    if int(headers.get("content-length", 0)) > limit:
        raise Refusal(413, too_large)
    body = bytearray()
    message: Message = {"more_body": True}
    with trio.move_on_after(BODY_SECONDS):
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
            if len(body) > limit:
                raise Refusal(413, too_large)
    scope["body_ended"] = not message.get("more_body")
    if not scope["body_ended"] or message["type"] != "http.request":
        raise Refusal(408, f"the body did not arrive within {BODY_SECONDS} seconds")
    whole = bytes(body).removeprefix(b"\xef\xbb\xbf")
    if whole:
        _check_json(whole)
        scope["headers"] = [_JSON, *(header for header in scope["headers"] if header[0] != _JSON[0])]
    waiting: list[Message] = [{"type": "http.request", "body": whole}]

    async def replay() -> Message:
        return waiting.pop() if waiting else await receive()

    return replay


def _check_json(body: bytes) -> None:
    """Stricter than the standard parser: no NaN, no half characters, and room left to nest it in a reply."""
    try:
        level = [parse(body)]
    except ValueError as error:
        raise Refusal(400, f"the body is not valid JSON: {error}") from None
    for _ in range(MAX_NESTING + 1):
        holders = [each for each in level if isinstance(each, dict | list)]
        if not holders:
            return
        level = [item for each in holders for item in (each.values() if isinstance(each, dict) else each)]
    raise Refusal(400, f"the body is nested deeper than the limit of {MAX_NESTING} levels")


async def _refuse(response: Response, scope: Scope, receive: Receive, send: Send) -> None:
    """Answers at once, then discards the body for a moment: closing on a client that still sends would
    reset the connection before it has read the answer."""
    if scope["type"] != "http" or scope.get("body_ended"):
        await response(scope, receive, send)
        return
    ended = trio.Event()

    async def discard() -> None:
        while True:
            if not (await receive()).get("more_body"):
                ended.set()

    await send(
        {"type": "http.response.start", "status": response.status_code, "headers": response.raw_headers}
    )
    await send({"type": "http.response.body", "body": response.body, "more_body": True})
    async with trio.open_nursery() as nursery:
        nursery.start_soon(discard)
        with trio.move_on_after(LINGER_SECONDS):
            await ended.wait()
        await send({"type": "http.response.body"})
        nursery.cancel_scope.cancel()
