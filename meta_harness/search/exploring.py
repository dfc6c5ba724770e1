"""The leaves of the tree `explore` in `specs/meta.bt`: choosing a parent, proposing, and racing."""

import math
from collections.abc import Generator, Iterable, Iterator, Sized
from dataclasses import replace
from inspect import isawaitable
from typing import Any

from bt_harness import Library, Res, Status
from bt_harness.errors import BudgetError, ConfigurationError, SpecError
from bt_harness.models import ModelScope
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.loops import Task, shared_loop
from bt_harness.spec import Spec, load_spec
from meta_harness.evaluation.fitness import Fitness
from meta_harness.evaluation.watchdog import POLL_SECONDS
from meta_harness.proposers.base import Proposal
from meta_harness.search.acceptance import new_error
from meta_harness.search.behavior import fingerprint
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.search.cleanliness import lone_rule
from meta_harness.search.racing import Screening
from meta_harness.search.scheduler import FRUITLESS_TURNS, Lane, Source
from meta_harness.search.state import State, Trial
from meta_harness.search.stopping import reaches

Steps = Generator[None, None, Any]
"""A leaf that yields to wait for the next step."""

library = Library(builtins=False)

MOST_TURNS = 999_000
"""In a round, since a `loop` has a million passes at most."""
FRUITLESS_TURNS_IN_A_ROUND = 8
TRIMMING_FROM = 0.95
"""Past this share of the budget, making the best spec smaller comes first."""


@library.action
def wait_for_turn(state: Res[State], lane: int) -> Steps:
    """Waits until the lane may start on a proposal. Fails when the round is over."""
    own = state.policies.scheduler.lanes[lane]
    while is_exploring(state):
        if _may_start(state, own):
            state.round.turns += 1
            return Status.SUCCESS
        yield
    return Status.FAILURE


@library.action
def choose_parent(state: Res[State], lane: int) -> int:
    """Draws the spec to edit. A slow proposer gets one of the best."""
    scheduler = state.policies.scheduler
    elite = scheduler.lanes[lane].is_async
    parent = state.policies.parents.choose(state.population, state.rng, elite)
    # A blind edit that has earned no promotion may be junk, which a model would carry on.
    if elite and parent.entry.proposer in scheduler.offline_names and parent.id not in state.board.promoted:
        parent = state.population.best
    state.parents[parent.id] = parent
    return parent.id


@library.action
def propose(state: Res[State], lane: int, parent: int) -> Steps:
    """Gives a valid spec that has not been tried. Fails if no proposer has one in this turn."""
    own, chosen = state.policies.scheduler.lanes[lane], state.parents.pop(parent)
    trial = None
    with state.until_stopped():
        if not own.is_async:
            trial = _ask(state, chosen)
        elif own.answers:
            trial = _admit(state, *own.answers.popleft())
        else:
            yield from _call(state, own, chosen)
    if trial is None:
        if not own.answers:
            state.round.model_has_passed |= own.is_async and own.last_trial is None
            yield
        return Status.FAILURE
    own.last_trial = trial.entry.id
    return trial.entry.id


@library.action
def race(state: Res[State], trial: int) -> Steps:
    """Races a spec against its parent on the training cases. Fails unless it is worth keeping."""
    own = state.trials[trial]
    if own.screening is None:
        own.entry.status = "rejected"
        own.candidate = Candidate(own.entry, own.harness.spec, (), own.parent.train)
        fitness = None
    else:
        has_ended = False
        with state.until_stopped():
            yield from _run_race(state, own, own.screening)
            has_ended = True
        if not has_ended:
            close(state, own)
            return Status.FAILURE
        fitness = _conclude(state, own, own.screening)
    _review(state, own)
    state.record(own.entry)
    if own.proposal.on_result:
        own.proposal.on_result(fitness if own.entry.valid else None)
    if own.candidate is None:
        close(state, own)
        return Status.FAILURE
    return Status.SUCCESS


@library.action
def nominate(state: Res[State], trial: int) -> None:
    """Puts a spec up for validation, if it did well enough."""
    own = state.trials[trial]
    assert own.candidate
    acceptance = state.policies.acceptance
    if own.proposal.is_fitted or acceptance.is_contender(state.population, own.candidate, own.parent):
        state.board.contenders.append(own)
    else:
        close(state, own)


def close(state: State, trial: Trial) -> None:
    """Forget a trial, so that its lane and its proposer may go on."""
    del state.trials[trial.entry.id]
    trial.source.open_trials -= 1


