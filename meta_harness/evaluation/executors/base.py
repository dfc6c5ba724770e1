"""What passes between the evaluation service and an executor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from meta_harness.evaluation.budget import Allowance
from meta_harness.evaluation.call import Request
from meta_harness.evaluation.scores import Evaluation


@dataclass(eq=False, slots=True)
class Job:
    """Some cases, by their numbers, for one spec. `deadline` is in seconds for each."""

    request: Request
    cases: Sequence[int]
    places: Sequence[int] = ()
    """Where the results belong in the `batch`, which executors leave alone."""
    batch: Any = None
    deadline: float = math.inf
    allowance: Allowance = Allowance()  # noqa: RUF009
    sharers: int = 1
    """Among how many jobs the budget was shared out when this one got its allowance."""
    is_retry: bool = False


class JobResult(NamedTuple):
    """A result for each case: its evaluation, or the outage or fatal error that it met."""

    results: Sequence[Evaluation | BaseException]
    seconds: float
    tokens: int | None = 0
    """What a worker spent of the job's allowance. So it is with `usd`."""
    usd: float | None = 0


class Lost(NamedTuple):
    """The worker is gone, after finishing that many of the job's cases."""

    why: str
    finished: int = 0
    was_killed: bool = False
    """From outside, so the spec may not be to blame."""


OnQuestion = Callable[[bytes, Callable[[bytes], object]], object]
"""Takes a worker's request to a model, and a function that sends the answer back."""


class Executor(Protocol):
    """Runs jobs. It knows nothing of caches, budgets or retries."""

    trip_seconds: float
    """What it costs to send a job. Cases that take less travel together."""

    @property
    def size(self) -> int:
        """How many jobs it runs at once."""

    @property
    def busy(self) -> int:
        """How many jobs it holds."""

    def send(self, jobs: Sequence[Job]) -> None:
        """Take jobs, without waiting for them."""

    def receive(self, timeout: float) -> list[tuple[Job, JobResult | Lost]]:
        """The jobs that have ended. If none has, wait up to `timeout` seconds for one."""

    def abandon(self) -> None:
        """Drop every job that it holds."""

    def close(self) -> None:
        """End its workers."""
