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
    usd: float | None = None


class Usage:
    """A running total that also adds to its `parent`. `None` means unknown, which is not zero."""

    # Class-level starting values keep a run that calls no model cheap.
    tokens: int | None = 0
    usd: float | None = 0.0
    calls = 0
    on_call: Callable[[ModelCall], None] | None = None
    """Set where hooks want to hear of each request."""
    notes: list[str] | None = None
    """The notes of the span whose usage this is."""

    def __init__(self, parent: Usage | None = None) -> None:
        self.parent = parent

    def add(self, tokens: int | None, usd: float | None, calls: int = 1) -> None:
        with _ADDING:
            total: Usage | None = self
            while total is not None:
                total._add(tokens, usd, calls)
                total = total.parent

    def _add(self, tokens: int | None, usd: float | None, calls: int) -> None:
        self.tokens = None if self.tokens is None or tokens is None else self.tokens + tokens
        self.usd = None if self.usd is None or usd is None else self.usd + usd
        self.calls += calls

    def to_json(self) -> dict[str, Any]:
        return {"tokens": self.tokens, "usd": self.usd, "calls": self.calls}

    def __repr__(self) -> str:
        return f"Usage(tokens={self.tokens}, usd={self.usd}, calls={self.calls})"


charged: ContextVar[tuple[Usage, ...]] = ContextVar("charged", default=())
"""The runs and nodes whose work the current code is, the outermost run first."""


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
            token = charged.set((*charged.get(), usage))
            try:
                signal = next(routine)
            except StopIteration as stop:
                return stop.value
            finally:
                charged.reset(token)
            yield signal
    finally:
        routine.close()


class Metered(ABC):
    """A resource that costs money. Each leaf gets a view of it that reports to that leaf's node."""

    @abstractmethod
    def metered(self, usage: Usage) -> Self:
        """A cheap view that also adds what it spends to `usage`."""
