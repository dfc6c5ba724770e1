"""A connection to an MCP server that outlives its sessions, its process and its outages."""

from __future__ import annotations

import asyncio
import atexit
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import wait
from contextlib import asynccontextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any, Self, TypeVar

import httpx2
from mcp import Client, ConnectionClosedError, MCPError, types
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import RequestTimeoutError, SessionNotFoundError

from bt_harness.errors import ToolError
from bt_harness.runtime.loops import Task, on_shared_loop, shared_loop
from bt_harness.spec.messages import shorten

T = TypeVar("T")
MAX_PAGES = 1000
CLOSING_SECONDS = 10
_HTTP_TIMEOUT = httpx2.Timeout(30, read=300)
"""The SDK's own: a server may hold a stream open for minutes."""

_statuses: ContextVar[list[int]] = ContextVar("statuses")
"""The HTTP statuses of the current request. The SDK drops them, but sends in its caller's context."""


class McpConnection:
    """The connection that `add_mcp_tools` returns. Close it, or use it in a `with` block.

    It serves every run. After a loss or a `close`, the next call makes a new one.
    """

    def __init__(self, server: Any, connect_seconds: float) -> None:
        self._server, self._connect_seconds = server, connect_seconds
        self._link: _Link | None = None

    async def use(self, request: Callable[[Client], Awaitable[T]]) -> T:
        return await on_shared_loop(partial(self._use, request), "asyncio")

    async def _use(self, request: Callable[[Client], Awaitable[T]], may_renew: bool = True) -> T:
        link = self._link
        if link is None or link.over.is_set() or link.loop is not asyncio.get_running_loop():
            self._link = link = _Link(self._server, self._connect_seconds)
        client = await link.client()
        statuses: list[int] = []
        _statuses.set(statuses)
        try:
            return await request(client)
        except (MCPError, RuntimeError, ValueError) as error:
            status = statuses[-1] if statuses else None
            lost_session = _has_lost_session(error, status)
            if not (lost_session or isinstance(error, ConnectionClosedError) or link.over.is_set()):
                raise _failure(error, status) from error
            link.over.set()
            if not (lost_session and may_renew):
                raise ToolError("the MCP server went away", code="closed", retryable=True) from error
        # The server refused the request unread, so sending it again repeats nothing.
        return await self._use(request, may_renew=False)

    async def list_tools(self) -> list[types.Tool]:
        try:
            async with asyncio.timeout(2 * self._connect_seconds):
                return await self.use(_every_page)
        except TimeoutError:
            raise ToolError("the MCP server did not list its tools in time", code="timeout") from None

    def close(self) -> None:
        """Disconnect, and end the server's process if this connection started one."""
        if self._link:
            self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _has_lost_session(error: Exception, status: int | None) -> bool:
    """The protocol says 404, and many servers say 400."""
    return isinstance(error, SessionNotFoundError) or (status == 400 and "session" in str(error).lower())


def _failure(error: Exception, status: int | None) -> ToolError:
    message = "the MCP request failed"
    retryable = isinstance(error, RequestTimeoutError)
    if status is not None and status >= 400:
        message += f" with HTTP {status}"
        retryable = status in (408, 429) or status >= 500
    data = error.data if isinstance(error, MCPError) else None
    context = {} if data is None else {"content": data}
    return ToolError(f"{message}: {shorten(error, 2000)}", retryable=retryable, context=context)


async def _every_page(client: Client) -> list[types.Tool]:
    """An empty cursor is a cursor. But some servers end the list with one, and then repeat or refuse it."""
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(MAX_PAGES):
        try:
            page = await client.list_tools(cursor=cursor)
        except MCPError as error:
            if cursor == "" and error.code == types.INVALID_PARAMS:
                return list(tools.values())
            raise
        has_news = any(tool.name not in tools for tool in page.tools)
        tools |= {tool.name: tool for tool in page.tools}
        if page.next_cursor is None or (cursor == "" and not has_news):
            return list(tools.values())
        cursor = page.next_cursor
    raise ToolError(f"the MCP server's list of tools has over {MAX_PAGES:,} pages")


@asynccontextmanager
async def _client_of(server: Any) -> AsyncIterator[Client]:
    if not isinstance(server, str):
        async with Client(server) as client:
            yield client
        return
    async with (
        httpx2.AsyncClient(timeout=_HTTP_TIMEOUT, event_hooks={"response": [_note_status]}) as http,
        Client(streamable_http_client(server, http_client=http)) as client,
    ):
        yield client


async def _note_status(response: httpx2.Response) -> None:
    if response.request.method == "POST":
        _statuses.get([]).append(response.status_code)


class _Link:
    """The SDK's client must be entered and left in one task, so a task holds it open."""

    def __init__(self, server: Any, seconds: float) -> None:
        self.loop = asyncio.get_running_loop()
        self.over, self._settled = asyncio.Event(), asyncio.Event()
        self._client: Client | None = None
        self._problem = "it was closed"
        self._holder = Task(shared_loop("asyncio"), partial(self._hold, server, seconds))
        atexit.register(self.close)

    async def _hold(self, server: Any, seconds: float) -> None:
        try:
            async with asyncio.timeout(seconds) as deadline, _client_of(server) as self._client:
                deadline.reschedule(None)
                self._settled.set()
                await self.over.wait()
        except Exception as error:
            cause = error
            while isinstance(cause, ExceptionGroup):
                cause = cause.exceptions[0]
            self._problem = f"no answer in {seconds:g} s" if type(cause) is TimeoutError else str(cause)
        finally:
            self._client = None
            self.over.set()
            self._settled.set()
            atexit.unregister(self.close)

    async def client(self) -> Client:
        await self._settled.wait()
        if self._client is None:
            message = f"cannot connect to the MCP server: {self._problem}"
            raise ToolError(message, code="closed", retryable=True)
        return self._client

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self.over.set)
        if not self._settled.is_set():
            self._holder.cancel()
        wait([self._holder.outcome], CLOSING_SECONDS)
