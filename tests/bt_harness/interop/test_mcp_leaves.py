import asyncio
import sys
import threading
from typing import Annotated, Literal

import pytest
from mcp.server import MCPServer
from mcp.server.mcpserver import Context
from mcp.server.mcpserver.exceptions import ToolError as Refusal
from pydantic import Field

from bt_harness import ConfigurationError, Harness, Library, SpecError, ToolError
from bt_harness.interop.mcp import add_mcp_tools, create_mcp_server


@pytest.fixture
def shop():
    server, library = MCPServer("shop"), Library()
    library.started, library.cancelled = threading.Event(), threading.Event()

    @server.tool(name="get-price")
    async def price(
        context: Context,
        size: Literal["s", "l"],
        count: Annotated[int, Field(ge=1, le=9)] = 2,
        off: int | None = None,
    ) -> int:
        """What it costs."""
        await context.report_progress(1, 2, "looking")
        return {"s": 3, "l": 5}[size] * count - (off or 0)

    @server.tool(structured_output=False)
    def stock() -> str:
        return "12"

    @server.tool()
    def order() -> str:
        raise Refusal("sold out")

    @server.tool()
    async def queue() -> str:
        library.started.set()
        try:
            await asyncio.Event().wait()
        finally:
            library.cancelled.set()

    with add_mcp_tools(library, server):
        yield library


def test_a_tool_is_a_typed_action(shop):
    signature = shop.signatures["get-price"]
    assert '(size: "s" | "l", count: int (at least 1 and at most 9) = null' in str(signature)
    assert signature.doc == "What it costs."
    with pytest.raises(SpecError, match="at most 9"):
        Harness('tree t\n  action "get-price"("s", 10)', shop)
    events = []
    run = Harness('tree t -> cost\n  action "get-price"("l") -> cost', shop).prepare(on_event=events.append)
    assert run.finish().outputs == {"cost": 10}
    assert events == [{"tool": "get-price", "progress": 1, "total": 2, "message": "looking"}]


@pytest.mark.parametrize(("kind", "value"), [("str", "12"), ("int", 12)])
async def test_plain_text_takes_the_symbols_type(shop, kind, value):
    harness = Harness(f"tree t -> n\n  symbol n: {kind}\n  action stock -> n", shop)
    assert (await harness.arun()).outputs == {"n": value}


def test_a_tools_error_is_the_nodes(shop):
    result = Harness("tree t\n  action order", shop).run()
    assert (result.outcome, result.error.retryable) == ("error", False)
    assert "sold out" in str(result.error)


def test_halting_cancels_the_request(shop):
    with Harness("tree t\n  action queue", shop).start() as run:
        run.tick()
        assert shop.started.wait(60)
    assert shop.cancelled.wait(60)


def test_a_served_specs_failure_is_a_failure_here():
    library = Library()
    with add_mcp_tools(library, create_mcp_server([Harness("tree even(n: int)\n  check n % 2 == 0")])):
        harness = Harness("tree t(n: int)\n  action even(n)", library)
        assert [harness.run({"n": n}).outcome for n in (2, 3)] == ["success", "failure"]


def test_choosing_and_naming_tools():
    server = create_mcp_server([Harness(f"tree {name}\n  check true") for name in ("llm", "other")])
    library = Library()
    with pytest.raises(ConfigurationError, match="already has a leaf named llm"):
        add_mcp_tools(library, server)
    with pytest.raises(ConfigurationError, match="did you mean 'other'"):
        add_mcp_tools(library, server, only=["othre"])
    with add_mcp_tools(library, server, only=["llm"], prefix="far_"):
        assert library.leaves.keys() - Library().leaves.keys() == {"far_llm"}


def test_a_server_that_dies_is_an_outage_and_is_started_again(tmp_path):
    script = tmp_path / "server.py"
    script.write_text("""
import os
from mcp.server import MCPServer
server = MCPServer("fragile")

@server.tool()
def ping(die: bool) -> str:
    return os._exit(1) if die else "pong"

server.run()
""")
    library = Library()
    with add_mcp_tools(library, [sys.executable, script]):
        harness = Harness("tree t(die: bool) -> reply\n  action ping(die) -> reply", library)
        assert harness.run({"die": True}).error.retryable
        assert harness.run({"die": False}).outputs == {"reply": "pong"}


@pytest.mark.parametrize("command", [["no-such-program"], [sys.executable, "-c", "pass"]])
def test_a_server_that_does_not_start(command):
    with pytest.raises(ToolError, match=r"cannot connect to the MCP server: \S"):
        add_mcp_tools(Library(), command)
