"""A proposed spec, and what became of it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from bt_harness.spec import Spec
from meta_harness.evaluation.coverage import Spot, spots_of

if TYPE_CHECKING:
    from meta_harness.evaluation.fitness import Fitness
    from meta_harness.evaluation.scores import Evaluation


@dataclass(eq=False)
class Candidate:
    """`train` sums up `outcomes`, one for each training case. `checked` is what promotion compares: a fresh
    and complete evaluation of the validation cases, or of the training cases if there are none."""

    entry: Entry
    spec: Spec
    outcomes: Sequence[Evaluation]
    train: Fitness
    checked: Fitness | None = None
    checked_outcomes: Sequence[Evaluation] = ()
    assumed: Sequence[int] = ()
    """Cases whose outcomes were taken over from the parent, because the edit cannot have reached them."""
    tries: int = 0
    """How often it has been a parent."""
    size: int = field(init=False)

    def __post_init__(self) -> None:
        self.size = self.spec.size

    @property
    def id(self) -> int:
        return self.entry.id

    @property
    def standing(self) -> Fitness:
        return self.checked or self.train

    @property
    def asks_mostly(self) -> bool:
        """Whether most training cases cost it tokens."""
        return 2 * sum(outcome.tokens != 0 for outcome in self.outcomes) > len(self.outcomes)

    @cached_property
    def spots(self) -> list[Spot]:
        return spots_of(self.spec)

    @cached_property
    def visits(self) -> int | None:
        """What its nodes did on any training case. None if the evaluator ran it out of our sight."""
        seen = {outcome.visits for outcome in self.outcomes if outcome.objectives or outcome.visits}
        return None if None in seen else reduce(or_, filter(None, seen), 0)


@dataclass(slots=True)
class Entry:
    """A line of a search's history.

    `status` is `base`, `promoted`, `smaller` (as good as the best, which it replaced), `front`, `kept` (as a
    parent), `rejected`, `dropped` (early, on a few cases) or `invalid`. Scores are on the training cases;
    for a dropped candidate they are an estimate. `reason` is the proposer's; `error` says what is invalid.
    """

    id: int
    round: int
    source: Spec | str
    proposer: str
    reason: str
    parents: tuple[int, ...]
    status: str = "invalid"
    score: float = 0
    objective_scores: Sequence[float] = ()
    evaluations: int = 0
    error: str = ""

    @property
    def spec(self) -> str:
        return str(self.source)

    @property
    def valid(self) -> bool:
        return self.status != "invalid"

    @property
    def promoted(self) -> bool:
        return self.status == "promoted"

    def to_json(self) -> dict[str, Any]:
        names = ["id", "round", "spec", "proposer", "reason", "score", "evaluations"]
        names += ["status", "valid", "promoted", "error"]
        lists = {"parents": list(self.parents), "objectiveScores": list(self.objective_scores)}
        return {name: getattr(self, name) for name in names} | lists
