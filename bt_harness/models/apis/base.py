"""What every API must translate, and ways to read JSON whose shape a server may not keep to."""

from __future__ import annotations

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

from bt_harness.errors import ModelError
from bt_harness.models.exchange import Completion, Reasoning, Request, ToolCall
from bt_harness.models.providers import OPENAI, SERVER, Endpoint

Json = dict[str, Any]

ABOUT_SCHEMA = r"response_format|text\.format|output_config\.format|schema|json.?(mode|object)"
ABOUT_REASONING = r"reasoning|thinking|effort"
NEAREST_EFFORTS: dict[Reasoning, tuple[str, ...]] = {
    "none": ("none", "minimal", "low"),
    "low": ("low",),
    "medium": ("medium", "high"),
    "high": ("high",),
    "max": ("max", "xhigh", "high"),
}
"""Each model takes only some levels."""


@dataclass(frozen=True)
class Setting:
    """A part of a request that servers want in different forms, or not at all.

    `forms` go into the body, the best first. A refusal whose words match `clue` leads to the next form,
    and if that works, it serves every later request with the same `key`.
    """

    key: Hashable
    clue: str
    forms: Sequence[Json]


class NoCompletion(Exception):
    """A 200 whose `body` holds no completion. Gateways answer so when the provider behind them has failed."""

    def __init__(self, body: Any) -> None:
        self.body = body


class Stream(ABC):
    """Server-sent events, put together into the body that an unstreamed request would get."""

    def __init__(self, on_text: Callable[[str], object]) -> None:
        self.on_text = on_text

    @abstractmethod
    def take(self, event: Json) -> None: ...

    @abstractmethod
    def whole(self) -> Json | None:
        """None if the stream ended before the reply did."""


class Api(ABC):
    """Translates requests and replies for one endpoint. `name` is what `Model(api=...)` calls it."""

    name: str
    path: str
    stream: type[Stream]

    def __init__(self, endpoint: Endpoint) -> None:
        self.endpoint = endpoint

    @abstractmethod
    def body(self, request: Request) -> Json:
        """The parts that every server takes."""

    @abstractmethod
    def settings(self, request: Request) -> list[Setting]:
        """The other parts. Where a refusal fits several, the first gives way."""

    @abstractmethod
    def completion(self, body: Any, request: Request) -> Completion:
        """Raises `NoCompletion`, or `ModelError` if the model declined."""

    def headers(self) -> dict[str, str]:
        headers = {}
        if self.endpoint.provider in (OPENAI, SERVER):
            # OpenAI's SDK reads these, and they are no business of other providers.
            lines = os.environ.get("OPENAI_CUSTOM_HEADERS", "").splitlines()
            lines.append(f"OpenAI-Organization: {os.environ.get('OPENAI_ORG_ID', '')}")
            lines.append(f"OpenAI-Project: {os.environ.get('OPENAI_PROJECT_ID', '')}")
            for name, _, value in (line.partition(":") for line in lines):
                if value.strip():
                    headers[name.strip().lower()] = value.strip()
        headers["authorization"] = f"Bearer {self.endpoint.key or 'none'}"
        if self.endpoint.is_azure and self.endpoint.key:
            headers["api-key"] = self.endpoint.key
        return headers

    def temperature(self, request: Request) -> list[Setting]:
        if request.temperature is None:
            return []
        value = min(request.temperature, self.endpoint.provider.max_temperature)
        # Many models take a temperature only while they do not think.
        return [Setting(("temperature", request.reasoning), "temperature", [{"temperature": value}, {}])]


def declined(reason: object) -> ModelError:
    reason = reason or "its content filter stopped the reply"
    return ModelError(f"the model refused: {reason}", code="refused", context={"billed": True})


def tool_calls(found: Sequence[tuple[Any, Any, Any]], request: Request) -> tuple[ToolCall, ...]:
    """From ids, names and arguments. Some servers give no ids, or the same one twice."""
    calls: list[ToolCall] = []
    for id, name, arguments in found:
        if not isinstance(id, str) or not id or any(call.id == id for call in calls):
            id = f"call{len(request.messages):03}{len(calls):02}"
        written = arguments if isinstance(arguments, str) else json.dumps(arguments or {})
        calls.append(ToolCall(id, str(name), written or "{}"))
    return tuple(calls)


def closed(schema: Json) -> tuple[Json, bool]:
    """The schema with no room for undeclared fields, and whether a server's strict mode can take it."""
    strict = True

    def close(node: Json) -> Json:
        nonlocal strict
        if node.get("type") == "object":
            if fields := node.get("properties"):
                node.setdefault("additionalProperties", False)
            required = set(node.get("required", ()))
            strict &= node.get("additionalProperties") is False and required == set(fields or ())
        strict &= bool(node)
        return node

    return json.loads(json.dumps(schema), object_hook=close), strict


def at(data: Any, *path: str | int) -> Any:
    """What lies at `path` in JSON of any shape, or None."""
    try:
        for step in path:
            data = data[step]
    except (LookupError, TypeError):
        return None
    return data


def objects(data: Any, *path: str | int) -> list[Json]:
    """The objects in the list at `path`."""
    found = at(data, *path)
    return [item for item in found if isinstance(item, dict)] if isinstance(found, list) else []


def count(data: Any, *path: str) -> int | None:
    value = at(data, *path)
    return value if type(value) is int and 0 <= value < 2**40 else None


def text_in(content: Any, kind: str = "text") -> str:
    """A text, or the texts of a list of parts."""
    if isinstance(content, list):
        return "".join(text_in(part.get("text")) for part in objects(content) if part.get("type") == kind)
    return content if isinstance(content, str) else ""
