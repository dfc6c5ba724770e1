"""What a search knows from its training cases. This is all that proposers see of it."""

from __future__ import annotations

import copy
import random
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from bt_harness import Harness, Model
from bt_harness.errors import SpecError
from bt_harness.library import completed_for
from bt_harness.runtime.state import reported
from bt_harness.spec import Catalog, Checker, Node, Signature, Spec, check_spec, load_spec, parse_bt_spec
from bt_harness.spec.messages import in_file
from meta_harness.admission import Admission
from meta_harness.evaluation.coverage import spots_of
from meta_harness.evaluation.fitness import Scale
from meta_harness.evaluation.measuring import first_real
from meta_harness.evaluation.runner import Runner, Sitting
from meta_harness.evaluation.scores import Evaluation
from meta_harness.problem import Problem
from meta_harness.search.archive import Archive
from meta_harness.search.behavior import fingerprint
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.search.front import Front

FIRST_SAMPLE = 8
RECENT_ENTRIES = 5000
REMEMBERED_SPECS = 50_000
_USE_VALIDATION = ", or set some aside for validation, so that only a few of the others are run"


class Pool:
    """Making one evaluates the base spec. See `SearchView` for what its members mean."""

    def __init__(
        self,
        problem: Problem,
        harness: Harness,
        runner: Runner,
        on_pause: Callable[[], None],
        on_entry: Callable[[Entry], object] | None,
    ) -> None:
        self.task, self.edits, self.max_nodes = problem.task, problem.edits, problem.max_nodes
        self.cases, self.rng = problem.train, random.Random(problem.seed)
        self.shuffled = self.rng.sample(range(len(self.cases)), len(self.cases))
        self.spare_cases: Sequence[Any] = ()
        self.is_sampled = False
        """`cases` is a growing sample, in an order of its own."""
        self.library: Catalog = harness.library
        self.leaves: Sequence[Signature] = callable_leaves(problem, harness.spec)
        self.runner, self.seed = runner, problem.seed
        self.proposer_model, self.has_model = problem.proposer_model, problem.model is not None
        self.history: deque[Entry] = deque(maxlen=RECENT_ENTRIES)
        self._harness, self._on_pause, self._last_admitted = harness, on_pause, harness
        names = frozenset(leaf.name for leaf in self.leaves)
        self._admission = Admission(
            harness.spec, harness.library, names, self.edits, self.max_nodes, self.edits.models
        )
        self._last_printed: tuple[Spec | None, int] = None, 0
        self._tried: list[dict[int, float]] = [{}, {}]
        self._on_entry, self.recorded = on_entry, -1
        self._still_scale: Scale | None = None
        self.notes: dict[Any, Any] = {}
        self._weak: WeakKeyDictionary[Candidate, tuple[int, list[int]]] = WeakKeyDictionary()

        runner.start(harness)
        outcomes = self._meet_first_cases(problem)
        first = first_real(outcomes, "the base spec")
        self.scale = Scale(
            first, problem.labels, problem.minimize, problem.limits, problem.trials.failed_score
        )
        for outcome in outcomes:
            self.scale.conform(outcome, harness.spec.size)
        entry = Entry(0, 0, harness.spec, "base", "", (), "base", evaluations=len(outcomes))
        self.base = self.best = Candidate(entry, harness.spec, outcomes, self.scale.fitness(outcomes))
        self.best_asking = self.base
        entry.score, entry.objective_scores = self.base.train.score, self.base.train.objectives
        self.trusts_runs = self.base.visits is not None
        """Scores have so far followed from what a spec did when it ran, and from nothing else."""
        self.archive = Archive(self.scale, len(self.cases), self.rng)
        self.archive.add(self.base)
        self.proven = Front(lambda candidate: candidate.standing)
        """The front on the cases that promotion goes by."""
        self.record(entry)
        self.note_tried(harness.spec)
        for text in problem.avoid:
            with suppress(SpecError):  # It could not have been a candidate anyway.
                if self.is_new(spec := self.admit(parse_bt_spec(text))):
                    self.note_tried(spec, in_vain=True)

    def _meet_first_cases(self, problem: Problem) -> list[Evaluation]:
        """Where runs cost tokens and validation cases decide, a few training cases will do to screen on."""
        train, sitting = self.cases, self.sitting(self._harness, observe=True)
        if not self.has_model:
            return self.runner.run(sitting, train)
        first, meter = self.shuffled[:FIRST_SAMPLE], self.runner.meter
        before = meter.money
        met = dict(zip(first, self.runner.run(sitting, [train[case] for case in first]), strict=True))
        is_paid = any(outcome.tokens and outcome.objectives for outcome in met.values())
        self.is_sampled = is_paid and bool(problem.validation) and len(train) > len(first)
        to_come = len(problem.all_cases) - (len(train) if self.is_sampled else len(first))
        meter.foresee(before, len(first), to_come, "" if problem.validation else _USE_VALIDATION)
        if self.is_sampled:
            drawn = [train[case] for case in self.shuffled]
            self.cases, self.spare_cases = drawn[:FIRST_SAMPLE], drawn[FIRST_SAMPLE:]
            self.shuffled = list(range(FIRST_SAMPLE))
            return list(met.values())
        rest = iter(self.runner.run(sitting, [case for place, case in enumerate(train) if place not in met]))
        return [met.get(place) or next(rest) for place in range(len(train))]

    @property
    def followed(self) -> list[Candidate]:
        """The specs that go on when the sample grows."""
        return list(dict.fromkeys([self.base, self.best, self.best_asking, *self.proven.members]))

    def widen(self) -> None:
        """Doubles the sample."""
        more, followed = self.spare_cases[: len(self.cases)], self.followed
        # All is paid for first, since the budget may end at any case.
        fresh = [self.run(self.sitting(self.runnable(c), observe=c is self.base), more) for c in followed]
        self.cases, self.spare_cases = [*self.cases, *more], self.spare_cases[len(more) :]
        self.shuffled = list(range(len(self.cases)))
        self.archive = Archive(self.scale, len(self.cases), self.rng)
        self.notes.clear()
        self._weak.clear()
        for candidate, outcomes in zip(followed, fresh, strict=True):
            candidate.outcomes = [*candidate.outcomes, *outcomes]
            candidate.train = self.scale.fitness(candidate.outcomes)
            vars(candidate).pop("visits", None)
            self.archive.add(candidate)

    @property
    def front(self) -> Sequence[Candidate]:
        # A lead on a sample is too often luck to be worth tokens.
        return (self.proven if self.is_sampled else self.archive.front).members

    def scale_as_of_now(self) -> Scale:
        """A copy whose worst scores stay put, so that a race does not depend on those that end before it."""
        if self._still_scale is None or self._still_scale.worst != self.scale.worst:
            self._still_scale = copy.deepcopy(self.scale)
        return self._still_scale

    def is_trimmer(self, spec: Spec, other: Candidate) -> bool:
        """Whether it is smaller, and would be the better one at equal scores."""
        # While a model has got nothing right, a spec with a part missing is as good, and a worse start.
        if spec.size >= other.size or (self.has_model and self.scale.worst[0] == self.scale.highest[0] == 0):
            return False
        if not self.spare_cases:
            return True
        # A part that the sample never reached may be there for the other cases.
        unreached = {s.node for s in self.base.spots if not (self.base.visits or 0) & s.bits}
        return unreached <= {spot.node for spot in spots_of(spec)}

    @property
    def goal(self) -> str:
        return str(self.scale)

    @property
    def evaluations(self) -> int:
        return self.runner.meter.evaluations

    def parent(self, *, elite: bool = False) -> Candidate:
        if self.is_sampled:
            return self.rng.choice([self.best, self.best_asking, self.rng.choice(self.front or [self.best])])
        # The front may hold a lucky or overfitted spec, so the proven one gets turns of its own.
        if self.best not in self.front and self.rng.random() < 0.3:
            return self.best
        return self.archive.parent(elite)

    def weak_cases(self, candidate: Candidate) -> Sequence[int]:
        top = hash(tuple(self.scale.highest))
        if self._weak.get(candidate, (None,))[0] != top:
            sign, highest = self.scale.signs[0], self.scale.highest[0]
            scores = [outcome.objectives and outcome.objectives[0] * sign for outcome in candidate.outcomes]
            weak = [
                case for case, score in enumerate(scores) if not isinstance(score, float) or score < highest
            ]
            self._weak[candidate] = top, weak or list(range(len(scores)))
        return self._weak[candidate][1]

    def record(self, entry: Entry) -> None:
        self.history.append(entry)
        self.recorded += 1
        if self._on_entry:
            with reported("announcing a candidate"):
                self._on_entry(entry)

    def admit(self, spec: Spec | str) -> Spec:
        return self.harness_for(load_spec(spec)).spec

    def is_admissible(self, spec: Spec) -> bool:
        try:
            self.harness_for(spec)
        except SpecError:
            return False
        return True

    def harness_for(self, spec: Spec) -> Harness:
        if spec is not self._last_admitted.spec:
            with in_file(spec.file):
                self._admission.check_size(spec)
                harness = self._harness.edited(spec)
                self._admission.check(spec, spots_of(spec))
            self._last_admitted = harness
        return self._last_admitted

    def runnable(self, candidate: Candidate) -> Harness:
        return self._harness if candidate is self.base else self._harness.edited(candidate.spec)

    def is_new(self, spec: Spec) -> bool:
        key = self._key(spec)
        return all(spec.size < tried.get(key, spec.size + 1) for tried in self._tried)

    def note_tried(self, spec: Spec, *, in_vain: bool = False) -> None:
        """A spec that was tried `in_vain` is not worth a smaller one that behaves the same."""
        if len(self._tried[0]) >= REMEMBERED_SPECS:
            self._tried = [{}, self._tried[0]]
        self._tried[0][self._key(spec)] = 0 if in_vain else spec.size

    def _key(self, spec: Spec) -> int:
        if not self.trusts_runs:
            return hash(spec.trees)
        if spec is not self._last_printed[0]:  # A proposal is asked after three times in a row.
            self._last_printed = spec, fingerprint(spec, self.library.signatures)
        return self._last_printed[1]

    def observe(self, spec: Spec, cases: Sequence[int], *, trace: bool = False) -> list[Evaluation]:
        sitting = self.sitting(self.harness_for(spec), observe=True, trace=trace)
        return self.run(sitting, [self.cases[case] for case in cases])

    def sitting(
        self, harness: Harness, sample: int = 0, *, observe: bool = False, trace: bool = False
    ) -> Sitting:
        return self.runner.seat(harness, f"{self.seed}/{sample}", observe=observe, trace=trace)

    def run(self, sitting: Sitting, cases: Sequence[Any]) -> list[Evaluation]:
        outcomes, size = self.runner.run(sitting, cases), sitting.harness.spec.size
        for outcome in outcomes:
            self.scale.conform(outcome, size)
        return outcomes

    def can_afford(self, evaluations: int) -> bool:
        return evaluations <= self.runner.meter.evaluations_left

    def checkpoint(self) -> None:
        self._on_pause()
        self.runner.meter.check()


def callable_leaves(problem: Problem, base: Spec | None) -> list[Signature]:
    """A leaf that calls a model needs the agent to have one, unless the specs are run elsewhere."""
    library = completed_for(base, problem.library) if base and problem.runs_specs else problem.library
    in_use = check_spec(base, library).leaves if base else frozenset()
    any_model = problem.model is not None or (not problem.runs_specs and problem.base is None)
    leaves = [
        leaf
        for leaf in library.signatures.values()
        if any_model or leaf.name in in_use or Model not in leaf.needs
    ]
    if base and not problem.runs_specs:
        checker, declared = (
            Checker(base, library),
            [e for e in base.externs if e.name not in library.signatures],
        )
        leaves += [checker.signature(Node(extern.kind, extern.name)) for extern in declared]
    return leaves
