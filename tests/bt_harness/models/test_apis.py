"""The Responses and Messages APIs, Azure, and what a server's refusals and headers lead to."""

import io
import json
import time
from datetime import UTC, datetime, timedelta

import PIL.Image
import pytest
import trio

from bt_harness import Harness, Image, ModelError
from bt_harness.errors import is_fatal
from bt_harness.models import Model, RateLimit, blocking
from bt_harness.models.providers import locate
from tests.model_server import HANG, ModelServer, Raw, http_error

LABEL = {"enum": ["billing", "bug"]}
TOOLS = [{"name": "look", "description": "Look.", "parameters": {"type": "object", "properties": {}}}]
ONLY_RESPONSES = http_error(
    404, "This model is only supported in v1/responses and not in v1/chat/completions."
)


def ask(model, /, prompt="hi", **options):
    return blocking(model.ask(prompt, **options))


def events(*listed):
    body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in listed)
    return Raw(body, headers={"Content-Type": "text/event-stream"})


def response(*output, status="completed"):
    usage = {"input_tokens": 7, "output_tokens": 30}
    return {"status": status, "output": list(output), "usage": usage, "error": None}


def output_text(text):
    return {"type": "message", "content": [{"type": "output_text", "text": text}]}


def claude(*blocks, stop="end_turn"):
    """Each block is its start and its deltas."""
    usage = {"input_tokens": 10, "cache_read_input_tokens": 2000, "cache_creation_input_tokens": 400}
    listed = [{"type": "message_start", "message": {"usage": usage | {"output_tokens": 1}}}]
    for index, (start, *deltas) in enumerate(blocks):
        listed.append({"type": "content_block_start", "index": index, "content_block": start})
        listed += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas]
    end = {"delta": {"stop_reason": stop}, "usage": {"input_tokens": None, "output_tokens": 100}}
    return events(*listed, {"type": "message_delta", **end}, {"type": "message_stop"})


def text_block(text):
    return {"type": "text", "text": ""}, {"text": text[:3]}, {"text": text[3:]}


def test_a_model_that_only_the_responses_api_serves_is_found_there():
    whole = response({"type": "reasoning", "summary": []}, output_text('{"answer": "bug"}'))
    delta = {"type": "response.output_text.delta", "delta": "par"}
    cut = {"type": "response.incomplete", "response": response(output_text("par"), status="incomplete")}
    with ModelServer(ONLY_RESPONSES, Raw(whole), events(delta, cut)) as server:
        model, pieces = server.model("gpt-5-pro"), []
        reply = ask(model, schema=LABEL, system="Sort.", reasoning="high", max_tokens=99)
        with pytest.raises(ModelError, match="cut off"):
            ask(model, on_text=pieces.append)
    assert (reply.value, reply.tokens, pieces) == ("bug", 37, ["par"])
    assert [call.path for call in server.calls] == ["/v1/chat/completions", "/v1/responses", "/v1/responses"]
    body = server.calls[1].body
    assert (body["reasoning"], body["max_output_tokens"], body["store"]) == ({"effort": "high"}, 99, False)
    assert body["text"]["format"]["strict"]


def test_anthropic_caches_what_repeats_and_its_cache_is_priced():
    turns = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    with ModelServer(http_error(404), claude(text_block('{"answer": "bug"}'))) as server:
        model = server.model("anthropic/claude-haiku-4-5", api_key="k")
        reply = ask(model, [*turns, {"role": "user", "content": "c"}], schema=LABEL, temperature=2)
    call = server.calls[1]
    assert (call.path, call.headers["x-api-key"], call.body["temperature"]) == ("/v1/messages", "k", 1)
    blocks = [*call.body["system"], *(turn["content"][-1] for turn in call.body["messages"])]
    assert ["cache_control" in block for block in blocks] == [True, False, True, False]
    assert call.body["output_config"]["format"]["type"] == "json_schema"
    assert (reply.value, reply.tokens) == ("bug", 2510)
    assert reply.usd == pytest.approx((10 + 2000 * 0.1 + 400 * 1.25 + 100 * 5) / 1e6)
    assert locate("claude-haiku-4-5", "k").url("messages") == "https://api.anthropic.com/v1/messages"
    assert locate("claude-haiku-4-5", "k").api == "messages"


def test_an_older_claude_gets_a_thinking_budget_and_a_limit_that_it_takes():
    def older(call):
        if call.body["thinking"]["type"] == "adaptive":
            return http_error(400, "adaptive thinking is not supported on this model")
        if call.body["max_tokens"] > 32_000:
            return http_error(400, "max_tokens: 64000 > 32000, which is the maximum allowed")
        return claude(text_block("fine"))

    with ModelServer(older) as server:
        model = server.model(api="messages", reasoning="low")
        assert [ask(model, temperature=0).text for _ in range(2)] == ["fine", "fine"]
    assert (len(server.calls), server.calls[-1].body["thinking"]["budget_tokens"]) == (4, 2048)
    assert "temperature" not in server.calls[-1].body


