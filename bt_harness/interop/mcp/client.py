"""An MCP server's tools as leaves."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from mcp import StdioServerParameters, types
from py_trees.common import Status

from bt_harness.errors import ConfigurationError, InputError, ToolError
from bt_harness.interop.foreign import Input, add_foreign_action
from bt_harness.interop.mcp.connection import McpConnection
from bt_harness.interop.schemas import STATUS_KEY, annotation_of, resolved
from bt_harness.runtime import NodeContext, Registry
from bt_harness.runtime.loops import Task, shared_loop
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_json


def add_mcp_tools(
    library: Registry,
    server: Any,
    *,
    only: Sequence[str] | None = None,
    prefix: str = "",
    connect_seconds: float = 60,
) -> McpConnection:
    """Connect to an MCP server, and add an action for each of its tools.

    Args:
        library: The library to add them to.
        server: A command as a list of words, a URL, or anything else that the SDK's `Client` takes.
        only: The names of the tools to add. By default all.
        prefix: Goes in front of each action's name.
        connect_seconds: How long to wait for the server to answer.

    Returns:
        The connection, which the actions share.

    Raises:
        ConfigurationError: `server` is none of these, it lacks a tool in `only`, or a name is taken.
        ToolError: The server cannot be reached, or does not list its tools.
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
    schema = resolved(tool.input_schema, tool.input_schema)
    output = tool.output_schema or {}
    inputs = {
        key: Input(annotation_of(part, tool.input_schema), key in schema.get("required", ()))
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
        raise _error_of(tool, texts, result.structured_content, retryable)
    if result.structured_content is not None:
        return result.structured_content["result"] if is_wrapped else result.structured_content
    if len(texts) < len(result.content):
        return [block.model_dump(mode="json", by_alias=True, exclude_none=True) for block in result.content]
    return _fitting("\n".join(texts), context)


def _error_of(tool: str, texts: list[str], content: Any, retryable: bool) -> ToolError:
    """The message shows structured content too, since it is all that a `try` or an agent reads."""
    lines = [shorten(text, 2000) for text in texts]
    if content is not None and not any(_is_json_of(text, content) for text in texts):
        lines.append(as_json(content))
    message = shorten("\n".join(lines), 4000) or f"{tool} reported an error"
    return ToolError(message, retryable=retryable, context={} if content is None else {"content": content})


def _is_json_of(text: str, content: Any) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(json.loads(text) == content)
    return False


def _fitting(text: str, context: NodeContext) -> Any:
    """Text is read as JSON only for a symbol that cannot hold it as text."""
    try:
        return context.convert_result(text)
    except InputError:
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        raise
