"""What a node, a run or a search has spent on models."""

from __future__ import annotations

import threading
from abc import ABC, abstractmethod
from typing import Any, Self

_ADDING = threading.Lock()


class Usage:
    """A running total that also adds to its `parent`. `None` means unknown, which is not zero."""

    # Class-level starting values keep a run that calls no model cheap.
    tokens: int | None = 0
    usd: float | None = 0.0
    calls = 0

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
