"""What goes to a model and what comes back."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from bt_harness.models.messages import Message, count_images, text_of

Reasoning = Literal["none", "low", "medium", "high", "max"]
"""How much a model thinks before it answers: `"none"`, `"low"`, `"medium"`, `"high"` or `"max"`."""

# What a server's chat template may add, around each message and once for the whole request.
_TOKENS_PER_MESSAGE, _TOKENS_PER_REQUEST = 8, 96
_TOKENS_PER_IMAGE, _TOKENS_FOR_TOOLS = 5000, 600


@dataclass(frozen=True, slots=True)
class Request:
    """What an adapter is asked.

    Attributes:
        model: The model's name.
        messages: The conversation, in the form of OpenAI's chat.
        schema: The JSON schema of the reply. `messages` describe it too, so an adapter may ignore it.
        temperature: The temperature of sampling, or None for the default.
        max_tokens: The limit of the reply, thinking included. A ceiling holds only if the adapter keeps to
            it.
        on_text: If given, the adapter may call it with each piece of the reply.
        reasoning: How much to think, or None for the default.
        tools: The tools on offer, each with a `name`, a `description` and the JSON schema of its
            `parameters`.
        extra_body: Fields that the user wants in the JSON of the request.
        timeout: Seconds that this call may take.
    """

    model: str
    messages: list[Message]
    schema: dict[str, Any] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    on_text: Callable[[str], object] | None = field(default=None, compare=False, repr=False)
    reasoning: Reasoning | None = None
    tools: list[dict[str, Any]] | None = None
    extra_body: Mapping[str, Any] | None = field(default=None, repr=False)
    timeout: float | None = field(default=None, compare=False)

    @property
    def prompt(self) -> str:
        """All the messages as one text."""
        return "\n\n".join(map(text_of, self.messages))

    @property
    def most_input_tokens(self) -> int:
        """A bound that needs no tokenizer, since no token is shorter than a byte."""
        text = self.prompt + (json.dumps(self.schema) if self.schema else "")
        framing = _TOKENS_PER_MESSAGE * len(self.messages) + _TOKENS_PER_REQUEST
        if self.tools:
            calls = [[message.get("tool_calls"), message.get("echo")] for message in self.messages]
            text = text + json.dumps([self.tools, calls])
            framing = framing + _TOKENS_FOR_TOOLS
        return len(text.encode()) + framing + _TOKENS_PER_IMAGE * sum(map(count_images, self.messages))


@dataclass(frozen=True, slots=True)
class ToolCall:
    """A model's wish to call a tool.

    Attributes:
        id: What the message with the tool's result refers to.
        name: The tool's name.
        arguments: JSON as the model wrote it, which may be malformed.
    """

    id: str
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class Completion:
    """What an adapter answers. A count of None is unknown, which is not zero.

    Attributes:
        text: The reply.
        input_tokens: The tokens of the request.
        output_tokens: The tokens of the reply, thinking included.
        cut_off: Whether the token limit ended the reply.
        cached_input_tokens: How many of `input_tokens` the provider read from its cache.
        cache_write_tokens: How many of them it put in.
        tool_calls: The tools that the model wants called.
        echo: JSON data, such as signed thoughts, that must go back with the results of `tool_calls`.
    """

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cut_off: bool = False
    cached_input_tokens: int = 0
    cache_write_tokens: int = 0
    tool_calls: tuple[ToolCall, ...] = ()
    echo: Any = field(default=None, repr=False)

    @property
    def tokens(self) -> int | None:
        """Input and output tokens together, or None if either count is unknown."""
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens

    @property
    def is_whole(self) -> bool:
        """Whether it is neither cut off nor empty."""
        return not self.cut_off and bool(self.text.strip() or self.tool_calls)

    @property
    def most_output_tokens(self) -> int:
        """A bound on what was written, for when the server has not counted."""
        return len((self.text + "".join(call.name + call.arguments for call in self.tool_calls)).encode())


Adapter = Callable[[Request], str | Completion | Awaitable[str | Completion]]
"""A function, plain or async, that answers a `Request` with text or a `Completion` in place of a server."""


@dataclass(frozen=True, slots=True)
class Reply:
    """What `Model.ask` returns.

    Attributes:
        text: What the model wrote.
        value: The answer, checked against the schema. Without a schema it is `text`.
        tokens: The tokens of the call and of any repair, or None if that is unknown.
        usd: Their cost in dollars, or None if that is unknown.
        model: The name of the model that answered.
        cached: Whether the reply came from the cache or a recording.
    """

    text: str
    value: Any
    tokens: int | None
    usd: float | None
    model: str
    cached: bool = False
