"""The search as proposers see it. `proposers.base.SearchView` explains each member."""

from __future__ import annotations

import copy
import random
from collections import deque
from collections.abc import Callable, Container, Sequence
from dataclasses import dataclass, field, replace
from itertools import cycle
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from bt_harness import Model
from bt_harness.errors import SpecError
from bt_harness.spec import Catalog, Signature, Spec, load_spec
from meta_harness.config import Edits, SearchConfig
from meta_harness.datasets.labels import Labels
from meta_harness.evaluation.call import EXPLORED, OBSERVED, TRACED
from meta_harness.evaluation.coverage import Spot
from meta_harness.evaluation.scores import Evaluation
from meta_harness.search.archive import Archive
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.search.population import Population

if TYPE_CHECKING:
    from meta_harness.proposers.base import SearchView

T = TypeVar("T")
_BLIND_ENTRIES_IN_A_SNAPSHOT = 100


class Services(NamedTuple):
    """What the engine does for a proposer. They are plain functions, which lead to nothing else of it."""

    admit: Callable[[Spec], Spec]
    is_new: Callable[[Spec], bool]
    held_in: Callable[[Candidate], Sequence[Spot]]
    observe: Callable[[Spec, Sequence[int], int, int], list[Evaluation]]
    """Takes a spec, the numbers of cases, the detail to keep, and the sample."""
    choose_parent: Callable[[bool], Candidate]
    evaluations: Callable[[], tuple[int, float]]
    """Spent, and left."""
    seconds_left: Callable[[], float]
    tokens_left: Callable[[], float]
    tell: Callable[[str], None]
    checkpoint: Callable[[], None]


@dataclass(eq=False)
class View:
    """Made of the population, which knows only training cases, and of the problem's settings."""

    _population: Population
    _services: Services
    task: str
    library: Catalog
    leaves: Sequence[Signature]
    addable: Sequence[Signature]
    edits: Edits
    max_nodes: int | None
    config: SearchConfig
    proposer_model: Model | None
    rng: random.Random
    has_model: bool
    has_validation: bool
    turn: int = 0
    in_flight: int = 0
    notes: dict[Any, Any] = field(default_factory=dict)
    _made: dict[Any, Any] = field(default_factory=dict)
    _chosen: Candidate | None = None

    def offer(self, parent: Candidate) -> None:
        """Make this the next answer of `parent()`."""
        self._chosen = parent

    def start_over(self, population: Population) -> None:
        """The sample has grown, so what proposers remember is stale."""
        self._population, self.notes, self._made = population, {}, {}

    def snapshot(self, parent: Candidate, turn: int, in_flight: int, offline: Container[str]) -> View:
        """A copy for an async proposer, which the search's later steps do not change."""
        population = copy.copy(self._population)
        recent = len(population.history) - _BLIND_ENTRIES_IN_A_SNAPSHOT
        population.history = deque(
            replace(entry)
            for place, entry in enumerate(population.history)
            if place >= recent or entry.promoted or entry.proposer not in offline
        )
        population.archive = copy.copy(population.archive)
        population.archive.front = copy.copy(population.archive.front)
        parents, evaluations = cycle([parent, *population.front]), self._services.evaluations()
        tokens_left = self.tokens_left
        services = self._services._replace(
            choose_parent=lambda _: next(parents),
            evaluations=lambda: evaluations,
            tokens_left=lambda: tokens_left,
        )
        view = replace(self, _population=population, _services=services, _chosen=None)
        view.rng, view.turn, view.in_flight = random.Random(self.rng.getrandbits(64)), turn, in_flight
        return view

    @property
    def cases(self) -> Sequence[Any]:
        return self._population.cases

    @property
    def spare_cases(self) -> Sequence[Any]:
        return self._population.spare_cases

    @property
    def labels(self) -> Labels:
        return self._population.labels

    @property
    def is_repeat(self) -> Sequence[bool]:
        return self._population.is_repeat

    @property
    def is_paid(self) -> bool:
        return self._population.is_paid

    @property
    def base(self) -> Candidate:
        return self._population.base

    @property
    def best(self) -> Candidate:
        return self._population.best

    @property
    def best_asking(self) -> Candidate:
        return self._population.best_asking

    @property
    def archive(self) -> Archive:
        return self._population.archive

    @property
    def front(self) -> Sequence[Candidate]:
        return self._population.front

    @property
    def history(self) -> Sequence[Entry]:
        return self._population.history

    @property
    def goal(self) -> str:
        return str(self._population.scale)

    @property
    def evaluations(self) -> int:
        return self._services.evaluations()[0]

    @property
    def seconds_left(self) -> float:
        return self._services.seconds_left()

    @property
    def tokens_left(self) -> float:
        return self._services.tokens_left()

    def can_afford(self, evaluations: int) -> bool:
        return evaluations <= self._services.evaluations()[1]

    def parent(self, *, elite: bool = False) -> Candidate:
        if self._chosen is None or elite:
            return self._services.choose_parent(elite)
        chosen, self._chosen = self._chosen, None
        return chosen

    def weak_cases(self, candidate: Candidate) -> Sequence[int]:
        return self._population.weak_cases(candidate)

    def held_in(self, candidate: Candidate) -> Sequence[Spot]:
        return self._services.held_in(candidate)

    def admit(self, spec: Spec | str) -> Spec:
        return self._services.admit(load_spec(spec))

    def is_admissible(self, spec: Spec) -> bool:
        try:
            self._services.admit(spec)
        except SpecError:
            return False
        return True

    def is_new(self, spec: Spec) -> bool:
        return self._services.is_new(spec)

    def observe(self, spec: Spec, cases: Sequence[int], *, trace: bool = False) -> list[Evaluation]:
        numbers = self._population.numbers
        if max(cases, default=0) >= len(numbers):
            numbers = [*numbers, *self._population.spare_numbers]
        return self._services.observe(
            spec, [numbers[case] for case in cases], TRACED if trace else OBSERVED, 0
        )

    def explore(self, spec: Spec, cases: Sequence[int], sample: int = 0) -> list[Evaluation]:
        numbers = [self._population.numbers[case] for case in cases]
        # Promotions are confirmed on the positive samples, which no proposer may have seen.
        return self._services.observe(spec, numbers, EXPLORED, -abs(sample))

    def once(self, make: Callable[[SearchView], T]) -> T:
        if make not in self._made:
            self._made[make] = make(self)
        made: T = self._made[make]
        return made

    def tell(self, text: str) -> None:
        self._services.tell(text)

    def checkpoint(self) -> None:
        self._services.checkpoint()
