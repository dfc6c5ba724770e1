"""What the user asked for, checked at the door."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Real
from pathlib import Path
from typing import Any, Self

from bt_harness import Harness, Hook, Model, Spec
from bt_harness.errors import ConfigurationError
from bt_harness.runtime import Recording, Registry
from bt_harness.spec import Checker, load_spec
from meta_harness.config import Budget, Edits, SearchConfig, Trials, require_positive
from meta_harness.evaluation.fitness import Limits
from meta_harness.evaluation.scores import Evaluator
from meta_harness.proposers.base import Proposer
from meta_harness.result import Progress

MOST_PROCESSES = 256
_WANTED: dict[str, tuple[type, str]] = {
    "library": (Registry, "a Library"),
    "budget": (Budget, "Budget(…)"),
    "edits": (Edits, "Edits(…)"),
    "trials": (Trials, "Trials(…)"),
    "config": (SearchConfig, "SearchConfig(…)"),
    "limits": (Mapping, 'a dict such as {"usd": 0.002}'),
    "task": (str, "text"),
    "seed": (int, "a whole number"),
}


@dataclass(frozen=True)
class Problem:
    """The arguments of `optimize`, where they are explained, and a few that only the meta tool gives."""

    base: str | Path | Spec | Harness | None
    evaluate: Evaluator | None
    """None for the structural heuristic."""
    library: Registry
    runs_specs: bool = True
    """False when the evaluator only reads a spec."""
    train: Sequence[Any] = (None,)
    validation: Sequence[Any] = ()
    test: Sequence[Any] = ()
    task: str = ""
    model: Model | None = None
    proposer_model: Model | None = None
    labels: Sequence[str] | None = None
    """Names for the objectives."""
    minimize: Sequence[str] = ()
    limits: Limits = field(default_factory=dict)
    target: float | None = None
    max_nodes: int | None = None
    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    edits: Edits = field(default_factory=Edits)
    trials: Trials = field(default_factory=Trials)
    config: SearchConfig = field(default_factory=SearchConfig)
    proposers: Sequence[Proposer] | None = None
    rounds: int | None = None
    """With a number of rounds the model proposes first, and a round that gains nothing is the last."""
    on_progress: Callable[[Progress], object] | None = None
    workers: Any = 1
    avoid: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, (kind, wanted) in _WANTED.items():
            if not isinstance(value := getattr(self, name), kind):
                raise ConfigurationError(f"{name} must be {wanted}, not {value!r:.60}")
        if self.target is not None and (not isinstance(self.target, Real) or math.isnan(self.target)):
            raise ConfigurationError(f"target must be a number, not {self.target!r:.60}")
        if self.on_progress is not None and not callable(self.on_progress):
            raise ConfigurationError(f"on_progress must be a function, not {self.on_progress!r:.60}")
        if abs(self.seed) >= 2**63:  # The run store keeps 64 bits.
            object.__setattr__(self, "seed", self.seed % 2**63)
        _check_workers(self.workers)
        require_positive("max_nodes", self.max_nodes, whole=True)
        require_positive("the number of rounds", self.rounds, whole=True, zero=True)
        for proposer in self.proposers or ():
            if not callable(getattr(proposer, "propose", None)) or not hasattr(proposer, "name"):
                raise ConfigurationError(f"a proposer needs a `name` and `propose(search)`: {proposer!r:.60}")
        if self.base is None and not (self.task and self.proposer_model):
            raise ConfigurationError(
                "there is no spec to start from: give a base spec, or a task and a model (with its key or "
                "a server's address) to write one"
            )

    @property
    def all_cases(self) -> list[Any]:
        """The cases, which go by their numbers in this list."""
        return [*self.train, *self.validation, *self.test]

    @property
    def checked_numbers(self) -> range:
        """The cases that promotion goes by: those for validation or, with none, those for training."""
        if self.validation:
            return range(len(self.train), len(self.train) + len(self.validation))
        return range(len(self.train))


def as_bare_text(edits: Edits | None) -> Edits:
    """The edits for a spec that travels as text: with written and fitted leaves only if asked for."""
    edits = edits or Edits()
    if not isinstance(edits, Edits):
        raise ConfigurationError(f"edits must be Edits(…), not {edits!r:.60}")
    return replace(edits, code=bool(edits.code), fitted=bool(edits.fitted))


def _check_workers(workers: Any) -> None:
    is_cluster = hasattr(workers, "register_plugin") or (isinstance(workers, str) and ":" in workers)
    if not (is_cluster or (type(workers) is int and 0 < workers <= MOST_PROCESSES)):
        raise ConfigurationError(
            f"workers must be a whole number from 1 to {MOST_PROCESSES}, a Dask client, or a scheduler's "
            f"address such as 'tcp://host:8786'; not {workers!r:.60}"
        )


class SpecOnly(Harness):
    """Stands in for a harness when the evaluator only reads the spec, whose leaves may then be `extern`."""

    model = None

    def __init__(self, spec: str | Path | Spec, library: Registry) -> None:
        self.library, self._spec = library, load_spec(spec)
        self._leaves = Checker(self._spec, library).check().leaves

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def leaves(self) -> frozenset[str]:
        return self._leaves

    def edited(self, spec: str | Path | Spec) -> Self:
        return type(self)(spec, self.library)

    def recorded(self, recording: Recording, model: Model | None = None) -> Self:
        return self

    def observed_by(self, hook: Hook) -> Self:
        return self

    def close(self) -> None: ...
