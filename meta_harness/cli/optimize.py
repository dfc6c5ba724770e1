"""`bth optimize`: the main job."""

import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from types import FrameType
from typing import Annotated, Literal, TextIO

from typer import Argument, Option

import meta_harness
from bt_harness import ConfigurationError, InputError
from bt_harness.files import cache_directory
from bt_harness.spec import load_spec
from meta_harness.ci.limits import parse_limit
from meta_harness.cli import FAILED, INTERRUPTED
from meta_harness.cli.destinations import check_destinations
from meta_harness.cli.drafting import draft_spec, refuse_respelled_labels
from meta_harness.cli.metrics import MetricOptions
from meta_harness.cli.options import (
    JsonOption,
    MayCallOption,
    MinimizeOption,
    ProposerModelOption,
    RecordedAgentOptions,
    SeedOption,
    TaskOption,
    finite,
    listed_names,
)
from meta_harness.cli.splits import TEAM_SEED, read_splits
from meta_harness.config import Budget, Edits
from meta_harness.datasets.cases import cases_beside
from meta_harness.datasets.measurements import evaluator_for
from meta_harness.datasets.tables import SUFFIXES
from meta_harness.progress import announcements_on_stderr, progress_bar


def optimize(
    spec: Annotated[
        Path | None,
        Argument(metavar="SPEC", help="The spec to improve. Default: drafted from --cases or --task."),
    ] = None,
    *,
    scoring: MetricOptions,
    answer: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="With no SPEC, a column to predict. Repeatable. Default: the last."),
    ] = None,
    validation: Annotated[
        Path | None,
        Option(metavar="FILE", help="Cases that choose among candidates. Default: 15% of --cases."),
    ] = None,
    test: Annotated[
        Path | None,
        Option(metavar="FILE", help="Cases for the verdict, at the end. Default: a fifth of --cases."),
    ] = None,
    task: TaskOption = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the pick here, unless it tested worse than SPEC.")
    ] = None,
    pick: Annotated[
        Literal["best", "top", "value"],
        Option(help="The spec to write: no worse in any way; the highest score; or the cheapest near that."),
    ] = "best",
    as_json: JsonOption = False,
    seconds: Annotated[float | None, Option(metavar="S", help="Budget of time.")] = None,
    evaluations: Annotated[int | None, Option(metavar="N", help="Budget of cases run.")] = None,
    tokens: Annotated[int | None, Option(metavar="N", help="Budget of tokens, for all models.")] = None,
    usd: Annotated[float | None, Option(metavar="DOLLARS", help="Budget of money, for all models.")] = None,
    target: Annotated[float | None, Option(metavar="X", callback=finite, help="Stop at this score.")] = None,
    max_nodes: Annotated[int | None, Option(metavar="N", min=1, help="The largest size of a spec.")] = None,
    may_call: MayCallOption = None,
    nodes: Annotated[
        list[str] | None,
        Option(metavar="KIND,…", help="The only kinds of node that the search may add. Repeatable."),
    ] = None,
    code: Annotated[bool, Option(help="Whether the search may write functions into the spec.")] = True,
    fitted: Annotated[bool, Option(help="Whether the search may add fitted leaves.")] = True,
    minimize: MinimizeOption = None,
    limit: Annotated[
        list[str] | None,
        Option(metavar="NAME=X", help="Keep an objective within X, or LOW..HIGH. Repeatable."),
    ] = None,
    seed: SeedOption = 0,
    workers: Annotated[int, Option(metavar="N", min=1, help="Processes that run cases.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Run cases on the Dask cluster of this scheduler.")
    ] = None,
    proposals: Annotated[
        int | None, Option(metavar="N", min=1, help="Specs, and calls of the proposer, under way at once.")
    ] = None,
    run_dir: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Save the run here, or resume it. Default: a new folder in the cache."),
    ] = None,
    server: Annotated[
        str | None,
        Option(metavar="URL", help="Share the run and its failures with `bth serve`. Key: BTH_KEY."),
    ] = None,
    share_cases: Annotated[
        bool, Option("--share-cases", help="Let specs that quote your cases go to the --server too.")
    ] = False,
    proposer_model: ProposerModelOption = None,
    agent: RecordedAgentOptions,
) -> int:
    """Search for a better spec.

    The score is the share of cases answered right, or what --metric or --evaluate gives.
    Ctrl-C keeps the best so far.
    """
    budget = Budget(evaluations, seconds, tokens, usd)
    limits = dict(map(parse_limit, limit or ()))
    if spec and spec.suffix.lower() in SUFFIXES:
        raise ConfigurationError(f"{spec} holds cases, not a spec; write --cases {shlex.quote(str(spec))}")
    leaves = agent.library
    base = load_spec(spec) if spec else None
    cases = scoring.cases
    if spec and not cases:
        cases = cases_beside(spec)
    files = cases, validation, test
    if base is None and not (cases or task):
        raise ConfigurationError("name the spec to improve, or give --cases or --task to draft one from")
    if answer and (base or not cases):
        raise ConfigurationError("--answer goes with --cases and no SPEC; a spec's outputs are its answers")
    if cases is None and (validation or test):
        raise ConfigurationError("--validation and --test need --cases, to train on")
    kinds = None if nodes is None else listed_names(nodes)
    edits = Edits(actions=listed_names(may_call), nodes=kinds, code=code, fitted=fitted)
    scorer = scoring.evaluator(agent)
    check_destinations({"--out": out, "--record": agent.record}, [*files, agent.replay])
    check_destinations({"--record": agent.record}, [spec])  # --out may improve the spec in place.
    if agent.base_url and not (agent.model_name or proposer_model or scoring.judge_model):
        raise ConfigurationError("name the model to use at --base-url, with --proposer-model or --model")
    if scheduler and workers > 1:
        raise ConfigurationError("give --workers or --scheduler, not both: a cluster has its own workers")
    if base is None and cases:
        base = draft_spec([file for file in files if file], answer or ())
        print(f"starting from the table's columns:\n{indent(str(base), '    ')}", end="", file=sys.stderr)
    splits = read_splits(base, leaves, scorer, files, TEAM_SEED if server else seed, run_dir)
    if base and cases and not scorer:
        refuse_respelled_labels(cases, base.entry, [*(splits.train or ()), *(splits.validation or ())])
        scorer = evaluator_for(base.entry, splits.all_cases)
    run_dir = run_dir or _new_run_dir(spec or cases)
    trials = scoring.trials(agent)
    team = None
    if server:
        from meta_harness.cli.sharing import Sharing
        from meta_harness.cli.team import shared_problem

        terms = {"minimize": minimize or (), "limits": limits, "trials": trials, "seed": seed}
        problem = shared_problem(base, scorer, leaves, splits, model=agent.model, **terms)
        team = Sharing(server, problem, share_cases)
    scars = team.scars(run_dir) if team else ()
    print(f"keeping the run in {run_dir}; the same --run-dir resumes it", file=sys.stderr)
    if budget == Budget() and target is None:
        print("searching until nothing better turns up; Ctrl-C keeps the best so far", file=sys.stderr)
    with (
        redirect_stdout(sys.stderr),
        _terminated_as_by_ctrl_c(),
        announcements_on_stderr(),
        progress_bar() as on_progress,
    ):
        result = meta_harness.optimize(
            base,
            scorer,
            library=leaves,
            train=splits.train,
            validation=splits.validation,
            test=splits.test,
            task=task,
            model=agent.model,
            proposer_model=agent.new_model(proposer_model),
            minimize=minimize or (),
            limits=limits,
            target=target,
            max_nodes=max_nodes,
            budget=budget,
            seed=seed,
            workers=scheduler or workers,
            run_dir=run_dir,
            edits=edits,
            trials=replace(trials, proposals=proposals),
            avoid=scars,
            on_progress=on_progress,
        )
    is_delivered = _deliver(result, pick, out, as_json)
    print(f"to see why: bth report {shlex.quote(str(run_dir))}", file=sys.stderr)
    if team:
        team.publish(result)
    if result.error:  # Last, where CI and the server look for the cause.
        print(f"stopped early: {result.error}", file=sys.stderr)
        return FAILED
    if result.stop_reason == "cancelled":
        return INTERRUPTED
    return 0 if is_delivered and result.stop_reason != "unmetered" else FAILED


