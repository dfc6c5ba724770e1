"""The protocol for proposers: what they may see of a search, and what they hand back."""

from __future__ import annotations

import random
from collections.abc import Awaitable, Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from bt_harness.spec import Catalog, Signature, Spec

if TYPE_CHECKING:
    from bt_harness import Model
    from meta_harness.config import Edits, SearchConfig
    from meta_harness.datasets.labels import Labels
    from meta_harness.evaluation.coverage import Spot
    from meta_harness.evaluation.fitness import Fitness
    from meta_harness.evaluation.scores import Evaluation
    from meta_harness.search.archive import Archive
    from meta_harness.search.candidate import Candidate, Entry

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Proposal:
    """A spec to try.

    Attributes:
        spec: The spec, or its text.
        reason: What was changed and why, for the history and the report.
        parents: What it was made from. It is raced against the first, by default the best spec.
        problem: If given, it is recorded as invalid for this reason, without being tried.
        cases: The training cases that it is meant to fix. Its race starts with them.
        on_result: Gets its fitness on the training cases (an estimate if it was dropped early), or None if it
            was invalid, had been tried before, or is fitted.
        is_fitted: It was fitted on the training cases, so its score there says nothing. It goes straight to
            the validation cases, and is never a parent. Without validation cases it is invalid.
        meets_every_case: It was costly to make, so a few unlucky cases must not end its race.
    """

    spec: Spec | str
    reason: str = ""
    parents: Sequence[Candidate] = ()
    problem: str = ""
    cases: Sequence[int] = ()
    on_result: Callable[[Fitness | None], None] | None = None
    is_fitted: bool = False
    meets_every_case: bool = False


Turn = Proposal | list[Proposal] | None
"""What a proposer yields."""


