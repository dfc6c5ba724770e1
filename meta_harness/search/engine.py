"""The engine: it runs `specs/meta.bt`, whose leaves are here and in `exploring` and `selecting`.

Those leaves are the only writers of the search's state, and they run one at a time on the caller's thread.
What waits goes on meanwhile: cases on workers, and models and async proposers on the shared trio loop.
"""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING

from bt_harness import Harness, Res
from bt_harness.errors import NodeError
from bt_harness.files import shipped
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.call import OBSERVED, PLAIN
from meta_harness.problem import Problem
from meta_harness.result import Optimized
from meta_harness.search.archive import Archive
from meta_harness.search.candidate import Candidate, Entry, Validated
from meta_harness.search.exploring import Steps, is_exploring, library, serve_requests
from meta_harness.search.finishing import finished, result_of
from meta_harness.search.scheduler import FRUITLESS_TURNS
from meta_harness.search.selecting import catch_up, crown
from meta_harness.search.start import start
from meta_harness.search.state import Round, State

if TYPE_CHECKING:
    from meta_harness.search.checkpoint import Checkpoint

META_BT_SPEC = shipped("specs/meta.bt").read_text(encoding="utf-8")
"""The text of the spec that the search itself runs."""


class Search:
    """One search.

    Args:
        problem: What to search for.
        checkpoint: Where to save it, and what to resume from.
        on_entry: Hears of each candidate when its race has ended.
        before_round: Is called before each round but the first, and may block.
    """

    def __init__(
        self,
        problem: Problem,
        checkpoint: "Checkpoint | None" = None,
        on_entry: Callable[[Entry], object] | None = None,
        before_round: Callable[[], object] | None = None,
    ) -> None:
        self.meter = checkpoint.meter if checkpoint else Meter(problem.budget)
        self.state: State | None = None
        """None until the base spec has been scored."""
        self._problem, self._checkpoint = problem, checkpoint
        self._on_entry, self._before_round = on_entry, before_round

    def run(self) -> Optimized:
        """Search to the end. Ctrl-C gives the best so far, once the base spec has been scored."""
        with ExitStack() as exits:
            state = start(self._problem, self.meter, exits, self._checkpoint)
            state.on_entry, state.before_round = self._on_entry, self._before_round
            self.state = state
            try:
                return self._conduct(state)
            except KeyboardInterrupt:
                state.stop_reason = "cancelled"
                self.meter.cancelled = True
                catch_up(state)
                return result_of(state)

    def _conduct(self, state: State) -> Optimized:
        state.record(state.population.base.entry)
        if state.checkpoint:
            state.checkpoint.note_base(state.board, state.population.is_sampled)
        if state.problem.rounds == 0:
            state.stop("rounds")
        elif state.has_reached_the_target:
            state.stop("target")
        elif _sees_no_spending(state):
            state.stop("unmetered")
        state.report_progress(at_once=True)
        lanes = list(range(len(state.policies.scheduler.lanes)))
        ended = _meta_harness().run({"lanes": lanes}, [state])
        if isinstance(ended.error, NodeError) and ended.error.__cause__:
            # The place in `meta.bt` would tell users nothing.
            raise ended.error.__cause__
        if ended.error:
            raise ended.error
        return finished(state)


@cache
def _meta_harness() -> Harness:
    return Harness(META_BT_SPEC, library, tick_period=0)


@library.action
def decide_when_to_stop(state: Res[State]) -> Steps:
    """Counts the steps, and at each asks whether the search should go on."""
    while is_exploring(state) or state.policies.scheduler.is_calling:
        state.counts.step += 1
        with state.until_stopped():
            if state.problem.budget.seconds:
                state.hold_back()
            state.meter.check()
            serve_requests(state)
        if reason := _reason_to_stop(state):
            state.stop(reason)
        state.report_progress()
        yield


@library.action
def grow_sample(state: Res[State]) -> Steps:
    """Where only a sample of the training cases is run, doubles it whenever the batch policy says so."""
    lanes = len(state.policies.scheduler.lanes)
    while is_exploring(state) and state.population.spare_numbers:
        if not (state.trials or state.is_pausing) or state.counts.step % lanes == 0:
            state.is_pausing = _should_grow(state)
        while state.is_pausing and not state.trials:
            with state.until_stopped():
                _double_sample(state)
            state.is_pausing = _should_grow(state)
        yield


