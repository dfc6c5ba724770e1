import json
import sqlite3
from contextlib import closing, suppress

import pytest
import trio

from bt_harness import BudgetError, Harness, HarnessError, InputError, Library, ModelError
from bt_harness.errors import is_fatal
from bt_harness.models import Ceiling, Completion, Model, ModelScope, blocking, report_usage
from bt_harness.runtime import Recording
from bt_harness.testing import ScriptedModel
from tests.model_server import ModelServer, Raw, Says, http_error

ASKS = 'tree t() -> a\n  symbol a: str\n  action llm("hi") -> a'
HIDES = """tree t() -> a
  symbol a: str
  try
    retry(times=2, delay=0)
      action llm("hi") -> a
    set a = "hidden"
"""


def say(model, prompt="hi", **options):
    return blocking(model.ask(prompt, **options)).value


def counting():
    return ModelServer(lambda call: str(call.number))


def test_the_agent_and_a_judge_count_once_each_and_the_run_has_only_its_own():
    ceiling, recording = Ceiling(tokens=10_000), Recording()
    with counting() as agents, counting() as judges, ModelScope(ceiling, 1) as scope:
        harness = Harness(ASKS, model=agents.model().limited(ceiling).metered(scope.usage))
        result = harness.recorded(recording).run()
        say(judges.model("judge"), "is it right?")
    assert result.usage.tokens == recording.usage.tokens == agents.tokens
    assert scope.usage.tokens == ceiling.spent.tokens == agents.tokens + judges.tokens


def test_a_model_behind_an_adapter_is_not_counted_again():
    ceiling = Ceiling(tokens=1000)
    with counting() as server, ModelScope(ceiling) as scope:
        say(Model("outer", create_adapter=lambda config: server.model().complete))
    assert scope.usage.tokens == ceiling.spent.tokens == server.tokens


def test_a_scope_caches_under_its_seed_with_the_keys_of_a_cached_view():
    with counting() as server:
        assert Harness(ASKS, model=server.model().cached(1)).run().outputs == {"a": "0"}
        judge = server.model("judge")
        for seed, answer, verdicts in [(1, "0", ["1", "2"]), (2, "3", ["4", "5"]), (1, "0", ["1", "2"])]:
            with ModelScope(seed=seed):
                assert Harness(ASKS, model=server.model()).run().outputs == {"a": answer}
                assert [say(judge), say(judge)] == verdicts


def test_a_judge_is_recorded_and_replayed_with_the_agent(tmp_path):
    file = tmp_path / "calls"
    with counting() as server:
        judge = server.model("gpt-judge")
        with ModelScope(like=server.model(record=file)):
            assert say(judge) == "0"
        for make in (lambda: judge, lambda: Model("gpt-judge")):
            with ModelScope(like=Model("scripted", replay=file)) as scope:
                assert say(make()) == "0"
                with suppress(ModelError):
                    say(make(), "new")
            assert scope.error.code == "replay_miss"
    assert len(server.calls) == 1


@pytest.mark.parametrize("trace", [False, True])
@pytest.mark.parametrize("offload", [False, True])
@pytest.mark.parametrize("leaf", ["plain", "waiting", "own_model"])
def test_what_a_leaf_spends_reaches_its_node_its_run_and_the_ceiling(leaf, offload, trace):
    library, ceiling = Library(), Ceiling(tokens=1000)
    own = ScriptedModel(when={"": Completion("ok", 3, 4)})

    @library.action
    def plain() -> None:
        report_usage(tokens=7, usd=0)

    @library.action
    async def waiting() -> None:
        await trio.sleep(0)
        report_usage(tokens=7, usd=0)

    @library.action
    def own_model() -> None:
        say(own, max_tokens=9)

    harness = Harness(f"tree t()\n  parallel\n    action {leaf}()\n    action {leaf}()", library)
    with ModelScope(ceiling) as scope:
        result = harness.prepare(trace=trace, offload=offload).finish()
        report_usage(tokens=100)
    assert (result.usage.tokens, scope.usage.tokens, ceiling.spent.tokens) == (14, 114, 114)
    assert [span.usage.tokens for span in result.trace or ()] == ([14, 7, 7] if trace else [])
    with harness.start() as run:
        while run.tick().name == "RUNNING":
            pass
    assert run.usage.tokens == 14


def test_reports_end_at_the_ceiling_and_must_be_in_its_unit():
    with ModelScope(Ceiling(tokens=10)) as outer, ModelScope():
        report_usage(tokens=10)
        with pytest.raises(BudgetError):
            report_usage(tokens=1)
    assert outer.error.code == "budget"
    with ModelScope(Ceiling(usd=1)), pytest.raises(HarnessError, match="give usd"):
        report_usage(tokens=1)
    for amount in (-1, "3", float("nan")):
        with pytest.raises(InputError):
            report_usage(tokens=amount)


