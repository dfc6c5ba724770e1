"""What a search does for its proposers: it admits and evaluates specs, and says what is left to spend."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Sequence
from concurrent.futures import Future

from bt_harness.errors import BudgetError
from bt_harness.spec import Spec
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.watchdog import is_done_soon
from meta_harness.search.state import State
from meta_harness.search.view import Services, View

log = logging.getLogger("meta_harness")


def view_of(state: State) -> View:
    """The view of this search. Call it on the engine's thread."""
    problem, meter, constraints = state.problem, state.meter, state.constraints
    engine_thread = threading.get_ident()

    def observe(spec: Spec, numbers: Sequence[int], detail: int, sample: int) -> list[Evaluation]:
        request = state.request(constraints.admit(spec), sample, detail)
        if threading.get_ident() == engine_thread:
            return state.evaluate_now(request, numbers, state.cost_of_a_check)
        # Only the engine's thread evaluates.
        answer: Future[list[Evaluation]] = Future()
        state.requests.put((lambda: observe(spec, numbers, detail, sample), answer))
        state.wake.set()
        while not is_done_soon(answer):
            if state.stop_reason:
                raise BudgetError("the search is over", context={"reason": state.stop_reason})
        return answer.result()

    def tell(text: str) -> None:
        if text not in state.notes:
            log.info(text)
            state.notes.append(text)

    def checkpoint() -> None:
        if threading.get_ident() == engine_thread:
            state.report_progress()
            if state.service.workers > 1:
                state.service.pump(0)
        meter.check()

    services = Services(
        lambda spec: constraints.admit(spec).spec,
        lambda spec: state.tried.is_new(spec),
        lambda candidate: constraints.held_in(candidate),
        observe,
        lambda elite: state.policies.parents.choose(state.population, state.rng, elite),
        lambda: (meter.evaluations, meter.evaluations_left - state.cost_of_a_check),
        lambda: meter.seconds_left,
        lambda: _tokens_left(state),
        tell,
        checkpoint,
    )
    return View(
        state.population,
        services,
        problem.task,
        state.harness.library,
        constraints.actions.leaves,
        constraints.actions.addable,
        constraints.edits,
        problem.max_nodes,
        problem.config,
        problem.proposer_model,
        state.rng,
        has_model=problem.model is not None,
        has_validation=bool(problem.validation),
    )


def _tokens_left(state: State) -> float:
    """Cached replies count at full price, so that a replay is briefed as the run was."""
    budget, model = state.problem.budget, state.problem.proposer_model
    left = math.inf
    if budget.tokens is not None:
        left = budget.tokens - state.policies.scheduler.tokens
    if budget.usd is not None and model and (price := model.price_of_reading(1000)):
        left = min(left, 1000 * (budget.usd - state.meter.money[1]) / price)
    return max(0, left)
