"""What a search may spend, what it may edit, and how it runs cases."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from bt_harness.errors import ConfigurationError

LARGEST = 10**18
"""The run store keeps 64 bits."""


def require_positive(name: str, value: object, *, whole: bool = False, zero: bool = False) -> None:
    """None passes: it means no limit."""
    if value is None:
        return
    if isinstance(value, Real) and not isinstance(value, bool):
        number: Any = value
        if LARGEST < number < math.inf:
            raise ConfigurationError(f"{name} must be at most {LARGEST:.0e}")
        if (number >= 0 if zero else number > 0) and (not whole or isinstance(value, Integral)):
            return
    wanted = f"a {'whole ' * whole}number, {'zero or more' if zero else 'above zero'}"
    raise ConfigurationError(f"{name} must be {wanted}, not {value!r}")


@dataclass(frozen=True)
class Budget:
    """Ceilings for the whole run, test cases included. Tokens and dollars count all models together."""

    evaluations: int | None = None
    seconds: float | None = None
    tokens: int | None = None
    usd: float | None = None

    def __post_init__(self) -> None:
        for name, value in vars(self).items():
            require_positive(f"the budget's {name}", value, zero=name in ("tokens", "usd"))


@dataclass(frozen=True)
class Edits:
    """What a candidate may change. `models` are the names that a `model=` argument may take."""

    structure: bool = True
    parameters: bool = True
    prompts: bool = True
    models: Sequence[str] = ()

    def __post_init__(self) -> None:
        if isinstance(self.models, str):
            raise ConfigurationError(f"models is a list of names: write models=[{self.models!r}]")


@dataclass(frozen=True)
class Trials:
    """How cases are run.

    `timeout` is in seconds for one case; by default it follows the slowest case seen. `concurrency` is by
    default 1 for a synchronous evaluator and 16 for an async one. `failed_score` stands for the first
    objective of a case that raised or hung; by default that ranks just below the worst real score.
    `proposals` are made in each round. By default they grow with the workers, unless the budget counts
    evaluations: then any number of workers gives the same run.
    """

    timeout: float | None = None
    concurrency: int | None = None
    failed_score: float | None = None
    proposals: int | None = None

    def __post_init__(self) -> None:
        require_positive("timeout", self.timeout)
        require_positive("concurrency", self.concurrency, whole=True)
        require_positive("proposals", self.proposals, whole=True)