@pytest.mark.parametrize(
    ("step", "code"),
    [
        (http_error(400, "Your credit balance is too low to access the Anthropic API."), "no_credit"),
        (
            Raw({"error": {"message": "You exceeded your quota", "code": "insufficient_quota"}}, 429),
            "no_credit",
        ),
        (http_error(402, "Insufficient Balance"), "no_credit"),
        (http_error(401), "unauthorized"),
        (http_error(400, "Model Not Exist"), "unknown_model"),
        (http_error(404), "unknown_model"),
        ("fine", "budget"),
    ],
)
def test_a_spec_cannot_hide_a_fatal_error(step, code):
    with ModelServer(step) as server, ModelScope(Ceiling(0 if code == "budget" else None)) as scope:
        error = Harness(HIDES, model=server.model()).run().error
    assert error.code == scope.error.code == code
    assert is_fatal(error)
    assert len(server.calls) <= 1


@pytest.mark.parametrize("step", [http_error(400, "too long"), http_error(403, "flagged"), http_error(503)])
def test_other_errors_are_the_specs_to_handle(step):
    with ModelServer(step) as server, ModelScope() as scope:
        assert Harness(HIDES, model=server.model(retries=0)).run().outputs == {"a": "hidden"}
    assert (scope.error, scope.outage is not None) == (None, step.status == 503)


@pytest.mark.parametrize("temperature", [0, None])
@pytest.mark.parametrize("bad", ["", Says("4", "length"), "no number"])
def test_unusable_replies_are_asked_again_and_a_recording_stays_faithful(tmp_path, bad, temperature):
    file, options = tmp_path / "recording", {"schema": int, "temperature": temperature}
    with ModelServer(bad) as server:
        for model in (server.model().cached(path=tmp_path / "cache"), server.model(record=file)):
            with pytest.raises(ModelError) as live:
                say(model, **options)
        with closing(sqlite3.connect(tmp_path / "cache")) as cache, suppress(sqlite3.OperationalError):
            assert cache.execute("SELECT * FROM calls").fetchall() == []
        with pytest.raises(ModelError) as replayed:
            say(Model("scripted", replay=file), **options)
        assert replayed.value.code == live.value.code
        server.script = ["7"]
        with ModelScope() as recorded:
            assert say(server.model(record=file), **options) == 7
    with ModelScope() as again:
        assert say(Model("scripted", replay=file), **options) == 7
    assert again.usage.tokens == recorded.usage.tokens


@pytest.mark.parametrize("step", [Says("Well", "content_filter"), http_error(400, "too long")])
def test_a_refusal_that_a_spec_handled_is_replayed(tmp_path, step):
    with ModelServer(step) as server:
        live = Harness(HIDES, model=server.model(record=tmp_path / "calls")).run()
        replayed = Harness(HIDES, model=Model("scripted", replay=tmp_path / "calls")).run()
        assert live.outputs == replayed.outputs == {"a": "hidden"}
        server.script = ["fine"]
        Harness(HIDES, model=server.model(record=tmp_path / "calls")).run()
    assert Harness(HIDES, model=Model("scripted", replay=tmp_path / "calls")).run().outputs == {"a": "fine"}


def test_an_unusable_reply_that_is_in_a_cache_already_is_replaced(tmp_path):
    with pytest.raises(ModelError):
        say(ScriptedModel("", record=tmp_path / "calls"))
    model = ScriptedModel("back")
    assert [say(model.cached(path=tmp_path / "calls")) for _ in range(2)] == ["back", "back"]


def test_an_identity_names_what_changed_and_holds_no_key():
    def adapted(text, **config):
        return Model("m", create_adapter=lambda _: lambda request: text, adapter_config=config)

    def served(url, name="m", key="secret"):
        return Model(name, base_url=url, api_key=key)

    stored = json.dumps(served("http://me:secret@localhost:1/secret").identity)
    old = json.loads(stored)
    assert "secret" not in stored
    assert served("http://localhost:1/secret/", key="other").changes_since(old) == []
    assert served("http://localhost:2/secret").changes_since(old) == [
        "the server of m was http://localhost:1, and is now http://localhost:2"
    ]
    assert served("http://localhost:1/secret", "n").changes_since(old) == ["the model was m, and is now n"]
    old = adapted("a", size=1, api_key="x").identity
    assert adapted("a", size=1, api_key="y").changes_since(old) == []
    assert adapted("b", size=1).changes_since(old) == ["the adapter's code of m has changed"]
    assert adapted("a", size=2).changes_since(old) == ["the adapter's config of m has changed"]

    def through(inner):
        return Model("m", create_adapter=lambda _: inner.complete)

    assert through(served("http://localhost:1")).changes_since(through(served("http://localhost:2")).identity)
