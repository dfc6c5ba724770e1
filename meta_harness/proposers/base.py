"""The protocol for proposers: what they may see of a search, and what they hand back."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from bt_harness.spec import Catalog, Signature, Spec

if TYPE_CHECKING:
    from bt_harness import Model
    from meta_harness.config import Edits
    from meta_harness.evaluation.fitness import Fitness
    from meta_harness.evaluation.scores import Evaluation
    from meta_harness.search.archive import Archive
    from meta_harness.search.candidate import Candidate, Entry

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Proposal:
    """A spec to try. It is raced against its first parent, by default the best spec, starting with the
    training `cases` that it is meant to fix.

    A `problem` records it as invalid without trying it. `on_result` gets its merit on the training cases (an
    estimate if it was dropped early), or None if it was invalid or had been tried before.
    """

    spec: Spec | str
    reason: str = ""
    parents: Sequence[Candidate] = ()
    problem: str = ""
    cases: Sequence[int] = ()
    on_result: Callable[[Fitness | None], None] | None = None


class SearchView(Protocol):
    """A search as proposers see it: training cases only."""

    task: str
    library: Catalog
    leaves: Sequence[Signature]
    """The leaves that a candidate may call."""
    edits: Edits
    max_nodes: int | None
    cases: Sequence[Any]
    """The training cases; `[None]` if there are none. Where runs cost tokens and there are validation cases,
    a sample that grows at its end. When it does, `notes` is emptied and generators are started again."""
    spare_cases: Sequence[Any]
    """The training cases that the sample has not reached. Reading them is free."""
    proposer_model: Model | None
    """Under the search's budget and cache."""
    rng: random.Random
    base: Candidate
    best: Candidate
    best_asking: Candidate
    """The best spec that puts most cases to a model, or else the base. It may yet overtake rules."""
    archive: Archive
    has_model: bool
    """The agent has a model, so evaluations may cost tokens."""
    notes: dict[Any, Any]
    """A place for what a proposer remembers of this search."""

    @property
    def evaluations(self) -> int:
        """How many have been spent."""

    def can_afford(self, evaluations: int) -> bool: ...

    @property
    def front(self) -> Sequence[Candidate]:
        """The best trade-offs on the training cases. `candidate.train.objectives` has their scores."""

    @property
    def history(self) -> Sequence[Entry]:
        """The latest candidates, oldest first."""

    @property
    def goal(self) -> str:
        """The objectives in words, such as `maximize accuracy; keep usd at most 0.002`."""

    def parent(self, *, elite: bool = False) -> Candidate:
        """A spec worth editing. Costly proposers ask for an `elite` one: best overall, or on some cases."""

    def weak_cases(self, candidate: Candidate) -> Sequence[int]:
        """The indexes of the training cases on which it may be bettered. Its `outcomes` have the feedback."""

    def admit(self, spec: Spec | str) -> Spec:
        """Raises `SpecError`, saying why, if the spec is invalid or breaks one of the search's rules."""

    def is_admissible(self, spec: Spec) -> bool: ...

    def is_new(self, spec: Spec) -> bool:
        """False if it, or a spec that must behave the same and is no larger, has been tried."""

    def observe(self, spec: Spec, cases: Sequence[int], *, trace: bool = False) -> list[Evaluation]:
        """Evaluates an admitted spec on some training cases, keeping `inputs`, `symbols` and `traces`.

        It spends evaluations, though repeated model calls are free, and it blocks: an async proposer calls it
        through `trio.to_thread.run_sync`. `BudgetError` ends the proposer's turn.
        """

    def checkpoint(self) -> None:
        """Long computations call this often. It raises `BudgetError` when the search is over."""


def noted(search: SearchView, make: Callable[[SearchView], T]) -> T:
    """What `make` gives for this search, made once and kept in its notes."""
    if make not in search.notes:
        search.notes[make] = make(search)
    note: T = search.notes[make]
    return note


class Proposer(Protocol):
    """`propose` may be async. It is called again and again, more often while its proposals pay.

    A generator is asked for one proposal at a time, and may yield None to pass.
    """

    name: str

    def propose(self, search: SearchView) -> Iterable[Proposal | None] | Awaitable[Iterable[Proposal]]: ...
