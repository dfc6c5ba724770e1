"""`optimize`: the search as one Python call."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bt_harness import Harness, Library, Model, Spec
from bt_harness.errors import ConfigurationError
from bt_harness.library import plugins_of
from bt_harness.plugins import Plugins
from meta_harness.config import Budget, Edits, SearchConfig, Trials
from meta_harness.evaluation.fitness import Limits
from meta_harness.evaluation.scores import Evaluator
from meta_harness.problem import Problem, cases_from
from meta_harness.proposers.base import Proposer
from meta_harness.result import Optimized, Progress
from meta_harness.search.engine import Search

if TYPE_CHECKING:
    from distributed import Client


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
    config: SearchConfig | None = None,
) -> Optimized:
    """Search for a spec that scores higher than `base_spec`. Ctrl-C returns the best so far.

    Args:
        base_spec: Text, a `Path`, a `Spec`, or a `Harness`, which lends its library, model, resources and
            hooks to every candidate. With None, `proposer_model` writes one from `task`.
        evaluate: A function `(harness, case)` that runs the harness and returns a number, a dict or list of
            numbers, or a `Score`. It may be async. With None, the structural heuristic scores specs unrun.
        library: The leaves that specs may call.
        train: The cases that proposers learn from. With None, the evaluator gets the one case None.
        validation: The cases that promotion goes by. Proposers never see them.
        test: Cases that the base spec and the picks meet once, at the end, for the verdict.
        task: What the agent is for, in words, for a proposing model.
        model: The agent's model. Without it, no candidate calls one.
        proposer_model: A model that reads traces and proposes edits, beside the offline proposers.
        minimize: The objectives in which lower is better. `tokens`, `usd` and `size` are measured for you.
        limits: Objectives as constraints: `{"usd": 0.002}`, or `{"usd": (low, high)}`.
        target: The search stops when the first objective reaches this.
        max_nodes: The largest size of a candidate.
        budget: Ceilings on evaluations, seconds, tokens and dollars.
        seed: With a budget in evaluations and no model, it fixes the run.
        workers: A number of processes, a Dask client or a scheduler's address.
        run_dir: A folder to keep the run in. The same folder resumes it.
        edits: What may change, and which actions with side effects may be tried.
        trials: Deadlines, concurrency, and how many proposals are under way at once.
        proposers: Replaces `offline_proposers()`.
        avoid: Specs that are known to fail on this problem. None that behaves like them is tried.
        on_progress: Gets a `Progress` up to ten times a second, and after each gain.
        config: The search's own constants and policies, for experiments.

    Returns:
        The best spec, the front and the picks, the verdict on the test cases, and what was spent.

    Raises:
        SpecError: The base spec is invalid.
        ConfigurationError: An option is wrong.
        BudgetError: Scoring the base spec alone would use up the budget.
        SearchError: Every case of the base spec failed.
        StoreError: `run_dir` holds another problem, is in use, or cannot be written.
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
        config=config or SearchConfig(),
        proposers=proposers,
        avoid=(avoid,) if isinstance(avoid, str) else tuple(avoid),
        on_progress=on_progress,
        workers=workers,
    )
    with ExitStack() as stack:
        # A search that waits for a model takes minutes, and spends money.
        if on_progress is None and (problem.model or problem.proposer_model) and os.isatty(2):
            from meta_harness.progress import progress_bar

            problem = replace(problem, on_progress=stack.enter_context(progress_bar()))
        if run_dir is None:
            result = Search(problem).run()
        else:
            from meta_harness.search.checkpoint import search_in

            result = search_in(run_dir, problem)
    if result.error:
        logging.getLogger("meta_harness").warning("the search stopped early: %s", result.error)
    return result


def _model(model: str | Model | None, plugins: Plugins, alternatives: Sequence[str] = ()) -> Model | None:
    if isinstance(model, str):
        return plugins.model(model, alternatives=alternatives)
    if model is not None and not isinstance(model, Model):
        raise ConfigurationError(f"a model is a name or a Model, not {model!r:.60}")
    return model
