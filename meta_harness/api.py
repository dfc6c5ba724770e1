"""`optimize`: the search as one Python call."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bt_harness import Harness, Library, Model, Spec
from bt_harness.errors import ConfigurationError
from bt_harness.library import plugins_of
from bt_harness.plugins import Plugins
from meta_harness.config import Budget, Edits, Trials
from meta_harness.evaluation.fitness import Limits
from meta_harness.evaluation.scores import Evaluator
from meta_harness.loop import cause_of_failure, meta_harness
from meta_harness.problem import Problem, cases_from
from meta_harness.proposers.base import Proposer
from meta_harness.result import Optimized, Progress
from meta_harness.search.engine import Search

if TYPE_CHECKING:
    from distributed import Client

PAID_PROPOSALS = 1
"""In a round, when the agent calls a model: a gain is then checked and built on before more is spent."""


def optimize(
    base_spec: str | Path | Spec | Harness | None,
    evaluate: Evaluator | None = None,
    *,
    library: Library | None = None,
    train: Iterable[Any] | None = None,
    validation: Iterable[Any] | None = None,
    test: Iterable[Any] | None = None,
    task: str | None = None,
    model: str | Model | None = None,
    proposer_model: str | Model | None = None,
    minimize: str | Sequence[str] = (),
    limits: Limits | None = None,
    target: float | None = None,
    max_nodes: int | None = None,
    budget: Budget | None = None,
    seed: int = 0,
    workers: int | str | Client = 1,
    run_dir: str | Path | None = None,
    edits: Edits | None = None,
    trials: Trials | None = None,
    proposers: Sequence[Proposer] | None = None,
    avoid: Sequence[str] = (),
    on_progress: Callable[[Progress], object] | None = None,
) -> Optimized:
    """Searches for a spec that `evaluate(harness, case)` scores higher. Ctrl-C returns the best so far.

    `model` is the agent's, and `proposer_model` proposes. `proposers` replaces the offline proposers. A
    `Harness` as the base lends its library, model, resources and hooks to every candidate.
    `workers` is a number of processes, a Dask client or a scheduler's address. The same `run_dir` resumes.
    `avoid` holds specs that are known to fail on this problem: none that behaves like them is tried.
    """
    lender = base_spec if isinstance(base_spec, Harness) else None
    if lender and library and not library.leaves.items() <= lender.library.leaves.items():
        raise ConfigurationError("a Harness already has its library; give it to the Harness instead")
    if train is None and (validation is not None or test is not None):
        raise ConfigurationError("validation and test cases need training cases too: pass train=")
    edits, plugins = edits or Edits(), plugins_of(lender.library if lender else library)
    problem = Problem(
        base_spec,
        evaluate,
        lender.library if lender else Library() if library is None else library,
        runs_specs=evaluate is not None,
        train=cases_from("train", train) or (None,),
        validation=cases_from("validation", validation),
        test=cases_from("test", test),
        task=task or "",
        model=_model(model, plugins, getattr(edits, "models", ())) or (lender.model if lender else None),
        proposer_model=_model(proposer_model, plugins),
        minimize=(minimize,) if isinstance(minimize, str) else tuple(minimize or ()),
        limits=limits or {},
        target=target,
        max_nodes=max_nodes,
        budget=budget or Budget(),
        seed=seed,
        edits=edits,
        trials=trials or Trials(),
        proposers=proposers,
        avoid=(avoid,) if isinstance(avoid, str) else tuple(avoid),
        on_progress=on_progress,
        workers=workers,
    )
    if problem.model:
        problem.proposals = PAID_PROPOSALS
    problem.proposals = problem.trials.proposals or problem.proposals
    with ExitStack() as stack:
        # A search that waits for a model takes minutes, and spends money.
        if on_progress is None and (problem.model or problem.proposer_model) and os.isatty(2):
            from meta_harness.progress import progress_bar

            problem.on_progress = stack.enter_context(progress_bar())
        if run_dir is None:
            return _run(Search(problem))
        from meta_harness.keeping import search_in

        return search_in(run_dir, problem, _run)


def _run(search: Search) -> Optimized:
    with closing(search), search.runner:
        try:
            if error := cause_of_failure(meta_harness().run(resources=[search])):
                raise error
        except KeyboardInterrupt:
            if not search.has_begun:
                raise
            search.stop_reason = "cancelled"
    if search.error:
        logging.getLogger("meta_harness").warning("the search stopped early: %s", search.error)
    return search.result()


def _model(model: str | Model | None, plugins: Plugins, alternatives: Sequence[str] = ()) -> Model | None:
    if isinstance(model, str):
        return plugins.model(model, alternatives=alternatives)
    if model is not None and not isinstance(model, Model):
        raise ConfigurationError(f"a model is a name or a Model, not {model!r:.60}")
    return model