class SearchView(Protocol):
    """A search as proposers see it. It holds nothing of the validation or test cases.

    An async proposer gets a snapshot, which stays as it was when the proposer was asked.

    Attributes:
        task: What the agent is for, in the user's words, or "".
        library: The signatures of all leaves, and the record types and trees that specs may use.
        max_nodes: The largest size of a candidate, if the user gave one.
        config: The constants of the search.
        rng: The source of chance. Use it, so that a seed repeats the run.
        has_validation: Whether there are validation cases.
    """

    task: str
    library: Catalog
    leaves: Sequence[Signature]
    """The leaves that a candidate may call."""
    addable: Sequence[Signature]
    """Those of them that an edit may put anywhere. The others have side effects, and stay where they are."""
    edits: Edits
    """What may change. Its `code` and `fitted` are True or False here."""
    max_nodes: int | None
    config: SearchConfig
    proposer_model: Model | None
    """Under the search's budget and cache."""
    rng: random.Random
    has_model: bool
    """The agent was given a model."""
    has_validation: bool
    turn: int
    """How many calls of async proposers have ended. In a snapshot, how many were started before this one."""
    in_flight: int
    """And how many of those were still under way."""
    notes: dict[Any, Any]
    """A place for what a proposer of your own remembers of this search."""

    @property
    def cases(self) -> Sequence[Any]:
        """The training cases; `[None]` if there are none.

        Where cases cost tokens and there are validation cases, this is a sample that grows. When it
        does, `notes` is emptied, what `once` made is forgotten, and generators are started again.
        """

    @property
    def spare_cases(self) -> Sequence[Any]:
        """The training cases that the sample has not reached. Reading them is free."""

    @property
    def labels(self) -> Labels:
        """Where a case holds the tree's inputs and its right answers. It is false if there are no answers."""

    @property
    def is_repeat(self) -> Sequence[bool]:
        """For each of `cases`, whether it only repeats an earlier one."""

    @property
    def is_paid(self) -> bool:
        """Whether evaluations cost tokens."""

    @property
    def base(self) -> Candidate:
        """The spec that the search began with."""

    @property
    def best(self) -> Candidate:
        """The latest spec to be promoted, other than a fitted one."""

    @property
    def best_asking(self) -> Candidate:
        """The best spec that puts most cases to a model, or else the base. It may yet overtake rules."""

    @property
    def archive(self) -> Archive:
        """The candidates that are kept as parents, because each is best at something."""

    @property
    def front(self) -> Sequence[Candidate]:
        """The best trade-offs on the training cases. `candidate.train.objectives` has their scores."""

    @property
    def history(self) -> Sequence[Entry]:
        """The latest candidates, oldest first."""

    @property
    def goal(self) -> str:
        """The objectives in words, such as `maximize accuracy; keep usd at most 0.002`."""

    @property
    def evaluations(self) -> int:
        """How many have been spent."""

    @property
    def seconds_left(self) -> float:
        """Of the budget. It is infinite if the budget does not count seconds."""

    @property
    def tokens_left(self) -> float:
        """What the budget leaves `proposer_model` to read. It is infinite if no budget limits that."""

    def can_afford(self, evaluations: int) -> bool:
        """Whether the budget has room for so many more `evaluations`."""

    def parent(self, *, elite: bool = False) -> Candidate:
        """Choose a spec that is worth editing.

        Args:
            elite: Whether it must be the best overall, or on some cases. Costly proposers ask for this.

        Returns:
            The candidate, to be named in the `parents` of the proposal.
        """

    def weak_cases(self, candidate: Candidate) -> Sequence[int]:
        """The indexes of the training cases on which `candidate` may be bettered."""

    def held_in(self, candidate: Candidate) -> Sequence[Spot]:
        """The nodes of `candidate` that must stay: frozen ones, side effects, and guarded rules."""

    def admit(self, spec: Spec | str) -> Spec:
        """Check a spec against the library and the search's rules, without evaluating it.

        Args:
            spec: The spec, or its text.

        Returns:
            The parsed spec.

        Raises:
            SpecError: It is invalid, or breaks a rule. The message says why.
        """

    def is_admissible(self, spec: Spec) -> bool:
        """Whether `admit` would take `spec`."""

    def is_new(self, spec: Spec) -> bool:
        """False if `spec`, or one that must behave the same and is no larger, has been tried."""

    def observe(self, spec: Spec, cases: Sequence[int], *, trace: bool = False) -> list[Evaluation]:
        """Evaluate a spec on some training cases, and keep what its runs saw.

        It spends evaluations, though repeated model calls are free. It blocks, so an async proposer calls it
        through `trio.to_thread.run_sync`.

        Args:
            spec: A spec that `admit` has taken.
            cases: Indexes, which count through the property `cases` and on through `spare_cases`.
            trace: Whether to keep the traces of the runs too.

        Returns:
            An evaluation for each case, with its `objectives`, `feedback`, `inputs`, `symbols` and `traces`.

        Raises:
            BudgetError: There is no room for it. Let this pass: it ends the proposer's turn.
        """

    def explore(self, spec: Spec, cases: Sequence[int], sample: int = 0) -> list[Evaluation]:
        """As `observe`, but keeps an episode's `steps`, `rewards` and `facts`.

        Each `sample` from 1 up plays other episodes, if the evaluator has a method `fresh_case`.
        """

    def once(self, make: Callable[[SearchView], T]) -> T:
        """What `make` gives for this view. It is made once for a search, and again when the sample grows."""

    def tell(self, text: str) -> None:
        """Say `text` to the user, now in the log and later in the summary."""

    def checkpoint(self) -> None:
        """Long computations call this often. It raises `BudgetError` when the search is over."""


class Proposer(Protocol):
    """A source of specs. `propose` is called again and again.

    A generator yields a proposal at a time, or a list to be tried together, or None to pass. If `propose` is
    async, `Trials(proposals=N)` calls of it are under way at once, while other proposals are evaluated.

    A proposer may also have a `weight`, its share of the cost beside 1 for the others; `eager = True`, to be
    asked before them when none of its proposals is being tried; `free = True`, if it is eager and its first
    proposals cost no tokens, to be asked even before a model; and a method `refit(search, spec, cases)`,
    which gets each pick and the training and validation cases before the test, and gives the spec to return.
    """

    name: str
    """What the history and the report call it."""

    def propose(self, search: SearchView) -> Iterable[Turn] | Awaitable[Iterable[Proposal]]:
        """Make proposals for `search`: return them, yield them, or return them from a coroutine."""


class OfflineProposer:
    """The base of the built-in proposers that call no model.

    They know nothing of what a spec is for, so more is asked of their edits: under the structural heuristic
    they keep its behavior, and from a table they add no rule that one case alone supports.
    """

    offline = True
