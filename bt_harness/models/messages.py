"""The messages of a request. They have the form of OpenAI's chat, which adapters know best."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

from bt_harness.errors import InputError
from bt_harness.images import MARK, Illustrated, Image, is_image

Message = dict[str, Any]
"""`role` (`system`, `user` or `assistant`) and `content`: a text or, with images, a list of parts.

An assistant's message may have `tool_calls`, each answered by one of the role `tool` with its `tool_call_id`.
"""


def conversation(prompt: str | Sequence[Message], system: str | None) -> tuple[list[str], list[Message]]:
    """The system texts and the other turns, checked. Raises `InputError`."""
    given = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else list(prompt)
    if system:
        given.insert(0, {"role": "system", "content": system})
    rules = []
    turns = []
    for message in map(checked, given):
        if message["role"] == "system":
            rules.append(message["content"])
        else:
            turns.append(message)
    if not turns:
        raise InputError("there is no message to answer")
    return rules, turns


def checked(message: object) -> Message:
    """A message as plain JSON data, with nothing in it that a server does not take. Raises `InputError`."""
    fields = message if isinstance(message, dict) else {}
    role, content = fields.get("role"), fields.get("content")
    if role == "tool" or fields.get("tool_calls"):
        return _tool_message(fields)
    if role not in ("system", "user", "assistant") or not isinstance(content, str | list):
        raise InputError(f"a message needs a role (system, user or assistant) and content: {message!r:.100}")
    parts = [content] if isinstance(content, str) else content
    pieces = [piece for part in parts for piece in _pieces(part)]
    if all(isinstance(piece, str) for piece in pieces):
        return {"role": role, "content": "".join(map(str, pieces))}
    if role != "user":
        raise InputError(f"models take images only in a prompt, not in a {role} message")
    parts = [_part(piece) for piece in pieces if isinstance(piece, Image) or piece.strip()]
    return {"role": role, "content": parts}


def _tool_message(message: Message) -> Message:
    content = message.get("content") or ""
    match message:
        case {"role": "tool", "tool_call_id": str(id)} if isinstance(content, str):
            return {"role": "tool", "tool_call_id": id, "content": encodable(content)}
        case {"role": "assistant", "tool_calls": list(calls)} if isinstance(content, str):
            sent = {"role": "assistant", "content": encodable(content), "tool_calls": list(map(_call, calls))}
            if message.get("echo"):
                sent["echo"] = message["echo"]
            return sent
    raise InputError(f"a tool's message needs text content and a tool_call_id: {message!r:.100}")


def _call(call: object) -> dict[str, Any]:
    match call:
        case {"id": str(id), "function": {"name": str(name), "arguments": str(arguments)}}:
            return tool_call(id, name, arguments)
    raise InputError(f"a message's tool call needs an id, and a function's name and arguments: {call!r:.100}")


def tool_call(id: str, name: str, arguments: str) -> dict[str, Any]:
    """An entry of a message's `tool_calls`."""
    function = {"name": encodable(name), "arguments": encodable(arguments)}
    return {"id": id, "type": "function", "function": function}


def arguments_of(call: dict[str, Any]) -> dict[str, Any] | None:
    """The arguments of an entry of `tool_calls`, or None if the model did not write a JSON object."""
    try:
        arguments = json.loads(call["function"]["arguments"])
    except (ValueError, RecursionError):
        return None
    return arguments if isinstance(arguments, dict) else None


def without_tools(messages: Sequence[Message]) -> list[Message]:
    """Tool calls and their results as plain turns, for a request that offers no tools."""
    plain = []
    calls: dict[str, tuple[str, dict[str, Any]]] = {}
    for message in messages:
        if "tool_calls" in message:
            calls |= {call["id"]: (message["content"], call) for call in message["tool_calls"]}
        elif message["role"] != "tool":
            plain.append(message)
        elif message["tool_call_id"] in calls:
            thought, call = calls[message["tool_call_id"]]
            name = call["function"]["name"]
            step = {"thought": thought, "tool": name, "arguments": arguments_of(call) or {}}
            plain.append({"role": "assistant", "content": json.dumps(step, ensure_ascii=False)})
            plain.append({"role": "user", "content": f"Result of {name}: {message['content']}"})
    return plain


def text_of(message: Message) -> str:
    """A message's text, with `[image]` where it has one."""
    content = message["content"]
    if isinstance(content, str):
        return content
    return "".join(part.get("text", "[image]") for part in content)


def count_images(message: Message) -> int:
    content = message["content"]
    return 0 if isinstance(content, str) else sum("image_url" in part for part in content)


def encodable(text: str) -> str:
    """JSON can carry half of a surrogate pair, which UTF-8 cannot."""
    return text.encode(errors="replace").decode()


def _pieces(part: Any) -> list[str | Image]:
    match part:
        case str():
            texts = part.split(MARK)
            images = part.images if isinstance(part, Illustrated) else ()
            if len(texts) != len(images) + 1:
                raise InputError("a prompt has lost its image: give the model a Template's text unchanged")
            pieces: list[str | Image] = [encodable(texts[0])]
            for image, text in zip(images, texts[1:], strict=True):
                pieces += [image, encodable(text)]
            return pieces
        case {"type": "text", "text": str(text)}:
            return _pieces(text)
        case {"type": "image_url", "image_url": {"url": url}}:
            return [Image(url)]
    if is_image(part):
        return [Image(part)]
    raise InputError(f"a part of a message is a text or an image, not {part!r:.100}")


def _part(piece: str | Image) -> dict[str, Any]:
    if isinstance(piece, str):
        return {"type": "text", "text": piece}
    return {"type": "image_url", "image_url": {"url": str(piece)}}
