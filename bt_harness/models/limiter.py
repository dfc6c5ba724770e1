"""How fast requests may go to one provider."""

from __future__ import annotations

import random
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass

from bt_harness.errors import ConfigurationError, ModelError
from bt_harness.models.refusals import seconds_in

# Its own generator, so that waiting never disturbs a user's seeded `random`.
jitter = random.SystemRandom().uniform


@dataclass(frozen=True, slots=True)
class RateLimit:
    """How fast requests may go to one server.

    Attributes:
        concurrency: The most requests that are open at once.
        gap: The least seconds between the starts of two requests.
        queue: The most requests that may wait. One more is a `ModelError` with the code `queue_full`.
        jitter: The largest share by which a gap is stretched at random.

    Raises:
        ConfigurationError: `concurrency` is under 1, or a value is negative.
    """

    concurrency: int = 8
    gap: float = 0.125
    queue: int = 10_000
    jitter: float = 0.2

    def __post_init__(self) -> None:
        if not (self.concurrency >= 1 and self.gap >= 0 and self.queue >= 0 and self.jitter >= 0):
            raise ConfigurationError(f"{self} needs a concurrency of at least 1 and no negative value")


UNLIMITED = RateLimit(concurrency=1_000_000, gap=0)
HOSTED = RateLimit(concurrency=16, gap=0)
"""Each account has its own rate, so a limiter learns it from the server."""

_FIRST_EXTRA_GAP = 0.1
_LONGEST_EXTRA_GAP = 10
_LONGEST_PAUSE = 60
_RATE_HEADERS = ("x-ratelimit-{fact}-{unit}", "anthropic-ratelimit-{unit}-{fact}")


class Limiter:
    """A `RateLimit` at work, slowed further by what the server says. It belongs to one trio loop."""

    def __init__(self, limit: RateLimit) -> None:
        import trio

        self._limit = limit
        self._slots = trio.Semaphore(limit.concurrency)
        self._turn = trio.Lock()
        self._admitted = 0
        self._next_start = float("-inf")
        self._extra_gap = 0.0
        self._slowed_at = float("-inf")
        self.replies = 0

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        if self._admitted >= self._limit.concurrency + self._limit.queue:
            raise ModelError(
                f"{self._limit.queue:,} calls already wait for this provider; "
                "make fewer at once, or pass rate_limit=RateLimit(queue=...)",
                code="queue_full",
                retryable=True,
            )
        self._admitted += 1
        try:
            async with self._slots:
                yield
        finally:
            self._admitted -= 1

    async def pace(self) -> None:
        """Wait until the next request may start."""
        import trio

        async with self._turn:
            while trio.current_time() < self._next_start:
                await trio.sleep_until(self._next_start)
            self.pause(max(self._limit.gap, self._extra_gap) * jitter(1, 1 + self._limit.jitter))

    def pause(self, seconds: float) -> None:
        """Let nobody start a request for this long."""
        import trio

        self._next_start = max(self._next_start, trio.current_time() + seconds)

    def follow(self, headers: Mapping[str, str]) -> None:
        """Pause until the server's allowance is restored, if the open requests will use it up."""
        others = self._limit.concurrency - self._slots.value - 1
        for header in _RATE_HEADERS:
            for unit, needed in [("requests", others), ("tokens", 0)]:
                remaining = headers.get(header.format(fact="remaining", unit=unit), "")
                if remaining.isdecimal() and int(remaining) <= needed:
                    seconds = seconds_in(headers.get(header.format(fact="reset", unit=unit), ""))
                    self.pause(min(seconds or 0, _LONGEST_PAUSE))

    def slow_down(self, sent_at: float) -> None:
        """Halve the rate after a refusal. Requests that were already out say nothing about the new rate."""
        import trio

        if sent_at >= self._slowed_at:
            self._slowed_at = trio.current_time()
            self._extra_gap = min(max(2 * self._extra_gap, _FIRST_EXTRA_GAP), _LONGEST_EXTRA_GAP)

    def note_reply(self) -> None:
        """Each reply wins back a little of the rate."""
        self.replies += 1
        self._extra_gap = 0.9 * self._extra_gap if self._extra_gap > 0.001 else 0
