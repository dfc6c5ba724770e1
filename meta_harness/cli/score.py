"""`bth score`: offline scoring, and the gate of a pull request."""

import json
import os
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Option

from bt_harness import SpecError
from bt_harness.files import write_file
from meta_harness.ci.formats import as_annotations, as_junit, as_lines, as_markdown
from meta_harness.ci.gate import Gate, Verdict
from meta_harness.cli import BAD_INPUT, FAILED, reworded
from meta_harness.cli.options import (
    JsonOption,
    MinimizeOption,
    RecordedAgentOptions,
    ScoringOptions,
    SpecsArgument,
    finite,
    spec_files,
)


def score(
    specs: SpecsArgument,
    scoring: ScoringOptions,
    minimum: Annotated[
        float | None, Option("--min", metavar="X", callback=finite, help="Fail a spec that scores less.")
    ] = None,
    against: Annotated[
        str | None,
        Option(metavar="OLD", help="Fail a spec that is worse than OLD: a spec, a folder or a git revision."),
    ] = None,
    minimize: MinimizeOption = None,
    *,
    agent: RecordedAgentOptions,
    as_json: JsonOption = False,
    junit: Annotated[Path | None, Option(metavar="FILE", help="Write JUnit XML.")] = None,
    summary: Annotated[Path | None, Option(metavar="FILE", help="Write a Markdown summary.")] = None,
    github: Annotated[bool, Option("--github", help="Annotate the pull request and the job's page.")] = False,
) -> int:
    """Score specs, and hold them to a bar.

    The score is the share of cases answered right, or what --evaluate returns. Without --cases, triage.bt
    takes triage.cases.csv from beside it. With no cases and no evaluator, only its structure is scored.
    """
    evaluate, trials = scoring.evaluator(agent), scoring.trials(agent)
    gate = Gate(agent.library, agent.model, scoring.cases, evaluate, minimum, minimize or (), trials)
    files, verdicts = spec_files(specs), []
    for file in files:
        with redirect_stdout(sys.stderr):
            verdict = _judge(gate, file, against, specs)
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


def _judge(gate: Gate, file: Path, against: str | None, roots: list[Path]) -> Verdict:
    if against is None or not file.exists():
        return gate.judge(file)
    from meta_harness.ci.baseline import find_baseline

    try:
        old, why_not = find_baseline(against, file, roots), f"it is not in {against}"
    except SpecError as error:
        old, why_not = None, f"the old spec is invalid: {error}"
    verdict = gate.judge(file, old.spec if old else None)
    if old is None:
        verdict.notes.append(f"not compared, as {why_not}")
    elif old.cases and verdict.objectives and not verdict.executed:
        verdict.problems.append(f"its cases are gone, so it was not run; {against} has {old.cases}")
    return verdict
