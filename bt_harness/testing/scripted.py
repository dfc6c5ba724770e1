"""A model that says what it is told to."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping
from typing import Any

from bt_harness.errors import ModelError
from bt_harness.models import Completion, Model, Price, Request
from bt_harness.models.messages import text_of
from bt_harness.spec.operations import as_text


class ScriptedModel(Model):
    """A model that says what it is told to. Each word counts as a token.

    A request for which no reply is left is a `ModelError` with the code `script_ended`.

    Args:
        *replies: What it gives in turn. Each is a text, a value to send as JSON, a `Completion`, an exception
            to raise, or a function from the `Request` to one of these.
        when: Replies by phrase. A request whose last message holds the phrase gets that reply, every time.
        name: The model's name.
        **options: Any other arguments of `Model`. By default it is free, and never retries.

    Attributes:
        requests: Every request that it got.
    """

    def __init__(
        self, *replies: Any, when: Mapping[str, Any] | None = None, name: str = "scripted", **options: Any
    ) -> None:
        self.requests: list[Request] = []
        self.unused = deque(replies)
        self._when = dict(when or {})
        options = {"retries": 0, "price": Price(0, 0), **options}
        super().__init__(name, create_adapter=lambda config: self._reply, **options)

    def _reply(self, request: Request) -> Completion:
        self.requests.append(request)
        reply = self._choose(text_of(request.messages[-1]))
        if callable(reply):
            reply = reply(request)
        if isinstance(reply, Exception):
            raise reply
        if isinstance(reply, Completion):
            return reply
        text = as_text(reply)
        return Completion(text, len(request.prompt.split()), len(text.split()))

    def _choose(self, asked: str) -> Any:
        for words, reply in self._when.items():
            if words in asked:
                return reply
        try:
            return self.unused.popleft()
        except IndexError:
            raise ModelError(f"the script has no reply to {asked[:200]!r}", code="script_ended") from None
