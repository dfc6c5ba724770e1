"""The state of one search. Only the leaves in `engine` change it."""

from __future__ import annotations

import math
import random
import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import TYPE_CHECKING, Any

from bt_harness import Harness
from bt_harness.errors import BudgetError, HarnessError, is_fatal
from bt_harness.fitted.files import always_answers
from bt_harness.runtime.state import reported
from bt_harness.spec import Node
from meta_harness.evaluation.budget import Meter, Reserve
from meta_harness.evaluation.call import PLAIN, Request
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.service import EvaluationService
from meta_harness.problem import Problem
from meta_harness.proposers.base import Proposal
from meta_harness.result import Progress
from meta_harness.search.acceptance import Acceptance
from meta_harness.search.batches import BatchPolicy
from meta_harness.search.candidate import Candidate, Entry, Validated
from meta_harness.search.constraints import Constraints
from meta_harness.search.front import Front
from meta_harness.search.parents import ParentSelector
from meta_harness.search.population import Population, Tried
from meta_harness.search.racing import Screening
from meta_harness.search.scheduler import Scheduler, Source
from meta_harness.search.significance import MOST_REPEATS, NoiseTest
from meta_harness.search.stopping import Course, StoppingRule, reaches
from meta_harness.search.view import View

if TYPE_CHECKING:
    from meta_harness.search.checkpoint import Checkpoint

MARGIN = 1.25
"""On the mean cost of a case, in what is held back for later ones."""


@dataclass(eq=False)
class Trial:
    """An admitted proposal, from its race until it has been judged."""

    proposal: Proposal
    source: Source
    entry: Entry
    harness: Harness
    parent: Candidate
    screening: Screening | None
    """None for a fitted spec, which is not raced."""
    candidate: Candidate | None = None
    validated: Validated | None = None


@dataclass
class Leaderboard:
    """The specs that have been validated."""

    base: Validated
    best: Validated
    best_asking: Validated
    front: Front[Validated]
    contenders: list[Trial] = field(default_factory=list)
    """Waiting to be validated."""
    contender: Trial | None = None
    """Being validated."""
    judged: set[int] = field(default_factory=set)
    promoted: dict[int, Entry] = field(default_factory=dict)

    @property
    def members(self) -> list[Validated]:
        """The front, with the best spec in it."""
        if any(member.id == self.best.id for member in self.front.members):
            return self.front.members
        return [self.best, *self.front.members]


@dataclass
class Counts:
    """How far the search has come."""

    step: int = 0
    round: int = 1
    proposals: int = 0
    """Admitted or found invalid."""
    recorded: int = 0
    """Those of them whose race has ended."""
    proposals_at_last_gain: int = 0
    committed: int = 0
    """Evaluations that the open races may yet ask for."""
    trims_until: float | None = None
    """Once the target is reached, the evaluations at which the search for a smaller spec ends."""
    reported_at: float = -math.inf
    share_done: float = 0


@dataclass
class Round:
    """What has happened in this round."""

    proposals: int = 0
    turns: int = 0
    has_gained: bool = False
    has_promoted: bool = False
    model_has_passed: bool = False


@dataclass
class Policies:
    """The parts that decide."""

    scheduler: Scheduler
    parents: ParentSelector
    batches: BatchPolicy
    acceptance: Acceptance
    noise: NoiseTest
    stopping: StoppingRule


