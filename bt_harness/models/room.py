"""The token limit of a request that states none. Under a ceiling every request needs one."""

from __future__ import annotations

from collections.abc import Hashable

from bt_harness.errors import ModelError
from bt_harness.models.answers import without_reasoning
from bt_harness.models.exchange import Completion, Request

LEAST_ROOM = 256
_FIRST_ROOM, _USUAL_ROOM, _MOST_ROOM = 16_384, 8192, 131_072
_HEADROOM = 4


class Room:
    """Learns how long a model's replies are, thinking included, and what its server accepts.

    Too little room wastes a reply. Too much holds budget that other requests must then wait for.
    """

    def __init__(self) -> None:
        self.window: int | None = None
        """The context window, if the server has named it."""
        self._most = _MOST_ROOM
        self._longest: dict[Hashable, int] = {}

    def wanted(self, request: Request) -> int:
        """The limit to ask for: several times the longest reply so far to requests of this kind."""
        longest = self._longest.get(_kind(request))
        room = _FIRST_ROOM if longest is None else max(_USUAL_ROOM, _HEADROOM * longest)
        return min(room, self._most)

    def to_send(self, request: Request, limit: int) -> int | None:
        """The `max_tokens` to send. None if `limit` would pass the window, which then bounds the reply."""
        if self.window and request.most_input_tokens + limit >= self.window:
            return None
        return limit

    def note(self, request: Request, completion: Completion) -> None:
        if not completion.cut_off:
            written = completion.output_tokens or len(completion.text) // 4
            self._longest[_kind(request)] = max(written, self._longest.get(_kind(request), 0))

    def after_cut_off(self, completion: Completion, limit: int) -> int | None:
        """More room, if thinking used it up. An answer of that length has more likely lost its way."""
        was_thinking = len(without_reasoning(completion.text)) < limit
        more = min(_HEADROOM * limit, self._most)
        return more if was_thinking and more > limit else None

    def after_refusal(self, error: ModelError, sent: int | None) -> int | None:
        """The limit to try next, if the server may have found this one too large."""
        if error.retryable or not error.context.get("too_long") or sent is None:
            return None
        window = error.context.get("context_window")
        if window and window != self.window:
            self.window = window
            return sent
        if sent // 2 < LEAST_ROOM:
            return None
        if error.context["too_long"] == "reply" and sent // 2 >= _USUAL_ROOM // 2:
            self._most = min(self._most, sent // 2)
        return sent // 2


def _kind(request: Request) -> Hashable:
    """Requests for the same fields, such as an agent's or a proposer's, get replies of like length."""
    return request.reasoning, tuple((request.schema or {}).get("properties", ()))