@contextmanager
def _terminated_as_by_ctrl_c() -> Iterator[None]:
    """So that `timeout`, a CI runner or `docker stop` gets the best so far."""
    pid = os.getpid()

    def interrupt(number: int, frame: FrameType | None) -> None:
        if os.getpid() != pid:  # A forked worker has inherited this.
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
            signal.raise_signal(signal.SIGTERM)
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # `timeout` sends it twice.
        handler = signal.getsignal(signal.SIGINT)
        (handler if callable(handler) else signal.default_int_handler)(signal.SIGINT, frame)

    before = signal.signal(signal.SIGTERM, interrupt)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _new_run_dir(spec: Path | None) -> Path:
    name = f"{spec.stem[:60] if spec else 'task'}-{time.strftime('%Y%m%d-%H%M%S')}-{os.urandom(2).hex()}"
    return cache_directory() / "runs" / name


def _deliver(result: "meta_harness.Optimized", pick: str, out: Path | None, as_json: bool) -> bool:
    """Print the result, and write the pick. Returns False if it tested worse, and is withheld."""
    point = result.picked(pick)
    is_withheld = out is not None and point.verdict == "worse"
    if out is not None and not is_withheld:
        try:
            result.save(out, pick)
        except InputError:
            print(point.spec, end="")
            raise
    report = sys.stdout if out and not as_json else sys.stderr
    _print_diff(result.diff(pick), report)
    print(result.summary(), file=report, flush=True)
    if is_withheld:
        print(f"{out} was not written: the {pick} spec tested worse than the base spec", file=sys.stderr)
    elif out:
        print(f"wrote {out}", file=report, flush=True)
    if as_json:
        print(json.dumps(result.to_json()))
    elif out is None:
        print(point.spec, end="")
    return not is_withheld


def _print_diff(diff: str, stream: TextIO) -> None:
    from rich.console import Console

    console = Console(file=stream, highlight=False)
    for line in diff.splitlines():
        console.out(line, style={"+": "green", "-": "red", "@": "dim"}.get(line[:1]))
