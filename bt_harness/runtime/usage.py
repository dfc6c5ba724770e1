"""What a node, a run or a search has spent on models."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

_ADDING = threading.Lock()


@dataclass(slots=True)
class ModelCall:
    """One request to a model, with its retries. `began` and `ended` are seconds since the epoch."""

    provider: str
    model: str
    request: Any
    """A `bt_harness.models.Request`; `completion` is a `Completion`, unless there is an `error`."""
    began: float
    ended: float = 0.0
    completion: Any = None
    error: BaseException | None = None
    cached: bool = False


class Usage:
    """A running total that also adds to its `parent`. `None` means unknown, which is not zero."""

    # Class-level starting values keep a run that calls no model cheap.
    tokens: int | None = 0
    usd: float | None = 0.0
    calls = 0
    on_call: Callable[[ModelCall], None] | None = None
    """Set where hooks want to hear of each request."""

    def __init__(self, parent: Usage | None = None) -> None:
        self.parent = parent

    def add(self, tokens: int | None, usd: float | None, calls: int = 1) -> None:
        with _ADDING:
            total: Usage | None = self
            while total is not None:
                total.tokens = None if total.tokens is None or tokens is None else total.tokens + tokens
                total.usd = None if total.usd is None or usd is None else total.usd + usd
                total.calls += calls
                total = total.parent

    def to_json(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "usd": self.usd, "calls": self.calls}

    def __repr__(self) -> str:
        return f"Usage(tokens={self.tokens}, usd={self.usd}, calls={self.calls})"


class Metered(ABC):
    """A resource that costs money. Each leaf gets a view of it that reports to that leaf's node."""

    @abstractmethod
    def metered(self, usage: Usage) -> Self:
        """A cheap view that also adds what it spends to `usage`."""
