"""What is sent, and what is made of servers that misbehave."""

import asyncio
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from email.utils import formatdate

import pytest
import trio

from bt_harness.errors import ConfigurationError, InputError, ModelError
from bt_harness.models import Model, Price, blocking
from bt_harness.runtime.usage import Usage
from tests.model_server import DROP, HANG, ModelServer, Raw, Says, http_error

LABEL = {"enum": ["billing", "bug"]}


def failure_of(model, **options):
    with pytest.raises(ModelError) as caught:
        blocking(model.ask("hi", **options))
    return caught.value


def test_making_a_model_imports_nothing_heavy():
    code = (
        "import sys; from bt_harness.models import Model; Model('openai/gpt-4o', api_key='k');"
        "print({'openai', 'trio', 'pydantic', 'genai_prices', 'jsonschema', 'sqlite3'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_a_reply_has_text_tokens_and_dollars_and_every_meter_gets_them():
    says = Says("Paris", usage={"prompt_tokens": 1000, "completion_tokens": 100})
    outer, inner = Usage(), Usage()
    with ModelServer(says) as server:
        model = server.model(price=Price(2, 10)).metered(outer).metered(inner)
        reply = blocking(model.ask("Capital?", system="Be brief.", temperature=0, max_tokens=200))
    assert (reply.text, reply.value, reply.tokens, reply.usd) == ("Paris", "Paris", 1100, 0.003)
    assert outer.to_json() == inner.to_json() == {"tokens": 1100, "usd": 0.003, "calls": 1}
    assert server.calls[0].body == {
        "model": "scripted",
        "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Capital?"}],
        "temperature": 0,
        "max_tokens": 200,
    }


def test_listed_prices_count_the_cached_part_of_the_input():
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 800}}
    with ModelServer(Says("x", usage=usage)) as server:
        reply = blocking(server.model("gpt-4o-2024-08-06").ask("hi"))
        assert reply.usd == pytest.approx((200 * 2.5 + 800 * 1.25 + 100 * 10) / 1e6)
        assert blocking(server.model("unlisted").ask("hi")).usd is None
        assert blocking(server.model("ollama/unlisted").ask("hi")).usd == 0


def test_one_model_serves_threads_trio_and_asyncio():
    with ModelServer(lambda call: call.prompt.upper()) as server, ThreadPoolExecutor() as pool:
        model = server.model()
        replies = [
            pool.submit(trio.run, model.ask, "a"),
            pool.submit(asyncio.run, model.ask("b")),
            pool.submit(blocking, model.ask("c")),
        ]
        assert [reply.result().text for reply in replies] == ["A", "B", "C"]


@pytest.mark.parametrize(
    ("name", "token_field", "temperature", "structure"),
    [
        ("server/m", "max_tokens", 2, "json_schema"),
        ("deepseek/m", "max_tokens", 2, "json_object"),
        ("anthropic/m", "max_tokens", 1, None),
        ("google/m", "max_tokens", 2, "json_schema"),
        ("bedrock/m", "max_completion_tokens", 2, "json_schema"),
    ],
)
def test_each_provider_gets_what_it_accepts(name, token_field, temperature, structure):
    with ModelServer({"answer": "bug"}) as server:
        reply = blocking(server.model(name).ask("hi", schema=LABEL, temperature=7, max_tokens=50))
    body = server.calls[0].body
    assert (reply.value, body["model"], body[token_field], body["temperature"]) == (
        "bug",
        "m",
        50,
        temperature,
    )
    assert body.get("response_format", {}).get("type") == structure
    assert "JSON" in server.calls[0].text
    assert "billing" in server.calls[0].text


def test_strict_mode_is_asked_only_of_schemas_that_it_takes():
    with ModelServer({"answer": "bug"}, {"a": 1}) as server:
        blocking(server.model().ask("hi", schema=LABEL))
        blocking(server.model().ask("hi", schema={"type": "object"}))
    assert [call.body["response_format"]["json_schema"]["strict"] for call in server.calls] == [True, False]


