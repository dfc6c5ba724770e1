"""What the user asked for, checked at the door."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Real
from pathlib import Path
from typing import Any, Self

from bt_harness import Harness, Hook, Model, Spec
from bt_harness.errors import ConfigurationError, InputError
from bt_harness.runtime import Recording, Registry
from bt_harness.spec import Checker, load_spec
from meta_harness.config import Budget, Edits, Trials, require_positive
from meta_harness.evaluation.fitness import Limits
from meta_harness.evaluation.scores import Evaluator
from meta_harness.proposers.base import Proposer
from meta_harness.result import Progress

MOST_PROCESSES = 256


@dataclass
class Problem:
    """`runs_specs` is False when the evaluator only reads a spec; `evaluate` is None for the heuristic."""

    base: str | Path | Spec | Harness | None
    evaluate: Evaluator | None
    library: Registry
    runs_specs: bool = True
    train: Sequence[Any] = (None,)
    validation: Sequence[Any] = ()
    test: Sequence[Any] = ()
    task: str = ""
    model: Model | None = None
    proposer_model: Model | None = None
    labels: Sequence[str] | None = None
    minimize: Sequence[str] = ()
    limits: Limits = field(default_factory=dict)
    target: float | None = None
    max_nodes: int | None = None
    budget: Budget = field(default_factory=Budget)
    seed: int = 0
    edits: Edits = field(default_factory=Edits)
    trials: Trials = field(default_factory=Trials)
    proposers: Sequence[Proposer] | None = None
    proposals: int = 8
    """In each round."""
    rounds: int | None = None
    """With a number of rounds the model proposes first, and a round that gains nothing is the last."""
    on_progress: Callable[[Progress], object] | None = None
    workers: Any = 1
    """A number of processes, a Dask client, or the address of a Dask scheduler."""
    avoid: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, kind in [("library", Registry), ("budget", Budget), ("edits", Edits), ("trials", Trials)]:
            _require(
                name, getattr(self, name), kind, "a Library" if name == "library" else f"{kind.__name__}(…)"
            )
        _require("limits", self.limits, Mapping, 'a dict such as {"usd": 0.002}')
        _require("task", self.task, str, "text")
        _require("seed", self.seed, int, "a whole number")
        if abs(self.seed) >= 2**63:  # The run store keeps 64 bits.
            self.seed %= 2**63
        _require("target", self.target or 0, Real, "a number")
        if not hasattr(self.workers, "register_plugin") and not (
            ":" in self.workers
            if isinstance(self.workers, str)
            else type(self.workers) is int and 0 < self.workers <= MOST_PROCESSES
        ):
            raise ConfigurationError(
                f"workers must be a whole number from 1 to {MOST_PROCESSES}, a Dask client, or a scheduler's "
                f"address such as 'tcp://host:8786'; not {self.workers!r:.60}"
            )
        require_positive("max_nodes", self.max_nodes, whole=True)
        require_positive("proposals", self.proposals, whole=True)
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
        return [*self.train, *self.validation, *self.test]

    def case_numbers(self) -> dict[int, int]:
        """The place in `all_cases` of each case, by its `id`."""
        return {id(case): number for number, case in reversed(list(enumerate(self.all_cases)))}


def _require(name: str, value: object, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise ConfigurationError(f"{name} must be {wanted}, not {value!r:.60}")


def cases_from(name: str, cases: Iterable[Any] | None) -> Sequence[Any]:
    if cases is None:
        return ()
    if isinstance(cases, str | bytes | Path | Mapping) or not isinstance(cases, Iterable):
        raise InputError(
            f"{name} must be a list of cases, not {type(cases).__name__}; read_cases reads a file"
        )
    # A DataFrame would give its column names.
    listed = cases.to_dict("records") if hasattr(cases, "to_dict") and hasattr(cases, "iloc") else list(cases)
    if not listed:
        raise InputError(f"{name} has no cases")
    return list(listed)


class SpecOnly(Harness):
    """Stands in for a harness when the evaluator only reads the spec, whose leaves may then be `extern`."""

    model = None

    def __init__(self, spec: str | Path | Spec, library: Registry) -> None:
        self.library, self._spec = library, load_spec(spec)
        Checker(self._spec, library).check()

    @property
    def spec(self) -> Spec:
        return self._spec

    def edited(self, spec: str | Path | Spec) -> Self:
        return type(self)(spec, self.library)

    def recorded(self, recording: Recording, model: Model | None = None) -> Self:
        return self

    def observed_by(self, hook: Hook) -> Self:
        return self

    def close(self) -> None: ...
