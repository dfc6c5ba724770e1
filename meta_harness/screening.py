"""Evaluating proposals on the training cases, on as few of them as will do."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from operator import add
from typing import NamedTuple

from bt_harness import Harness
from meta_harness.evaluation.coverage import Change, change_between, spots_of
from meta_harness.evaluation.fitness import Fitness, Scale
from meta_harness.evaluation.runner import Sitting
from meta_harness.evaluation.scores import Evaluation
from meta_harness.pool import Pool
from meta_harness.proposers.base import Proposal
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.search.racing import FEWEST_TO_RACE, Finish, Heat, race, taken_over

MOST_TELLING = 12
AFTER_AIMED = 1


class Course(NamedTuple):
    """All that a race depends on. It can be sent to a worker."""

    heat: Heat
    scale: Scale
    size: int
    control: int | None = None
    """A case that the edit cannot have reached. It is evaluated all the same, to test that reasoning."""
    expected: tuple[float, ...] | None = None

    def run(self, evaluate: Callable[[Sequence[int]], list[Evaluation]]) -> Finish:
        def run(cases: Sequence[int]) -> list[Evaluation]:
            outcomes = evaluate(cases)
            for outcome in outcomes:
                self.scale.conform(outcome, self.size)
            return outcomes

        finish = race(self.heat, self.scale, run)
        if finish.gain is None and self.control is not None:
            (outcome,) = run([self.control])
            finish.outcomes[self.control] = outcome
            if outcome.objectives != self.expected:
                finish.surprised = True
                rest = [case for case in range(len(self.heat.parent)) if case not in finish.outcomes]
                finish.outcomes |= zip(rest, run(rest), strict=True)
        return finish


@dataclass
class Trial:
    """An admitted proposal. Its race depends on nothing else in its round, so races can run side by side."""

    proposal: Proposal
    entry: Entry
    harness: Harness
    parent: Candidate
    course: Course
    change: Change | None


def plan(pool: Pool, proposal: Proposal, entry: Entry, harness: Harness) -> Trial:
    spec, rng, count = harness.spec, pool.rng, len(pool.cases)
    # A parent from before the sample grew has not met the new cases.
    parent = next(p for p in [*proposal.parents[:1], pool.best] if len(p.outcomes) == count)
    if count < FEWEST_TO_RACE:
        heat = Heat(range(count), (), (), False, ())
        return Trial(proposal, entry, harness, parent, Course(heat, pool.scale_as_of_now(), spec.size), None)
    change = change_between(parent.spec, parent.spots, spec) if pool.trusts_runs else None
    # One shuffle, entered at a random place, serves every race: shuffling costs more than most races do.
    start = rng.randrange(count)
    order, control = pool.shuffled[start:] + pool.shuffled[:start], None
    if change:
        reach, outcomes = change.reach, parent.outcomes
        is_reached = [not o.objectives or o.visits is None or o.visits & reach for o in outcomes]
        order = [case for case in order if is_reached[case]]
        control = next((case for case in pool.shuffled[start:] + pool.shuffled if not is_reached[case]), None)
    weak = set(pool.weak_cases(parent))
    aimed = [case for case in proposal.cases if case in order]
    telling = [case for case in order if case in weak and case not in aimed]
    # Unless scores end at 1, or with several objectives, a case that went well can show a gain too.
    if not (aimed or telling) or pool.scale.highest != [1]:
        telling += [case for case in order[:MOST_TELLING] if case not in weak and case not in aimed]
    enough = len(aimed) + AFTER_AIMED if aimed else min(MOST_TELLING, 2 + count // 4)
    heat = Heat(
        order,
        (aimed + telling)[:enough],
        [outcome.objectives for outcome in parent.outcomes],
        pool.is_trimmer(spec, parent),
        # Where each case is paid for, being new is no reason to meet them all.
        () if harness.model else pool.archive.feats.news_in(spots_of(spec)),
        pool.runner.concurrency,
    )
    before = None if control is None else parent.outcomes[control].objectives
    expected = before and pool.scale.resized(before, spec.size)
    course = Course(heat, pool.scale_as_of_now(), spec.size, control, expected)
    return Trial(proposal, entry, harness, parent, course, change)


def run_trial(pool: Pool, trial: Trial, sitting: Sitting | None = None) -> Finish:
    seated = sitting or pool.sitting(trial.harness)
    return trial.course.run(lambda cases: pool.runner.run(seated, [pool.cases[case] for case in cases]))


class Races:
    """Runs a round's races, one after another."""

    may_run_ahead = True

    def __init__(self, pool: Pool) -> None:
        self._pool = pool

    def expect(self, trial: Trial) -> None:
        """Hears of each trial as soon as it is planned."""

    def notes(self, proposals: int) -> list[str]:
        return []

    def run(self, trials: Sequence[Trial]) -> Iterator[tuple[Trial, Finish]]:
        return ((trial, run_trial(self._pool, trial)) for trial in trials)


def conclude(pool: Pool, trial: Trial, finish: Finish) -> Candidate | None:
    """Records how the race went. Gives the candidate if it is worth keeping."""
    entry, spec, candidate = trial.entry, trial.harness.spec, None
    entry.evaluations = len(finish.outcomes)
    pool.trusts_runs &= not finish.surprised
    # The base spec's own bad answers are not held against its descendants.
    malformed = [
        o for case, o in finish.outcomes.items() if o.malformed and not pool.base.outcomes[case].malformed
    ]
    merit: Fitness | None = None
    if malformed or (finish.gain is None and not _any_real(pool, trial, finish)):
        entry.error = (malformed or list(finish.outcomes.values()))[0].error
    elif finish.gain is not None:
        entry.status, merit = (
            "dropped",
            Fitness(pool.scale, list(map(add, trial.parent.train.means(), finish.gain))),
        )
    else:
        cases = range(len(pool.cases))
        outcomes = [finish.outcomes.get(case) or _assumed(pool, trial, case) for case in cases]
        merit = pool.scale.fitness(outcomes)
        candidate = Candidate(
            entry, spec, outcomes, merit, assumed=[c for c in cases if c not in finish.outcomes]
        )
        entry.status = "kept" if pool.archive.add(candidate) else "rejected"
    if merit:
        entry.score, entry.objective_scores = merit.score, merit.objectives
    if entry.status in ("dropped", "invalid") or (merit and not pool.archive.holds(merit)):
        pool.note_tried(spec, in_vain=True)
    if trial.proposal.on_result:
        trial.proposal.on_result(merit)
    return candidate


def _any_real(pool: Pool, trial: Trial, finish: Finish) -> bool:
    return len(finish.outcomes) < len(pool.cases) or any(o.objectives for o in finish.outcomes.values())


def _assumed(pool: Pool, trial: Trial, case: int) -> Evaluation:
    outcome = trial.parent.outcomes[case]
    if trial.change is None or outcome.visits is None or outcome.objectives is None:
        return outcome
    objectives = pool.scale.resized(outcome.objectives, trial.harness.spec.size)
    return taken_over(outcome, trial.change.carried_over(outcome.visits), objectives)
