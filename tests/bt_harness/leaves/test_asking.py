import asyncio

import pydantic
import pytest
import trio
from hypothesis import given, settings, strategies

from bt_harness import Harness, Library, Model, ResourceError, SpecError, Status, create_bt_harness_tool
from bt_harness.leaves.examples import example_line, example_turns
from bt_harness.models import Price
from tests.model_server import HANG, ModelServer, Says, http_error


def spec(node, answer="str", *symbols):
    lines = [f"symbol answer: {answer}", *(f"symbol {symbol}" for symbol in symbols), *node.split("\n")]
    outputs = ", ".join(["answer", *(symbol.partition(":")[0] for symbol in symbols)])
    return f"tree t(q: any = null) -> {outputs}\n" + "".join(f"  {line}\n" for line in lines)


def run(text, *script, library=None, q="hi"):
    with ModelServer(*script) as server:
        return Harness(text, library, server.model(price=Price(1, 1))).run({"q": q}), server


def test_holes_are_filled_once_and_usage_is_the_runs():
    node = 'action llm("{q.ask} {{x}}", system="Know {q}", temperature=0, max_tokens=9) -> answer'
    result, server = run(spec(node), "Hello", q={"ask": "{answer}"})
    assert result.outputs == {"answer": "Hello"}
    assert result.usage.to_json() == {"tokens": server.tokens, "usd": server.tokens / 1e6, "calls": 1}
    assert server.calls[0].body == {
        "model": "scripted",
        "messages": [
            {"role": "system", "content": 'Know {"ask": "{answer}"}'},
            {"role": "user", "content": "{answer} {x}"},
        ],
        "temperature": 0,
        "max_tokens": 9,
    }


@pytest.mark.parametrize(
    ("declared", "reply", "value"),
    [
        ("any", "12", "12"),
        ("int", {"answer": 12}, 12),
        ("float", "About 12", 12.0),
        ("bool", "No.", False),
        ('"a" | "bug"', "Bug", "bug"),
        ("list[int]", {"answer": [1, 2]}, [1, 2]),
        ("dict", {"answer": 1}, {"answer": 1}),
    ],
)
def test_the_reply_takes_the_type_of_its_symbol(declared, reply, value):
    answer = run(spec('action llm("{q}") -> answer', declared), reply)[0].outputs["answer"]
    assert (answer, type(answer)) == (value, type(value))


def test_a_records_own_validator_gets_a_repair():
    class Even(pydantic.BaseModel):
        number: int

        @pydantic.field_validator("number")
        def is_even(cls, number):
            assert number % 2 == 0, "odd"
            return number

    library = Library()
    library.type(Even)
    result, server = run(
        spec('action llm("{q}") -> answer', "Even"), {"number": 1}, {"number": 2}, library=library
    )
    assert result.outputs == {"answer": Even(number=2)}
    assert "odd" in server.calls[1].prompt


@pytest.mark.parametrize(
    ("step", "code", "retryable"),
    [
        ("many", "bad_answer", False),
        (Says("1", "length"), "cut_off", False),
        (http_error(429, retry_after=999), "outage", True),
    ],
)
def test_a_model_error_is_the_nodes_error_and_writes_nothing(step, code, retryable):
    result, _ = run(spec('action llm("{q}", history=talk) -> answer', "int", "talk: list[dict] = []"), step)
    assert (result.error.code, result.error.retryable, result.outputs) == (code, retryable, {"talk": []})


def test_history_is_read_and_extended_and_runs_do_not_share_it():
    text = spec(
        'loop(max=2)\n  action llm("{q}", system="S", history=talk) -> answer', "str", "talk: list[dict]"
    )
    with ModelServer(lambda call: str(len(call.messages))) as server:
        harness = Harness(text, model=server.model())
        first, second = harness.run({"q": "hi"}), asyncio.run(harness.arun({"q": "hi"}))
    assert [turn["content"] for turn in first.outputs["talk"]] == ["hi", "2", "hi", "4"]
    assert second.outputs == first.outputs


def test_mistakes_show_before_anything_is_sent():
    for node in ['action llm("{nope}")', 'action llm("x", temperature=3)', 'action vote("x", samples=0)']:
        with pytest.raises(SpecError):
            Harness(spec(node + " -> answer"))
    with pytest.raises(ResourceError, match="model"):
        Harness(spec('action llm("x") -> answer')).run()
    result, server = run(spec('action llm("x", model="dear") -> answer'))
    assert ("not allowed" in str(result.error), server.calls) == (True, [])


def test_a_tool_streams_the_reply_when_events_are_asked_for():
    with ModelServer("Hello world") as server:
        tool = create_bt_harness_tool(spec('action llm("x") -> answer'), model=server.model())
        tool.sink.write({"type": "TOOL_CALL", "id": 1, "content": {}, "events": True})
        tool.close()
        *events, result = tool.source
    assert [event["content"]["text"] for event in events] == ["Hell", "o wo", "rld"]
    assert events[0]["content"] == {"node": "llm", "tree": "t", "line": 3, "text": "Hell"}
    assert result["content"] == {"answer": "Hello world"}


