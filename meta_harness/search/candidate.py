"""A proposed spec, and what became of it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from operator import or_
from typing import TYPE_CHECKING, Any

from bt_harness.spec import Spec
from meta_harness.evaluation.coverage import Spot, spots_of

if TYPE_CHECKING:
    from meta_harness.evaluation.fitness import Fitness
    from meta_harness.evaluation.scores import Evaluation

_CASES_NAMED = 20


@dataclass(frozen=True, eq=False)
class Candidate:
    """A spec that has met the training cases. It holds nothing of validation or test.

    Its fitted files, if it has any, are named in the spec by their content.

    Attributes:
        entry: Its line in the history.
        spec: The parsed spec. `str` gives its text.
        outcomes: An evaluation for each training case. A fitted spec has seen those cases, and has none.
        train: The mean of those.
        assumed: The cases whose evaluations are the parent's, because the edit cannot have reached them.
    """

    entry: Entry
    spec: Spec
    outcomes: Sequence[Evaluation]
    train: Fitness
    assumed: Sequence[int] = ()

    @property
    def id(self) -> int:
        """Its number in the history."""
        return self.entry.id

    @cached_property
    def size(self) -> int:
        """The size of its spec, which is about its number of nodes."""
        return self.spec.size

    @property
    def asks_mostly(self) -> bool:
        """Whether most training cases cost it tokens."""
        return 2 * sum(evaluation.tokens != 0 for evaluation in self.outcomes) > len(self.outcomes)

    @cached_property
    def spots(self) -> list[Spot]:
        """Its nodes, in reading order."""
        return spots_of(self.spec)

    @cached_property
    def visits(self) -> int | None:
        """What its nodes did on any training case. None if the evaluator ran it out of our sight."""
        seen = {each.visits for each in self.outcomes if each.objectives or each.visits}
        if None in seen:
            return None
        return reduce(or_, filter(None, seen), 0)


@dataclass(frozen=True, eq=False)
class Validated:
    """A candidate that has really met every validation case or, if there are none, every training case.

    Only the engine holds these. Promotion compares their `fitness`.
    """

    candidate: Candidate
    evaluations: Sequence[Evaluation]
    fitness: Fitness

    @property
    def id(self) -> int:
        return self.candidate.id

    @property
    def size(self) -> int:
        return self.candidate.size


@dataclass(slots=True)
class Entry:
    """A line of a search's history.

    Attributes:
        id: The base spec's is 0, and proposals follow in the order in which they were made.
        round: The round of the meta tool. In `optimize`, each `Trials.proposals` count as one.
        source: The spec, or the text that was proposed.
        proposer: The proposer's name.
        reason: The proposer's own words for the edit.
        parents: The ids of the specs that it was made from.
        status: `base`; `promoted`; `smaller`, as good as the best spec, which it replaced; `front`, a
            trade-off; `kept`, as a parent; `rejected`; `dropped`, after a few cases; or `invalid`.
        score: Its score on the training cases. For a dropped candidate it is an estimate.
        objective_scores: All its objectives there. A fitted spec has none, and its `score` means nothing.
        evaluations: How many training cases it met.
        error: What is invalid about it.
        predicted: The indexes of the training cases that its proposer meant it to fix.
        fixed: Some of the cases on which it beat its parent in the first objective.
        broken: Some of those on which it did worse.
        note: Those three in a sentence. The four are filled in for an async proposer, such as a model.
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
    predicted: tuple[int, ...] = ()
    fixed: tuple[int, ...] = ()
    broken: tuple[int, ...] = ()
    note: str = ""

    @property
    def spec(self) -> str:
        """The text of the spec."""
        return str(self.source)

    @property
    def valid(self) -> bool:
        """Whether it is a spec that keeps the search's rules."""
        return self.status != "invalid"

    @property
    def is_fitted(self) -> bool:
        """Whether it was fitted on the training cases, and so has no score on them."""
        return self.valid and not self.objective_scores

    @property
    def promoted(self) -> bool:
        """Whether it became the best spec by a gain."""
        return self.status == "promoted"

    def note_outcome(self, predicted: Sequence[int], gains: Mapping[int, float]) -> None:
        """Hold a prediction against the gains over the parent, on the cases that were met."""
        fixed = [case for case in sorted(gains) if gains[case] > 0]
        broken = [case for case in sorted(gains) if gains[case] < 0]
        foreseen = len(set(fixed).intersection(predicted))
        self.predicted = tuple(predicted)
        self.fixed, self.broken = tuple(fixed[:_CASES_NAMED]), tuple(broken[:_CASES_NAMED])
        count = str(len(fixed))
        if predicted:
            count = f"{foreseen} of the {len(predicted)} that it predicted, and {len(fixed) - foreseen} more"
        self.note = f"of {len(gains)} cases it fixed {count}; it broke {len(broken)}"

    def to_json(self) -> dict[str, Any]:
        """The entry as the meta tool sends it."""
        names = ["id", "round", "spec", "proposer", "reason", "score", "evaluations"]
        names += ["status", "valid", "promoted", "error", "note"]
        lists = {"parents": list(self.parents), "objectiveScores": list(self.objective_scores)}
        data = {name: getattr(self, name) for name in names} | lists
        if self.is_fitted:
            data["score"] = None
        return data


def best_first(candidate: Candidate) -> tuple[float, ...]:
    """A sort key: the fittest on the training cases, then the smallest, then the oldest."""
    return (*(-value for value in candidate.train.rank), candidate.size, candidate.id)
