"""`bth optimize`: the main job."""

import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from types import FrameType
from typing import Annotated, TextIO

from typer import Argument, Option

import meta_harness
from bt_harness import ConfigurationError, InputError
from bt_harness.files import cache_directory, write_file
from bt_harness.spec import load_spec
from meta_harness.cli import FAILED, INTERRUPTED
from meta_harness.cli.drafting import draft_spec, refuse_respelled_labels
from meta_harness.cli.holdout import TEAM_SEED, read_splits
from meta_harness.cli.options import (
    JsonOption,
    MinimizeOption,
    ProposerModelOption,
    RecordedAgentOptions,
    ScoringOptions,
    SeedOption,
    TaskOption,
    finite,
)
from meta_harness.config import Budget
from meta_harness.datasets.cases import answered_right, cases_beside
from meta_harness.progress import progress_bar


def optimize(
    spec: Annotated[
        Path | None,
        Argument(metavar="SPEC", help="The spec to improve. Default: drafted from --cases or --task."),
    ] = None,
    *,
    scoring: ScoringOptions,
    answer: Annotated[
        list[str] | None,
        Option(metavar="COLUMN", help="With no SPEC, a column to predict. Repeatable. Default: the last."),
    ] = None,
    validation: Annotated[
        Path | None,
        Option(metavar="FILE", help="Cases that choose among candidates. Default: 15% of --cases."),
    ] = None,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Cases that are scored once, at the end.")
    ] = None,
    task: TaskOption = None,
    out: Annotated[
        Path | None, Option(metavar="FILE", help="Write the best spec here, not to stdout.")
    ] = None,
    as_json: JsonOption = False,
    seconds: Annotated[float | None, Option(metavar="S", help="Budget of time.")] = None,
    evaluations: Annotated[int | None, Option(metavar="N", help="Budget of cases run.")] = None,
    tokens: Annotated[int | None, Option(metavar="N", help="Budget of tokens, for all models.")] = None,
    usd: Annotated[float | None, Option(metavar="DOLLARS", help="Budget of money, for all models.")] = None,
    target: Annotated[float | None, Option(metavar="X", callback=finite, help="Stop at this score.")] = None,
    max_nodes: Annotated[int | None, Option(metavar="N", min=1, help="The largest size of a spec.")] = None,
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
        int | None, Option(metavar="N", min=1, help="Specs to try in a round. More keep more workers busy.")
    ] = None,
    run_dir: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Save the run here, or resume it. Default: a new folder in the cache."),
    ] = None,
    server: Annotated[
        str | None,
        Option(metavar="URL", help="Share the run and its failures with `bth serve`. Key: BTH_KEY."),
    ] = None,
    proposer_model: ProposerModelOption = None,
    agent: RecordedAgentOptions,
) -> int:
    """Search for a better spec.

    The score is the share of cases answered right, or what --evaluate returns. Ctrl-C keeps the best so far.
    """
    budget, limits = Budget(evaluations, seconds, tokens, usd), dict(map(_limit, limit or ()))
    if spec and spec.suffix.lower() in (".csv", ".tsv", ".jsonl", ".json", ".xlsx"):
        raise ConfigurationError(f"{spec} holds cases, not a spec; write --cases {shlex.quote(str(spec))}")
    leaves, base = agent.library, load_spec(spec) if spec else None
    cases = scoring.cases or (spec and cases_beside(spec))
    files = cases, validation, test
    if base is None and not (cases or task):
        raise ConfigurationError("name the spec to improve, or give --cases or --task to draft one from")
    if answer and (base or not cases):
        raise ConfigurationError("--answer goes with --cases and no SPEC; a spec's outputs are its answers")
    if cases is None and (validation or test):
        raise ConfigurationError("--validation and --test need --cases, to train on")
    if out is not None:
        _check_destination(out, files)
    if agent.base_url and not (agent.model_name or proposer_model):
        raise ConfigurationError("name the model to use at --base-url, with --proposer-model or --model")
    if scheduler and workers > 1:
        raise ConfigurationError("give --workers or --scheduler, not both: a cluster has its own workers")
    if base is None and cases:
        base = draft_spec([file for file in files if file], answer or ())
        print(f"starting from the table's columns:\n{indent(str(base), '    ')}", end="", file=sys.stderr)
    splits = read_splits(base, leaves, scoring.evaluate, files, TEAM_SEED if server else seed)
    train, held, unseen = splits
    if base and cases and not scoring.evaluate:
        refuse_respelled_labels(cases, base.entry, [*(train or ()), *(held or ())])
    scorer = scoring.evaluator(agent) or (answered_right if cases else None)
    run_dir, trials, team = run_dir or _new_run_dir(spec or cases), scoring.trials(agent), None
    if server:
        from meta_harness.cli.sharing import Sharing
        from meta_harness.cli.team import shared_problem

        terms = {"minimize": minimize or (), "limits": limits, "trials": trials, "seed": seed}
        team = Sharing(server, shared_problem(base, scorer, leaves, splits, model=agent.model, **terms))
    scars = team.scars(run_dir) if team else ()
    print(f"keeping the run in {run_dir}; the same --run-dir resumes it", file=sys.stderr)
    if budget == Budget() and target is None:
        print("searching until nothing better turns up; Ctrl-C keeps the best so far", file=sys.stderr)
    with redirect_stdout(sys.stderr), _terminated_as_by_ctrl_c(), progress_bar() as on_progress:
        result = meta_harness.optimize(
            base,
            scorer,
            library=leaves,
            train=train,
            validation=held,
            test=unseen,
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
            trials=replace(trials, proposals=proposals),
            avoid=scars,
            on_progress=on_progress,
        )
    _deliver(result, out, as_json)
    print(f"to see why: bth report {shlex.quote(str(run_dir))}", file=sys.stderr)
    if team:
        team.publish(result)
    if result.error:  # Last, where CI and the server look for the cause.
        print(f"stopped early: {result.error}", file=sys.stderr)
        return FAILED
    return INTERRUPTED if result.stop_reason == "cancelled" else 0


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


