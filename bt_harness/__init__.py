"""Agents as behavior-tree specs: parse them, check them, run them, and pipe them together."""

from typing import TYPE_CHECKING, Any

from py_trees.common import Status

from bt_harness.errors import (
    BudgetError,
    ConfigurationError,
    HarnessError,
    InputError,
    ModelError,
    NodeError,
    NodeTimeout,
    ResourceError,
    SearchError,
    SessionError,
    SpecError,
    ToolError,
)
from bt_harness.harness import Harness
from bt_harness.images import Image
from bt_harness.interop.origins import origin_of
from bt_harness.library import Library
from bt_harness.models import Model, ModelScope, report_usage
from bt_harness.origin import Origin
from bt_harness.plugins import Plugin, PluginError
from bt_harness.runtime import (
    Child,
    Hook,
    Middleware,
    NodeContext,
    Port,
    Res,
    Result,
    Run,
    Span,
    Template,
    Ticker,
    Trace,
    Usage,
)
from bt_harness.spec import Node, Spec, check_spec, parse_bt_spec, print_spec

if TYPE_CHECKING:
    from bt_harness.interop.wrapping import Prompt, unwrap, wrap
    from bt_harness.protocol import ProcessTool, Tool, create_bt_harness_tool

__all__ = [
    "BudgetError",
    "Child",
    "ConfigurationError",
    "Harness",
    "HarnessError",
    "Hook",
    "Image",
    "InputError",
    "Library",
    "Middleware",
    "Model",
    "ModelError",
    "ModelScope",
    "Node",
    "NodeContext",
    "NodeError",
    "NodeTimeout",
    "Origin",
    "Plugin",
    "PluginError",
    "Port",
    "ProcessTool",
    "Prompt",
    "Res",
    "ResourceError",
    "Result",
    "Run",
    "SearchError",
    "SessionError",
    "Span",
    "Spec",
    "SpecError",
    "Status",
    "Template",
    "Ticker",
    "Tool",
    "ToolError",
    "Trace",
    "Usage",
    "check_spec",
    "create_bt_harness_tool",
    "origin_of",
    "parse_bt_spec",
    "print_spec",
    "report_usage",
    "unwrap",
    "wrap",
]


def __getattr__(name: str) -> Any:
    if name in ("Prompt", "unwrap", "wrap"):
        from bt_harness.interop import wrapping

        return getattr(wrapping, name)
    # Tools need trio, which those who only check or run specs should not wait for.
    if name in __all__:
        from bt_harness import protocol

        return getattr(protocol, name)
    raise AttributeError(f"module 'bt_harness' has no attribute {name!r}")
