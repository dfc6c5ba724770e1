"""Adapters, and the timing of limits and retries on a mock clock."""

import asyncio
import itertools
import threading

import pytest
import trio

from bt_harness.errors import ConfigurationError, ModelError
from bt_harness.models import Completion, Model, RateLimit, blocking


@pytest.fixture
def here(monkeypatch, autojump_clock):
    """Run calls on the test's own loop, whose clock jumps."""
    monkeypatch.setattr("bt_harness.models.fetching.on_shared_loop", lambda work: work())
    return autojump_clock


async def timed(steps, **options):
    """Two models on one adapter, which takes a second, and the times at which it was called."""
    starts, script = [], []

    async def adapter(request):
        starts.append(trio.current_time())
        step = script.pop(0) if script else "ok"
        await trio.sleep(1)
        if isinstance(step, Exception):
            raise step
        return step

    def create(config):
        return adapter

    models = [Model(name, create_adapter=create, **options) for name in "ab"]
    # A first call waits for a thread, and meanwhile the clock would jump.
    for model in models:
        await model.ask("hi")
    starts.clear()
    script.extend(steps)
    return models, starts


async def ask_all(models, times):
    async with trio.open_nursery() as nursery:
        for model in models * times:
            nursery.start_soon(model.ask, "hi")


async def test_models_of_one_provider_share_its_concurrency(here):
    models, starts = await timed([], rate_limit=RateLimit(concurrency=2, gap=0), timeout=1.5)
    await ask_all(models, 3)
    assert [round(start - starts[0]) for start in starts] == [0, 0, 1, 1, 2, 2]


async def test_starts_are_a_jittered_gap_apart(here):
    models, starts = await timed([], rate_limit=RateLimit(concurrency=50, gap=2, jitter=0.5))
    await ask_all(models, 10)
    gaps = [later - earlier for earlier, later in itertools.pairwise(starts)]
    assert 2 <= min(gaps) < max(gaps) <= 3


async def test_a_full_queue_refuses(here):
    models, _ = await timed([], rate_limit=RateLimit(concurrency=1, gap=0, queue=1))
    await ask_all(models, 1)
    with pytest.RaisesGroup(pytest.RaisesExc(ModelError, match="already wait")):
        await ask_all(models[:1], 3)


async def test_retry_after_holds_back_every_caller(here):
    busy = ModelError("busy", retryable=True, context={"retry_after": 20})
    (first, second), starts = await timed([busy])
    async with trio.open_nursery() as nursery:
        nursery.start_soon(first.ask, "hi")
        await trio.sleep(2)
        await second.ask("hi")
    assert [round(start - starts[0]) for start in starts] == [0, 21, 21]


async def test_backoff_grows_and_ends_as_an_outage(here):
    (model, _), starts = await timed([ConnectionError("down")] * 9)
    with pytest.raises(ModelError, match="down") as caught:
        await model.ask("hi")
    waits = [later - earlier - 1 for earlier, later in itertools.pairwise(starts)]
    assert caught.value.retryable
    assert [0.25 <= wait / 2**n <= 0.5 for n, wait in enumerate(waits)] == [True] * 4


async def test_one_deadline_covers_all_tries(here):
    (model, _), starts = await timed([ConnectionError()] * 99, retries=99, timeout=10)
    with pytest.raises(ModelError):
        await model.ask("hi")
    assert len(starts) > 2
    assert trio.current_time() - starts[0] <= 10


def test_an_adapter_gets_its_config_and_may_be_sync_or_async():
    def create(config):
        async def with_asyncio(request):
            await asyncio.sleep(0)
            return Completion(request.prompt, 3, 4)

        return (
            with_asyncio if config["model"] == "async" else lambda request: config["word"] + config["api_key"]
        )

    model = Model(
        "sync", api_key="!", create_adapter=create, adapter_config={"word": "hey"}, alternatives=["async"]
    )
    plain, counted = blocking(model.ask("hi")), blocking(model.ask("hi", model="async"))
    assert (plain.text, plain.tokens, counted.text, counted.tokens) == ("hey!", None, "hi", 7)


async def test_a_blocking_adapter_stalls_no_other_call():
    together = threading.Barrier(2, timeout=60)
    await ask_all([Model(create_adapter=lambda config: lambda request: str(together.wait()))], 2)
    assert not together.broken


def test_a_faulty_adapter_is_named_as_the_cause():
    with pytest.raises(ConfigurationError, match="not NoneType"):
        blocking(Model(create_adapter=lambda config: lambda request: None).ask("hi"))
    with pytest.raises(ModelError, match="ZeroDivisionError") as caught:
        blocking(Model(create_adapter=lambda config: lambda request: 1 / 0).ask("hi"))
    assert not caught.value.retryable