def _limit(written: str) -> tuple[str, float | tuple[float | None, float | None]]:
    name, _, bound = written.partition("=")
    low, is_range, high = bound.partition("..")
    try:
        ends = finite(float(low) if low or not is_range else None), finite(float(high) if high else None)
    except ValueError:
        raise InputError(
            f"--limit takes NAME=X or NAME=LOW..HIGH, as in usd=0.002; not {written!r}"
        ) from None
    return name.strip(), ends if is_range else float(low)


def _check_destination(out: Path, case_files: Sequence[Path | None]) -> None:
    """Before the search, while there is nothing to lose."""
    if out.resolve() in [file.resolve() for file in case_files if file]:
        raise InputError(f"{out}: --out would overwrite these cases; name a .bt file")
    nearest = next(path for path in (out, *out.absolute().parents) if path.exists())
    if nearest.is_dir() == (nearest == out) or not os.access(nearest, os.W_OK):
        raise InputError(f"{out}: cannot write a file there")


def _deliver(result: "meta_harness.Optimized", out: Path | None, as_json: bool) -> None:
    try:
        if out is not None:
            write_file(out, result.best_spec)
    except InputError:
        print(result.best_spec, end="")
        raise
    report = sys.stdout if out and not as_json else sys.stderr
    _print_diff(result.diff(), report)
    print(result.summary() + (f"\nwrote {out}" if out else ""), file=report, flush=True)
    if as_json:
        print(json.dumps(result.to_json()))
    elif out is None:
        print(result.best_spec, end="")


def _print_diff(diff: str, stream: TextIO) -> None:
    from rich.console import Console

    console = Console(file=stream, highlight=False)
    for line in diff.splitlines():
        console.out(line, style={"+": "green", "-": "red", "@": "dim"}.get(line[:1]))
