"""What passes between a search and its workers."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from bt_harness import Spec
from meta_harness.screening import Course


class Job(NamedTuple):
    """Some cases for one spec, by their numbers; or its whole race. `deadline` is in seconds for a case."""

    spec: Spec
    seed: str
    observe: bool
    trace: bool
    cases: Sequence[int] = ()
    course: Course | None = None
    deadline: float = math.inf


class Reply(NamedTuple):
    """Each row is a packed outcome, or the message of an outage. `error` ends the search."""

    cases: Sequence[int]
    rows: Sequence[list[Any] | str]
    seconds: float
    slowest: float
    error: BaseException | None = None


class Lost(NamedTuple):
    """The worker is gone, after finishing that many of the job's cases."""

    why: str
    finished: int = 0
    was_killed: bool = False
    """From outside, so the spec may not be to blame."""


@dataclass(eq=False, slots=True)
class Order:
    job: Job
    on_done: Callable[[Job, Reply | Lost], object]
    batch: object = None
    """The same for orders that were asked for together."""
    is_retry: bool = False


OnQuestion = Callable[[bytes, Callable[[bytes], object]], object]
"""Takes a worker's request to a model, and a function that sends the answer back."""


class Crew(Protocol):
    cheap_seconds: float
    """A case that takes less is not worth a trip of its own."""
    spare_orders: float
    """For each worker, to have at hand while a reply and the next order travel."""

    @property
    def size(self) -> int: ...

    @property
    def busy(self) -> int:
        """How many orders it holds."""

    def send(self, orders: Sequence[Order]) -> None: ...

    def receive(self, timeout: float) -> list[tuple[Order, Reply | Lost]]: ...

    def abandon(self) -> None:
        """Drops every order that it holds."""

    def close(self) -> None: ...
