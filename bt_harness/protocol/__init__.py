"""Tools that speak frames, in one process or over pipes, and the client that calls them."""

from bt_harness.protocol.call import Answer, Call
from bt_harness.protocol.client import ToolClient
from bt_harness.protocol.harness_tool import create_bt_harness_tool
from bt_harness.protocol.process import ProcessTool
from bt_harness.protocol.stdio import serve_stdio
from bt_harness.protocol.streams import Sink, Source
from bt_harness.protocol.tool import Tool

__all__ = [
    "Answer",
    "Call",
    "ProcessTool",
    "Sink",
    "Source",
    "Tool",
    "ToolClient",
    "create_bt_harness_tool",
    "serve_stdio",
]
