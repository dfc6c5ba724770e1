"""`bth score`: offline scoring, and the gate of a pull request."""

import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from bt_harness import ConfigurationError
from bt_harness.files import write_file
from bt_harness.models import Ceiling
from meta_harness.ci.baseline import find_baseline
from meta_harness.ci.formats import as_annotations, as_junit, as_lines, as_markdown
from meta_harness.ci.gate import Gate
from meta_harness.ci.limits import parse_limit
from meta_harness.ci.scoring import Scorer
from meta_harness.cli import BAD_INPUT, FAILED, reworded
from meta_harness.cli.destinations import check_destinations
from meta_harness.cli.metrics import MetricOptions
from meta_harness.cli.options import (
    JsonOption,
    MinimizeOption,
    RecordedAgentOptions,
    SpecsArgument,
    finite,
    spec_files,
)
from meta_harness.datasets.cases import cases_beside
from meta_harness.evaluation.metrics import JudgeCheck, Metric


def score(
    specs: SpecsArgument,
    scoring: MetricOptions,
    check_judge: Annotated[
        bool, Option("--check-judge", help="Score the --metric itself, against the column `acceptable`.")
    ] = False,
    minimum: Annotated[
        float | None, Option("--min", metavar="X", callback=finite, help="Fail a spec that scores less.")
    ] = None,
    against: Annotated[
        str | None,
        Option(metavar="OLD", help="Fail a spec that is worse than OLD: a spec, a folder or a git revision."),
    ] = None,
    minimize: MinimizeOption = None,
    limit: Annotated[
        list[str] | None,
        Option(metavar="NAME=X", help="Fail a spec whose objective is beyond X, or LOW..HIGH. Repeatable."),
    ] = None,
    tokens: Annotated[
        int | None, Option(metavar="N", min=0, help="Budget of tokens, for all models.")
    ] = None,
    usd: Annotated[
        float | None,
        Option(metavar="DOLLARS", min=0, callback=finite, help="Budget of money, for all models."),
    ] = None,
    *,
    agent: RecordedAgentOptions,
    as_json: JsonOption = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    summary: Annotated[Path | None, Option(metavar="FILE", help="Write a Markdown summary.")] = None,
    github: Annotated[bool, Option("--github", help="Annotate the pull request and the job's page.")] = False,
) -> int:
    """Score specs, and hold them to a bar.

    The score is the share of cases answered right, or what --metric or --evaluate gives. Without --cases,
    triage.bt takes triage.cases.csv from beside it. With no cases and no evaluator, only its structure is
    scored.
    """
    ceiling = None if tokens is None and usd is None else Ceiling(tokens, usd)
    evaluate = scoring.evaluator(agent)
    if check_judge:
        if not isinstance(evaluate, Metric) or against is not None:
            raise ConfigurationError("--check-judge needs --metric, and compares no specs")
        evaluate = JudgeCheck(evaluate)
    scorer = Scorer(agent.library, agent.model, evaluate, scoring.trials(agent), ceiling)
    gate = Gate(scorer, scoring.cases, minimum, minimize or (), dict(map(parse_limit, limit or ())))
    files = spec_files(specs)
    baselines = {}
    if against is not None:
        baselines = {file: find_baseline(against, file, specs) for file in files if file.exists()}
    if junit or summary or agent.record:
        old_files = [path for baseline in baselines.values() for path in baseline.files]
        folders = {path.parent for path in (*files, *old_files)}
        fitted = [
            path for folder in folders for kind in ("*.model", "*.examples") for path in folder.glob(kind)
        ]
        inputs = [*files, *map(cases_beside, files), *old_files, *fitted, scoring.cases, agent.replay]
        check_destinations({"--junit": junit, "--summary": summary, "--record": agent.record}, inputs)
    verdicts = []
    for file in files:
        with redirect_stdout(sys.stderr):
            verdict = gate.judge(file, baselines.get(file))
        verdict.problems = list(map(reworded, verdict.problems))
        verdicts.append(verdict)
        print(json.dumps(verdict.to_json()) if as_json else as_lines(verdict), flush=True)
        for annotation in as_annotations(verdict) if github else ():
            print(annotation, file=sys.stderr if as_json else sys.stdout)
    if junit:
        write_file(junit, as_junit(verdicts))
    if summary:
        write_file(summary, as_markdown(verdicts))
    if github and (page := os.environ.get("GITHUB_STEP_SUMMARY")):
        with open(page, "a", encoding="utf-8", errors="replace") as shared:
            shared.write(as_markdown(verdicts))
    if any(verdict.has_bad_input for verdict in verdicts):
        return BAD_INPUT
    return FAILED if any(verdict.problems for verdict in verdicts) else 0
