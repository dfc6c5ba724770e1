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
from bt_harness.runtime import Registry
from meta_harness.config import Budget, Edits, SearchConfig, Trials
from meta_harness.evaluation.case_lists import cases_from
from meta_harness.evaluation.fitness import Limits
from meta_harness.evaluation.scores import Evaluator
from meta_harness.problem import Problem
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
    """Search for a spec that scores higher than `base_spec`.

    Proposers edit the spec, and each candidate is raced against its parent on the training cases. One that is
    at least as good as the best spec in every objective, and better in one, on the validation cases, takes
    its place. The search ends when the budget is spent, the target is reached or nothing better turns up.
    Ctrl-C returns the best so far, and so does an outage, with `result.error` set.

    Args:
        base_spec: The spec to improve: its text, a `Path` or a `Spec`. A `Harness`, such as `wrap` gives,
            also lends its library, model, resources and hooks to every candidate. With None, `proposer_model`
            writes a first spec from `task`.
        evaluate: A function `(harness, case)`, plain or async, that runs the harness on one case. It returns
            a number, a dict or list of numbers, or a `Score`; higher is better. A spec's objectives are the
            means over the cases. A case that raises or hangs ranks below the worst real score. With None,
            specs are not run, and only their structure is scored.
        library: The leaves that specs may call. By default the built-in ones.
        train: The cases that proposers learn from: any objects that `evaluate` takes, or a DataFrame. With
            None, there is one case, which is None.
        validation: The cases that decide which candidate is promoted. Proposers never see them. Without them
            the training cases decide. Give some when cases cost tokens: only a sample of `train` is then run.
        test: Cases that the base spec and the picks meet once, at the end, for the verdict. Any that are also
            training or validation cases are left out.
        task: What the agent is for, in words. A proposing model reads it.
        model: The model that the agent calls, or its name. Without one, no candidate calls a model.
        proposer_model: A model that reads the failed cases and proposes edits, beside the offline proposers.
        minimize: The names of the objectives in which lower is better. `tokens`, `usd` and `size` are
            measured for you if the evaluator does not give them.
        limits: Objectives to keep within bounds, in place of improving them. `{"usd": 0.002}` is a ceiling,
            or a floor if it names the first objective and that is maximized. `(low, high)` gives both ends,
            with None for an open one. Any spec within the limits beats one outside them.
        target: The search stops once the first objective reaches this, after a short try at making the spec
            smaller.
        max_nodes: The largest size of a candidate. It asks for a spec to read, and so rules out fitted
            leaves.
        budget: Ceilings on evaluations, seconds, tokens and dollars. By default there are none, and the
            search ends after a long stretch without a gain.
        seed: Seeds every random choice. With a budget in evaluations and no model, the same seed gives the
            same run.
        workers: Where cases run: in this process (1), in so many processes (up to 256), or on the Dask
            cluster of this client or scheduler's address.
        run_dir: A folder to save the run in, for `open_run` and the report. Calling again with the same
            folder resumes the run, and what it has spent counts toward the budget.
        edits: What a candidate may change, and which actions with side effects may be tried.
        trials: The deadline of a case, and how many cases and proposals are under way at once.
        proposers: The sources of candidates, in place of `offline_proposers()`.
        avoid: The texts of specs that are known to fail on this problem. None that behaves like them is
            tried.
        on_progress: Gets a `Progress` up to ten times a second, and after each gain. Without it, a search
            that uses a model shows a bar if stderr is a terminal.
        config: The search's own constants and policies, for experiments.

    Returns:
        The best spec, the trade-offs, the verdict on the test cases, and what was spent.

    Raises:
        SpecError: The base spec is invalid.
        ConfigurationError: An option is wrong.
        InputError: A set of cases is empty or is no list, or the spec's file cannot be read.
        BudgetError: Scoring the base spec alone would use up the budget.
        SearchError: Every case of the base spec failed, as when it needs a model and has none; or an outage
            kept it from being scored.
        ModelError: A provider refused for good, as for a bad key, before the base spec was scored.
        StoreError: `run_dir` holds another problem, is in use, or cannot be written.

    Example:
        ```python
        from meta_harness import answered_right, optimize

        spec = '''
        tree triage(text: str) -> team
          symbol team: "billing" | "bugs"
          set team = "bugs"
        '''
        teams = {"a refund": "billing", "refund me": "billing", "it crashes": "bugs", "no sound": "bugs"}
        cases = [{"text": text, "team": team} for text, team in teams.items()]
        result = optimize(spec, answered_right, train=cases, target=1)
        assert (result.base_score, result.best_score) == (0.5, 1)
        ```
    """
    registry = _library(library, base_spec)
    if train is None and (validation is not None or test is not None):
        raise ConfigurationError("validation and test cases need training cases too: pass train=")
    edits, plugins = edits or Edits(), plugins_of(registry)
    agent_model = _model(model, plugins, getattr(edits, "models", ()))
    if agent_model is None and isinstance(base_spec, Harness):
        agent_model = base_spec.model
    problem = Problem(
        base_spec,
        evaluate,
        registry,
        runs_specs=evaluate is not None,
        train=cases_from("train", train) or (None,),
        validation=cases_from("validation", validation),
        test=cases_from("test", test),
        task=task or "",
        model=agent_model,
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
        avoid=(avoid,) if isinstance(avoid, str) else tuple(avoid or ()),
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


def _library(given: Library | None, base_spec: object) -> Registry:
    if not isinstance(base_spec, Harness):
        return Library() if given is None else given
    if given is not None:
        if not isinstance(given, Registry):
            raise ConfigurationError(f"library must be a Library, not {given!r:.60}")
        if not given.leaves.items() <= base_spec.library.leaves.items():
            raise ConfigurationError("a Harness already has its library; give it to the Harness instead")
    return base_spec.library


def _model(model: str | Model | None, plugins: Plugins, alternatives: Sequence[str] = ()) -> Model | None:
    if isinstance(model, str):
        return plugins.model(model, alternatives=alternatives)
    if model is not None and not isinstance(model, Model):
        raise ConfigurationError(f"a model is a name or a Model, not {model!r:.60}")
    return model
