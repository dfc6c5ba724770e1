"""Where names lead and where keys go. Only loopback is ever contacted."""

import pickle
import traceback

import pytest

from bt_harness.errors import ConfigurationError, ModelError
from bt_harness.models import PROVIDERS, Model, blocking
from bt_harness.models.limiter import UNLIMITED
from bt_harness.models.providers import locate
from tests.model_server import ModelServer, http_error

KEYS = [variable for provider in PROVIDERS.values() for variable in provider.key_variables]


@pytest.fixture(autouse=True)
def no_keys(monkeypatch):
    for variable in [*KEYS, "OPENAI_BASE_URL", "AWS_REGION", "AWS_DEFAULT_REGION"]:
        monkeypatch.delenv(variable, raising=False)


@pytest.fixture
def every_key(no_keys, monkeypatch):
    for variable in KEYS:
        monkeypatch.setenv(variable, f"secret-{variable}")
    monkeypatch.setenv("AWS_REGION", "eu-west-1")


@pytest.mark.parametrize(
    ("name", "variable", "host"),
    [
        ("deepseek-v4-flash", "DEEPSEEK_API_KEY", "api.deepseek.com"),
        ("gpt-4o", "OPENAI_API_KEY", "api.openai.com"),
        ("o4-mini", "OPENAI_API_KEY", "api.openai.com"),
        ("anthropic/claude-haiku-4-5", "ANTHROPIC_API_KEY", "api.anthropic.com"),
        ("gemini-3.5-flash", "GOOGLE_API_KEY", "generativelanguage.googleapis.com"),
        (
            "bedrock/openai.gpt-oss-20b-1:0",
            "AWS_BEARER_TOKEN_BEDROCK",
            "bedrock-runtime.eu-west-1.amazonaws.com",
        ),
        ("openrouter/openai/gpt-4o", "OPENROUTER_API_KEY", "openrouter.ai"),
    ],
)
def test_each_provider_gets_its_own_key_and_no_other(every_key, monkeypatch, name, variable, host):
    endpoint = locate(name)
    assert (endpoint.host, endpoint.key) == (host, f"secret-{variable}")
    monkeypatch.delenv(variable)
    monkeypatch.delenv("GEMINI_API_KEY")
    assert not Model.usable(name)
    with pytest.raises(ConfigurationError, match=variable):
        Model(name)


def test_usable_means_a_key_an_address_or_an_adapter(monkeypatch):
    assert not Model.usable()
    assert not Model.usable("smollm2")
    assert Model.usable(api_key="k")
    assert Model.usable(base_url="http://127.0.0.1:1/v1")
    assert Model.usable(create_adapter=lambda config: str)
    monkeypatch.setenv("OPENAI_BASE_URL", "http://127.0.0.1:1/v1")
    assert Model.usable()
    assert not Model.usable("anthropic/claude-haiku-4-5")


def test_a_providers_key_never_goes_to_another_server(every_key, monkeypatch):
    monkeypatch.setenv("OPENAI_ORG_ID", "secret-org")
    monkeypatch.setenv("OPENAI_CUSTOM_HEADERS", "X-Token: secret-header\nauthorization: Bearer secret")
    with ModelServer() as server:
        blocking(server.model("deepseek/deepseek-v4-flash").ask("hi"))
        blocking(server.model("deepseek-v4-flash").ask("hi"))
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert locate("deepseek-v4-flash").host == "api.deepseek.com"
    assert "secret" not in str(server.calls[0].headers)
    assert "DEEPSEEK" not in str(server.calls[1].headers)


def test_the_openai_key_goes_with_its_address_and_never_to_deepseek(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "secret")
    assert not Model.usable(base_url="https://api.deepseek.com/v1")
    with ModelServer() as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        blocking(Model("openai/gpt-4o").ask("hi", max_tokens=5))
    assert server.calls[0].headers["authorization"] == "Bearer secret"
    assert server.calls[0].body["max_tokens"] == 5


def test_a_given_key_is_not_lent_to_an_alternative_elsewhere():
    assert Model.usable("gpt-4o", api_key="k", alternatives=["gpt-4o-mini"])
    with pytest.raises(ConfigurationError, match="DEEPSEEK_API_KEY"):
        Model("gpt-4o", api_key="k", alternatives=["deepseek-v4-flash"])


def test_a_key_is_in_no_error_repr_or_file(tmp_path):
    key = "sk-" + "very-secret"
    with ModelServer("ok", http_error(401, f"Incorrect key: {key}")) as server:
        model = server.model(api_key=key).cached(path=tmp_path / "calls")
        blocking(model.ask("one"))
        with pytest.raises(ModelError, match="Incorrect key") as caught:
            blocking(model.ask("two"))
    shown = [*traceback.format_exception(caught.value), caught.value.to_json(), vars(model), model]
    assert key not in repr(shown)
    assert caught.value.__context__ is None
    assert key.encode() not in (tmp_path / "calls").read_bytes()


@pytest.mark.parametrize(
    "options",
    [
        {"api_key": "sk-very\nsecret"},
        {"base_url": "localhost:11434/secret"},
        {"base_url": "http://host:secret/v1"},
        {"api_key": "k", "timeout": 0},
        {"api_key": "k", "alternatives": "gpt-4o"},
        {"replay": "no-such-file"},
    ],
)
def test_bad_settings_are_refused_when_the_model_is_made(options):
    with pytest.raises(ConfigurationError) as caught:
        Model("gpt-4o", **options)
    assert "secret" not in str(caught.value)


def test_no_provider_is_held_to_a_fixed_rate_and_local_servers_have_no_limit(every_key):
    assert {locate(name).rate_limit.gap for name in ("openai/m", "anthropic/m", "google/m")} == {0}
    assert locate("ollama/m").rate_limit == locate("m", base_url="http://localhost:1").rate_limit == UNLIMITED


def test_a_used_model_can_travel_to_a_worker():
    with ModelServer("a", "b") as server:
        model = server.model().cached(3)
        assert blocking(model.ask("hi")).text == "a"
        assert blocking(pickle.loads(pickle.dumps(model)).ask("hi")).text == "a"
