"""An agent over an API's own tool calls, in conversations, under hooks and in sessions."""

import asyncio
import datetime
import sqlite3
from contextlib import closing
from typing import Annotated

import PIL.Image
import pytest
from pydantic import Field

from bt_harness import Harness, Hook, Library, Middleware, Model, ModelScope, Status, report_usage
from bt_harness.leaves import add_agent
from bt_harness.sessions import Sessions, add_ask_person
from tests.model_server import ModelServer, Says, calls_tools, http_error

LOOKUP, REFUND = ("lookup", {"order": "A1"}), ("refund", {"amount": 30})


@pytest.fixture
def done():
    return []


@pytest.fixture
def library(done):
    library = Library()

    @library.action
    def lookup(order: str) -> dict:
        """Find an order."""
        done.append(order)
        report_usage(tokens=1000, usd=0)
        return {"total": {"A1": 30}[order], "day": datetime.date(2024, 1, 2)}

    @library.action
    def refund(amount: Annotated[int, Field(le=50, description="Dollars")], day: datetime.date | None = None):
        done.append(amount)

    @library.action
    def wipe() -> None:
        done.append("wiped")

    return library


def spec(options="", answer="str"):
    return f"""tree t(text: str = "Help.") -> answer
  symbol answer: {answer}
  symbol talk: list[dict] = []
  action agent("{{text}}", history=talk{options}) -> answer
"""


def run(library, *script, text=None, **options):
    with ModelServer(*script) as server:
        return Harness(text or spec(), library, server.model(), **options).run(trace=True), server.calls


def results(call):
    return [message["content"] for message in call.messages if message["role"] == "tool"]


def test_several_calls_in_a_step_are_each_answered_and_the_rules_hold(library, done):
    add_agent(library, allow=["*"], deny=["wipe"])
    calls = calls_tools(
        LOOKUP, ("wipe", {}), REFUND, ("refund", {"amount": 1, "day": "soon"}), ("lookup", [])
    )
    result, sent = run(library, calls, "Refunded.")
    assert (result.outputs, done) == ({"answer": "Refunded."}, ["A1", 30])
    assert [text[:6] for text in results(sent[1])] == ['{"tota', "Denied", "Done.", "Error:", "Error:"]
    lookup, refund = (tool["function"] for tool in sent[0].body["tools"])
    assert (lookup["description"], refund["parameters"]["required"]) == ("Find an order.", ["amount"])
    assert refund["parameters"]["properties"]["amount"] == {
        "type": "integer",
        "maximum": 50,
        "description": "Dollars",
    }


def test_async_tools_of_one_step_run_side_by_side(library):
    both = asyncio.Barrier(2)

    @library.action
    async def meet() -> int:
        return await asyncio.wait_for(both.wait(), 20)

    add_agent(library, allow=["meet"])
    assert sorted(results(run(library, calls_tools(("meet", {}), ("meet", {})), "Met.")[1][1])) == ["0", "1"]


def test_a_typed_answer_comes_through_finish_or_as_a_reply_with_one_reading(library, done):
    add_agent(library, allow=["lookup"])
    early = calls_tools(LOOKUP, ("finish", {"answer": 1}))
    result, sent = run(
        library, early, "It depends.", "", calls_tools(("finish", {"answer": 30})), text=spec(answer="int")
    )
    assert (result.outputs, done, len(sent)) == ({"answer": 30}, ["A1"], 4)
    assert run(library, "30", text=spec(answer="int"))[0].outputs == {"answer": 30}


def test_no_tool_runs_in_the_last_step(library, done):
    add_agent(library, allow=["refund"])
    result, sent = run(library, calls_tools(REFUND), text=spec(", max_steps=2"))
    assert (result.status, result.error, done) == (Status.FAILURE, None, [30])
    assert "last step" in sent[1].prompt


def test_a_spec_overrides_a_tools_description_in_both_forms(library):
    add_agent(library, allow=["lookup", "refund"])
    text = spec(', descriptions="refund: Only after a lookup."')
    _, sent = run(
        library,
        http_error(400, "m does not support tools"),
        '{"thought": "", "tool": "finish", "arguments": {"answer": ""}}',
        text=text,
    )
    assert [tool["function"]["description"] for tool in sent[0].body["tools"]] == [
        "Find an order.",
        "Only after a lookup.",
    ]
    assert "): Only after a lookup." in sent[1].text
    assert "did you mean" in str(run(library, "", text=spec(', descriptions="refnd: No."'))[0].error)


