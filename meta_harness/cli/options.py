"""The options that commands share, and what they turn into.

def command(spec: Path, library: LibraryOption = None, model: ModelOption = None, ...) -> int:
    harness = Harness(spec, load_library(library), make_model(model, base_url, record, replay))
"""

from __future__ import annotations

import math
import os
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from bt_harness import ConfigurationError, InputError, Library, Model
from bt_harness.files import write_file
from bt_harness.library import plugins_of
from bt_harness.models import DEFAULT_MODEL
from meta_harness.loading import load_function, load_library
from meta_harness.settings import Trials

__all__ = [
    "BaseUrlOption",
    "CasesOption",
    "ConcurrencyOption",
    "EvaluateOption",
    "JsonOption",
    "LibraryOption",
    "MinimizeOption",
    "ModelOption",
    "PluginOption",
    "ProposerModelOption",
    "RecordOption",
    "ReplayOption",
    "SeedOption",
    "SpecArgument",
    "SpecsArgument",
    "TaskOption",
    "TimeoutOption",
    "finite",
    "load_function",
    "load_library",
    "make_model",
    "make_trials",
    "spec_files",
    "write_file",
]

SpecArgument = Annotated[Path, Argument(metavar="SPEC", help="A .bt file.")]
SpecsArgument = Annotated[list[Path], Argument(metavar="SPEC", help=".bt files, or folders of them.")]
LibraryOption = Annotated[
    str | None,
    Option(
        "--library",
        "-l",
        metavar="FILE.py|MODULE[:NAME]",
        envvar="BTH_LIBRARY",
        help="The Library that holds the leaves. NAME is `library` unless given.",
    ),
]
PluginOption = Annotated[
    list[str] | None,
    Option("--plugin", metavar="NAME", envvar="BTH_PLUGINS", help="Turn on an installed plugin. Repeatable."),
]
ModelOption = Annotated[str | None, Option("--model", metavar="NAME", help="The model that the agent calls.")]
ProposerModelOption = Annotated[
    str | None, Option("--proposer-model", metavar="NAME", help="The model that proposes edits.")
]
BaseUrlOption = Annotated[
    str | None, Option("--base-url", metavar="URL", help="A model server. Default: OPENAI_BASE_URL.")
]
RecordOption = Annotated[
    Path | None, Option("--record", metavar="FILE", help="Save the model's replies for --replay.")
]
ReplayOption = Annotated[
    Path | None, Option("--replay", metavar="FILE", help="Answer model calls from a recording, offline.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
CasesOption = Annotated[
    Path | None,
    Option("--cases", metavar="FILE", help="CSV or JSONL, with columns named after the inputs and outputs."),
]
EvaluateOption = Annotated[
    str | None,
    Option("--evaluate", metavar="FILE.py:FUNCTION", help="Score each case with function(harness, case)."),
]
MinimizeOption = Annotated[
    list[str] | None,
    Option("--minimize", metavar="NAME", help="An objective where less is better. Repeatable."),
]
TimeoutOption = Annotated[
    float | None, Option("--timeout", metavar="SECONDS", help="A case that takes longer has failed.")
]
ConcurrencyOption = Annotated[
    int | None,
    Option("--concurrency", metavar="N", help="Cases to run at once. Default: 8 with --model, or else 1."),
]
SeedOption = Annotated[int, Option("--seed", metavar="N", help="Seeds every random choice.")]
TaskOption = Annotated[str | None, Option("--task", metavar="TEXT", help="What the agent is for, in words.")]

_CASES_AT_ONCE_WITH_A_MODEL = 8


def finite(number: float | None) -> float | None:
    """An option's callback. Nothing is under a bar of NaN, and no range refuses it."""
    if number is not None and not math.isfinite(number):
        raise BadParameter(f"{number} is not a finite number")
    return number


def make_model(
    name: str | None,
    base_url: str | None = None,
    record: Path | None = None,
    replay: Path | None = None,
    *,
    library: Library | None = None,
) -> Model | None:
    """None when no option asks for a model."""
    if record and replay:
        raise ConfigurationError("give --record or --replay, not both")
    if name is None and (record or replay):
        raise ConfigurationError(f"a recording is of one model; name it, as in --model {DEFAULT_MODEL}")
    if name is None:
        return None
    with redirect_stdout(sys.stderr):
        return plugins_of(library).model(name, base_url=base_url, record=record, replay=replay)


def make_trials(timeout: float | None, concurrency: int | None, *, calls_models: bool) -> Trials:
    if concurrency is None and calls_models:
        concurrency = _CASES_AT_ONCE_WITH_A_MODEL
    return Trials(timeout, concurrency)


def spec_files(paths: Sequence[Path]) -> list[Path]:
    """Each file once. A folder stands for the .bt files under it, outside hidden folders and packages."""
    files: list[Path] = []
    for path in paths:
        found = _specs_under(path) if path.is_dir() else [path]
        if not found:
            raise InputError(f"{path}: there is no .bt file in this folder")
        files += found
    return list(dict.fromkeys(files))


def _specs_under(root: Path) -> list[Path]:
    found: list[Path] = []
    for folder, subfolders, names in os.walk(root):
        subfolders[:] = [name for name in subfolders if _is_users(Path(folder, name))]
        found += [Path(folder, name) for name in names if name.lower().endswith(".bt")]
    return sorted(found)


def _is_users(folder: Path) -> bool:
    """An environment inside the project holds this package's own specs."""
    return not folder.name.startswith(".") and folder.name not in ("site-packages", "node_modules")
