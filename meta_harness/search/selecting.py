"""The leaves of the tree `select` in `specs/meta.bt`: validating, judging and promoting."""

from collections.abc import Generator, Sequence
from dataclasses import replace
from functools import partial

from bt_harness import Res, Status
from meta_harness.evaluation.scores import Evaluation
from meta_harness.search.acceptance import PROMOTED, TRADE_OFF, new_error, without_the_case
from meta_harness.search.candidate import Candidate, Validated, best_first
from meta_harness.search.exploring import Steps, close, is_exploring, library
from meta_harness.search.racing import Race
from meta_harness.search.state import State, Trial

FIRST_LOOK = 8
"""Where cases are paid for, the validation cases that a contender meets before a poor start may end it."""


@library.action
def next_contender(state: Res[State]) -> Steps:
    """Waits for the best spec that is up for validation. Fails when the round can bring no more."""
    board, checkpoint = state.board, state.checkpoint
    while True:
        if checkpoint and checkpoint.is_due_to_catch_up(state.counts.step):
            catch_up(state)
        is_racing = is_exploring(state) or len(state.trials) > len(board.contenders)
        # The meta tool judges a round's contenders together, once it has them all.
        while board.contenders and not (is_racing and state.problem.rounds is not None):
            trial = min(board.contenders, key=lambda each: best_first(_candidate(each)))
            board.contenders.remove(trial)
            acceptance = state.policies.acceptance
            if not state.is_cut_off and acceptance.is_worth_a_look(state.population, _candidate(trial)):
                board.contender = trial
                state.hold_back()
                return trial.entry.id
            close(state, trial)
        if not is_racing:
            return Status.FAILURE
        yield


@library.action
def validate(state: Res[State], contender: int) -> Steps:
    """Evaluates a spec on every case that promotion goes by. Fails if it falls behind, or has new errors."""
    trial, board = state.trials[contender], state.board
    evaluations: Sequence[Evaluation] = ()
    # When a budget ends, all work is dropped, and what was held back for this is set free.
    attempts = 1 if state.stop_reason else 2
    for _ in range(attempts):
        with state.until_stopped():
            evaluations = yield from _validation_of(state, trial)
            break
        if state.error:
            break
    state.policies.acceptance.failed_looks += 1
    board.judged.add(contender)
    if not evaluations:
        return Status.FAILURE
    candidate = _candidate(trial)
    if error := new_error(zip(evaluations, board.base.evaluations, strict=True)):
        # Proposers read the history, so it must not quote a validation case.
        trial.entry.error = without_the_case(error) if state.problem.validation else error
        trial.entry.status, trial.entry.score = "invalid", 0
        _refile(state, candidate.id, None)
        return Status.FAILURE
    trial.validated = Validated(candidate, evaluations, state.population.scale.fitness(evaluations))
    if candidate.asks_mostly and trial.validated.fitness.rank > board.best_asking.fitness.rank:
        board.best_asking, state.population.best_asking = trial.validated, candidate
    return Status.SUCCESS


@library.action
def judge(state: Res[State], contender: int) -> str | Status:
    """Says what a validated spec has earned. Fails if it has earned nothing."""
    board, validated = state.board, _validated(state.trials[contender])
    standing = state.policies.acceptance.standing(state.population, validated, board.best, board.base)
    has_had_its_promotion = state.problem.rounds is not None and state.round.has_promoted
    if not standing or (has_had_its_promotion and standing != TRADE_OFF):
        return Status.FAILURE
    return standing


@library.action
def join_front(state: Res[State], contender: int) -> None:
    """Adds a trade-off to the front, unless a member is as good."""
    trial = state.trials[contender]
    if state.board.front.add(_validated(trial)):
        trial.entry.status = TRADE_OFF
        _note_gain(state, trial)


@library.action
def rule_out_luck(state: Res[State], contender: int) -> Steps:
    """Repeats the cases that decided. If a score differs, the spec must win a paired test, or this fails."""
    trial, board, noise = state.trials[contender], state.board, state.policies.noise
    with state.until_stopped():
        duel = yield from noise.confirm(_validated(trial), board.best, partial(_repeat, state))
        if noise.is_noisy:
            state.population.trusts_runs = state.tried.by_behavior = False
            trial.validated, best = _without_luck(state, duel.challenger), _without_luck(state, duel.best)
            board.front.refill([best, *(member for member in board.front.members if member.id != best.id)])
            board.base = best if best.id == 0 else board.base
            crown(state, best)
        if duel.has_won:
            return Status.SUCCESS
    return Status.FAILURE