@pytest.mark.parametrize("is_native", [True, False])
def test_a_conversation_remembers_its_tool_calls_and_replays(library, tmp_path, is_native):
    add_agent(library, allow=["lookup"])

    def answer(call):
        if "tools" in call.body and not is_native:
            return http_error(400, '"auto" tool choice requires --enable-auto-tool-choice')
        if "total" not in call.text:
            step = {"thought": "", "tool": "lookup", "arguments": {"order": "A1"}}
            return calls_tools(LOOKUP, reasoning_content="hm") if is_native else step
        return "30" if is_native else {"thought": "", "tool": "finish", "arguments": {"answer": "30"}}

    def converse(model):
        with Harness(spec(), library, model).start() as run:
            for text in ("Where is A1?", "How much again?"):
                while run.tick(inputs={"text": text}) is Status.RUNNING:
                    pass
        return run.symbols["talk"]

    with ModelServer(answer) as server:
        talk = converse(server.model(record=tmp_path / "calls"))
    assert [message["role"] for message in talk] == [
        "user",
        "assistant",
        "tool",
        "assistant",
        "user",
        "assistant",
    ]
    assert len(server.calls) == (3 if is_native else 4)
    with ModelScope() as scope:
        assert converse(Model("scripted", replay=tmp_path / "calls")) == talk
    assert scope.error is None


def test_an_agents_recording_of_format_one_still_replays(library, tmp_path):
    with closing(sqlite3.connect(tmp_path / "old")) as database:
        database.executescript("""
            CREATE TABLE calls (key TEXT PRIMARY KEY, text, input_tokens, output_tokens, cut_off);
            INSERT INTO calls VALUES ('6e3307d328b41f563c9f38fe46402d1aaf57386f59ea2b567239156e039428ef',
                '{"thought": "", "tool": "lookup", "arguments": {"order": "A1"}}', 52, 7, 0);
            INSERT INTO calls VALUES ('aa32dcab6f432dd9d12e55cc0ad04730d5faaf4a8106f85f80ca4586e0de7996',
                '{"thought": "", "tool": "finish", "arguments": {"answer": "30"}}', 73, 7, 0);
            PRAGMA user_version = 1;
        """)
    add_agent(library, allow=["lookup"])
    harness = Harness(
        'tree t -> a\n  action agent("Help.", max_steps=2) -> a', library, Model("m", replay=tmp_path / "old")
    )
    assert harness.run().outputs == {"a": "30"}
    assert harness.edited('tree t -> a\n  action agent("Now.") -> a').run().error.code == "replay_miss"


def test_tool_calls_reach_hooks_middleware_and_spans(library, done):
    ended = []

    class Watch(Hook):
        def on_node_end(self, span):
            ended.append((span.node.name, span.status, span.parent and span.parent.node.name))

    class NoRefunds(Middleware):
        def around_node(self, node, symbols, proceed):
            if node.name == "refund" and symbols["amount"] > 10:
                return False
            return (yield from proceed())

    add_agent(library, allow=["lookup", "refund"])
    calls = calls_tools(LOOKUP, ("lookup", {"order": "Z"}), REFUND)
    result, sent = run(library, calls, "No.", hooks=[Watch()], middleware=[NoRefunds()])
    assert ended[:3] == [
        ("lookup", "success", "agent"),
        ("lookup", "error", "agent"),
        ("refund", "failure", "agent"),
    ]
    assert (done, results(sent[1])[1:]) == (["A1", "Z"], ["Error: KeyError: 'Z'", "The tool failed."])
    assert [span.usage.tokens for span in result.trace] == [result.usage.tokens, 1000, 1000, 0]
    assert "lookup" in result._repr_html_()


def test_an_image_that_a_tool_returns_is_shown_to_the_model(library):
    library.action(lambda: PIL.Image.new("RGB", (2, 2)), name="photograph")
    add_agent(library, allow=["photograph"])
    assert run(library, calls_tools(("photograph", {})), "Black.")[1][1].prompt == "[image]"


def test_a_turn_waits_for_a_person_and_repeats_nothing(library, done, tmp_path):
    add_ask_person(library)
    approved = []
    add_agent(library, allow=["*"], confirm=["refund"], approve=lambda *call: approved.append(call) is None)
    first = calls_tools(LOOKUP, ("lookup", {"order": "Z"}), REFUND)
    asks = [calls_tools(("ask_person", {"question": text}), LOOKUP) for text in ("More?", "Sure?")]
    with ModelServer(first, *asks, Says("Done.")) as server:

        def session(id=None):
            sessions = Sessions(Harness(spec(), library, server.model()), tmp_path)
            return sessions.get(id) if id else sessions.create()

        id = (started := session()).id
        turn = started.turn({})
        for question in ("More?", "Sure?"):
            assert (turn.status, turn.questions[0].text) == ("waiting", question)
            turn = session(id).answer("yes")
    assert (turn.outputs, done, len(approved)) == ({"answer": "Done."}, ["A1", "Z", 30, "A1", "A1"], 1)
    assert len(server.calls) == 4
    assert server.calls[3].messages[:6] == server.calls[1].messages
    assert results(server.calls[3])[3::2] == ["yes", "yes"]
