"""Models that think, and servers with small windows."""

import threading

import pytest
import trio

from bt_harness import ConfigurationError, Harness, ModelError
from bt_harness.models import Ceiling, Completion, Model, Price, blocking
from tests.model_server import ModelServer, Raw, Says, http_error


def say(model, /, prompt="hi", **options):
    return blocking(model.ask(prompt, **options)).value


@pytest.mark.parametrize("limit", [{"tokens": 12_000}, {"tokens": 10**6}, {"usd": 0.012}])
def test_a_budget_leaves_room_for_thinking(limit):
    with ModelServer(Says("42", thinking=9000)) as server:
        assert say(server.model(price=Price(1, 1)).limited(Ceiling(**limit))) == "42"
    assert len(server.calls) == 1


def test_longer_thinking_wastes_one_reply_and_no_more():
    ceiling = Ceiling(tokens=200_000)
    with ModelServer(Says("42", thinking=30_000)) as server:
        model = server.model().limited(ceiling)
        assert [say(model) for _ in range(3)] == ["42"] * 3
    assert (len(server.calls), ceiling.spent.tokens) == (4, server.tokens)


def test_a_reply_that_runs_on_gets_no_more_room_and_the_cut_off_is_named():
    with ModelServer("and so on " * 10_000, Says("42", thinking=500)) as server:
        model = server.model().limited(Ceiling(tokens=10**6))
        with pytest.raises(ModelError, match="cut off at 16,384 tokens") as caught:
            say(model)
        assert caught.value.context["text"].startswith("and so on")
        with pytest.raises(ModelError, match="still thinking"):
            say(model, max_tokens=100)
    assert len(server.calls) == 2


async def test_room_for_thinking_lets_a_council_speak_at_once():
    together = threading.Barrier(5, timeout=60)
    with ModelServer(lambda call: Says(str(together.wait()), thinking=2100)) as server:
        model = server.model().limited(Ceiling(tokens=100_000))
        async with trio.open_nursery() as nursery:
            for _ in range(5):
                nursery.start_soon(model.ask, "hi" * 1000)
    assert not together.broken


def test_a_server_that_counts_nothing_does_not_use_up_the_budget():
    ceiling = Ceiling(tokens=20_000)
    model = Model(create_adapter=lambda config: lambda request: "fine").limited(ceiling)
    assert [say(model) for _ in range(20)] == ["fine"] * 20
    assert ceiling.spent.tokens > 20 * len("hi" + "fine")


@pytest.mark.parametrize(
    "complaint",
    [
        "This model's maximum context length is 8192 tokens. However, you requested 16400 tokens.",
        "`inputs` tokens + `max_new_tokens` must be <= 8192",
        "max_tokens is too large. This model supports at most 8192 completion tokens.",
    ],
)
@pytest.mark.parametrize("words", [1, 6000])
def test_a_small_window_works_under_any_budget(complaint, words):
    def small(call):
        fits = len(call.text) // 4 + call.body.get("max_tokens", 1) < 8192
        return "fine" if fits else http_error(400, complaint)

    with ModelServer(small) as server:
        model = server.model().limited(Ceiling(tokens=10**6))
        assert [say(model, "abc " * words), say(model)] == ["fine", "fine"]
        with pytest.raises(ModelError, match="8192"):
            say(model, "abc " * 9000)
    assert model.context_window == (8192 if "context" in complaint else None)


@pytest.mark.parametrize(
    ("words", "read", "is_cut"), [(9000, 4096, True), (9000, 2903, True), (2500, 2903, False)]
)
def test_a_prompt_that_ollama_cut_is_an_error(words, read, is_cut):
    choice = {"message": {"content": "fine"}, "finish_reason": "stop"}
    usage = {"prompt_tokens": read, "completion_tokens": 1}
    with ModelServer(Raw({"choices": [choice], "usage": usage, "system_fingerprint": "fp_ollama"})) as server:
        result = Harness('tree t(x: str) -> a\n  action llm("{x}") -> a', model=server.model()).run(
            {"x": "word " * words}
        )
    assert ("OLLAMA_CONTEXT_LENGTH" in str(result.error), result.usage.tokens) == (is_cut, read + 1)


def test_a_context_window_is_given_or_listed():
    assert Model("claude-haiku-4-5", api_key="k").context_window == 200_000
    assert Model("claude-haiku-4-5", api_key="k", context_window=9).context_window == 9
    assert Model("ollama/unlisted").context_window is None


@pytest.mark.parametrize(
    ("name", "level", "sent"),
    [
        ("gpt-5.4", "high", {"reasoning_effort": "high"}),
        ("deepseek-flash", "none", {"thinking": {"type": "disabled"}}),
        ("deepseek/m", "max", {"thinking": {"type": "enabled"}, "reasoning_effort": "max"}),
        ("openrouter/m", "low", {"reasoning": {"effort": "low"}}),
    ],
)
def test_each_provider_is_told_how_much_to_think_in_its_own_way(name, level, sent):
    with ModelServer() as server:
        say(server.model(name, reasoning=level))
    assert {k: v for k, v in server.calls[0].body.items() if k not in ("model", "messages")} == sent


def test_a_leaf_overrides_the_models_reasoning_and_each_level_has_its_own_replies():
    spec = 'tree t -> a, b\n  sequence\n    action llm("hi", temperature=0) -> a\n'
    spec += '    action llm("hi", temperature=0, reasoning="none") -> b'

    def oldest(call):
        effort = call.body["reasoning_effort"]
        return http_error(400, "'reasoning_effort' does not support 'none'") if effort == "none" else effort

    with ModelServer(oldest) as server:
        harness = Harness(spec, model=server.model(reasoning="high").cached())
        assert harness.run().outputs == {"a": "high", "b": "minimal"}


def test_extra_fields_and_headers_go_to_this_server_alone():
    with ModelServer() as server, ModelServer() as other:
        extras = {"extra_body": {"top_k": 3}, "extra_headers": {"X-Team": "a"}}
        model = server.model(alternatives=[other.model("far")], **extras).cached()
        say(model, temperature=0)
        say(model, model="far")
        say(server.model(extra_body={"top_k": 4}).cached(), temperature=0)
    assert [call.body["top_k"] for call in server.calls] == [3, 4]
    assert server.calls[0].headers["x-team"] == "a"
    assert not {"top_k", "x-team"} & {*other.calls[0].body, *other.calls[0].headers}


@pytest.mark.parametrize(
    "options",
    [
        {"reasoning": "lots"},
        {"api": "soap"},
        {"extra_body": {"max_tokens": 10**6}},
        {"extra_body": "{}"},
        {"extra_headers": {"a": "b\r\nc: d"}},
        {"context_window": 0},
    ],
)
def test_bad_options_are_refused(options):
    with pytest.raises(ConfigurationError, match=next(iter(options))):
        Model(create_adapter=lambda config: lambda request: Completion(""), **options)