@pytest.mark.parametrize("leaf", ["llm", "vote"])
async def test_halting_the_node_closes_its_request(leaf):
    with ModelServer(HANG) as server:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(Harness(spec(f'action {leaf}("x") -> answer'), model=server.model()).arun)
            await trio.to_thread.run_sync(server.hanging.wait, 60)
            nursery.cancel_scope.cancel()
        assert await trio.to_thread.run_sync(server.hung_up.wait, 60)


@pytest.mark.parametrize("trace", [False, True])
def test_a_cached_model_keeps_a_runs_samples_apart_and_pays_once_for_two_runs(tmp_path, trace):
    text = spec('loop(max=3)\n  action llm("x") -> answer')
    with ModelServer(lambda call: str(call.number)) as server:
        harness = Harness(text, model=server.model().cached(path=tmp_path / "calls"))
        first, second = harness.run(trace=trace), harness.run(trace=trace)
    assert first.outputs == second.outputs == {"answer": "2"}
    assert (len(server.calls), second.usage.tokens) == (3, server.tokens)


VOTE = spec('action vote("{q}", samples=5, agreement=share) -> answer', "str", "share: float")


@pytest.mark.parametrize(
    ("script", "answer", "share", "calls"),
    [
        (["Paris", "paris.", "Paris", "never asked"], "Paris", 1, 3),
        (["a", "b", "a", "a", "never asked"], "a", 3 / 4, 4),
        (["a", "b", "c", "c", "b"], "b", 2 / 5, 5),
        ([Says("a", "length"), "", "b", "b", "never asked"], "b", 2 / 4, 4),
    ],
)
def test_a_vote_draws_only_the_samples_that_can_matter(script, answer, share, calls):
    result, server = run(VOTE, *script)
    assert result.outputs == {"answer": answer, "share": share}
    assert len(server.calls) == result.usage.calls == calls


def test_a_vote_compares_answers_and_not_their_reasons():
    text = spec('action vote("{q}", samples=3, reason=true) -> answer', "int")
    result, server = run(text, lambda call: {"reasoning": f"way {call.number}", "answer": 7})
    assert (result.outputs, len(server.calls)) == ({"answer": 7}, 2)
    assert list(server.calls[0].schema["properties"]) == ["reasoning", "answer"]


def test_an_outage_is_no_vote_and_neither_is_nothing():
    assert run(VOTE, "a", http_error(503, retry_after=999), "a")[0].error.retryable
    assert "none of 5 samples" in str(run(VOTE, "")[0].error)


@pytest.mark.real_model
def test_a_real_model_streams_text_and_follows_a_type():
    nodes = """sequence
  action llm("Say hello in five words or fewer.", temperature=0, max_tokens=100) -> hello
  action llm("What is the capital of France?", temperature=0, max_tokens=100) -> answer"""
    events = []
    harness = Harness(spec(nodes, '"Rome" | "Paris"', "hello: str"), model=Model("smollm2"))
    result = harness.prepare(on_event=events.append).finish()
    assert (result.status, result.outputs["answer"]) == (Status.SUCCESS, "Paris")
    assert "".join(event["text"] for event in events if event["line"] == 5).strip() == result.outputs["hello"]
    assert result.usage.tokens > 20


def test_examples_are_earlier_turns_in_the_form_of_the_reply():
    node = 'action llm("{q}", examples="\\r\\n2 + 2 -> 4\\r\\n\\n  \\"a -> b\\\\n\\" -> 5 ") -> answer'
    for declared, replies in [("str", ["4", "5"]), ("int", ['{"answer": 4}', '{"answer": 5}'])]:
        _, server = run(spec(node, declared), "7")
        turns = [m["content"] for m in server.calls[0].body["messages"] if m["role"] != "system"]
        assert turns == ["2 + 2", replies[0], "a -> b\n", replies[1], "hi"]


def test_a_line_that_is_no_example_is_named_before_anything_is_sent():
    result, server = run(spec('action llm("{q}", examples="Be brief.") -> answer'))
    assert "`input -> answer`, not 'Be brief.'" in str(result.error)
    assert not server.calls


@settings(derandomize=True, max_examples=300, deadline=None)
@given(*[strategies.lists(strategies.sampled_from([*'a1"\\ \n{\u2028', "->", "null"])).map("".join)] * 2)
def test_any_text_comes_back_from_an_example_as_it_was(question, answer):
    turns = example_turns(example_line(question, answer), None)
    assert [turn["content"] for turn in turns] == [question, answer]


@pytest.mark.parametrize(("choices", "offered"), [(["b", "z"], ["b"]), (["z"], ["a", "b"]), ([], ["a", "b"])])
def test_choices_narrow_the_answers_of_one_call(choices, offered):
    text = 'tree t(some: list[str]) -> x\n  symbol x: "a" | "b"\n'
    text += '  action llm("?", choices=some, examples="q -> a") -> x'
    with ModelServer({"answer": "b"}) as server:
        assert Harness(text, model=server.model()).run({"some": choices}).outputs == {"x": "b"}
    assert server.calls[0].schema["properties"]["answer"]["enum"] == offered
