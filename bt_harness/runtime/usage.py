"""What a node, a run or a search has spent on models."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Self

_ADDING = threading.Lock()


@dataclass(slots=True)
class ModelCall:
    """One request to a model, with its retries, as `Hook.on_model_call` gets it.

    Attributes:
        provider: The provider's name, such as `openai`.
        model: The model's name at that provider.
        request: The `bt_harness.models.Request` that was made.
        began: When the first attempt began, in seconds since the epoch.
        ended: When the last attempt ended, in seconds since the epoch.
        completion: The `bt_harness.models.Completion` that came back. None if there is an `error`.
        error: Why no reply came, or None.
        cached: Whether the reply came from a cache or a recording.
        usd: What it cost in dollars. None if that is not known.
    """

    provider: str
    model: str
    request: Any
    began: float
    ended: float = 0.0
    completion: Any = None
    error: BaseException | None = None
    cached: bool = False
    usd: float | None = None


class Usage:
    """A running total of what was spent on models.

    Args:
        parent: Another total, to which all that is added here is added too.

    Attributes:
        tokens: Input and output tokens. None if any call's count is unknown, which is not the same as zero.
        usd: Dollars. None if any call's price is unknown.
        calls: The number of model calls.
    """

    # Class-level starting values keep a run that calls no model cheap.
    tokens: int | None = 0
    usd: float | None = 0.0
    calls = 0
    on_call: Callable[[ModelCall], None] | None = None  # Set where hooks want to hear of each request.
    notes: list[str] | None = None  # Those of the span whose usage this is.

    def __init__(self, parent: Usage | None = None) -> None:
        self.parent = parent

    def add(self, tokens: int | None, usd: float | None, calls: int = 1) -> None:
        """Add to this total and to its parents. Any thread may call it.

        Args:
            tokens: The tokens spent, or None if that is unknown.
            usd: The dollars spent, or None if that is unknown.
            calls: The number of calls that spent them.
        """
        with _ADDING:
            total: Usage | None = self
            while total is not None:
                total._add(tokens, usd, calls)
                total = total.parent

    def _add(self, tokens: int | None, usd: float | None, calls: int) -> None:
        if self.tokens is not None:
            self.tokens = None if tokens is None else self.tokens + tokens
        if self.usd is not None:
            self.usd = None if usd is None else self.usd + usd
        self.calls += calls

    def to_json(self) -> dict[str, Any]:
        """A dict of `tokens`, `usd` and `calls`."""
        return {"tokens": self.tokens, "usd": self.usd, "calls": self.calls}

    def __repr__(self) -> str:
        return f"Usage(tokens={self.tokens}, usd={self.usd}, calls={self.calls})"


charged: ContextVar[tuple[Usage, ...]] = ContextVar("charged", default=())
"""The runs and nodes whose work the current code is, the outermost run first."""
# Bound once, for the code that runs on every tick: looking them up each time would take a tenth of one.
get_charged, set_charged, reset_charged = charged.get, charged.set, charged.reset


def add_once(meters: Iterable[Usage], tokens: int | None, usd: float | None) -> None:
    """Add one call to the meters and their parents, however many ways lead to each."""
    totals: set[Usage] = set()
    for meter in meters:
        total: Usage | None = meter
        while total is not None:
            totals.add(total)
            total = total.parent
    with _ADDING:
        for total in totals:
            total._add(tokens, usd, 1)


def charging(usage: Usage, routine: Generator[Any, None, Any]) -> Generator[Any, None, Any]:
    """A node's routine, each step of which is also charged to `usage`."""
    try:
        while True:
            token = set_charged((*get_charged(), usage))
            try:
                signal = next(routine)
            except StopIteration as stop:
                return stop.value
            finally:
                reset_charged(token)
            yield signal
    finally:
        routine.close()


class Metered(ABC):
    """A resource that costs money. Each leaf gets a view of it that reports to that leaf's node."""

    @abstractmethod
    def metered(self, usage: Usage) -> Self:
        """A cheap view that also adds what it spends to `usage`."""
