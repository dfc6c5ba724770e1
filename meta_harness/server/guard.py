"""What every request passes before any route sees it: its key, its rate, and the size of its body."""

from collections.abc import Collection
from contextlib import suppress
from urllib.parse import urlsplit

import trio
from starlette.datastructures import Headers
from starlette.requests import cookie_parser
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from meta_harness.server.aliases import module_of, served_path
from meta_harness.server.bodies import limit_for, with_body
from meta_harness.server.gateway import Gateway, log
from meta_harness.server.keys import Key
from meta_harness.server.pages.frame import refused
from meta_harness.server.routes.login import cookie_name
from meta_harness.server.wire import JSON_TYPE, PROTOCOL, VERSION, Refusal

MAX_OPEN_REQUESTS = 1_000
"""For each key, streams included."""
LINGER_SECONDS = 2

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

    def __init__(
        self, app: ASGIApp, gateway: Gateway, public: Collection[str], modules: Collection[str]
    ) -> None:
        self._app = app
        self._gateway = gateway
        self._public = public
        self._modules = modules

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        has_begun = False

        async def send_with_headers(message: Message) -> None:
            nonlocal has_begun
            if message["type"] in _OPENINGS:
                own = [_JSON_UTF8 if header == JSON_TYPE else header for header in message.get("headers", ())]
                # No browser frames or caches the reply to a POST.
                more = _BROWSER_HEADERS if scope.get("method") == "GET" else []
                has_begun = True
                message["headers"] = own + _STANDARD_HEADERS + more
            await send(message)

        headers = Headers(scope=scope)
        response = None
        try:
            await self._admit(scope, headers, receive, send_with_headers)
        except Refusal as refusal:
            response = refused(refusal, scope)
        except Exception:
            log.exception("%s failed", scope["path"])
            response = refused(Refusal(500, "the server failed; its log says why"), scope)
        if response and not has_begun:
            await _refuse(response, scope, receive, send_with_headers)

    async def _admit(self, scope: Scope, headers: Headers, receive: Receive, send: Send) -> None:
        path = served_path(scope)
        if path in self._public:
            scope["path"] = path
            return await self._app(scope, await with_body(scope, headers, receive, 0), send)
        key, ticket = self._key(scope, headers)
        scope["key"], scope["ticket"] = key, ticket
        if key.workspace and path != scope["path"]:
            path = served_path(scope, key.workspace)
        scope["path"] = path
        key.spend(self._gateway.database.clock())
        if len(key.requests) >= MAX_OPEN_REQUESTS:
            raise Refusal(429, f"this key has {MAX_OPEN_REQUESTS:,} requests open", {"Retry-After": "1"})
        # Logging out must not cut off its own reply.
        with key.working(None if path == "/logout" else ticket):
            limit = limit_for(path, module_of(path) in self._modules)
            return await self._app(scope, await with_body(scope, headers, receive, limit), send)
        raise Refusal(401, "this key has been revoked, or this browser has logged out")

    def _key(self, scope: Scope, headers: Headers) -> tuple[Key, str | None]:
        """The request's key, and the ticket that stands for it if a browser sent one."""
        keys = self._gateway.keys
        scheme, _, token = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            token = headers.get("x-api-key", "")
        token = token.strip()
        ticket = None
        if token:
            key = keys.find(token)
            problem = "this key is unknown or has been revoked"
        else:
            ticket = cookie_parser(headers.get("cookie", "")).get(cookie_name(scope))
            if ticket and not _is_own_page(scope, headers):
                raise Refusal(403, "a browser's login serves only this server's own pages")
            key = keys.find_by_ticket(ticket) if ticket else None
            problem = "a key is needed: send it as Authorization: Bearer KEY"
        if key is None:
            raise Refusal(401, problem, {"WWW-Authenticate": "Bearer"})
        return key, ticket


def _is_own_page(scope: Scope, headers: Headers) -> bool:
    """A browser sends the cookie from a page on any port of this host, so SameSite is not enough."""
    if "origin" not in headers:
        return scope.get("method") in ("GET", "HEAD")
    with suppress(ValueError):
        return urlsplit(headers["origin"]).netloc == headers.get("host")
    return False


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
