"""OpenAI's Responses API, the only one for some models, and for tools while some others think."""

from __future__ import annotations

import json
from typing import Any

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
from bt_harness.models.exchange import Completion, Request
from bt_harness.models.messages import Message

_ENDINGS = ("response.completed", "response.incomplete", "response.failed")
_LEAST_OUTPUT_TOKENS = 16


class ResponsesStream(Stream):
    _response: Json | None = None

    def take(self, event: Json) -> None:
        if event.get("type") == "response.output_text.delta":
            self.on_text(text_in(event.get("delta")))
        elif event.get("type") in _ENDINGS:
            self._response = event.get("response")

    def whole(self) -> Json | None:
        return self._response


class Responses(Api):
    name = "responses"
    path = "responses"
    stream = ResponsesStream

    def body(self, request: Request) -> Json:
        # By default the server would keep the conversation, which chat completions do not.
        body: Json = {"input": [item for each in request.messages for item in _items(each)], "store": False}
        if request.max_tokens is not None:
            body["max_output_tokens"] = max(request.max_tokens, _LEAST_OUTPUT_TOKENS)
        if request.tools:
            body["tools"] = [{"type": "function", **tool, "strict": False} for tool in request.tools]
        if request.on_text:
            body["stream"] = True
        return body

    def settings(self, request: Request) -> list[Setting]:
        settings = self.temperature(request)
        if request.tools:
            thoughts = {"include": ["reasoning.encrypted_content"]}
            settings.append(Setting("thoughts", "encrypted.content|include", [thoughts, {}]))
        if request.schema:
            schema, strict = closed(request.schema)
            enforced = {"type": "json_schema", "name": "answer", "schema": schema, "strict": strict}
            formats: list[Json] = [{"text": {"format": each}} for each in (enforced, {"type": "json_object"})]
            settings.append(Setting(json.dumps(request.schema), ABOUT_SCHEMA, [*formats, {}]))
        if request.reasoning:
            efforts = [{"reasoning": {"effort": effort}} for effort in NEAREST_EFFORTS[request.reasoning]]
            # A refusal of a level may name nothing but the level.
            clue = f"{ABOUT_REASONING}|unsupported value"
            settings.append(Setting(request.reasoning, clue, [*efforts, {}]))
        return settings

    def completion(self, body: Any, request: Request) -> Completion:
        if at(body, "error") or not isinstance(at(body, "output"), list):
            raise NoCompletion(body)
        output = objects(body, "output")
        said = [item for item in output if item.get("type") == "message"]
        answers = [item for item in said if item.get("phase") != "commentary"] or said
        parts = [part for item in answers for part in objects(item, "content")]
        refusal = next((part.get("refusal") for part in parts if part.get("type") == "refusal"), None)
        if refusal or at(body, "incomplete_details", "reason") == "content_filter":
            raise declined(refusal)
        calls = [item for item in output if item.get("type") == "function_call"]
        found = [(call.get("call_id"), call.get("name"), call.get("arguments")) for call in calls]
        read = count(body, "usage", "input_tokens") or None
        details = at(body, "usage", "input_tokens_details")
        cached = min(count(details, "cached_tokens") or 0, read or 0)
        return Completion(
            text_in(parts, "output_text"),
            input_tokens=read,
            output_tokens=count(body, "usage", "output_tokens"),
            cut_off=body.get("status") == "incomplete",
            cached_input_tokens=cached,
            cache_write_tokens=min(count(details, "cache_write_tokens") or 0, (read or 0) - cached),
            tool_calls=tool_calls(found, request),
            echo={self.name: output} if calls else None,
        )


def _items(message: Message) -> list[Json]:
    if output := at(message, "echo", Responses.name):
        return list(output)
    role, content = message["role"], message["content"]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    if isinstance(content, list):
        content = list(map(_part, content))
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message.get("tool_calls", ())
    ]
    if calls and not content:
        return calls
    return [{"role": role, "content": content}, *calls]


def _part(part: Json) -> Json:
    if "text" in part:
        return {"type": "input_text", "text": part["text"]}
    return {"type": "input_image", "image_url": part["image_url"]["url"], "detail": "auto"}