def test_an_error_within_a_stream_is_an_outage():
    failed = events({"type": "error", "error": {"type": "overloaded_error", "message": "Overloaded"}})
    with ModelServer(failed) as server, pytest.raises(ModelError, match="Overloaded") as caught:
        ask(server.model(api="messages", retries=0))
    assert caught.value.retryable


def after_a_tool_call(api, *script):
    """The body that carries a tool's result. The call itself comes from the cache."""
    with ModelServer(*script) as server:
        messages = [{"role": "user", "content": "hi"}]
        for _ in range(2):
            model = server.model(api=api).cached()
            said = blocking(model.ask_with_tools(messages, TOOLS))
        results = [
            {"role": "tool", "tool_call_id": call["id"], "content": "seen"} for call in said["tool_calls"]
        ]
        assert blocking(model.ask_with_tools([*messages, said, *results], TOOLS))["content"] == "fine"
    assert len(server.calls) == 2
    return server.calls[1].body


def test_thoughts_go_back_with_tool_results_in_every_api():
    thought = {"type": "thinking", "thinking": ""}, {"thinking": "hm"}, {"signature": "signed"}
    uses = [
        ({"type": "tool_use", "id": id, "name": "look", "input": {}}, {"partial_json": '{"a": 1}'})
        for id in "xy"
    ]
    body = after_a_tool_call("messages", claude(thought, *uses, stop="tool_use"), claude(text_block("fine")))
    _, said, results = body["messages"]
    assert (said["content"][0]["signature"], said["content"][1]["input"]) == ("signed", {"a": 1})
    assert [block["tool_use_id"] for block in results["content"]] == ["x", "y"]

    items = [{"type": "reasoning", "encrypted_content": "sealed"}]
    items.append({"type": "function_call", "call_id": "x", "name": "look", "arguments": "{}"})
    body = after_a_tool_call("responses", Raw(response(*items)), Raw(response(output_text("fine"))))
    assert body["input"][1:] == [*items, {"type": "function_call_output", "call_id": "x", "output": "seen"}]

    call = {"function": {"name": "look", "arguments": ""}, "extra_content": {"google": "signed"}}
    message = {"content": None, "reasoning_content": "hm", "tool_calls": [call, call]}
    _, said, *results = after_a_tool_call("chat", Raw({"choices": [{"message": message}]}), "fine")[
        "messages"
    ]
    assert (said["reasoning_content"], said["tool_calls"][0]["extra_content"]) == ("hm", {"google": "signed"})
    assert len({result["tool_call_id"] for result in results}) == 2


@pytest.mark.parametrize(
    ("address", "path"),
    [
        ("/openai/deployments/d?api-version=1", "/openai/deployments/d/chat/completions?api-version=1"),
        (
            "/openai/deployments/d/chat/completions?api-version=1",
            "/openai/deployments/d/chat/completions?api-version=1",
        ),
        ("/?api-version=1", "/openai/deployments/scripted/chat/completions?api-version=1"),
        ("/openai/v1/?api-version=preview", "/openai/v1/chat/completions?api-version=preview"),
    ],
)
def test_an_azure_address_keeps_its_query(address, path):
    with ModelServer() as server:
        ask(Model("scripted", base_url=server.url.removesuffix("/v1") + address, api_key="k"))
    assert (server.calls[0].path, server.calls[0].headers["api-key"]) == (path, "k")


@pytest.mark.parametrize("served", ["deepseek-flash", "deepseek-v4-flash"])
@pytest.mark.parametrize("asked", ["deepseek-flash", "deepseek-v4-flash"])
def test_both_names_of_the_default_model_work(served, asked):
    gone = http_error(400, "Model Not Exist")
    with ModelServer(lambda call: "fine" if call.body["model"] == served else gone) as server:
        assert ask(server.model(asked), model="deepseek-flash").usd > 0


@pytest.mark.parametrize(
    "complaint",
    ["The messages, tools and response_format schemas exceed the context window.", "Invalid schema: minimum"],
)
def test_a_refused_schema_costs_no_other_its_enforcement(complaint):
    def picky(call):
        return http_error(400, complaint) if "minimum" in str(call.schema) else {"answer": 3}

    with ModelServer(picky) as server:
        model = server.model()
        if "window" in complaint:
            with pytest.raises(ModelError, match="window"):
                ask(model, schema={"type": "integer", "minimum": 1})
            assert len(server.calls) == 1
        else:
            assert ask(model, schema={"type": "integer", "minimum": 1}).value == 3
        ask(model, schema=int)
    assert server.calls[-1].schema


