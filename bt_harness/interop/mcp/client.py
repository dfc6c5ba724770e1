"""An MCP server's tools as leaves."""

from __future__ import annotations

import asyncio
import atexit
import json
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from typing import Any, Self, TypeVar

from mcp import Client, ConnectionClosedError, MCPError, StdioServerParameters, types
from py_trees.common import Status

from bt_harness.errors import ConfigurationError, InputError, ToolError
from bt_harness.interop.foreign import Input, add_foreign_action
from bt_harness.interop.schemas import STATUS_KEY, annotation_of
from bt_harness.runtime import NodeContext, Registry
from bt_harness.runtime.loops import Task, on_shared_loop, shared_loop
from bt_harness.spec.messages import shorten, suggest

T = TypeVar("T")
MAX_PAGES = 1000
CLOSING_SECONDS = 10


def add_mcp_tools(
    library: Registry,
    server: Any,
    *,
    only: Sequence[str] | None = None,
    prefix: str = "",
    connect_seconds: float = 60,
) -> McpConnection:
    """Add an action for each of a server's tools, or for those named in `only`.

    `server` is a command as a list of words, a URL, or anything else that the SDK's `Client` takes.
    """
    if isinstance(server, list | tuple) and server:
        server = StdioServerParameters(command=str(server[0]), args=list(map(str, server[1:])))
    elif isinstance(server, list | tuple) or (isinstance(server, str) and "://" not in server):
        raise ConfigurationError('an MCP server is a URL, or a list of words such as ["python", "server.py"]')
    if isinstance(only, str):
        raise ConfigurationError(f"only is a list; write [{only!r}]")
    connection = McpConnection(server, connect_seconds)
    try:
        tools = {tool.name: tool for tool in Task(shared_loop("asyncio"), connection.list_tools).result()}
        chosen = list(tools if only is None else only)
        for name in chosen:
            if name not in tools:
                raise ConfigurationError(f"the MCP server has no tool '{name}'; {suggest(name, tools)}")
            # Not even a built-in: a server must not be able to stand in for `llm`.
            if prefix + name in library.leaves:
                raise ConfigurationError(
                    f'the library already has a leaf named {prefix + name}; pass prefix="…"'
                )
        for name in chosen:
            _add(library, prefix + name, tools[name], connection)
    except BaseException:
        connection.close()
        raise
    return connection


def _add(library: Registry, name: str, tool: types.Tool, connection: McpConnection) -> None:
    schema, output = tool.input_schema, tool.output_schema or {}
    inputs = {
        key: Input(annotation_of(part, schema), key in schema.get("required", ()))
        for key, part in schema.get("properties", {}).items()
    }
    # The SDKs put a value that is no object under this key.
    is_wrapped = list(output.get("properties", ())) == output.get("required") == ["result"]
    returns = annotation_of(output["properties"]["result"] if is_wrapped else output, output)
    call = partial(_call, connection, tool.name, is_wrapped)
    add_foreign_action(library, name, inputs, returns, tool.description or "", call)


async def _call(
    connection: McpConnection, tool: str, is_wrapped: bool, arguments: dict[str, Any], context: NodeContext
) -> Any:
    async def forward(progress: float, total: float | None, message: str | None) -> None:
        context.emit({"tool": tool, "progress": progress, "total": total, "message": message})

    listener = forward if context.wants_events else None
    result = await connection.use(lambda client: client.call_tool(tool, arguments, None, listener))
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    if result.is_error:
        ours = (result.meta or {}).get(STATUS_KEY)
        if isinstance(ours, dict) and ours.get("status") == "failure":
            return Status.FAILURE
        retryable = isinstance(ours, dict) and ours.get("retryable") is True
        raise ToolError(shorten("\n".join(texts), 2000) or f"{tool} reported an error", retryable=retryable)
    if result.structured_content is not None:
        return result.structured_content["result"] if is_wrapped else result.structured_content
    if len(texts) < len(result.content):
        return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    return _fitting("\n".join(texts), context)


def _fitting(text: str, context: NodeContext) -> Any:
    """Text is read as JSON only for a symbol that cannot hold it as text."""
    try:
        return context.convert_result(text)
    except InputError:
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        raise


class McpConnection:
    """One connection serves every run. After a loss or a `close`, the next call makes a new one."""

    def __init__(self, server: Any, connect_seconds: float) -> None:
        self._server, self._connect_seconds = server, connect_seconds
        self._link: _Link | None = None

    async def use(self, request: Callable[[Client], Awaitable[T]]) -> T:
        return await on_shared_loop(partial(self._use, request), "asyncio")

    async def _use(self, request: Callable[[Client], Awaitable[T]]) -> T:
        link = self._link
        if link is None or link.over.is_set() or link.loop is not asyncio.get_running_loop():
            self._link = link = _Link(self._server, self._connect_seconds)
        client = await link.client()
        try:
            return await request(client)
        except (MCPError, RuntimeError, ValueError) as error:
            if isinstance(error, ConnectionClosedError) or link.over.is_set():
                link.over.set()
                raise ToolError("the MCP server went away", code="closed", retryable=True) from error
            raise ToolError(f"the MCP request failed: {shorten(error, 2000)}") from error

    async def list_tools(self) -> list[types.Tool]:
        async def every_page(client: Client) -> list[types.Tool]:
            tools, cursor = [], None
            for _ in range(MAX_PAGES):
                page = await client.list_tools(cursor=cursor)
                tools += page.tools
                if not (cursor := page.next_cursor):
                    return tools
            raise ToolError(f"the MCP server's list of tools has over {MAX_PAGES:,} pages")

        try:
            async with asyncio.timeout(2 * self._connect_seconds):
                return await self.use(every_page)
        except TimeoutError:
            raise ToolError("the MCP server did not list its tools in time", code="timeout") from None

    def close(self) -> None:
        if self._link:
            self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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
            async with asyncio.timeout(seconds) as deadline, Client(server) as self._client:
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
