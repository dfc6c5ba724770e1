"""Running a checked spec. `state.py` explains the protocol that nodes follow."""

from bt_harness.runtime.annotations import Port, Res, Template
from bt_harness.runtime.controls import Child
from bt_harness.runtime.program import Recording
from bt_harness.runtime.registry import Registry
from bt_harness.runtime.run import Result, Run
from bt_harness.runtime.sites import NodeContext
from bt_harness.runtime.ticker import Ticker
from bt_harness.runtime.trace import Hook, Middleware, Span, Trace
from bt_harness.runtime.usage import Metered, ModelCall, Usage
from bt_harness.runtime.written import call_function

__all__ = [
    "Child",
    "Hook",
    "Metered",
    "Middleware",
    "ModelCall",
    "NodeContext",
    "Port",
    "Recording",
    "Registry",
    "Res",
    "Result",
    "Run",
    "Span",
    "Template",
    "Ticker",
    "Trace",
    "Usage",
    "call_function",
]
