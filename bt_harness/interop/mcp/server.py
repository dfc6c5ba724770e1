"""Specs, and anything else that can answer a call, as the tools of an MCP server."""

from __future__ import annotations

import json
import signal
from collections import deque
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from itertools import count
from typing import Any, BinaryIO, NamedTuple, cast

import anyio
from mcp import MCPError, types
from mcp.server import Server, ServerRequestContext
from mcp.server.stdio import stdio_server

from bt_harness.errors import ConfigurationError, HarnessError
from bt_harness.harness import Harness
from bt_harness.interop.schemas import STATUS_KEY, Schema, input_schema, output_schema
from bt_harness.protocol import Answer
from bt_harness.protocol.frames import pack
from bt_harness.protocol.stdio import claim_stdio
from bt_harness.runtime import Hook, Span
from bt_harness.spec import node_line, tree_line
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_text

PROGRESS_PERIOD = 0.05
HEARTBEAT_SECONDS = 5.0
MESSAGES_A_PERIOD = 50

Report = Callable[[Any], None]
"""Sends progress, from any thread, if the client asked for it."""


class Offer(NamedTuple):
    """One tool of an MCP server.

    Attributes:
        name: The tool's name.
        description: What a client's model is told of it.
        input_schema: The JSON schema of its arguments.
        output_schema: The JSON schema of its result, if it has one.
        call: An async function of the arguments and of a function that reports progress. It gives an
            `Answer`.
    """

    name: str
    description: str
    input_schema: Schema
    output_schema: Schema | None
    call: Callable[[dict[str, Any], Report], Awaitable[Answer]]


def offer_harness(harness: Harness) -> Offer:
    """The tool that runs `harness`: named after its entry tree, and described by the comment above that."""
    tree = harness.spec.entry
    records = harness.library.models

    async def call(arguments: dict[str, Any], report: Report) -> Answer:
        watched = harness.observed_by(_LeafReporter(report))
        result = await watched.prepare(arguments, on_event=report, offload=True).drive()
        return Answer(result.outcome, result.outputs, result.error)

    comment = "\n".join(line.lstrip("# ") for line in tree.source.above).strip()
    description = comment or f"Runs the behavior `{tree_line(tree)}`."
    return Offer(tree.name, description, input_schema(tree, records), output_schema(tree, records), call)


class _LeafReporter(Hook):
    def __init__(self, report: Report) -> None:
        self.report = report

    def on_node_start(self, span: Span) -> None:
        if not span.node.children:
            self.report(shorten(node_line(span.node), 200))


def create_mcp_server(tools: Sequence[Harness | Offer], name: str = "bth") -> Server[Any]:
    """Make an MCP server whose tools are specs.

    Args:
        tools: Harnesses, or offers of any other tool.
        name: The name that the server gives its clients.

    Returns:
        The SDK's own server object, for any of its transports, under trio or asyncio.

    Raises:
        ConfigurationError: Two tools have the same name.
    """
    offers: dict[str, Offer] = {}
    for tool in tools:
        offer = offer_harness(tool) if isinstance(tool, Harness) else tool
        if offers.setdefault(offer.name, offer) is not offer:
            raise ConfigurationError(f"two tools would be named {offer.name}; rename one tree")

    async def list_tools(context: ServerRequestContext[Any], _: Any) -> types.ListToolsResult:
        return types.ListToolsResult(tools=list(map(_described, offers.values())))

    async def call_tool(
        context: ServerRequestContext[Any], call: types.CallToolRequestParams
    ) -> types.CallToolResult:
        if call.name not in offers:
            raise MCPError(types.INVALID_PARAMS, f"unknown tool '{call.name}'; {suggest(call.name, offers)}")
        async with _reporting(context) as report:
            try:
                return _result(await offers[call.name].call(call.arguments or {}, report))
            except HarnessError as error:
                return _result(Answer("error", {}, error))

    return Server(name, version=version("meta-bt-harness"), on_list_tools=list_tools, on_call_tool=call_tool)


def _described(offer: Offer) -> types.Tool:
    return types.Tool(
        name=offer.name,
        description=offer.description,
        input_schema=offer.input_schema,
        output_schema=offer.output_schema,
    )


def _result(answer: Answer) -> types.CallToolResult:
    # As a frame, so that outputs meet the same rules here as on a pipe.
    content = pack({"type": "TOOL_RESULT", "content": answer.content}).unpack()["content"]
    text = json.dumps(content, ensure_ascii=False)
    is_error = answer.status != "success"
    if is_error:
        so_far = f"\nSo far: {text}" if content else ""
        text = str(answer.error or "the tree ended in FAILURE") + so_far
    details: dict[str, Any] = {"status": answer.status}
    if getattr(answer.error, "retryable", False):
        details["retryable"] = True
    return types.CallToolResult(
        content=[types.TextContent(type="text", text=text)],
        structured_content=None if is_error else content,
        is_error=is_error,
        _meta={STATUS_KEY: details},
    )


@asynccontextmanager
async def _reporting(context: ServerRequestContext[Any]) -> AsyncIterator[Report]:
    """Only the latest messages of a burst are sent, so progress never slows a run."""
    messages: deque[Any] = deque(maxlen=MESSAGES_A_PERIOD)
    steps = count(1)
    over = anyio.Event()

    async def send() -> None:
        last_sent = anyio.current_time()
        while messages or not over.is_set():
            with anyio.move_on_after(PROGRESS_PERIOD):
                await over.wait()
            if not messages and anyio.current_time() - last_sent > HEARTBEAT_SECONDS:
                messages.append("still running")
            for _ in range(len(messages)):
                await context.session.report_progress(next(steps), None, as_text(messages.popleft()))
                last_sent = anyio.current_time()

    async with anyio.create_task_group() as group:
        group.start_soon(send)
        yield messages.append
        over.set()


def serve_mcp_stdio(make_server: Callable[[], Server[Any]]) -> int:
    """Serve MCP on stdin and stdout until the input ends.

    Args:
        make_server: Makes the server. It is called once prints go to stderr, so that none can spoil a
            message.

    Returns:
        The exit code: 0, or 128 plus the number of the signal that stopped it.
    """
    messages_in, messages_out = claim_stdio()
    server = make_server()
    exit_code = 0

    async def stop_on_signal(scope: anyio.CancelScope) -> None:
        nonlocal exit_code
        with anyio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            exit_code = 128 + await anext(signals)
        scope.cancel()

    async def serve() -> None:
        # Never closed: a thread may still be blocked in a read.
        reader = open(messages_in, "rb", closefd=False)  # noqa: SIM115
        writer = anyio.wrap_file(open(messages_out, "w", encoding="utf-8", closefd=False))  # noqa: SIM115
        async with anyio.create_task_group() as group:
            group.start_soon(stop_on_signal, group.cancel_scope)
            async with stdio_server(cast(Any, _lines(reader)), writer) as (incoming, outgoing):
                await server.run(incoming, outgoing, server.create_initialization_options())
            group.cancel_scope.cancel()

    try:
        anyio.run(serve, backend="trio")
    except* BrokenPipeError:
        pass  # The client has gone.
    return exit_code


async def _lines(reader: BinaryIO) -> AsyncIterator[str]:
    """The SDK's own reader cannot be cancelled, so Ctrl-C would wait for the next line."""
    while line := await anyio.to_thread.run_sync(reader.readline, abandon_on_cancel=True):
        yield line.decode(errors="replace")