@dataclass(eq=False)
class State:
    """All that the engine knows."""

    problem: Problem
    service: EvaluationService
    constraints: Constraints
    harness: Harness
    population: Population
    tried: Tried
    board: Leaderboard
    policies: Policies
    rng: random.Random
    test_numbers: Sequence[int]
    """The test cases that are not among the others."""
    checkpoint: Checkpoint | None = None
    on_entry: Callable[[Entry], object] | None = None
    before_round: Callable[[], object] | None = None
    counts: Counts = field(default_factory=Counts)
    round: Round = field(default_factory=Round)
    trials: dict[int, Trial] = field(default_factory=dict)
    parents: dict[int, Candidate] = field(default_factory=dict)
    """Chosen, and not yet handed to a proposer."""
    authored: set[Node] = field(default_factory=set)
    """The nodes that the user or a model wrote, and no offline edit."""
    requests: SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = field(default_factory=SimpleQueue)
    """What async proposers want evaluated."""
    wake: threading.Event = field(default_factory=threading.Event)
    notes: list[str] = field(default_factory=list)
    is_pausing: bool = False
    """No race starts, because the sample is about to grow."""
    stop_reason: str = ""
    error: HarnessError | None = None
    view: View = field(init=False)

    @property
    def meter(self) -> Meter:
        return self.service.meter

    @property
    def is_cut_off(self) -> bool:
        """Whether the search was stopped from outside, so that it must evaluate nothing more."""
        return self.stop_reason in ("cancelled", "outage")

    @property
    def has_reached_the_target(self) -> bool:
        return reaches(self.board.best.fitness, self.problem.target)

    @property
    def is_trimming(self) -> bool:
        """Whether it has reached its target, and now only looks for a smaller spec."""
        return self.counts.trims_until is not None

    @property
    def course(self) -> Course:
        counts = self.counts
        return Course(
            self.board.best.fitness,
            counts.proposals,
            counts.proposals_at_last_gain,
            self.population.is_sampled,
            self._classifier_has_won,
        )

    @property
    def _classifier_has_won(self) -> bool:
        """Classifiers of text give every output, and nothing is left to compete but rules about words."""
        best, population, problem = self.board.best, self.population, self.problem
        if best.candidate.outcomes or population.is_paid or problem.proposer_model or problem.target:
            return False
        entry = best.candidate.spec.entry
        classified = {node.targets[0] for _, node in entry.root.walk() if always_answers(node)}
        fruitless = self.counts.proposals - self.counts.proposals_at_last_gain
        rules_had_their_chance = (
            self.meter.evaluations >= problem.config.evaluations_against_a_classifier
            or fruitless >= problem.config.proposals_against_a_classifier
        )
        return (
            len(population.scale.labels) == 1
            and [symbol.type.name for symbol in entry.inputs] == ["str"]
            and classified.issuperset(entry.outputs)
            and rules_had_their_chance
            and best.fitness.rank > population.best.train.rank
        )

    @property
    def cost_of_a_check(self) -> int:
        """The evaluations that validating and confirming one contender may take."""
        return len(self.problem.validation) + self.policies.noise.most_evaluations(
            len(self.board.best.evaluations)
        )

    def request(self, harness: Harness, sample: int = 0, detail: int = PLAIN) -> Request:
        """A spec, ready to meet cases with the n-th sample of each model."""
        return Request(harness, f"{self.problem.seed}/{sample}", detail)

    def runnable(self, candidate: Candidate) -> Harness:
        return self.harness if candidate.id == 0 else self.harness.edited(candidate.spec)

    def evaluate(
        self, request: Request, numbers: Sequence[int], keep: int = 0
    ) -> Generator[None, None, list[Evaluation]]:
        """Submit cases in this step, and collect them in the next."""
        batch = self.service.submit(request, numbers, keep)
        yield
        return self._conformed(request, self.service.collect(batch))

    def evaluate_now(self, request: Request, numbers: Sequence[int], keep: int = 0) -> list[Evaluation]:
        return self._conformed(request, self.service.evaluate(request, numbers, keep))

    def hold_back(self) -> None:
        """Keep enough of each budget for the test cases and, while exploring, for one more validation."""
        board, problem = self.board, self.problem
        tested = len(self.test_numbers)
        picks = 1 if len(self.population.scale.compared) == 1 else 3
        checked = 0 if self.stop_reason or board.contender else self.cost_of_a_check
        count = checked + (1 + picks) * tested
        seconds = min(2 * self.service.seconds_for(count), (problem.budget.seconds or 0) / 3)
        seconds += sum(
            getattr(each.proposer, "seconds_to_refit", 0) for each in self.policies.scheduler.sources
        )
        tokens = usd = 0.0
        if self.population.is_paid:
            leaders = [member.evaluations for member in board.members]
            if board.contender and board.contender.candidate and board.contender.candidate.outcomes:
                leaders.append(board.contender.candidate.outcomes)
            tests = min(picks, len(leaders)) * tested
            base_tokens, base_usd = _price(board.base.evaluations)
            most_tokens, most_usd = map(max, zip(*map(_price, leaders), strict=True))
            tokens, usd = MARGIN * checked * most_tokens, MARGIN * checked * most_usd
            if not board.promoted:
                # A dear base must not use up the budget on paper, when a contender may be far cheaper.
                spent_tokens, spent_usd = self.meter.money
                tokens = min(tokens, max(0, (problem.budget.tokens or math.inf) - spent_tokens) / 2)
                usd = min(usd, max(0, (problem.budget.usd or math.inf) - spent_usd) / 2)
            tokens += MARGIN * (tested * base_tokens + tests * most_tokens)
            usd += MARGIN * (tested * base_usd + tests * most_usd)
        tidying = min(MOST_REPEATS, len(board.best.evaluations)) if board.best.id else 0
        self.meter.hold(Reserve((1 + picks) * tested + tidying, seconds, tokens, usd))

    def stop(self, reason: str) -> None:
        """No more is proposed. What was held back for a last validation is free from now on."""
        self.stop_reason = self.stop_reason or reason
        self.hold_back()

    @contextmanager
    def until_stopped(self) -> Iterator[None]:
        """The end of a budget, or an outage, ends a step early. What it has paid for is kept."""
        try:
            yield
        except BudgetError as error:
            reason = self.meter.reason_for(error)
            if reason != "evaluations" and not error.context.get("abandoned"):
                self.service.abandon(BudgetError(str(error), context={"reason": reason, "abandoned": True}))
            if reason == "cancelled":
                self.stop_reason = reason
            self.stop(reason)
        except HarnessError as error:
            if not (error.retryable or is_fatal(error)) or error.code == "replay_miss":
                raise
            self.service.abandon(error)
            self.stop_reason = "outage"
            self.error = self.error or error

    def record(self, entry: Entry) -> None:
        """Add a candidate whose race has ended to the history."""
        self.population.history.append(entry)
        self.counts.recorded += bool(entry.id)
        if self.checkpoint:
            self.checkpoint.note_candidate(entry)
        if self.on_entry:
            with reported("announcing a candidate"):
                self.on_entry(entry)

    def report_progress(self, at_once: bool = False) -> None:
        """Tell the listener and save the run, if it is time to."""
        if self.checkpoint:
            self.checkpoint.save_if_due()
        listener, counts, now = self.problem.on_progress, self.counts, time.monotonic()
        if not listener or not (at_once or now > counts.reported_at + self.problem.config.progress_seconds):
            return
        meter, best, spent = self.meter, self.board.best, self.meter.ceiling.spent
        shares = counts.share_done, meter.share_spent, self.policies.stopping.share_done(self.course)
        counts.reported_at = now
        counts.share_done = 1 if self.stop_reason else min(1, max(shares))
        progress = Progress(
            counts.share_done,
            meter.paid,
            counts.recorded,
            meter.seconds,
            best.fitness.score,
            best.size,
            spent.tokens,
            spent.usd,
            best.id,
        )
        with reported("reporting progress"):
            listener(progress)

    def _conformed(self, request: Request, evaluations: Sequence[Evaluation]) -> list[Evaluation]:
        scale, size = self.population.scale, request.spec.size
        if "size" in scale.labels:
            size = self.population.reading_size(request.spec)
        return [scale.conformed(evaluation, size) for evaluation in evaluations]


def _price(evaluations: Sequence[Evaluation]) -> tuple[float, float]:
    """The mean tokens and dollars of a case."""
    count = len(evaluations)
    return sum(e.all_tokens for e in evaluations) / count, sum(e.all_usd for e in evaluations) / count