def test_a_refusal_that_quotes_the_request_is_not_read_as_the_servers_words():
    quoting = {"detail": [{"loc": ["body"], "msg": "bad", "input": "My credit balance is too low"}]}
    with ModelServer(Raw(quoting, 422)) as server, pytest.raises(ModelError) as caught:
        ask(server.model())
    assert not is_fatal(caught.value)


@pytest.mark.parametrize(
    "refusal",
    [
        Raw([{"error": {"message": "Quota exceeded", "details": [{"retryDelay": "37s"}]}}], 429),
        Raw({"error": {"message": "Slow down"}}, 429, {"retry-after-ms": "37000"}),
        http_error(429, "Rate limit reached. Please try again in 0m37.0s."),
        http_error(429, "Please retry after 37 seconds."),
    ],
)
def test_a_delay_is_found_wherever_the_server_states_it(refusal):
    with ModelServer(refusal) as server, pytest.raises(ModelError) as caught:
        ask(server.model(timeout=30))
    assert (caught.value.context["retry_after"], caught.value.retryable) == (37, True)


@pytest.mark.parametrize("provider", ["openai", "anthropic"])
def test_the_rate_follows_the_headers_and_a_calls_timeout_leaves_out_the_wait(provider):
    times = []

    def last_of_the_allowance(call):
        times.append(time.monotonic())
        headers = {"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "700ms"}
        if provider == "anthropic":
            reset = (datetime.now(UTC) + timedelta(seconds=0.7)).isoformat()
            headers = {
                "anthropic-ratelimit-requests-remaining": "0",
                "anthropic-ratelimit-requests-reset": reset,
            }
        return Raw({"choices": [{"message": {"content": "fine"}}]}, headers=headers)

    with ModelServer(last_of_the_allowance, lambda call: times.append(time.monotonic()) or HANG) as server:
        ask(server.model())
        with pytest.raises(ModelError) as caught:
            ask(server.model(), timeout=0.4)
    assert (caught.value.code, len(times)) == ("timeout", 2)
    assert times[1] - times[0] > 0.65


async def test_a_crowd_gets_through_a_server_that_only_refuses(monkeypatch, autojump_clock):
    monkeypatch.setattr("bt_harness.models.fetching.on_shared_loop", lambda work: work())
    admitted, refused = [], []

    async def twenty_a_minute(request):
        await trio.sleep(1)
        if sum(trio.current_time() - at < 60 for at in admitted) >= 20:
            refused.append(request)
            raise ModelError("slow down", retryable=True, context={"status": 429})
        admitted.append(trio.current_time())
        return "fine"

    model = Model(create_adapter=lambda config: twenty_a_minute, rate_limit=RateLimit(16, gap=0))
    await model.ask("hi")
    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(model.ask, "hi")
    assert admitted[-1] - admitted[0] < 1.5 * 600
    assert len(refused) < 100


def png():
    buffer = io.BytesIO()
    PIL.Image.new("RGB", (2, 2)).save(buffer, "PNG")
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["image", "any"])
@pytest.mark.parametrize("make", [lambda: PIL.Image.new("RGB", (2, 2)), png, lambda: Image(png())])
def test_an_image_in_a_prompt_is_sent_as_one(kind, make):
    spec = f'tree t(x: {kind}, more: list[{kind}]) -> a\n  action llm("Is {{x}} among {{more}}?") -> a'
    with ModelServer() as server:
        Harness(spec, model=server.model()).run({"x": make(), "more": [make(), make()]})
    assert server.calls[0].prompt == "Is [image] among [[image], [image]]?"
    assert Image(server.calls[0].messages[0]["content"][1]["image_url"]["url"]).data == png()


def test_each_api_gets_an_image_in_its_own_form():
    prompt = [{"role": "user", "content": ["What is it?", Image(png())]}]
    with ModelServer(claude(text_block("a dot")), Raw(response(output_text("a dot")))) as server:
        assert {ask(server.model(api=api), prompt).text for api in ("messages", "responses")} == {"a dot"}
    assert server.calls[0].body["messages"][0]["content"][1]["source"]["media_type"] == "image/png"
    assert server.calls[1].body["input"][0]["content"][1]["image_url"] == str(Image(png()))


@pytest.mark.parametrize(
    ("call", "value", "clue"),
    [('"Look.", system="{x}"', png(), "only in a prompt"), ('"{x}"', object(), "has no text")],
)
def test_what_cannot_be_sent_is_an_error(call, value, clue):
    with ModelServer() as server:
        harness = Harness(f"tree t(x: any) -> a\n  action llm({call}) -> a", model=server.model())
        assert clue in str(harness.run({"x": value}).error)
    assert not server.calls
