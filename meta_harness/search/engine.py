"""One search: its parts, and the steps that `specs/meta.bt` puts in order."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace

from bt_harness import Harness, Spec
from bt_harness.errors import BudgetError, HarnessError
from bt_harness.library import plugins_of
from bt_harness.runtime import Recording
from bt_harness.runtime.state import reported
from meta_harness.evaluation.budget import Meter, Reserve
from meta_harness.evaluation.runner import Runner
from meta_harness.evaluation.scores import Evaluation, Score
from meta_harness.pool import FIRST_SAMPLE, Pool, callable_leaves
from meta_harness.problem import Problem, SpecOnly
from meta_harness.promotion import Standings
from meta_harness.proposers import offline_proposers
from meta_harness.proposing import Intake, wait_for
from meta_harness.result import HeldOut, Optimized, Progress
from meta_harness.sampling import Sampler
from meta_harness.screening import Races, Trial, conclude
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.summing_up import result_of

PATIENCE = 3000
"""Proposals without a gain that end a search whose budget would not."""
PATIENCE_WITH_A_TARGET = 50_000
PATIENCE_WITH_MODELS = 100
TRIMMING_SHARE = 0.1
"""Of the evaluations that it took to reach the target, spent afterwards on making the spec smaller."""
EMPTY_ROUNDS = 80
PROGRESS_SECONDS = 0.1
MARGIN = 1.25
"""On the mean cost of a case, in what is held back for later ones."""


class Search:
    pool: Pool
    standings: Standings
    intake: Intake
    races: Races
    sampler: Sampler

    def __init__(self, problem: Problem, on_entry: Callable[[Entry], object] | None = None) -> None:
        self.meter = Meter(problem.budget)
        agent, proposer = (
            m and m.limited(self.meter.ceiling) for m in (problem.model, problem.proposer_model)
        )
        self.problem = replace(
            problem, model=agent, proposer_model=proposer and proposer.cached(problem.seed)
        )
        self.runner = Runner(problem.evaluate or _structure, problem.trials, self.meter)
        self._has_workers = bool(problem.workers != 1 and problem.evaluate and problem.runs_specs)
        if self._has_workers:
            from meta_harness.evaluation.executors.dispatch import Dispatcher

            self.runner = Dispatcher(self.problem, self.meter)
        self.round = 0
        self.stop_reason = ""
        self.error: HarnessError | None = None
        self.has_begun = False
        self._on_entry = on_entry
        self._own_harness: Harness | None = None
        self.test_outcomes: Sequence[Evaluation] = ()
        self.test: HeldOut | None = None
        self.last_gain = self._gains_seen = self._empty_rounds = 0
        self._reported_at, self._share = -math.inf, 0.0
        self._trims_until: float | None = None
        spared = max(0, len(problem.train) - FIRST_SAMPLE) if problem.model and problem.validation else 0
        needed = len(problem.all_cases) - spared
        if (problem.budget.evaluations or math.inf) <= needed:
            raise BudgetError(
                f"the budget is {problem.budget.evaluations:,} evaluations, and scoring the base spec "
                f"alone takes {needed:,}; raise it, or give fewer cases"
            )

    def begin(self) -> None:
        problem = self.problem
        try:
            self.pool = Pool(problem, self._base_harness(), self.runner, self._report, self._on_entry)
            self.standings = Standings(self.pool, problem.validation)
        except BudgetError as error:
            raise BudgetError(
                f"the base spec has not been scored yet, and {error}", context=error.context
            ) from None
        proposers, model = list(offline_proposers() if problem.proposers is None else problem.proposers), None
        if problem.proposers is None:
            proposers += plugins_of(problem.library).proposers()
        if problem.proposer_model:
            from meta_harness.proposers.reflection import ModelProposer

            proposers.append(model := ModelProposer(problem.proposer_model))
        self.intake = Intake(self.pool, proposers, lead=model if problem.rounds is not None else None)
        self.races, self.sampler = Races(self.pool), Sampler(self.pool)
        if self._has_workers:
            from meta_harness.evaluation.executors.ahead import RacesAhead

            self.races = ahead = RacesAhead(self.pool)
            problem.proposals, self.intake.on_trial = ahead.round_size(problem), ahead.expect
        self.has_begun = True
        self.stop_reason = "target" if self._is_on_target() else "rounds" if problem.rounds == 0 else ""
        self._report()

    def propose(self) -> list[Trial]:
        self.round += 1
        self._hold_back(self.standings.cost_of_a_check, self.pool.best)
        self.intake.trials = []
        with self._until_stopped():
            if self._trims_until is None:
                if self.sampler.widen_if_due():
                    self.intake.start_over()
                self.intake.fill(self.round, self.problem.proposals)
            else:
                self.intake.fill_with_a_smaller_spec(self.round)
        return self.intake.trials

    def evaluate(self, trials: Sequence[Trial]) -> list[Candidate]:
        candidates = []
        with self._until_stopped():
            spent = self.intake.spent()
            for trial, finish in self.races.run(trials):
                arm, before, spent = self.intake.arms[trial.entry.id], spent, self.intake.spent()
                candidate = conclude(self.pool, trial, finish)
                self.pool.record(trial.entry)
                arm.cost += spent - before
                if candidate:
                    candidates.append(candidate)
                    arm.gained += _gain(candidate, trial.parent, self.pool)
        return candidates

    def compare(self, candidates: Sequence[Candidate]) -> Candidate | None:
        """The spec that should replace the best one, if there is one."""
        leader = self.pool.best
        with self._until_stopped():
            for contender in () if self.error else self.standings.contenders(candidates):
                self._hold_back(0, leader, contender)
                self.on_contender(contender, leader)
                leader = self.standings.compare(contender, leader)
        return None if leader is self.pool.best else leader

    def on_contender(self, candidate: Candidate, leader: Candidate) -> None:
        """These two are about to be compared, which may change their entries and standings."""

    def end_round(self) -> bool:
        """Whether the search is over."""
        problem, count = self.problem, self.intake.count
        has_gained = self.standings.gains > self._gains_seen
        if has_gained:
            self._gains_seen, self.last_gain = self.standings.gains, count
        self._empty_rounds = 0 if self.intake.trials else self._empty_rounds + 1
        reasons = {
            "target": self._is_on_target() and (bool(self.stop_reason) or self._is_trimmed()),
            self.stop_reason: bool(self.stop_reason),
            "solved": self._is_solved(),
            "rounds": self.round == problem.rounds,
            "stalled": not has_gained if problem.rounds else count - self.last_gain >= self._patience(),
            "exhausted": self._empty_rounds >= EMPTY_ROUNDS,
        }
        self.stop_reason = next((reason for reason, holds in reasons.items() if holds), "")
        self._reported_at = -math.inf if has_gained else self._reported_at
        self._report()
        return bool(self.stop_reason)

    def score_on_test(self) -> None:
        if self.problem.test and self.stop_reason not in ("cancelled", "outage"):
            # A test score that is nearly done is worth more than the last second of the budget.
            self.meter.hold(Reserve(seconds=-math.inf))
            pool = self.pool
            with self._until_stopped():
                outcomes = pool.run(pool.sitting(pool.runnable(pool.best)), self.problem.test)
                merit = pool.scale.fitness(outcomes)
                scores = [pool.scale.oriented(o.objectives, 0)[0] * pool.scale.signs[0] for o in outcomes]
                self.test, self.test_outcomes = HeldOut.of(scores, merit.objectives), outcomes

    def close(self) -> None:
        if self._own_harness:
            self._own_harness.close()

    def result(self) -> Optimized:
        return result_of(self)

    def _base_harness(self) -> Harness:
        problem, base = self.problem, self.problem.base
        if isinstance(base, Harness):
            return base.recorded(Recording(), problem.model)
        if base is None:
            base = self._first_spec()
        if not problem.runs_specs:
            return SpecOnly(base, problem.library)
        self._own_harness = Harness(base, problem.library, problem.model)
        return self._own_harness

    def _first_spec(self) -> Spec:
        from meta_harness.proposers.reflection import first_spec

        problem = self.problem
        assert problem.proposer_model
        leaves = callable_leaves(problem, None)
        return wait_for(
            first_spec(problem.proposer_model, problem.task, problem.library, leaves=leaves),
            "trio",
            self.meter,
        )

    def _hold_back(self, evaluations: int, *rivals: Candidate) -> None:
        """Keeps enough of each budget for that many evaluations and the test cases, by the dearest rival."""
        count, budget = evaluations + len(self.problem.test), self.problem.budget
        tokens = usd = 0.0
        for rival in rivals if self.problem.model else ():
            outcomes = [*rival.outcomes, *rival.checked_outcomes]
            times = count * MARGIN / len(outcomes)
            tokens = max(tokens, sum(outcome.tokens or 0 for outcome in outcomes) * times)
            usd = max(usd, sum(outcome.usd or 0 for outcome in outcomes) * times)
        seconds = min(self.runner.seconds_for(count) * 2, (budget.seconds or 0) / 3)
        self.meter.hold(Reserve(count, seconds, tokens, usd))

    @contextmanager
    def _until_stopped(self) -> Iterator[None]:
        """The end of a budget, or an outage, ends a step early. What it has paid for is kept."""
        try:
            yield
        except BudgetError as error:
            is_money = self.problem.budget.tokens is None or "$" in str(error)
            self.stop_reason = self.stop_reason or error.context.get(
                "reason", "usd" if is_money else "tokens"
            )
        except HarnessError as error:
            if not error.retryable:
                raise
            self.stop_reason, self.error = "outage", error

    def _is_on_target(self) -> bool:
        standing, target = self.pool.best.standing, self.problem.target
        if target is None or standing.rank[0] < 0:
            return False
        return standing.means(0)[0] - self.pool.scale.signs[0] * target >= -1e-12 * abs(target)

    def _is_solved(self) -> bool:
        """No tokens are spent on beating a spec that is right on every validation case."""
        pool = self.pool
        is_right_or_wrong = (pool.scale.signs, pool.scale.worst, pool.scale.highest) == ((1,), [0], [1])
        is_sought = self.problem.target is not None
        return pool.is_sampled and is_right_or_wrong and not is_sought and pool.best.standing.real[0] == 1

    def _is_trimmed(self) -> bool:
        if self._trims_until is None:
            self._trims_until = self.meter.evaluations * (1 + TRIMMING_SHARE)
        elif not self.intake.trials:
            return True
        return (
            self.meter.evaluations + len(self.pool.cases) + self.standings.cost_of_a_check > self._trims_until
        )

    def _patience(self) -> float:
        problem, budget = self.problem, self.problem.budget
        if budget.evaluations or budget.seconds:
            return math.inf
        if (problem.model or problem.proposer_model) and budget.tokens is None and budget.usd is None:
            return PATIENCE_WITH_MODELS
        return PATIENCE if problem.target is None else PATIENCE_WITH_A_TARGET

    def _report(self) -> None:
        listener, now = self.problem.on_progress, time.monotonic()
        if listener and self.has_begun and (self.stop_reason or now > self._reported_at + PROGRESS_SECONDS):
            self._reported_at, meter, best, spent = now, self.meter, self.pool.best, self.meter.ceiling.spent
            waited = self.intake.count / (self.last_gain + self._patience())
            self._share = share = max(self._share, meter.share_spent, waited, bool(self.stop_reason))
            counts = meter.paid, self.pool.recorded, meter.seconds
            with reported("reporting progress"):
                listener(
                    Progress(min(1, share), *counts, best.standing.score, best.size, spent.tokens, spent.usd)
                )


def _gain(candidate: Candidate, parent: Candidate, pool: Pool) -> float:
    if candidate in pool.front:
        return 1 if not parent.train.covers(candidate.train) else 0.2
    if candidate.entry.status != "kept":
        return 0
    return 0.3 if candidate.train.dominates(parent.train) else 0.05


def _structure(harness: Harness, case: object) -> Score:
    from meta_harness.evaluation.heuristic import structural_score

    return structural_score(harness.spec, harness.library)
