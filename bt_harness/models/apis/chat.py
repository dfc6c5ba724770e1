"""OpenAI's chat completions, which nearly every server speaks."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable
from typing import Any

from bt_harness.errors import ModelError
from bt_harness.models.apis.base import (
    ABOUT_REASONING,
    ABOUT_SCHEMA,
    NEAREST_EFFORTS,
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
from bt_harness.models.messages import Message
from bt_harness.models.providers import DEEPSEEK, SERVER, split_name

_CUT_OFF = ("length", "max_tokens", "model_length")
_FAILED = ("error", "insufficient_system_resource")
_THOUGHTS = ("reasoning_content", "reasoning_details")
_OLLAMA_WINDOW = 4096
# No tokenizer makes fewer tokens of a text than it has of these.
_LEAST_TOKEN = re.compile(r"[\u3040-\u9fff]{1,4}|[^\W\d_]{1,16}|\d{1,3}")


class ChatStream(Stream):
    def __init__(self, on_text: Callable[[str], object]) -> None:
        super().__init__(on_text)
        self._pieces: list[str] = []
        self._finish = None
        self._rest: Json = {}

    def take(self, event: Json) -> None:
        self._finish = at(event, "choices", 0, "finish_reason") or self._finish
        self._rest |= {name: event[name] for name in ("usage", "system_fingerprint") if event.get(name)}
        if piece := text_in(at(event, "choices", 0, "delta", "content")):
            self._pieces.append(piece)
            self.on_text(piece)

    def whole(self) -> Json | None:
        choice = {"message": {"content": "".join(self._pieces)}, "finish_reason": self._finish}
        return {"choices": [choice], **self._rest} if self._finish else None


class Chat(Api):
    name = "chat"
    path = "chat/completions"
    stream = ChatStream

    @property
    def _is_deepseek(self) -> bool:
        """Also behind a proxy, where only the model's name tells."""
        return DEEPSEEK in (self.endpoint.provider, split_name(self.endpoint.model)[0])

    def body(self, request: Request) -> Json:
        body: Json = {"messages": [self._message(message, request) for message in request.messages]}
        if request.tools:
            body["tools"] = [{"type": "function", "function": tool} for tool in request.tools]
        elif request.on_text:
            body["stream"] = True
        return body

    def _message(self, message: Message, request: Request) -> Json:
        sent = {name: value for name, value in message.items() if name != "echo"}
        if request.tools and message["role"] == "assistant" and self._is_deepseek:
            # DeepSeek refuses a conversation with tools whose turns lack the field.
            sent["reasoning_content"] = ""
        if echo := at(message, "echo", self.name):
            sent |= echo["message"]
            sent["tool_calls"] = [
                call | more for call, more in zip(message["tool_calls"], echo["calls"], strict=True)
            ]
        return sent

    def settings(self, request: Request) -> list[Setting]:
        settings = self.temperature(request)
        if request.max_tokens is not None:
            fields = dict.fromkeys([self.endpoint.provider.token_field, "max_completion_tokens"])
            forms = [{field: request.max_tokens} for field in fields]
            settings.append(Setting("token limit", r"use\W+max_completion_tokens", forms))
        if request.on_text and not request.tools:
            usage = {"stream_options": {"include_usage": True}}
            settings.append(Setting("usage in a stream", "stream_options", [usage, {}]))
        if request.schema:
            settings.append(Setting(json.dumps(request.schema), ABOUT_SCHEMA, self._formats(request.schema)))
        if request.reasoning:
            settings.append(Setting(request.reasoning, ABOUT_REASONING, self._efforts(request.reasoning)))
        return settings

    def _formats(self, schema: Json) -> list[Json]:
        """The ways to ask for JSON, from the strictest that the provider takes down to none."""
        schema, strict = closed(schema)
        enforced = {"name": "answer", "schema": schema, "strict": strict}
        forms: dict[str, Json] = {
            "json_schema": {"response_format": {"type": "json_schema", "json_schema": enforced}},
            "json_object": {"response_format": {"type": "json_object"}},
            "text": {},
        }
        strictest = list(forms).index(self.endpoint.provider.structure)
        return list(forms.values())[strictest:]

    def _efforts(self, reasoning: Reasoning) -> list[Json]:
        efforts = NEAREST_EFFORTS[reasoning]
        if self.endpoint.provider.name == "openrouter":
            return [*({"reasoning": {"effort": effort}} for effort in efforts), {}]
        forms: list[Json] = [{"reasoning_effort": effort} for effort in efforts]
        if self._is_deepseek and reasoning == "none":
            forms.insert(0, {"thinking": {"type": "disabled"}})
        elif self._is_deepseek:
            forms.insert(0, {"thinking": {"type": "enabled"}, "reasoning_effort": reasoning})
        return [*forms, {}]

    def completion(self, body: Any, request: Request) -> Completion:
        choice = at(body, "choices", 0)
        message, finish = at(choice, "message"), at(choice, "finish_reason")
        if not isinstance(message, dict) or finish in _FAILED:
            raise NoCompletion(choice if at(choice, "error") else body)
        if finish == "content_filter" or message.get("refusal"):
            raise declined(message.get("refusal"))
        usage = at(body, "usage")
        read, written = count(usage, "prompt_tokens"), count(usage, "completion_tokens")
        if not read:
            # No prompt is empty; some servers send zeros when they have not counted.
            read = written = None
        elif total := count(usage, "total_tokens"):
            # Gemini bills thinking, yet counts it only in the total.
            written = max(written or 0, total - read)
        cached = min(count(usage, "prompt_tokens_details", "cached_tokens") or 0, read or 0)
        calls = objects(message, "tool_calls") if request.tools else []
        found = [(c.get("id"), at(c, "function", "name"), at(c, "function", "arguments")) for c in calls]
        completion = Completion(
            text_in(message.get("content")),
            input_tokens=read,
            output_tokens=written,
            cut_off=finish in _CUT_OFF,
            cached_input_tokens=cached,
            tool_calls=tool_calls(found, request),
            echo={self.name: _echo(message, calls)} if calls else None,
        )
        is_ollama = self.endpoint.provider.name == "ollama" or at(body, "system_fingerprint") == "fp_ollama"
        if read and (is_ollama or self.endpoint.provider is SERVER) and _was_cut(request, read, is_ollama):
            raise ModelError(
                f"the server cut the prompt to {read:,} tokens to fit its context window; shorten it, "
                "or give the server more (for Ollama, set OLLAMA_CONTEXT_LENGTH or the model's num_ctx)",
                code="bad_request",
                context={"billed": completion},
            )
        return completion


def _echo(message: Json, calls: list[Json]) -> Json:
    """Gemini keeps the signature of its thoughts on a call, and others keep them on the message."""
    return {
        "message": {name: message[name] for name in _THOUGHTS if message.get(name)},
        "calls": [{name: call[name] for name in ["extra_content"] if name in call} for call in calls],
    }


def _was_cut(request: Request, read: int, is_ollama: bool) -> bool:
    """Whether the server read less than it was sent, as Ollama silently does. Only its count tells."""
    if read < 1000:
        return False
    fills_a_window = abs(read - 2 ** round(math.log2(read))) <= 2
    if not (is_ollama or fills_a_window):
        return False
    prompt = request.prompt
    if len(_LEAST_TOKEN.findall(prompt)) > 1.05 * read:
        return True
    # A count that fills the default window exactly is hardly chance.
    return is_ollama and read in (_OLLAMA_WINDOW - 1, _OLLAMA_WINDOW)
