"""The Model Context Protocol, both ways, on its official SDK."""

from importlib.util import find_spec

from bt_harness.errors import ConfigurationError

if find_spec("mcp") is None:
    raise ConfigurationError('MCP needs an extra: pip install "meta-bt-harness[mcp]"')

from bt_harness.interop.mcp.client import add_mcp_tools
from bt_harness.interop.mcp.connection import McpConnection
from bt_harness.interop.mcp.server import Offer, create_mcp_server, offer_harness, serve_mcp_stdio

__all__ = ["McpConnection", "Offer", "add_mcp_tools", "create_mcp_server", "offer_harness", "serve_mcp_stdio"]