def test_what_a_server_rejects_is_dropped_once_and_for_all():
    def picky(call):
        if "response_format" in call.body:
            return http_error(400, "This response_format type is unavailable")
        if "max_tokens" in call.body:
            return http_error(400, "'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        if "temperature" in call.body:
            return http_error(400, "'temperature' does not support 0 with this model")
        return '{"answer": "bug"}'

    with ModelServer(picky) as server:
        model = server.model()
        for calls in (5, 6):
            assert blocking(model.ask("hi", schema=LABEL, temperature=0, max_tokens=9)).value == "bug"
            assert len(server.calls) == calls
    assert server.calls[-1].body["max_completion_tokens"] == 9


@pytest.mark.parametrize(
    "usage", [None, {}, {"prompt_tokens": 0, "completion_tokens": 0}, {"prompt_tokens": "9"}]
)
def test_missing_usage_is_unknown(usage):
    total = Usage()
    with ModelServer(Says("ok", usage=usage)) as server:
        reply = blocking(server.model(price=Price(1, 1)).metered(total).ask("hi"))
    assert (reply.tokens, reply.usd, total.tokens, total.calls) == (None, None, None, 1)


def test_thinking_that_only_the_total_shows_is_counted():
    with ModelServer(
        Says("ok", usage={"prompt_tokens": 5, "completion_tokens": 1, "total_tokens": 90})
    ) as server:
        assert blocking(server.model().ask("hi")).tokens == 90


@pytest.mark.parametrize(
    ("step", "shown"),
    [
        (Raw({"choices": None, "error": {"message": "upstream is busy"}}), "upstream is busy"),
        (Raw({"choices": [], "message": "no capacity"}), "no capacity"),
        (Raw({"choices": [{"message": {}, "finish_reason": "error", "error": {"message": "died"}}]}), "died"),
        (Raw("<html>Sign in to the proxy</html>"), "Sign in to the proxy"),
        (Raw("null"), "null"),
        (Raw('{"choi', headers={"Content-Length": 99}), "connection"),
        (Raw([{"error": {"message": "overloaded"}}], 503), "503: overloaded"),
        (DROP, "connection"),
    ],
)
def test_an_outage_shows_the_servers_own_words(step, shown):
    with ModelServer(step) as server:
        error = failure_of(server.model(retries=0))
    assert shown in str(error)
    assert error.retryable
    assert len(server.calls) == 1


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (http_error(401), "unauthorized"),
        (Raw([{"error": {"code": 400, "message": "Please pass a valid API key"}}], 400), "unauthorized"),
        (http_error(404), "unknown_model"),
        (http_error(400), "bad_request"),
        (Raw({"error": {"message": "no credit", "code": 402}}), "no_credit"),
        (Raw("", 307, {"Location": "/elsewhere"}), "bad_request"),
        (Says("The answer is bug", finish="length"), "cut_off"),
        (Says("Well", finish="content_filter"), "refused"),
        (Says(None), "bad_answer"),
        ("<think>never done", "bad_answer"),
    ],
)
def test_what_waiting_cannot_cure_stops_at_once(step, code):
    with ModelServer(step) as server:
        error = failure_of(server.model())
    assert (error.code, error.retryable, len(server.calls)) == (code, False, 1)


def test_a_cut_off_reply_is_no_answer_even_if_it_parses_and_is_still_paid_for():
    total = Usage()
    with ModelServer(Says('{"answer": "bug"}', finish="length")) as server:
        assert failure_of(server.model().metered(total), schema=LABEL).code == "cut_off"
    assert total.tokens == server.tokens


def test_the_only_retries_are_ours():
    with ModelServer(http_error(500), "ok", http_error(429)) as server:
        assert blocking(server.model(retries=1).ask("hi")).text == "ok"
        assert failure_of(server.model(retries=1)).retryable
    assert len(server.calls) == 4


@pytest.mark.parametrize("as_date", [False, True])
def test_a_retry_after_beyond_the_deadline_is_not_waited_for(as_date):
    retry_after = formatdate(time.time() + 3600, usegmt=True) if as_date else 3600
    with ModelServer(http_error(429, retry_after=retry_after)) as server:
        error = failure_of(server.model())
    assert error.context["retry_after"] == pytest.approx(3600, abs=100)
    assert len(server.calls) == 1


def test_a_server_that_never_answers_meets_the_deadline():
    with ModelServer(HANG) as server:
        error = failure_of(server.model(timeout=0.3))
    assert error.retryable
    assert "0.3 s" in str(error)


async def test_cancelling_closes_the_request():
    with ModelServer(HANG) as server:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(server.model().ask, "hi")
            await trio.to_thread.run_sync(server.hanging.wait, 60)
            nursery.cancel_scope.cancel()
        assert await trio.to_thread.run_sync(server.hung_up.wait, 60)


def test_streaming_gives_pieces_and_usage():
    pieces = []
    with ModelServer("one\u2028two three") as server:
        reply = blocking(server.model().ask("hi", on_text=pieces.append))
    assert pieces == ["one\u2028", "two ", "thre", "e"]
    assert (reply.text, reply.tokens) == ("one\u2028two three", server.tokens)


def test_a_broken_stream_is_an_outage_and_is_not_shown_twice():
    pieces = []
    with ModelServer(Says("half", finish=None)) as server:
        assert failure_of(server.model(), on_text=pieces.append).retryable
    assert pieces == ["half"]


def test_half_a_surrogate_pair_breaks_nothing():
    with ModelServer("a\ud83d") as server:
        assert blocking(server.model().cached().ask("b\udc00")).text == "a?"


@pytest.mark.parametrize("prompt", [[], ["hi"], [{"role": "tool", "content": "x"}], [{"role": "user"}]])
def test_bad_messages_are_refused_before_sending(prompt):
    with ModelServer() as server, pytest.raises(InputError, match="message"):
        blocking(server.model().ask(prompt))
    assert not server.calls


def test_only_allowed_models_can_be_named():
    with ModelServer(lambda call: call.body["model"]) as server:
        model = server.model(
            "small", alternatives=["large", Model("far", create_adapter=lambda _: lambda _: "!")]
        )
        assert model.names == ("small", "large", "far")
        assert [blocking(model.ask("hi", model=name)).text for name in model.names] == ["small", "large", "!"]
        with pytest.raises(ConfigurationError, match="'small' or 'large'"):
            blocking(model.ask("hi", model="huge"))
