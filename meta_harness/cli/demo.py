"""`bth demo`: the main job, on examples that need no key and no network."""

import csv
import io
import json
from pathlib import Path
from textwrap import indent
from typing import Annotated

from typer import Option

import meta_harness
from bt_harness import InputError, parse_bt_spec
from bt_harness.files import shipped
from meta_harness import demo as router
from meta_harness.config import Budget
from meta_harness.datasets.cases import Case, answered_right
from meta_harness.datasets.splitting import hold_out
from meta_harness.loading import load_function
from meta_harness.progress import progress_bar

SHIPPED_EXAMPLES = ("due_dates", "recovery")


def demo(
    no_model: Annotated[
        bool, Option("--no-model", help="Run a live search that needs no model, on a ticket router.")
    ] = False,
    seed: Annotated[int, Option(metavar="N", help="The seed of the router's tickets and search.")] = 0,
    save: Annotated[
        Path | None, Option(metavar="FOLDER", help="Save the examples of the guides here, and run nothing.")
    ] = None,
) -> None:
    """Replay a real search in which a model makes an agent more accurate and cheaper."""
    if save is not None:
        _save(save, _example_files(seed))
        print(f"saved the examples in {save}")
    elif no_model:
        _improve_router(seed)
    else:
        replay = load_function(f"{shipped('examples/due_dates/search.py')}:main")
        replay()
        print("\nTo get this example's files: bth demo --save examples")


def _tickets(seed: int) -> tuple[list[Case], list[Case]]:
    """The cases to search on, and the test cases."""
    return router.make_cases(600, 2 * seed), router.make_cases(400, 2 * seed + 1)


def _improve_router(seed: int) -> None:
    base = parse_bt_spec(router.SPEC)
    cases, test = _tickets(seed)
    print(f"A ticket router, and {len(cases)} made-up tickets, about {router.MISFILED:.0%} of them misfiled.")
    print(f"\nBefore:\n\n{indent(router.SPEC, '    ')}", flush=True)
    split = hold_out(cases, base.entry, seed, test=False)
    with progress_bar() as on_progress:
        result = meta_harness.optimize(
            base,
            answered_right,
            train=split.train,
            validation=split.validation,
            test=test,
            target=1 - 2 * router.MISFILED,
            budget=Budget(seconds=15),
            max_nodes=30,
            seed=seed,
            on_progress=on_progress,
        )
    print(f"After:\n\n{indent(result.best_spec, '    ')}")
    print("On your own spec: bth optimize agent.bt --cases cases.csv --out better.bt\n")
    print(result.summary())


def _example_files(seed: int) -> dict[str, bytes]:
    """The contents of the examples, by their paths in the saved folder."""
    cases, test = _tickets(seed)
    files = {
        "triage.bt": router.SPEC.encode(),
        "triage.cases.jsonl": _as_jsonl(cases),
        "test.jsonl": _as_jsonl(test),
        "history.csv": _as_history(cases),
        "this_week.csv": _as_history(test),
    }
    for example in SHIPPED_EXAMPLES:
        for path in shipped(f"examples/{example}").iterdir():
            if path.is_file():
                files[f"{example}/{path.name}"] = path.read_bytes()
    return files


def _as_jsonl(cases: list[Case]) -> bytes:
    return "".join(f"{json.dumps(case)}\n" for case in cases).encode()


def _as_history(cases: list[Case]) -> bytes:
    """A table of tickets and their teams, as an agent that reads only the text would have filed them."""
    table = io.StringIO()
    writer = csv.writer(table, lineterminator="\n")
    writer.writerow(["ticket", "team"])
    for case in cases:
        # Only the amount tells a manager's tickets from billing's.
        team = "billing" if case["team"] == "manager" else case["team"]
        writer.writerow([case["ticket"], team])
    return table.getvalue().encode()


def _save(folder: Path, files: dict[str, bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        if path.exists() and path.read_bytes() != content:
            raise InputError(f"{path} would be overwritten; name another folder")
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
