"""What goes to a model and what comes back."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from bt_harness.models.messages import Message, count_images, text_of

# What a server's chat template may add, around each message and once for the whole request.
_TOKENS_PER_MESSAGE, _TOKENS_PER_REQUEST = 8, 96
_TOKENS_PER_IMAGE = 5000


@dataclass(frozen=True, slots=True)
class Request:
    """What an adapter is asked. `messages` already describe `schema`, so an adapter may ignore it."""

    model: str
    messages: list[Message]
    schema: dict[str, Any] | None = None
    temperature: float | None = None
    max_tokens: int | None = None
    on_text: Callable[[str], object] | None = field(default=None, compare=False, repr=False)

    @property
    def prompt(self) -> str:
        """All the messages as one text."""
        return "\n\n".join(map(text_of, self.messages))

    @property
    def most_input_tokens(self) -> int:
        """A bound that needs no tokenizer, since no token is shorter than a byte."""
        text = self.prompt + (json.dumps(self.schema) if self.schema else "")
        framing = _TOKENS_PER_MESSAGE * len(self.messages) + _TOKENS_PER_REQUEST
        return len(text.encode()) + framing + _TOKENS_PER_IMAGE * sum(map(count_images, self.messages))


@dataclass(frozen=True, slots=True)
class Completion:
    """What an adapter answers. A count of `None` is unknown, which is not zero."""

    text: str
    input_tokens: int | None = None
    output_tokens: int | None = None
    cut_off: bool = False
    cached_input_tokens: int = 0

    @property
    def tokens(self) -> int | None:
        if self.input_tokens is None or self.output_tokens is None:
            return None
        return self.input_tokens + self.output_tokens

    @property
    def is_whole(self) -> bool:
        """Whether it is neither cut off nor empty."""
        return not self.cut_off and bool(self.text.strip())


Adapter = Callable[[Request], str | Completion | Awaitable[str | Completion]]


@dataclass(frozen=True, slots=True)
class Reply:
    """`value` follows the schema, or is `text` without one. `tokens` and `usd` include a repair."""

    text: str
    value: Any
    tokens: int | None
    usd: float | None
    model: str
    cached: bool = False
