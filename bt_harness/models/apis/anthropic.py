"""Anthropic's Messages API. Unlike its chat endpoint, it caches prompts and enforces schemas."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from bt_harness.models.apis.base import (
    ABOUT_REASONING,
    ABOUT_SCHEMA,
    Api,
    Json,
    NoCompletion,
    Setting,
    Stream,
    at,
    closed,
    count,
    declined,
    objects,
    text_in,
    tool_calls,
)
from bt_harness.models.exchange import Completion, Reasoning, Request
from bt_harness.models.messages import Message, arguments_of

# The next version takes no temperature.
_VERSION = "2023-06-01"
# The API needs a limit, and refuses one above the model's own.
_OUTPUT_LIMITS = (64_000, 32_000, 8192, 4096)
_THINKING_TOKENS = {"low": 2048, "medium": 8192, "high": 16_384, "max": 24_576}
_LEAST_THINKING_TOKENS = 1024
_CUT_OFF = ("max_tokens", "model_context_window_exceeded")
_CACHED = {"cache_control": {"type": "ephemeral"}}


class MessagesStream(Stream):
    def __init__(self, on_text: Callable[[str], object]) -> None:
        super().__init__(on_text)
        self._blocks: dict[Any, Json] = {}
        self._pieces: dict[tuple[Any, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._stop_reason = None

    def take(self, event: Json) -> None:
        for usage in (at(event, "message", "usage"), event.get("usage")):
            if isinstance(usage, dict):
                self._usage |= {name: value for name, value in usage.items() if value is not None}
        self._stop_reason = at(event, "delta", "stop_reason") or self._stop_reason
        index = count(event, "index")
        if isinstance(event.get("content_block"), dict):
            self._blocks[index] = event["content_block"]
        for field in ("text", "thinking", "signature", "partial_json"):
            if index in self._blocks and (piece := text_in(at(event, "delta", field))):
                self._pieces[index, field].append(piece)
                if field == "text":
                    self.on_text(piece)

    def whole(self) -> Json | None:
        if not self._stop_reason:
            return None
        for (index, field), pieces in self._pieces.items():
            if field != "partial_json":
                self._blocks[index][field] = "".join(pieces)
            elif self._stop_reason not in _CUT_OFF:
                self._blocks[index]["input"] = json.loads("".join(pieces))
        return {
            "content": list(self._blocks.values()),
            "stop_reason": self._stop_reason,
            "usage": self._usage,
        }


class Messages(Api):
    name = "messages"
    path = "messages"
    stream = MessagesStream

    def headers(self) -> dict[str, str]:
        return {"x-api-key": self.endpoint.key or "none", "anthropic-version": _VERSION}

    def body(self, request: Request) -> Json:
        turns = _turns([message for message in request.messages if message["role"] != "system"])
        # Writing to the cache costs a quarter more, so only what the next request will repeat is marked:
        # the system text, the turns before the prompt, and in a loop of tool calls the prompt too.
        repeated = turns[-2:] if request.tools else turns[-2:-1]
        for turn in repeated:
            if turn["content"][-1].get("type") not in ("thinking", "redacted_thinking"):
                turn["content"][-1] = turn["content"][-1] | _CACHED
        # Networks drop a connection that stays silent while a model thinks.
        body: Json = {"messages": turns, "stream": True}
        if system := "\n\n".join(each["content"] for each in request.messages if each["role"] == "system"):
            body["system"] = [{"type": "text", "text": system, **_CACHED}]
        if request.tools:
            body["tools"] = [
                {"name": tool["name"], "description": tool["description"], "input_schema": tool["parameters"]}
                for tool in request.tools
            ]
        if request.max_tokens is not None:
            body["max_tokens"] = request.max_tokens
        return body

    def settings(self, request: Request) -> list[Setting]:
        settings = self.temperature(request) if request.reasoning in (None, "none") else []
        if request.schema:
            schema, strict = closed(request.schema)
            enforced = {"output_config": {"format": {"type": "json_schema", "schema": schema}}}
            clue = f"{ABOUT_SCHEMA}|output.format|grammar"
            settings.append(Setting(json.dumps(request.schema), clue, [enforced, {}] if strict else [{}]))
        if request.reasoning:
            forms = _efforts(request.reasoning, request.max_tokens or _OUTPUT_LIMITS[0])
            settings.append(Setting(request.reasoning, ABOUT_REASONING, forms))
        if request.max_tokens is None:
            settings.append(Setting("limit", "max_tokens", [{"max_tokens": n} for n in _OUTPUT_LIMITS]))
        return settings

    def completion(self, body: Any, request: Request) -> Completion:
        if not isinstance(at(body, "content"), list):
            raise NoCompletion(body)
        if body.get("stop_reason") == "refusal":
            raise declined(None)
        blocks = objects(body, "content")
        usage = body.get("usage")
        calls = [block for block in blocks if block.get("type") == "tool_use"]
        cached = count(usage, "cache_read_input_tokens") or 0
        stored = count(usage, "cache_creation_input_tokens") or 0
        uncached = count(usage, "input_tokens") or 0
        found = [(call.get("id"), call.get("name"), call.get("input")) for call in calls]
        return Completion(
            text_in(blocks),
            input_tokens=(uncached + cached + stored) or None,
            output_tokens=count(usage, "output_tokens"),
            cut_off=body.get("stop_reason") in _CUT_OFF,
            cached_input_tokens=cached,
            cache_write_tokens=stored,
            tool_calls=tool_calls(found, request),
            echo={self.name: blocks} if calls else None,
        )


def _efforts(reasoning: Reasoning, max_tokens: int) -> list[Json]:
    """Newer models take an effort, older ones a number of tokens, and some cannot stop thinking."""
    if reasoning == "none":
        off: list[Json] = [{"thinking": {"type": kind}} for kind in ("disabled", "between_tools")]
        return [*off, {"output_config": {"effort": "low"}}, {}]
    efforts = ["max", "high"] if reasoning == "max" else [reasoning]
    forms: list[Json] = [{"thinking": {"type": "adaptive"}, "output_config": {"effort": e}} for e in efforts]
    tokens = min(_THINKING_TOKENS[reasoning], max_tokens * 3 // 4)
    counted = {"thinking": {"type": "enabled", "budget_tokens": tokens}}
    return [*forms, counted if tokens >= _LEAST_THINKING_TOKENS else {}, {}]


def _turns(messages: list[Message]) -> list[Json]:
    """The results of one turn's calls must all stand in one message."""
    turns: list[Json] = []
    for message in messages:
        role = "assistant" if message["role"] == "assistant" else "user"
        if not turns or turns[-1]["role"] != role:
            turns.append({"role": role, "content": []})
        # The API refuses a text that is blank.
        turns[-1]["content"] += _blocks(message) or [{"type": "text", "text": "(nothing)"}]
    return turns


def _blocks(message: Message) -> list[Json]:
    content = message["content"]
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": content}]
    blocks = at(message, "echo", Messages.name)
    if not blocks:
        if isinstance(content, str):
            content = [{"type": "text", "text": content}]
        blocks = [_block(part) for part in content]
        for call in message.get("tool_calls", ()):
            name = call["function"]["name"]
            arguments = arguments_of(call) or {}
            blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": arguments})
    return [block for block in blocks if block.get("type") != "text" or text_in([block]).strip()]


def _block(part: Json) -> Json:
    if "text" in part:
        return part
    media_type, _, data = part["image_url"]["url"].removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}
