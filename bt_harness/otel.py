"""Runs, nodes and model calls as OpenTelemetry spans, in its conventions for generative AI."""

from __future__ import annotations

import json
import os
import sys
from typing import Any
from weakref import WeakKeyDictionary

from bt_harness.errors import ConfigurationError
from bt_harness.models.messages import text_of
from bt_harness.plugins import Plugin
from bt_harness.runtime import Hook, ModelCall, Span, Usage
from bt_harness.spec.operations import as_text

try:
    from opentelemetry import trace
except ImportError:
    raise ConfigurationError("tracing needs an extra: pip install 'meta-bt-harness[otel]'") from None

_PROVIDER_NAMES = {"google": "gcp.gemini", "bedrock": "aws.bedrock"}


class OpenTelemetry(Hook):
    """A hook that sends each run, node and model call as an OpenTelemetry span. It needs the extra `otel`.

    Args:
        provider: Where spans go. By default the global provider.
        content: Whether spans also hold prompts, replies, symbols' values and error messages.
    """

    def __init__(self, provider: trace.TracerProvider | None = None, *, content: bool = False) -> None:
        self._tracer = trace.get_tracer("bt_harness", tracer_provider=provider)
        self._content = content
        # Weak, and not emptied at a node's end, since a halted model call reports after that.
        self._nodes: WeakKeyDictionary[Span, trace.Span] = WeakKeyDictionary()
        self._runs: dict[Span, trace.Span] = {}
        self._saved: WeakKeyDictionary[Span, Usage] = WeakKeyDictionary()

    def on_node_start(self, span: Span) -> None:
        if span.parent is None:
            agent = {"gen_ai.operation.name": "invoke_agent", "gen_ai.agent.name": span.tree}
            if span.spec_digest:
                agent |= {"gen_ai.agent.version": span.spec_digest, "bt.spec": span.spec_digest}
            parent = self._runs[span] = self._tracer.start_span(f"invoke_agent {span.tree}", attributes=agent)
        else:
            parent = self._nodes[span.parent]
        node = span.node
        self._nodes[span] = self._tracer.start_span(
            f"{node.kind} {node.name}" if node.name else node.kind,
            trace.set_span_in_context(parent),
            attributes={"bt.tree": span.tree, "bt.node.kind": node.kind, "bt.node.line": node.source.line},
        )

    def on_node_end(self, span: Span) -> None:
        attributes: dict[str, Any] = {"bt.status": span.status}
        if span.usage.calls:
            saved = self._saved.get(span, Usage())
            attributes["bt.usage.tokens"] = _less(span.usage.tokens, saved.tokens)
            attributes["bt.usage.usd"] = _less(span.usage.usd, saved.usd)
        if self._content and span.writes:
            attributes["bt.writes"] = as_text(span.writes)
        ended = [self._nodes[span]]
        if span in self._runs:
            ended.append(self._runs.pop(span))
        for otel_span in ended:
            otel_span.set_attributes(_known(attributes))
            if span.status == "error":
                self._fail(otel_span, span.error_code, span.reason)
            otel_span.end()

    def on_model_call(self, span: Span, call: ModelCall) -> None:
        # A run's usage holds what a cache hit would have cost, and a span only what was spent.
        if call.cached:
            above: Span | None = span
            while above:
                self._saved.setdefault(above, Usage()).add(call.completion.tokens, call.usd)
                above = above.parent
        attributes = _request_attributes(call)
        if call.completion:
            attributes |= _reply_attributes(call)
        if self._content:
            attributes |= _messages(call)
        otel_span = self._tracer.start_span(
            f"chat {call.model}",
            trace.set_span_in_context(self._nodes[span]),
            trace.SpanKind.CLIENT,
            _known(attributes),
            start_time=int(call.began * 1e9),
        )
        if call.error is not None:
            self._fail(otel_span, getattr(call.error, "code", type(call.error).__name__), str(call.error))
        otel_span.end(int(call.ended * 1e9))

    def _fail(self, otel_span: trace.Span, code: str, message: str) -> None:
        """A message may quote a prompt or a reply, so it counts as content."""
        otel_span.set_attribute("error.type", code)
        otel_span.set_status(trace.StatusCode.ERROR, message if self._content else None)


class Tracing(Plugin):
    """The plugin `otel`, which gives every harness of a library an `OpenTelemetry` hook.

    Spans go to the global provider; without one, to an OTLP endpoint if one is set, or else to stderr.

    Args:
        content: Whether spans also hold prompts, replies, symbols' values and error messages.
    """

    name = "otel"

    def __init__(self, *, content: bool = False) -> None:
        self._content = content
        self._own: Any = None

    def start(self) -> None:
        if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):  # No global provider is set.
            self._own = _own_provider()
        else:
            self._own = None

    def hooks(self) -> list[Hook]:
        return [OpenTelemetry(self._own, content=self._content)]

    def close(self) -> None:
        if self._own:
            self._own.shutdown()


def _own_provider() -> trace.TracerProvider:
    from opentelemetry.sdk.trace import TracerProvider, export

    provider = TracerProvider(shutdown_on_exit=False)
    if os.environ.get("OTEL_EXPORTER_OTLP_ENDPOINT") or os.environ.get("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"):
        from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter

        provider.add_span_processor(export.BatchSpanProcessor(OTLPSpanExporter()))
    else:
        lines = export.ConsoleSpanExporter(out=sys.stderr, formatter=lambda span: f"{span.to_json(None)}\n")
        provider.add_span_processor(export.SimpleSpanProcessor(lines))
    return provider


def _less(total: float | None, part: float | None) -> float | None:
    if total is None or part is None:
        return None
    return max(total - part, 0)


def _known(attributes: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in attributes.items() if value is not None}


def _request_attributes(call: ModelCall) -> dict[str, Any]:
    return {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": _PROVIDER_NAMES.get(call.provider, call.provider),
        "gen_ai.request.model": call.model,
        "gen_ai.request.temperature": call.request.temperature,
        "gen_ai.request.max_tokens": call.request.max_tokens,
        "gen_ai.output.type": "json" if call.request.schema else "text",
    }


def _reply_attributes(call: ModelCall) -> dict[str, Any]:
    attributes = {"gen_ai.response.finish_reasons": [_finish_reason(call)], "bt.cached": call.cached}
    if call.cached:
        return attributes
    return attributes | {
        "gen_ai.usage.input_tokens": call.completion.input_tokens,
        "gen_ai.usage.output_tokens": call.completion.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": call.completion.cached_input_tokens or None,
    }


def _finish_reason(call: ModelCall) -> str:
    return "length" if call.completion.cut_off else "stop"


def _messages(call: ModelCall) -> dict[str, str]:
    def message(role: str, content: str) -> dict[str, Any]:
        return {"role": role, "parts": [{"type": "text", "content": content}]}

    found = {
        "gen_ai.input.messages": [message(each["role"], text_of(each)) for each in call.request.messages]
    }
    if call.completion:
        reply = message("assistant", call.completion.text) | {"finish_reason": _finish_reason(call)}
        found["gen_ai.output.messages"] = [reply]
    return {name: json.dumps(messages, ensure_ascii=False) for name, messages in found.items()}
