"""Which address a model's name leads to, and which key may go there."""

from __future__ import annotations

import ipaddress
import os
import re
from dataclasses import dataclass, field, replace
from typing import Literal
from urllib.parse import quote, urlsplit

from bt_harness.errors import ConfigurationError
from bt_harness.models.limiter import HOSTED, UNLIMITED, RateLimit

Structure = Literal["json_schema", "json_object", "text"]
ApiName = Literal["chat", "responses", "messages"]

OTHER_NAMES = {"deepseek-v4-flash": "deepseek-flash", "deepseek-flash": "deepseek-v4-flash"}
"""A model that its provider is renaming. Either name stands for the other."""


@dataclass(frozen=True, slots=True)
class Provider:
    """A provider's address, and what its chat completions accept.

    `families` matches the model names that need no `provider/`. `priced_as` is its id in genai-prices.
    """

    name: str
    address: str = ""
    key_variables: tuple[str, ...] = ()
    families: str = ""
    priced_as: str = ""
    token_field: str = "max_tokens"
    max_temperature: float = 2
    structure: Structure = "json_schema"


PROVIDERS = {
    provider.name: provider
    for provider in [
        Provider(
            "openai",
            "https://api.openai.com/v1",
            ("OPENAI_API_KEY",),
            r"gpt-(?!oss)|chatgpt-|o\d\b",
            "openai",
            token_field="max_completion_tokens",
        ),
        Provider(
            "deepseek",
            "https://api.deepseek.com",
            ("DEEPSEEK_API_KEY",),
            "deepseek-",
            "deepseek",
            structure="json_object",
        ),
        Provider(
            "anthropic",
            "https://api.anthropic.com/v1",
            ("ANTHROPIC_API_KEY",),
            "claude-",
            "anthropic",
            max_temperature=1,
            structure="text",
        ),
        Provider(
            "google",
            "https://generativelanguage.googleapis.com/v1beta/openai",
            ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
            "gemini-",
            "google",
        ),
        Provider(
            "bedrock",
            "https://bedrock-runtime.{region}.amazonaws.com/openai/v1",
            ("AWS_BEARER_TOKEN_BEDROCK",),
            priced_as="aws",
            token_field="max_completion_tokens",
        ),
        Provider("openrouter", "https://openrouter.ai/api/v1", ("OPENROUTER_API_KEY",), "", "openrouter"),
        Provider("ollama", "http://127.0.0.1:11434/v1"),
        Provider("server"),
    ]
}
OPENAI, SERVER = PROVIDERS["openai"], PROVIDERS["server"]
ANTHROPIC, DEEPSEEK = PROVIDERS["anthropic"], PROVIDERS["deepseek"]


@dataclass(frozen=True, slots=True)
class Endpoint:
    provider: Provider
    model: str
    address: str = field(repr=False)
    key: str | None = field(repr=False)
    api: ApiName | None = None
    """None is chat completions, unless the server points to another."""

    def url(self, path: str) -> str:
        """Where an API is served. The address may have a query, or be the whole URL of a request."""
        parts = urlsplit(self.address)
        base = re.sub(r"/(chat/completions|responses|messages)$", "", parts.path.rstrip("/"))
        if self.is_azure and (azure := re.fullmatch(r"(/openai)?(/deployments/[^/]+)?", base)):
            if "api-version=" not in parts.query:
                base = "/openai/v1"
            elif path == "responses":
                base = "/openai"
            else:
                base = "/openai" + (azure[2] or f"/deployments/{quote(self.model)}")
        return parts._replace(path=f"{base}/{path}").geturl()

    @property
    def is_azure(self) -> bool:
        return "api-version=" in self.address or _is_azure_host(urlsplit(self.address).hostname or "")

    @property
    def host(self) -> str:
        """The address as messages show it: a path or user name may hold a secret."""
        return urlsplit(self.address).netloc.rpartition("@")[2]

    @property
    def is_local(self) -> bool:
        host = urlsplit(self.address).hostname or ""
        try:
            return ipaddress.ip_address(host).is_private
        except ValueError:
            return "." not in host or host.endswith((".localhost", ".local", ".internal"))

    @property
    def rate_limit(self) -> RateLimit:
        return UNLIMITED if self.is_local else HOSTED


