import threading

import pytest
import trio

from bt_harness.errors import BudgetError, ConfigurationError, ModelError
from bt_harness.models import Ceiling, Model, Price, blocking
from bt_harness.runtime.usage import Usage
from tests.model_server import DROP, ModelServer, Says, http_error


async def ask_many(models, count, **options):
    replies = []

    async def ask(model):
        try:
            replies.append(await model.ask("hi", **options))
        except BudgetError:
            replies.append(None)

    async with trio.open_nursery() as nursery:
        for number in range(count):
            nursery.start_soon(ask, models[number % len(models)])
    return replies


@pytest.mark.parametrize("limit", [{"tokens": 1500}, {"usd": 0.0015}])
async def test_concurrent_models_use_up_a_shared_ceiling_and_never_pass_it(limit):
    ceiling = Ceiling(**limit)
    with ModelServer("x" * 396) as server:
        models = [server.model(name, price=Price(1, 1)).limited(ceiling) for name in "ab"]
        replies = await ask_many(models, 30, max_tokens=100)
    assert replies.count(None) == 30 - len(server.calls) == 17
    assert ceiling.spent.tokens == server.tokens == 1300
    assert ceiling.spent.usd == pytest.approx(0.0013)


async def test_calls_that_fit_run_side_by_side():
    together = threading.Barrier(3, timeout=60)
    with ModelServer(lambda call: str(together.wait())) as server:
        replies = await ask_many([server.model().limited(Ceiling(tokens=1000))], 3, max_tokens=10)
    assert sorted(reply.text for reply in replies) == ["0", "1", "2"]


def test_a_call_with_no_token_limit_gets_one_that_fits():
    ceiling, usage = Ceiling(tokens=1000), Usage()
    with ModelServer("short", "long " * 1000) as server:
        model = server.model().limited(ceiling).metered(usage)
        assert blocking(model.ask("hi")).text == "short"
        with pytest.raises(BudgetError):
            blocking(model.cached().ask("hi", temperature=0))
        assert usage.tokens == ceiling.spent.tokens == server.tokens < 1000
        assert len(blocking(server.model().cached().ask("hi", temperature=0)).text) == 4999


def test_unknown_cost_is_charged_at_the_reservation_and_a_refusal_is_free():
    ceiling = Ceiling(tokens=10_000)
    with ModelServer(http_error(503), Says("ok", usage=None), DROP) as server:
        model = server.model(retries=0).limited(ceiling)
        with pytest.raises(ModelError):
            blocking(model.ask("hi", max_tokens=500))
        assert ceiling.spent.tokens == 0
        blocking(model.ask("hi", max_tokens=500))
        reserved = ceiling.spent.tokens
        with pytest.raises(ModelError):
            blocking(model.ask("hi", max_tokens=500))
    assert 500 < reserved < 700
    assert ceiling.spent.tokens == 2 * reserved


def test_a_filtered_reply_and_an_adapters_timeout_are_not_free():
    def too_slow(request):
        raise TimeoutError

    usage = Usage()
    with ModelServer(Says("Well", finish="content_filter")) as server:
        for model in (server.model().metered(usage), Model(create_adapter=lambda _: too_slow, retries=0)):
            ceiling = Ceiling(tokens=1000)
            with pytest.raises(ModelError):
                blocking(model.limited(ceiling).ask("hi", max_tokens=500))
            assert ceiling.spent.tokens > 500
    assert (usage.tokens, usage.calls) == (None, 1)


def test_a_hidden_prompt_is_reserved_for_once_it_has_shown():
    ceiling = Ceiling(tokens=2500)
    with ModelServer(Says("ok", usage={"prompt_tokens": 1000, "completion_tokens": 1})) as server:
        model = server.model().limited(ceiling)
        blocking(ask_many([model], 1, max_tokens=5))
        blocking(ask_many([model], 5, max_tokens=5))
    assert ceiling.spent.tokens == 2002


def test_ceilings_stack():
    outer, inner = Ceiling(tokens=300), Ceiling(tokens=10_000)
    with ModelServer() as server:
        model = server.model().limited(outer).limited(inner).limited(outer)
        blocking(model.ask("hi", max_tokens=10))
        with pytest.raises(BudgetError, match="budget of 300"):
            blocking(model.ask("hi", max_tokens=1000))
    assert outer.spent.tokens == inner.spent.tokens == server.tokens


def test_dollars_need_a_price_for_every_allowed_model():
    with ModelServer() as server, pytest.raises(ConfigurationError, match="price of 'other'"):
        server.model(price=Price(1, 1), alternatives=["other"]).limited(Ceiling(usd=1))


def test_a_hit_is_free_yet_reports_what_it_would_have_cost():
    usage, ceiling = Usage(), Ceiling(tokens=0)
    with ModelServer() as server:
        model = server.model(price=Price(3, 7))
        paid = blocking(model.cached().ask("hi"))
        free = blocking(model.limited(ceiling).cached().metered(usage).ask("hi"))
    assert (paid.cached, free.cached, ceiling.spent.calls) == (False, True, 0)
    assert usage.to_json() == {"tokens": paid.tokens, "usd": paid.usd, "calls": 1}
