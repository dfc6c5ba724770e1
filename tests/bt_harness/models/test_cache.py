import sqlite3
from contextlib import closing

import pytest
import trio

from bt_harness.errors import ConfigurationError, ModelError
from bt_harness.models import Model, blocking
from bt_harness.runtime.usage import Usage
from tests.model_server import ModelServer, http_error


@pytest.fixture
def server():
    with ModelServer(lambda call: str(call.number)) as server:
        yield server


def run(model, /, times=1, prompt="hi", **options):
    """As the runtime does it: one view for each node, all adding to the run's usage."""
    usage = Usage()
    return [blocking(model.metered(Usage(usage)).ask(prompt, **options)).text for _ in range(times)]


@pytest.mark.parametrize("temperature", [None, 0.7])
def test_samples_differ_within_a_run_and_between_seeds_and_repeat_otherwise(server, temperature):
    model = server.model().cached(1)
    assert run(model, 2, temperature=temperature) == ["0", "1"]
    assert run(model, 3, temperature=temperature) == ["0", "1", "2"]
    assert run(server.model().cached(1), temperature=temperature) == ["0"]
    assert run(server.model().cached(2), temperature=temperature) == ["3"]
    assert run(server.model(), temperature=temperature) == ["4"]


def test_a_leafs_own_meters_do_not_start_a_new_run(server):
    assert [text for _ in range(2) for text in run(server.model().cached().metered(Usage()))] == ["0", "0"]
    leaf = server.model().cached().metered(Usage())
    assert run(leaf) + run(leaf) == ["0", "1"]


async def test_at_temperature_zero_equal_requests_are_paid_once_even_side_by_side(server):
    async with trio.open_nursery() as nursery:
        for seed in range(5):
            nursery.start_soon(lambda seed=seed: server.model().cached(seed).ask("hi", temperature=0))
    assert len(server.calls) == 1


def test_every_part_of_a_request_is_in_its_key(server):
    model = server.model(alternatives=["other"]).cached()
    changes = [{}, {"prompt": "ho"}, {"system": "s"}, {"schema": int}, {"max_tokens": 9}, {"model": "other"}]
    for options in 2 * [*changes, {"temperature": 1}]:
        run(model, **options)
    assert len(server.calls) == 7
    with ModelServer("elsewhere") as other:
        assert run(other.model().cached()) == ["elsewhere"]


def test_an_outage_is_not_cached():
    with ModelServer(http_error(503), "back") as server:
        model = server.model(retries=0).cached()
        with pytest.raises(ModelError):
            run(model)
        assert run(model) == ["back"]


def test_two_adapters_of_one_name_share_nothing():
    first, second = (Model(create_adapter=lambda _, text=text: lambda _: text).cached() for text in "ab")
    assert run(first) + run(second) == ["a", "b"]


def test_a_recording_replays_with_no_server_and_a_miss_is_an_error(server, tmp_path):
    file = tmp_path / "calls.sqlite"
    usage, pieces = Usage(), []
    assert run(server.model("small", alternatives=["large"], record=file), 2, model="large") == ["0", "1"]
    replay = Model("small", alternatives=["large"], replay=file)
    assert run(replay, 2, model="large") == ["0", "1"]
    blocking(replay.metered(usage).ask("hi", model="large", on_text=pieces.append))
    assert (usage.tokens, pieces) == (server.tokens // 2, ["0"])
    with pytest.raises(ModelError, match="no reply to 'new'") as caught:
        run(replay, prompt="new")
    assert (caught.value.code, len(server.calls)) == ("replay_miss", 2)


def test_format_one_still_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old")) as database:
        database.executescript("""
            CREATE TABLE calls (key TEXT PRIMARY KEY, text, input_tokens, output_tokens, cut_off);
            INSERT INTO calls
            VALUES ('874457245edc642972df2fb5b8a590d7f1b4a322caf56b0889635b630e7eb152', 'kept', 3, 4, 0);
            PRAGMA user_version = 1;
        """)
    reply = blocking(Model("m", replay=tmp_path / "old").ask("hi", temperature=1, max_tokens=9))
    assert (reply.text, reply.tokens) == ("kept", 7)


@pytest.mark.parametrize("script", ["PRAGMA user_version = 2", "CREATE TABLE mine (x)", None])
def test_a_file_that_is_not_ours_is_refused_and_left_alone(server, tmp_path, script):
    file = tmp_path / "file"
    if script:
        with closing(sqlite3.connect(file)) as database:
            database.executescript(script)
    else:
        file.write_text("notes " * 100)
    before = file.read_bytes()
    with pytest.raises(ConfigurationError, match="model calls"):
        run(server.model().cached(path=file))
    assert (file.read_bytes(), server.calls) == (before, [])


def test_a_cached_model_can_be_the_adapter_of_one_that_counts_every_token(server):
    usages = [Usage(), Usage()]
    for usage in usages:
        outer = Model("outer", create_adapter=lambda config: server.model().cached().complete)
        assert blocking(outer.metered(usage).ask("hi", schema=int)).value == 0
    assert [usage.tokens for usage in usages] == [server.tokens] * 2
    assert len(server.calls) == 1
