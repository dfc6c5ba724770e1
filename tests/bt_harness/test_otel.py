import json
import subprocess
import sys

import pytest
import trio
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes
from opentelemetry.trace import SpanKind, StatusCode

from bt_harness import Harness
from bt_harness.otel import OpenTelemetry
from bt_harness.testing import ScriptedModel

SPEC = """
tree t(text: str) -> reply
  selector
    check text == "secret literal"
    action llm("Read {text}", temperature=0) -> reply
"""


@pytest.fixture
def exporter():
    return InMemorySpanExporter()


@pytest.fixture
def provider(exporter):
    provider = TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    return provider


def traced(provider, *replies, **options):
    return Harness(SPEC, model=ScriptedModel(*replies), hooks=[OpenTelemetry(provider, **options)])


def paths(spans):
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return {path(span): span for span in spans}


def test_spans_nest_under_the_callers_and_follow_the_conventions(provider, exporter):
    with provider.get_tracer("app").start_as_current_span("request"):
        traced(provider, "fine").run({"text": "this"})
    spans = paths(exporter.get_finished_spans())
    chat = spans["request > invoke_agent t > selector > action llm > chat scripted"]
    assert (chat.kind, chat.attributes["gen_ai.usage.input_tokens"]) == (SpanKind.CLIENT, 2)
    check = spans["request > invoke_agent t > selector > check"]
    assert (check.attributes["bt.status"], check.status.status_code) == ("failure", StatusCode.UNSET)
    assert spans["request > invoke_agent t"].attributes["bt.usage.tokens"] == 3
    used = {name for span in spans.values() for name in span.attributes if name.startswith("gen_ai.")}
    assert used <= {value for value in vars(gen_ai_attributes).values() if isinstance(value, str)}


@pytest.mark.parametrize("reply", ["secret reply", ValueError("secret error")])
def test_content_is_left_out_unless_asked_for(provider, exporter, reply):
    traced(provider, reply).run({"text": "secret input"})
    assert "secret" not in "".join(span.to_json() for span in exporter.get_finished_spans())
    exporter.clear()
    traced(provider, reply, content=True).run({"text": "secret input"})
    chat = next(span for span in exporter.get_finished_spans() if span.name == "chat scripted")
    assert (
        json.loads(chat.attributes["gen_ai.input.messages"])[0]["parts"][0]["content"] == "Read secret input"
    )
    assert str(reply) in chat.to_json()


def test_an_error_marks_every_span_above_it(provider, exporter):
    traced(provider, ConnectionError()).run({"text": ""})
    failed = [span for span in exporter.get_finished_spans() if span.status.status_code is StatusCode.ERROR]
    assert [span.attributes["error.type"] for span in failed] == ["outage"] * 4


async def test_runs_side_by_side_get_a_trace_each(provider, exporter):
    harness = traced(provider, *"abc")
    async with trio.open_nursery() as nursery:
        for _ in range(3):
            nursery.start_soon(harness.arun, {"text": ""})
    traces = [span.context.trace_id for span in exporter.get_finished_spans()]
    assert [traces.count(trace) for trace in set(traces)] == [5, 5, 5]


def test_those_who_do_not_use_the_extras_load_none_of_them():
    program = "import sys, bt_harness; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"opentelemetry", "bt_harness.sessions", "bt_harness.testing"} & set(loaded)


def test_a_cache_hit_is_not_reported_as_spent(provider, exporter):
    harness = Harness(SPEC, model=ScriptedModel("fine").cached(), hooks=[OpenTelemetry(provider)])
    harness.run({"text": "this"})
    exporter.clear()
    assert harness.run({"text": "this"}).usage.tokens == 3
    spans = paths(exporter.get_finished_spans())
    chat = spans["invoke_agent t > selector > action llm > chat scripted"].attributes
    assert chat["bt.cached"]
    assert not [name for name in chat if "usage" in name]
    assert {span.attributes.get("bt.usage.tokens", 0) for span in spans.values()} == {0}
