"""The adapter for a model behind HTTP. Importing it loads the HTTP client."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Hashable, Mapping
from typing import Any

import httpx2
import trio

from bt_harness.errors import ModelError
from bt_harness.models.apis.anthropic import Messages
from bt_harness.models.apis.base import Api, Json, NoCompletion, Setting, Stream, at, count, objects
from bt_harness.models.apis.chat import Chat
from bt_harness.models.apis.responses import Responses
from bt_harness.models.exchange import Completion, Request
from bt_harness.models.providers import ANTHROPIC, OPENAI, OTHER_NAMES, Endpoint
from bt_harness.models.refusals import about_length, passes_the_window, refusal_code, retry_delay

_APIS: dict[str, type[Api]] = {api.name: api for api in (Chat, Responses, Messages)}
_NEEDS_RESPONSES = re.compile(
    r"v1/responses|responses (api|endpoint)|not a chat model|operation (is unsupported|does not work)", re.I
)
_ABOUT_TOOLS = re.compile(r"tool|function", re.I)
_clients: trio.lowlevel.RunVar[httpx2.AsyncClient] = trio.lowlevel.RunVar("clients")


class _Refusal(Exception):
    def __init__(self, status: int, body: Any, headers: Mapping[str, str]) -> None:
        self.status, self.body, self.headers = status, body, headers
        self.said = json.dumps(body, ensure_ascii=False)
        # Only the complaint, and what a gateway quotes of the provider behind it.
        self.words = f"{_message(body)} {at(body, 'error', 'param')} {at(body, 'error', 'metadata', 'raw')}"


class ServerAdapter:
    """Starts from what the provider documents, and gives way where the server says that it must.

    A concession is remembered only once it has led to a reply.
    """

    def __init__(
        self, endpoint: Endpoint, headers: Mapping[str, str], on_headers: Callable[[Mapping[str, str]], None]
    ) -> None:
        self._endpoint, self._on_headers = endpoint, on_headers
        self._headers = {name.lower(): value for name, value in headers.items()}
        self._api = _APIS[endpoint.api or "chat"](endpoint)
        self._forms: dict[Hashable, int] = {}
        self._refused_tools: set[str] = set()

    async def __call__(self, request: Request) -> Completion:
        if request.tools and json.dumps(request.tools) in self._refused_tools:
            raise ModelError("the server does not take these tools", code="no_tools")
        api = self._api
        forms: dict[Hashable, int] = {}  # Which form of each setting this request has come to.
        while True:
            settings = [self._model_name(), *api.settings(request)]
            body = api.body(request)
            for setting in settings:
                key = api.name, setting.key
                form = forms.setdefault(key, self._forms.get(key, 0))
                body = _merged(body, setting.forms[form])
            try:
                completion = await self._post(api, _merged(body, request.extra_body or {}), request)
            except _Refusal as refusal:
                if other := self._other_api(api, refusal):
                    api = other
                elif refused := _refused(settings, api, forms, refusal):
                    forms[api.name, refused.key] += 1
                else:
                    failure = self._failure(refusal, request)
                    break
            else:
                self._forms |= {key: form for key, form in forms.items() if form}
                self._api = api
                return completion
        # Raised out here, so that it does not keep the server's words, which may quote the key.
        raise failure

    def _model_name(self) -> Setting:
        name = self._endpoint.model
        names = [name, OTHER_NAMES[name]] if name in OTHER_NAMES else [name]
        return Setting("model", "unknown_model", [{"model": each} for each in names])

    def _other_api(self, api: Api, refusal: _Refusal) -> Api | None:
        if self._endpoint.api or not isinstance(api, Chat) or refusal.status not in (400, 404, 405):
            return None
        if _NEEDS_RESPONSES.search(refusal.words):
            return Responses(self._endpoint)
        if self._endpoint.provider is ANTHROPIC and refusal.status != 400:
            return Messages(self._endpoint)
        return None

    async def _post(self, api: Api, body: Json, request: Request) -> Completion:
        headers = {"content-type": "application/json"} | api.headers() | self._headers
        url = self._endpoint.url(api.path)
        content = json.dumps(body).encode()
        try:
            async with _client().stream("POST", url, content=content, headers=headers) as response:
                self._on_headers(response.headers)
                if response.is_success and "event-stream" in response.headers.get("content-type", ""):
                    reply = await _streamed(response, api.stream(request.on_text or (lambda piece: None)))
                else:
                    await response.aread()
                    reply = _parsed(response.text)
            if not response.is_success:
                raise _Refusal(response.status_code, reply, response.headers)
            return api.completion(reply, request)
        except httpx2.RequestError as error:
            cause = type(error).__name__
            problem = f"the connection to {self._endpoint.host} failed ({cause}: {error})"
            billed = not cause.startswith("Connect")
        except json.JSONDecodeError as error:
            problem = f"{self._endpoint.host} sent a reply that is not JSON: {error.doc}"
            billed = True
        except NoCompletion as empty:
            status = count(empty.body, "error", "code") or count(empty.body, "code") or 0
            if 400 <= status < 600:
                raise _Refusal(status, empty.body, {}) from None
            if refusal_code(200, json.dumps(empty.body)) == "no_credit":
                raise _Refusal(402, empty.body, {}) from None
            problem = f"{self._endpoint.host} sent no completion: {_message(empty.body)}"
            billed = True
        raise ModelError(problem, code="outage", retryable=True, context={"billed": billed})

    def _failure(self, refusal: _Refusal, request: Request) -> ModelError:
        status = refusal.status
        code = refusal_code(refusal.status, refusal.said)
        message = f"{self._endpoint.host} answered {status}: {_message(refusal.body)}"
        context = {
            "status": status,
            "retry_after": retry_delay(refusal.headers, refusal.said),
            "billed": False,
        }
        context |= about_length(status, refusal.words)
        if code == "unauthorized" and status != 403:
            variables = self._endpoint.provider.key_variables or OPENAI.key_variables
            message += f" (check api_key or {variables[0]})"
        # llama.cpp refuses tools with a 500.
        may_be_tools = status in (400, 404, 422) or "--jinja" in refusal.words
        if (
            request.tools
            and may_be_tools
            and _ABOUT_TOOLS.search(refusal.words)
            and "too_long" not in context
        ):
            code = "no_tools"
            if not any(message["role"] == "tool" for message in request.messages):
                self._refused_tools.add(json.dumps(request.tools))
        return ModelError(message, code=code, retryable=code == "outage", context=context)


def _refused(
    settings: list[Setting], api: Api, forms: dict[Hashable, int], refusal: _Refusal
) -> Setting | None:
    """The setting that the server named, if it has another form."""
    if refusal.status not in (400, 404, 422) or passes_the_window(refusal.words):
        return None
    words = f"{refusal.words} {refusal_code(refusal.status, refusal.said)}"
    for setting in settings:
        if forms[api.name, setting.key] + 1 < len(setting.forms) and re.search(setting.clue, words, re.I):
            return setting
    return None


async def _streamed(response: httpx2.Response, stream: Stream) -> Json:
    errors = []
    rest = b""

    def take(line: bytes) -> None:
        if re.match(rb"data:\s*\{", line):
            event = json.loads(line.removeprefix(b"data:").decode(errors="replace"))
            if event.get("error") or event.get("type") == "error":
                errors.append(event)
            stream.take(event)

    # The client's own lines also end at U+2028, which JSON may hold.
    async for data in response.aiter_bytes():
        *lines, rest = (rest + data).split(b"\n")
        for line in lines:
            take(line)
    take(rest)
    whole = stream.whole()
    if errors or whole is None:
        raise NoCompletion(errors[0] if errors else "the stream ended before the reply did")
    return whole


def _client() -> httpx2.AsyncClient:
    """One connection pool for all models. It follows no redirect, and its deadlines are the route's."""
    try:
        return _clients.get()
    except LookupError:
        limits = httpx2.Limits(max_connections=1000, max_keepalive_connections=100)
        _clients.set(httpx2.AsyncClient(timeout=httpx2.Timeout(None, connect=10), limits=limits))
        return _clients.get()


def _merged(body: Json, more: Mapping[str, Any]) -> Json:
    merged = dict(body)
    for name, value in more.items():
        both_are_objects = isinstance(value, Mapping) and isinstance(body.get(name), dict)
        merged[name] = _merged(body[name], value) if both_are_objects else value
    return merged


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _message(body: Any) -> str:
    for path in [("error", "message"), (0, "error", "message"), ("message",), ("error",), ("detail",), ()]:
        if isinstance(found := at(body, *path), str) and found:
            return found
    if problems := objects(body, "detail"):
        return "; ".join(f"{problem.get('loc')}: {problem.get('msg')}" for problem in problems)
    return json.dumps(body)