def is_exploring(state: State) -> bool:
    """Whether this round takes more proposals."""
    problem, scheduler = state.problem, state.policies.scheduler
    if state.stop_reason or state.round.turns >= MOST_TURNS:
        return False
    if problem.rounds is None:
        return True
    has_run_dry = scheduler.fruitless_turns >= FRUITLESS_TURNS_IN_A_ROUND
    return not has_run_dry and state.round.proposals < _round_size(state)


def serve_requests(state: State) -> None:
    """Evaluate what async proposers have asked to observe."""
    while not state.requests.empty():
        work, answer = state.requests.get()
        try:
            answer.set_result(work())
        except Exception as error:
            answer.set_exception(error)


def _round_size(state: State) -> int:
    return state.problem.trials.proposals or state.policies.scheduler.width


def _may_start(state: State, lane: Lane) -> bool:
    scheduler, has_rounds = state.policies.scheduler, state.problem.rounds is not None
    if state.is_pausing:
        return False
    if state.is_trimming:
        return not (lane.is_async or state.trials or scheduler.fruitless_turns)
    # What is paid for is judged, and built on, before its lane spends more.
    if lane.last_trial in state.trials and (lane.is_async or state.population.is_paid) and not has_rounds:
        return False
    model_leads = has_rounds and scheduler.is_calling_worthwhile and not state.round.model_has_passed
    if lane.is_async and not lane.answers:
        if has_rounds:
            return model_leads
        # What is cheaper than a model's turn comes first, and the model builds on it.
        return scheduler.is_calling_worthwhile and (scheduler.eager_are_done or not state.population.is_paid)
    if not lane.is_async:
        is_full = state.service.in_flight >= scheduler.width
        if is_full or model_leads or scheduler.fruitless_turns >= FRUITLESS_TURNS:
            return False
        if scheduler.awaits_the_eager and not has_rounds:
            return False
        if state.population.is_paid and scheduler.width == 1 and scheduler.is_trying_an_answer:
            return False
    if not has_rounds and _awaits_the_target(state):
        return False
    # Races that the budget could not all see to the end would share it, and none would finish.
    room = state.meter.evaluations_left - state.cost_of_a_check - state.counts.committed
    return room >= len(state.population.cases) or not state.counts.committed


def _awaits_the_target(state: State) -> bool:
    board, target = state.board, state.problem.target
    if target is None or not (board.contender or board.contenders):
        return False
    waiting = [trial.candidate for trial in (board.contender, *board.contenders) if trial]
    return any(candidate and candidate.outcomes and reaches(candidate.train, target) for candidate in waiting)


def _ask(state: State, parent: Candidate) -> Trial | None:
    """Ask the synchronous proposers in turn, until one has something valid and new."""
    scheduler, meter = state.policies.scheduler, state.meter
    state.view.offer(parent)
    proposals_before = state.counts.proposals
    for source in _sources_to_ask(state):
        meter.check()
        was_asked, spent = not source.queue, meter.evaluations
        if was_asked:
            source.queue += _proposals_of(state, source)
            scheduler.charge(source, meter.evaluations - spent, 0)
        trial = None
        while source.queue and trial is None and is_exploring(state):
            trial = _admit(state, source, source.queue.popleft())
        if was_asked:
            scheduler.note_turn(source, trial is not None or source.stream is not None)
        if trial:
            scheduler.fruitless_turns = 0
            return trial
        if not is_exploring(state):
            break
    if state.counts.proposals == proposals_before or state.problem.rounds is None:
        scheduler.fruitless_turns += 1
    return None


def _sources_to_ask(state: State) -> Iterable[Source]:
    scheduler, meter, budget = state.policies.scheduler, state.meter, state.problem.budget
    if state.is_trimming:
        return scheduler.shrinking
    is_paid = state.population.is_paid
    is_late = meter.evaluations > TRIMMING_FROM * (budget.evaluations or math.inf)
    is_late |= meter.seconds > TRIMMING_FROM * (budget.seconds or math.inf)
    first = scheduler.shrinking if is_late and not is_paid else ()
    return scheduler.sources_to_ask(state.counts.step, is_paid, first)


def _proposals_of(state: State, source: Source) -> list[Any]:
    """A list has been paid for, so all of it is tried. A generator gives a proposal or a list in a turn."""
    if source.stream is None:
        made: Any = source.proposer.propose(state.view)
        if isawaitable(made):
            task = Task(shared_loop(loop_of(source.proposer.propose)), lambda: made)
            made = list(_answer(state, task) or ())
        if made is None or isinstance(made, Sized) or not isinstance(made, Iterator):
            return _listed(source, made)
        source.stream = made
    for proposal in source.stream:
        return _listed(source, proposal if isinstance(proposal, list) else [proposal])
    source.stream = None
    return []


