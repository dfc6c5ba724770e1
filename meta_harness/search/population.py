"""What a search knows from its training cases. This is all that proposers see of it."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

from bt_harness.fitted import names_in
from bt_harness.spec import Signature, Spec
from meta_harness.datasets.labels import Labels
from meta_harness.evaluation.fitness import Scale
from meta_harness.search.archive import Archive
from meta_harness.search.behavior import fingerprint
from meta_harness.search.candidate import Candidate, Entry

RECENT_ENTRIES = 5000
REMEMBERED_SPECS = 50_000
RECENT_SPECS = 256
MANY_INPUTS = 30
NODES_IN_A_FILE = 1000


@dataclass
class Population:
    """The training cases in use, and the candidates that have met them."""

    train: Sequence[Any]
    numbers: Sequence[int]
    """The positions in `train` of the cases in use: all of them in order, or a sample."""
    spare_numbers: Sequence[int]
    """Those that the sample has not reached, in the order in which it will."""
    shuffled: list[int]
    """A random order of `cases`."""
    labels: Labels
    base: Candidate
    best: Candidate
    best_asking: Candidate
    archive: Archive
    is_paid: bool
    """Cases cost tokens."""
    is_sampled: bool
    trusts_runs: bool
    """Scores have so far followed from what a spec did when it ran, and from nothing else."""
    leaders: Sequence[Candidate] = ()
    """The members of the validated front."""
    history: deque[Entry] = field(default_factory=lambda: deque(maxlen=RECENT_ENTRIES))
    cases: Sequence[Any] = field(init=False)
    spare_cases: Sequence[Any] = field(init=False)

    def __post_init__(self) -> None:
        self.cases = [self.train[number] for number in self.numbers]
        self.spare_cases = [self.train[number] for number in self.spare_numbers]
        self._weak: WeakKeyDictionary[Candidate, tuple[float, list[int]]] = WeakKeyDictionary()

    @property
    def scale(self) -> Scale:
        return self.base.train.scale

    @property
    def front(self) -> Sequence[Candidate]:
        """The best trade-offs. On a sample a lead is too often luck, so only validated specs count."""
        if self.is_sampled:
            return self.leaders or [self.best]
        return self.archive.front.members

    @property
    def followed(self) -> list[Candidate]:
        """The specs that go on when the sample grows."""
        return list(
            {each.id: each for each in (self.base, self.best, self.best_asking, *self.leaders)}.values()
        )

    def weak_cases(self, candidate: Candidate) -> Sequence[int]:
        """The cases on which a candidate scores less than the highest score seen; or, with none, all."""
        sign, highest = self.scale.signs[0], self.scale.highest[0]
        known = self._weak.get(candidate)
        if known is None or known[0] != highest:
            weak = [
                case
                for case, evaluation in enumerate(candidate.outcomes)
                if not evaluation.objectives or evaluation.objectives[0] * sign < highest
            ]
            known = self._weak[candidate] = highest, weak or list(range(len(candidate.outcomes)))
        return known[1]

    @cached_property
    def is_repeat(self) -> Sequence[bool]:
        """For each case, whether it only repeats the inputs of an earlier one, and so is no further evidence.

        Where few inputs are possible, equal cases are to be expected, and each counts.
        """
        firsts: dict[int, int] = {}
        keys = [hash(repr(evaluation.inputs or case)) for case, evaluation in enumerate(self.base.outcomes)]
        repeats = [firsts.setdefault(key, case) != case for case, key in enumerate(keys)]
        return repeats if len(firsts) >= MANY_INPUTS else [False] * len(keys)

    def distinct(self, cases: Sequence[int]) -> int:
        """How many of the cases are no repeats."""
        return len(cases) - sum(map(self.is_repeat.__getitem__, cases))

    def reading_size(self, spec: Spec) -> int:
        """Its size as something to read, in which each file that the search has fitted counts for much."""
        files = names_in(spec)
        return spec.size + NODES_IN_A_FILE * len(files and set(files) - set(names_in(self.base.spec)))

    def may_replace_at_a_tie(self, spec: Spec, other: Candidate) -> bool:
        """Whether a spec is smaller than another, and would be the better one at equal scores."""
        # While a model has got nothing right, a spec with a part missing is as good, and a worse start.
        is_smaller = self.reading_size(spec) < self.reading_size(other.spec)
        if not is_smaller or (self.is_paid and self.scale.worst[0] == self.scale.highest[0] == 0):
            return False
        if not self.spare_numbers:
            return True
        # A part that the sample never reached may be there for the other cases.
        unreached = {spot.node for spot in self.base.spots if not (self.base.visits or 0) & spot.bits}
        return unreached <= {node for tree in spec.trees for _, node in tree.root.walk()}


class Tried:
    """The specs that have been tried, known by their text or, if `by_behavior`, by how they behave."""

    def __init__(self, signatures: Mapping[str, Signature], by_behavior: bool) -> None:
        self.by_behavior = by_behavior
        self._signatures = signatures
        self._sizes: dict[int, int] = {}
        self._older_sizes: dict[int, int] = {}
        self._texts: set[int] = set()
        self._recent: dict[int, tuple[Spec, int]] = {}

    def is_new(self, spec: Spec) -> bool:
        """False if it, or a spec that must behave the same and is no larger, has been tried."""
        key, size = self._key(spec), spec.size
        return size < self._sizes.get(key, size + 1) and size < self._older_sizes.get(key, size + 1)

    def is_new_text(self, proposed: Spec | str) -> bool:
        """False for a text that was asked after before, which is then not worth parsing."""
        if not isinstance(proposed, str) or not proposed:
            return True
        is_new = hash(proposed) not in self._texts
        self._texts.add(hash(proposed))
        return is_new

    def add(self, spec: Spec, *, in_vain: bool = False) -> None:
        """A spec that was tried `in_vain` is not worth a smaller one that behaves the same."""
        if len(self._sizes) >= REMEMBERED_SPECS:
            self._sizes, self._older_sizes = {}, self._sizes
        self._sizes[self._key(spec)] = 0 if in_vain else spec.size

    def _key(self, spec: Spec) -> int:
        if not self.by_behavior:
            return hash(spec)
        # A proposal is asked after four times. It is kept with its key, so that its id is not reused.
        if (known := self._recent.get(id(spec))) is None:
            if len(self._recent) >= RECENT_SPECS:
                self._recent = {}
            known = self._recent[id(spec)] = spec, fingerprint(spec, self._signatures)
        return known[1]