def split_name(name: str) -> tuple[Provider, str]:
    """The provider that a name states or suggests, and the model's name there."""
    prefix, slash, rest = name.partition("/")
    if slash and prefix in PROVIDERS:
        return PROVIDERS[prefix], rest
    # `deepseek-r1:8b` and `deepseek-ai/DeepSeek-V3` are open weights on somebody's server.
    if not slash and ":" not in name:
        for provider in PROVIDERS.values():
            if provider.families and re.match(provider.families, name):
                return provider, name
    return SERVER, name


def share_a_server(name: str, other: str, base_url: str | None) -> bool:
    """Whether the address, key and headers that are given for the model `name` serve `other` too."""
    provider, model = split_name(other)
    return provider is split_name(name)[0] or bool(base_url and model == other)


def locate(
    name: str, api_key: str | None = None, base_url: str | None = None, api: ApiName | None = None
) -> Endpoint:
    """Raises `ConfigurationError`, naming the variable to set, if the model cannot be reached."""
    endpoint = _locate(name, api_key, base_url)
    named = urlsplit(endpoint.address).path.rstrip("/").rpartition("/")[2]
    if named == "responses":
        api = api or "responses"
    elif named == "messages" or endpoint.host == _host_of(ANTHROPIC.address):
        api = api or "messages"
    return replace(endpoint, api=api)


def _locate(name: str, api_key: str | None, base_url: str | None) -> Endpoint:
    provider, model = split_name(name)
    if not model.strip():
        raise ConfigurationError(f"{name!r} names no model; write provider/model")
    names_provider = model != name
    ambient = _variable("OPENAI_BASE_URL")
    address = base_url
    if not address and (provider in (OPENAI, SERVER) or not (names_provider or _own_key(provider))):
        address = ambient
    if address:
        return _at_given_address(name, address, api_key, is_ambient=address == ambient)
    if provider is SERVER:
        raise ConfigurationError(
            f"no server is known for the model {name!r}; set OPENAI_BASE_URL to its address, "
            f"or write provider/model with one of: {', '.join(p for p in PROVIDERS if p != 'server')}"
        )
    key = api_key or _own_key(provider)
    if provider.key_variables and not key:
        raise ConfigurationError(
            f"the model {name!r} needs a key; set {provider.key_variables[0]}", code="missing_key"
        )
    return Endpoint(provider, model, _own_address(provider), _checked(key))


def _at_given_address(name: str, address: str, api_key: str | None, is_ambient: bool) -> Endpoint:
    provider, model = split_name(name)
    host = _host_of(address)
    for owner in PROVIDERS.values():
        if address.startswith("https:") and owner.key_variables and host == _host_of(owner.address):
            key = api_key or _own_key(owner)
            if not key and is_ambient:
                # OPENAI_API_KEY belongs with OPENAI_BASE_URL, whoever runs that server.
                key = _own_key(OPENAI)
            if not key:
                raise ConfigurationError(
                    f"{host} needs a key; set {owner.key_variables[0]}", code="missing_key"
                )
            return Endpoint(owner, model if provider in (owner, SERVER) else name, address, _checked(key))
    if provider is OPENAI or model == name:
        # Servers that imitate OpenAI honor `max_tokens`, and some ignore its successor.
        provider = SERVER
    if address.startswith("https:") and _is_azure_host(host):
        api_key = api_key or _variable("AZURE_OPENAI_API_KEY")
    if not api_key and (provider is SERVER or is_ambient):
        api_key = _own_key(OPENAI)
    return Endpoint(provider, model, address, _checked(api_key or None))


def _is_azure_host(host: str) -> bool:
    return host.endswith((".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"))


def _host_of(address: str) -> str:
    try:
        parts = urlsplit(address)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and address.isprintable():
            return parts.hostname
    except ValueError:
        pass
    raise ConfigurationError(
        "base_url or OPENAI_BASE_URL must be an address such as http://localhost:11434/v1"
    )


def _own_address(provider: Provider) -> str:
    if "{region}" not in provider.address:
        return provider.address
    region = _variable("AWS_REGION") or _variable("AWS_DEFAULT_REGION") or ""
    if not re.fullmatch(r"[a-z0-9-]+", region):
        raise ConfigurationError("Bedrock needs a region; set AWS_REGION, for example to us-east-1")
    return provider.address.format(region=region)


def _own_key(provider: Provider) -> str | None:
    return next(filter(None, map(_variable, provider.key_variables)), None)


def _variable(name: str) -> str | None:
    return os.environ.get(name, "").strip() or None


def _checked(key: str | None) -> str | None:
    if key and not re.fullmatch(r"[!-~]+", key.strip()):
        raise ConfigurationError("the API key holds a space, a line break or a character outside ASCII")
    return key and key.strip()
