"""`bth distill`: a certified classifier in front of an agent, from its logs."""

import json
import re
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import meta_harness
from bt_harness import Harness
from bt_harness.files import read_text
from meta_harness.cli import FAILED
from meta_harness.cli.destinations import check_destinations
from meta_harness.cli.options import (
    CASES_AT_ONCE_WITH_A_MODEL,
    JsonOption,
    RecordedAgentOptions,
    SeedOption,
    SpecArgument,
)
from meta_harness.config import Budget, Trials
from meta_harness.datasets.cases import read_cases
from meta_harness.progress import announcements_on_stderr

_MAX_TEXT_BYTES = 200_000_000


def distill(
    spec: SpecArgument,
    inputs: Annotated[
        Path, Option(metavar="FILE", help="Cases, with or without answers; or a .txt with one input a line.")
    ],
    out: Annotated[
        Path, Option(metavar="FILE", help="Write the new spec here, and its fitted file beside it.")
    ],
    agreement: Annotated[
        float, Option(metavar="A", help="The share of its answers that must be the agent's.")
    ] = 0.95,
    evaluations: Annotated[int | None, Option(metavar="N", help="Budget of answers asked for.")] = None,
    seconds: Annotated[float | None, Option(metavar="S", help="Budget of time.")] = None,
    tokens: Annotated[int | None, Option(metavar="N", help="Budget of tokens.")] = None,
    usd: Annotated[float | None, Option(metavar="DOLLARS", help="Budget of money.")] = None,
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="An answer that takes longer has failed.")
    ] = None,
    concurrency: Annotated[
        int | None,
        Option(metavar="N", help="Answers to ask for at once. Default: 8 with --model, or else 1."),
    ] = None,
    seed: SeedOption = 0,
    as_json: JsonOption = False,
    *,
    agent: RecordedAgentOptions,
) -> int:
    """Put a classifier in front of an agent, certified to agree with it.

    What the classifier is unsure of goes on to the agent. If the agreement cannot be certified, nothing is
    written, and the exit code is 1.
    """
    budget = Budget(evaluations, seconds, tokens, usd)
    library = agent.library
    check_destinations({"--out": out, "--record": agent.record}, [inputs, agent.replay])
    harness = Harness(spec, library, agent.model)
    cases = _read_inputs(inputs, harness)
    if concurrency is None and harness.model:
        concurrency = CASES_AT_ONCE_WITH_A_MODEL
    with redirect_stdout(sys.stderr), announcements_on_stderr(), harness:
        result = meta_harness.distill(
            harness, cases, agreement, budget=budget, trials=Trials(timeout, concurrency), seed=seed
        )
    report = sys.stderr if as_json else sys.stdout
    print(result.diff() + result.summary(), file=report)
    if result.improvements:
        result.save(out)
        print(f"wrote {out}", file=report)
    if as_json:
        print(json.dumps(result.to_json()))
    return 0 if result.improvements else FAILED


def _read_inputs(path: Path, harness: Harness) -> list[Any]:
    if path.suffix.lower() != ".txt":
        return read_cases(path, harness, complete=False)
    lines = [line for line in read_text(path, _MAX_TEXT_BYTES).split("\n") if line.strip()]
    # Spreadsheets save tables as .txt too, and then the first line names an input.
    headings = {heading.strip(' "').casefold() for line in lines[:1] for heading in re.split(r"[\t,;]", line)}
    if any(symbol.name.casefold() in headings for symbol in harness.spec.entry.inputs):
        return read_cases(path, harness, complete=False)
    return lines
