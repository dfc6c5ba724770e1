import anyio
import pytest
from mcp import Client, MCPError
from pydantic import BaseModel

from bt_harness import ConfigurationError, Harness, Library
from bt_harness.interop.mcp import create_mcp_server

HALVE = """
# Halve an even number.
tree halve(n: int, unit: "m" | "km" = "m", note: str = null) -> half, note
  symbol half: int
  sequence
    check 4 // n < 9 and n % 2 == 0
    set half = n // 2
"""


@pytest.fixture(params=["auto", "legacy"])
def connect(request):
    return lambda *tools: Client(create_mcp_server(tools), mode=request.param)


async def test_a_spec_is_a_tool_with_schemas(connect):
    async with connect(Harness(HALVE)) as client:
        [tool] = (await client.list_tools()).tools
        result = await client.call_tool("halve", {"n": 8})
    assert (tool.name, tool.description) == ("halve", "Halve an even number.")
    assert tool.input_schema["required"] == ["n"]
    assert tool.input_schema["properties"]["unit"] == {"type": "string", "enum": ["m", "km"], "default": "m"}
    assert result.structured_content == {"half": 4, "note": None}
    assert result.content[0].text == '{"half": 4, "note": null}'


async def test_what_goes_wrong_is_told_and_the_server_lives_on(connect):
    async with connect(Harness(HALVE)) as client:
        for arguments, told in [
            ({"n": 3}, "FAILURE"),
            ({"n": 0}, "ZeroDivisionError"),
            ({"n": "two"}, "input 'n' must be int"),
            ({"m": 2}, "unknown input 'm'"),
            (None, "missing input 'n'"),
        ]:
            result = await client.call_tool("halve", arguments)
            assert result.is_error
            assert told in result.content[0].text
        with pytest.raises(MCPError, match="did you mean 'halve'"):
            await client.call_tool("halv")


async def test_records_travel_as_json(connect):
    class Item(BaseModel):
        name: str

    class Order(BaseModel):
        items: list[Item]

    library = Library()
    library.type(Order)
    order = {"items": [{"name": "tea"}]}
    async with connect(Harness("tree echo(order: Order) -> order\n  check true", library)) as client:
        [tool] = (await client.list_tools()).tools
        assert "Item" in tool.input_schema["$defs"]
        assert (await client.call_tool("echo", {"order": order})).structured_content == {"order": order}


@pytest.mark.parametrize("backend", ["trio", "asyncio"])
def test_progress_arrives_while_it_runs_and_cancelling_halts_it(connect, hanging, backend):
    seen = []

    async def main():
        async with connect(Harness("tree wait\n  action hang", hanging), Harness(HALVE)) as client:
            with anyio.CancelScope() as scope:

                async def on_progress(progress, total, message):
                    seen.append((progress, message))
                    if len(seen) == 2:
                        scope.cancel()

                await client.call_tool("wait", progress_callback=on_progress)
            assert await anyio.to_thread.run_sync(hanging.halted.wait, 60)
            assert not (await client.call_tool("halve", {"n": 2})).is_error

    anyio.run(main, backend=backend)
    assert seen == [(1, "action hang"), (2, '{"step": 1}')]


def test_two_tools_cannot_share_a_name():
    with pytest.raises(ConfigurationError, match="two tools would be named halve"):
        create_mcp_server([Harness(HALVE), Harness(HALVE)])