@library.action
def end_round(state: Res[State]) -> bool:
    """True if the search is over."""
    rounds = state.problem.rounds
    if rounds is not None and state.counts.round >= rounds:
        state.stop("rounds")
    elif rounds is not None and not state.round.has_gained:
        state.stop("stalled")
    if state.stop_reason:
        return True
    if state.before_round:
        state.before_round()
    state.round = Round()
    state.policies.scheduler.fruitless_turns = 0
    state.counts.round += 1
    return False


@library.action
def finish(state: Res[State]) -> None:
    """Settles why the search ended, and which spec is the best."""
    catch_up(state)
    if state.has_reached_the_target and not state.is_cut_off:
        state.stop_reason = "target"
    state.report_progress(at_once=True)


def _reason_to_stop(state: State) -> str:
    scheduler, counts, meter = state.policies.scheduler, state.counts, state.meter
    if state.has_reached_the_target:
        if counts.trims_until is None:
            counts.trims_until = meter.evaluations * (1 + state.problem.config.trimming_share)
            scheduler.fruitless_turns = 0
        one_more_trial = len(state.population.cases) + state.cost_of_a_check
        has_room = meter.evaluations + one_more_trial <= counts.trims_until
        if not state.trials and (scheduler.fruitless_turns or not has_room):
            return "target"
        return ""
    if state.problem.rounds is not None:
        return "" if scheduler.has_answers_to_come else scheduler.refusal
    if not (state.trials or scheduler.has_answers_to_come or scheduler.is_calling_worthwhile):
        if scheduler.refusal:
            return scheduler.refusal
        if scheduler.fruitless_turns >= FRUITLESS_TURNS:
            return "exhausted"
    return state.policies.stopping.reason(state.course)


def _sees_no_spending(state: State) -> bool:
    """A budget in tokens or dollars is no ceiling for leaves whose model calls nobody reports."""
    problem, actions = state.problem, state.constraints.actions
    has_ceiling = problem.budget.tokens or problem.budget.usd
    if not has_ceiling or problem.evaluate is None or not problem.runs_specs:
        return False
    if any(each.tokens != 0 or each.all_usd or each.all_tokens for each in state.population.base.outcomes):
        return False
    in_use = [leaf for leaf in actions.leaves if leaf.name in state.harness.leaves]
    opaque = [leaf.name for leaf in in_use if actions.has_effects(leaf) and not leaf.calls_model]
    if not opaque:
        return False
    state.notes.append(
        f"No spending was seen in {', '.join(opaque)}. A leaf that calls a model by itself must call "
        "report_usage(tokens=…, usd=…); if none does, give a budget of evaluations or seconds instead."
    )
    # A budget for the proposer alone makes sense, if the agent takes no prompt.
    takes_prompts = any(
        parameter.template for leaf in in_use if leaf.name in opaque for parameter in leaf.parameters
    )
    return takes_prompts or not (problem.model or problem.proposer_model)


def _should_grow(state: State) -> bool:
    population, policies = state.population, state.policies
    if state.stop_reason or not population.spare_numbers or state.is_trimming:
        return False
    # A free proposer may end the search before a larger sample is paid for.
    if policies.scheduler.awaits_the_first_call and not policies.scheduler.eager_are_done:
        return False
    return policies.batches.should_grow(population, state.board.best, policies.scheduler.tokens)


def _double_sample(state: State) -> None:
    old, board = state.population, state.board
    more = old.spare_numbers[: len(old.numbers)]
    grown: dict[int, Candidate] = {}
    for candidate in old.followed:
        request = state.request(state.runnable(candidate), detail=PLAIN if candidate.id else OBSERVED)
        evaluations = [*candidate.outcomes, *state.evaluate_now(request, more, state.cost_of_a_check)]
        grown[candidate.id] = replace(candidate, outcomes=evaluations, train=old.scale.fitness(evaluations))
    numbers = [*old.numbers, *more]
    archive = Archive(len(numbers), state.problem.config)
    for candidate in grown.values():
        archive.add(candidate)
    state.population = replace(
        old,
        numbers=numbers,
        spare_numbers=old.spare_numbers[len(more) :],
        shuffled=list(range(len(numbers))),
        base=grown[0],
        best=grown[old.best.id],
        best_asking=grown[old.best_asking.id],
        archive=archive,
    )

    def regrown(member: Validated) -> Validated:
        return replace(member, candidate=grown.get(member.id, member.candidate))

    board.base, board.best_asking = regrown(board.base), regrown(board.best_asking)
    board.front.members = list(map(regrown, board.front.members))
    crown(state, regrown(board.best))
    state.constraints.learn_from(state.population, state.problem.config.exception_support)
    state.view.start_over(state.population)
    state.policies.scheduler.start_over()