def _listed(source: Source, made: Any) -> list[Any]:
    if isinstance(made, str) or not isinstance(made, Iterable | None):
        raise ConfigurationError(
            f"the proposer {source.name} must give a list of Proposals, not {made!r:.60}"
        )
    return [proposal for proposal in made or () if proposal is not None]


def _call(state: State, lane: Lane, parent: Candidate) -> Steps:
    """Ask an async proposer, and take up its answer at a step that is fixed in advance."""
    scheduler = state.policies.scheduler
    in_flight = sum(each.is_calling for each in scheduler.async_lanes)
    snapshot = state.view.snapshot(parent, scheduler.calls, in_flight, scheduler.offline_names)
    source = scheduler.source_to_call()
    scope = ModelScope(state.meter.ceiling)

    async def ask() -> Any:
        with scope:
            return await source.proposer.propose(snapshot)  # type: ignore[misc]

    task = Task(shared_loop(loop_of(source.proposer.propose)), ask)
    due = scheduler.answer_step(state.counts.step)
    lane.is_calling, lane.last_trial = True, None
    try:
        while state.counts.step < due:
            yield
            if state.stop_reason:
                return
        made = _answer(state, task)
    except BudgetError as error:
        if "reason" in error.context:
            raise
        # The calls that are under way have been paid for, so the search ends after them.
        scheduler.refusal = state.meter.reason_for(error)
        return
    finally:
        task.cancel()
        lane.is_calling = False
    scheduler.charge(source, 0, scope.usage.tokens or 0)
    scheduler.note_turn(source, had_something=False, was_paid=scope.usage.calls > 0)
    scheduler.note_news()
    state.view.turn += 1
    lane.answers += [(source, proposal) for proposal in _listed(source, made)]


def _answer(state: State, task: Task[Any]) -> Any:
    """Wait for an async proposer. Meanwhile cases are run, also those that proposers ask for."""
    task.outcome.add_done_callback(lambda _: state.wake.set())
    try:
        while not task.outcome.done():
            serve_requests(state)
            state.report_progress()
            state.meter.check()
            if state.service.is_busy:
                state.service.pump(POLL_SECONDS / 10)
            else:
                state.wake.wait(POLL_SECONDS)
                state.wake.clear()
        return task.outcome.result()
    finally:
        task.cancel()


def _admit(state: State, source: Source, proposal: Any) -> Trial | None:
    """The trial of a proposal. An invalid one is recorded, and one that has been tried is passed over."""
    if isinstance(proposal, str | Spec):
        proposal = Proposal(proposal)
    if not isinstance(proposal, Proposal):
        raise ConfigurationError(f"the proposer {source.name} must give Proposals, not {proposal!r:.60}")
    population, problem = state.population, proposal.problem
    # A round of the meta tool counts what is proposed, however often.
    if state.problem.rounds is None and not state.tried.is_new_text(proposal.spec):
        return _passed_over(proposal)
    # A parent from before the sample grew has not met the new cases.
    same = [each for each in population.followed if proposal.parents and each.id == proposal.parents[0].id]
    parent = next(
        p for p in (*same, *proposal.parents[:1], population.best) if len(p.outcomes) == len(population.cases)
    )
    if proposal.is_fitted and not state.problem.validation:
        problem = problem or "a fitted spec can be judged only on validation cases, and there are none"
    harness = None
    try:
        if not problem:
            harness = state.constraints.admit(load_spec(proposal.spec))
    except SpecError as error:
        problem = str(error)
    if harness is None:
        state.record(_new_entry(state, source, proposal, proposal.spec, problem))
        return _passed_over(proposal)
    spec, screening = harness.spec, None
    if not state.tried.is_new(spec) or _changes_blindly(state, source, spec, parent):
        return _passed_over(proposal)
    state.tried.add(spec)
    if not proposal.is_fitted:
        stride = state.service.concurrency
        config = state.problem.config
        if proposal.meets_every_case:
            config = replace(config, racing=False)
        hearing = config.hearing if source.is_async else 2
        screening = Screening(population, config, state.rng, spec, parent, proposal.cases, stride, hearing)
    if not source.is_offline:
        inherited = {spot.node for spot in parent.spots}
        state.authored.update(n for tree in spec.trees for _, n in tree.root.walk() if n not in inherited)
    entry = _new_entry(state, source, proposal, spec)
    state.trials[entry.id] = trial = Trial(proposal, source, entry, harness, parent, screening)
    source.open_trials += 1
    source.misses = 0
    return trial


def _passed_over(proposal: Proposal) -> Trial | None:
    if proposal.on_result:
        proposal.on_result(None)
    return None


