"""How a run ended."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from py_trees.common import Status

from bt_harness.errors import HarnessError, NodeTimeout
from bt_harness.runtime.trace import Trace
from bt_harness.runtime.usage import Usage


@dataclass(slots=True)
class Result:
    """How a run ended.

    Attributes:
        status: SUCCESS or FAILURE. After an error or an uncaught timeout it is FAILURE.
        outputs: The entry tree's outputs by name. One that was never set is absent.
        error: The error or the uncaught timeout that ended the run, or None.
        usage: What the run spent on models.
        trace: What each node did, if the run was asked for a trace.
    """

    status: Status
    outputs: dict[str, Any]
    error: HarnessError | None
    usage: Usage
    trace: Trace | None = None

    @property
    def outcome(self) -> str:
        """`"success"`, `"failure"` or `"error"`, as in a TOOL_RESULT frame. A timeout is a failure."""
        if self.error is not None and not isinstance(self.error, NodeTimeout):
            return "error"
        return "success" if self.status is Status.SUCCESS else "failure"

    def _repr_html_(self) -> str:
        from bt_harness.spec.drawing import styled

        return styled(draw_result(self))


def draw_result(result: Result) -> str:
    """The outcome, the cost, the outputs and the trace, as HTML."""
    from html import escape

    from bt_harness.runtime.drawing import draw_outputs, draw_trace

    usage, facts = result.usage, [result.outcome]
    if usage.calls:
        facts.append(f"{usage.calls:,} model call(s)")
    if usage.tokens:
        facts.append(f"{usage.tokens:,} tokens")
    if usage.usd:
        facts.append(f"${usage.usd:.4g}")
    html = f"<p><strong>{' · '.join(facts)}</strong></p>"
    if result.error:
        html += f"<p>{escape(str(result.error))}</p>"
    if result.outputs:
        html += draw_outputs(result.outputs)
    if result.trace:
        html += draw_trace(result.trace.spans)
    return html