@library.action
def promote(state: Res[State], contender: int, standing: str) -> None:
    """Makes a spec the best so far."""
    trial, board = state.trials[contender], state.board
    board.front.remove(board.best.id)
    board.front.add(_validated(trial))
    crown(state, _validated(trial))
    trial.entry.status = standing
    board.promoted[contender] = trial.entry
    state.round.has_promoted = True
    _note_gain(state, trial)


@library.action
def close_trial(state: Res[State], contender: int) -> None:
    """Saves what became of a contender."""
    trial = state.trials[contender]
    if state.checkpoint:
        state.checkpoint.note_verdict(trial.entry, trial.validated, state.population.is_sampled)
        state.checkpoint.note_standings(state.board)
    state.board.contender = None
    state.hold_back()
    close(state, trial)


def crown(state: State, best: Validated) -> None:
    """Make a spec the best, and show proposers the leaders that have met the training cases."""
    board, population = state.board, state.population
    board.best = best
    if best.candidate.outcomes:
        population.best = best.candidate
    population.leaders = [member.candidate for member in board.members if member.candidate.outcomes]


def catch_up(state: State) -> None:
    """Take up the stored best spec and front, where a resumed search has not found them again by itself."""
    board, checkpoint = state.board, state.checkpoint
    if checkpoint is None or checkpoint.has_caught_up:
        return
    for leader, was_best in checkpoint.missing_leaders(state):
        board.front.add(leader)
        state.tried.add(leader.candidate.spec)
        if leader.candidate.outcomes:
            state.population.archive.add(leader.candidate)
        if was_best and not board.best.fitness.dominates(leader.fitness):
            board.best = leader
        crown(state, board.best)
    checkpoint.note_standings(board)
    state.hold_back()


def _validation_of(state: State, trial: Trial) -> Generator[None, None, Sequence[Evaluation]]:
    candidate, population, board = _candidate(trial), state.population, state.board
    request, numbers = state.request(trial.harness), state.problem.checked_numbers
    if population.is_sampled:
        rival = board.best_asking if candidate.asks_mostly else board.best
        order = state.rng.sample(range(len(numbers)), len(numbers))
        course = Race(
            rival.evaluations,
            order,
            (),
            population.scale,
            state.service.concurrency,
            is_smaller=True,  # A tie goes on to be judged by its size and its training cases.
            hearing=FIRST_LOOK,
            is_paid=True,
        )
        while cases := course.next_cases():
            course.note(cases, (yield from state.evaluate(request, [numbers[case] for case in cases])))
        if course.estimate:
            return []
        return [course.evaluations[case] for case in range(len(numbers))]
    if state.problem.validation:
        return (yield from state.evaluate(request, numbers))
    evaluations = list(candidate.outcomes)
    if candidate.assumed:
        fresh = yield from state.evaluate(request, candidate.assumed)
        for case, evaluation in zip(candidate.assumed, fresh, strict=True):
            if evaluation.objectives != evaluations[case].objectives:
                population.trusts_runs = state.tried.by_behavior = False
            evaluations[case] = evaluation
        fitness = population.scale.fitness(evaluations)
        if fitness.rank != candidate.train.rank:
            trial.candidate = replace(candidate, outcomes=evaluations, train=fitness, assumed=())
            _refile(state, candidate.id, trial.candidate)
    return evaluations


def _repeat(state: State, spec: Validated, cases: Sequence[int], sample: int) -> Steps:
    numbers = state.problem.checked_numbers
    request = state.request(state.runnable(spec.candidate), sample)
    return (yield from state.evaluate(request, [numbers[case] for case in cases]))


def _without_luck(state: State, spec: Validated) -> Validated:
    """Without validation cases, what a duel found is also a truer score on the training cases."""
    if state.problem.validation or spec.fitness.rank == spec.candidate.train.rank:
        return spec
    candidate = replace(spec.candidate, train=spec.fitness)
    _refile(state, candidate.id, candidate)
    return replace(spec, candidate=candidate)


def _refile(state: State, id: int, candidate: Candidate | None) -> None:
    archive = state.population.archive
    archive.remove(id)
    archive.add(candidate or state.population.best)


def _note_gain(state: State, trial: Trial) -> None:
    crown(state, state.board.best)
    state.round.has_gained = True
    state.counts.proposals_at_last_gain = state.counts.proposals
    if trial.entry.status in (PROMOTED, TRADE_OFF):
        state.policies.acceptance.failed_looks = 0
    else:
        state.policies.acceptance.failed_looks -= 1
    state.policies.scheduler.note_gain(trial.source)
    state.report_progress(at_once=True)


def _candidate(trial: Trial) -> Candidate:
    assert trial.candidate
    return trial.candidate


def _validated(trial: Trial) -> Validated:
    assert trial.validated
    return trial.validated