def _changes_blindly(state: State, source: Source, spec: Spec, parent: Candidate) -> bool:
    """Under the structural heuristic nothing is run, so an offline edit must keep the spec's behavior."""
    if state.problem.evaluate is not None or not source.is_offline:
        return False
    signatures = state.harness.library.signatures
    return fingerprint(spec, signatures) != fingerprint(parent.spec, signatures)


def _new_entry(state: State, source: Source, proposal: Proposal, spec: Spec | str, error: str = "") -> Entry:
    counts = state.counts
    round = counts.round
    if state.problem.rounds is None:
        round = counts.proposals // _round_size(state) + 1
    counts.proposals += 1
    state.round.proposals += 1
    id = state.checkpoint.id_for(spec) if state.checkpoint else counts.proposals
    parents = tuple(parent.id for parent in proposal.parents or [state.population.best])
    return Entry(id, round, spec, source.name, proposal.reason, parents, error=error)


def _run_race(state: State, trial: Trial, screening: Screening) -> Steps:
    population, counts, course = state.population, state.counts, screening.race
    request, committed = state.request(trial.harness), len(course.order) + 1

    def meet(cases: list[int]) -> Steps:
        nonlocal committed
        paid = min(committed - 1, len(cases))
        committed -= paid
        counts.committed -= paid
        numbers = [population.numbers[case] for case in cases]
        evaluations = yield from state.evaluate(request, numbers, state.cost_of_a_check)
        course.note(cases, evaluations)
        state.policies.scheduler.charge(trial.source, len(cases), sum(e.all_tokens for e in evaluations))
        base = population.base.outcomes
        trial.entry.error = trial.entry.error or new_error(
            zip(evaluations, (base[c] for c in cases), strict=True)
        )

    counts.committed += committed
    was_trimming = state.is_trimming
    try:
        while not trial.entry.error and (cases := course.next_cases()):
            may_finish = state.stop_reason in ("", "evaluations", "stalled")
            if not may_finish or state.is_trimming != was_trimming:
                course.drop()
                return
            yield from meet(cases)
        control = screening.control
        if course.estimate is None and control is not None and not trial.entry.error:
            yield from meet([control])
            if course.evaluations[control].objectives != screening.assumed(control).objectives:
                # The evaluator is noisy, or reads the spec.
                population.trusts_runs = state.tried.by_behavior = False
                skipped = [case for case in range(len(population.cases)) if case not in course.evaluations]
                yield from meet(skipped)
    finally:
        counts.committed -= committed


def _conclude(state: State, trial: Trial, screening: Screening) -> Fitness | None:
    """Note how the race went. A spec that finished it becomes the trial's candidate."""
    population, entry, course = state.population, trial.entry, screening.race
    entry.evaluations = len(course.evaluations)
    if trial.source.is_async:
        entry.note_outcome([c for c in trial.proposal.cases if c < len(population.cases)], course.first_gains)
    if entry.error:
        return None
    if course.estimate is not None:
        means = [mean + gain for mean, gain in zip(trial.parent.train.means(), course.estimate, strict=True)]
        entry.status, fitness = "dropped", Fitness(population.scale, means)
    else:
        cases = range(len(population.cases))
        evaluations = [course.evaluations.get(case) or screening.assumed(case) for case in cases]
        assumed = [case for case in cases if case not in course.evaluations]
        entry.status, fitness = "rejected", population.scale.fitness(evaluations)
        trial.candidate = Candidate(entry, trial.harness.spec, evaluations, fitness, assumed)
    entry.score, entry.objective_scores = fitness.score, fitness.objectives
    return fitness


def _review(state: State, trial: Trial) -> None:
    """File the trial's candidate in the archive, unless its evaluations show that it breaks a rule."""
    population, entry, candidate = state.population, trial.entry, trial.candidate
    if candidate:
        try:
            state.constraints.review(candidate, trial.parent)
        except SpecError as error:
            entry.error = error.message
        # A sample cannot show how many cases support a rule.
        if trial.source.is_offline and population.labels.wants_support and not population.is_sampled:
            entry.error = entry.error or lone_rule(population, candidate, trial.parent)
    if entry.error:
        entry.status, entry.score, entry.objective_scores = "invalid", 0, ()
        trial.candidate = None
    elif candidate and candidate.outcomes and population.archive.add(candidate):
        entry.status = "kept"
        is_leading, new, old = candidate in population.front, candidate.train, trial.parent.train
        beats_its_parent = not old.covers(new) if is_leading else new.dominates(old)
        state.policies.scheduler.credit(trial.source, is_leading, beats_its_parent)
    if trial.candidate is None or not population.archive.holds(trial.candidate.train):
        state.tried.add(trial.harness.spec, in_vain=True)
