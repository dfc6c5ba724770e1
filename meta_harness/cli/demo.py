"""`bth demo`: the main job, on an example that needs nothing."""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

import meta_harness
from bt_harness import InputError, parse_bt_spec
from bt_harness.files import write_file
from meta_harness import demo as example
from meta_harness.cli.options import SeedOption
from meta_harness.config import Budget
from meta_harness.datasets.cases import Case, answered_right
from meta_harness.datasets.splitting import hold_out
from meta_harness.progress import progress_bar


def demo(
    seed: SeedOption = 0,
    save: Annotated[
        Path | None,
        Option(metavar="FOLDER", help="Also save the example's spec and cases, to try the commands on."),
    ] = None,
) -> None:
    base = parse_bt_spec(example.SPEC)
    cases, test = example.make_cases(600, 2 * seed), example.make_cases(400, 2 * seed + 1)
    if save is not None:
        _save_example(
            save, {"triage.bt": example.SPEC, "triage.cases.jsonl": _jsonl(cases), "test.jsonl": _jsonl(test)}
        )
    print(
        f"A ticket router, and {len(cases)} made-up tickets, about {example.MISFILED:.0%} of them misfiled."
    )
    print(f"\nBefore:\n\n{_indented(example.SPEC)}", flush=True)
    split = hold_out(cases, base.entry, seed, test=False)
    with progress_bar() as on_progress:
        result = meta_harness.optimize(
            base,
            answered_right,
            train=split.train,
            validation=split.validation,
            test=test,
            target=1 - 2 * example.MISFILED,
            budget=Budget(seconds=15),
            max_nodes=30,
            seed=seed,
            on_progress=on_progress,
        )
    print(f"After:\n\n{_indented(result.best_spec)}")
    print("On your own spec: bth optimize agent.bt --cases cases.csv --out better.bt\n")
    print(result.summary())


def _save_example(folder: Path, files: dict[str, str]) -> None:
    for name, text in files.items():
        if (folder / name).exists() and (folder / name).read_bytes() != text.encode():
            raise InputError(f"{folder / name} would be overwritten; name another folder")
    for name, text in files.items():
        write_file(folder / name, text)


def _jsonl(cases: list[Case]) -> str:
    return "".join(f"{json.dumps(case)}\n" for case in cases)


def _indented(text: str) -> str:
    return "".join(f"    {line}\n" for line in text.splitlines())
