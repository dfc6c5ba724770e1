"""The options that commands share. A parameter whose type is one of the groups stands for all its options.

def command(spec: SpecArgument, *, agent: AgentOptions) -> None:
    harness = Harness(spec, agent.library, agent.model)
"""

import math
import os
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from bt_harness import ConfigurationError, InputError, Library, Model
from bt_harness.library import plugins_of
from bt_harness.models import DEFAULT_MODEL, ModelScope
from meta_harness.cli.model_options import ModelOptions
from meta_harness.config import Trials
from meta_harness.evaluation.scores import Evaluator
from meta_harness.loading import load_function, load_library

CASES_AT_ONCE_WITH_A_MODEL = 8


def finite(number: float | None) -> float | None:
    """An option's callback. Nothing is under a bar of NaN, and no range refuses it."""
    if number is not None and not math.isfinite(number):
        raise BadParameter(f"{number} is not a finite number")
    return number


def listed_names(written: Sequence[str] | None) -> list[str]:
    """The names of a repeatable option, which may also be joined by commas."""
    return [name.strip() for names in written or () for name in names.split(",") if name.strip()]


SpecArgument = Annotated[Path, Argument(metavar="SPEC", help="A .bt file.")]
SpecsArgument = Annotated[list[Path], Argument(metavar="SPEC", help=".bt files, or folders of them.")]
ServedArgument = Annotated[list[Path] | None, Argument(metavar="SPEC", help=".bt files, or folders of them.")]
EvaluateOption = Annotated[
    str | None, Option(metavar="FILE.py:FUNCTION", help="Score each case with function(harness, case).")
]
LogOption = Annotated[
    Path | None, Option(metavar="FILE", help="Append each run to this file, as a line of JSON.")
]
JsonOption = Annotated[bool, Option("--json", help="Print JSON.")]
MayCallOption = Annotated[
    list[str] | None,
    Option(metavar="ACTION", help="An action with side effects that a search may try. Repeatable."),
]
MinimizeOption = Annotated[
    list[str] | None, Option(metavar="NAME", help="An objective where less is better. Repeatable.")
]
ProposerModelOption = Annotated[str | None, Option(metavar="NAME", help="The model that proposes edits.")]
SeedOption = Annotated[int, Option(metavar="N", help="Seeds every random choice.")]
TaskOption = Annotated[str | None, Option(metavar="TEXT", help="What the agent is for, in words.")]


@dataclass
class LibraryOptions:
    reference: Annotated[
        str | None,
        Option(
            "--library",
            "-l",
            metavar="FILE.py|MODULE[:NAME]",
            envvar="BTH_LIBRARY",
            help="The Library that holds the leaves. NAME is `library` unless given.",
        ),
    ] = None
    plugins: Annotated[
        list[str] | None,
        Option("--plugin", metavar="NAME", envvar="BTH_PLUGINS", help="Turn on a plugin. Repeatable."),
    ] = None

    @cached_property
    def library(self) -> Library:
        with self.loading():
            return load_library(self.reference, self.plugins)

    def loading(self) -> AbstractContextManager[object]:
        """A block in which to import the user's code."""
        return nullcontext()

    @property
    def names_a_library(self) -> bool:
        return bool(self.reference or self.plugins)


@dataclass
class AgentOptions(ModelOptions, LibraryOptions):
    model_name: Annotated[
        str | None, Option("--model", metavar="NAME", help="The model that the agent calls.")
    ] = None

    @cached_property
    def model(self) -> Model | None:
        return self.new_model(self.model_name)

    def new_model(self, name: str | None, **recording: Any) -> Model | None:
        if name is None:
            return None
        is_main = self.model_name in (None, name)
        return self.make_model(name, plugins_of(self.library), main=is_main, **recording)


@dataclass
class RecordedAgentOptions(AgentOptions):
    record: Annotated[Path | None, Option(metavar="FILE", help="Save the model's replies.")] = None
    replay: Annotated[Path | None, Option(metavar="FILE", help="Answer from a recording, offline.")] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.record and self.replay:
            raise ConfigurationError("give --record or --replay, not both")
        if self.model_name is None and (self.record or self.replay):
            raise ConfigurationError(f"a recording is of one model; name it, as in --model {DEFAULT_MODEL}")

    @cached_property
    def model(self) -> Model | None:
        return self.new_model(self.model_name, record=self.record, replay=self.replay)

    def loading(self) -> AbstractContextManager[object]:
        """In a replay, a model that the user's code makes as it is imported needs no key."""
        return ModelScope(like=Model(replay=self.replay)) if self.replay else nullcontext()


@dataclass
class ServingOptions(AgentOptions):
    """What an operator decides for the searches that clients start."""

    evaluate: EvaluateOption = None
    proposer_model: ProposerModelOption = None
    usd: Annotated[
        float | None,
        Option(metavar="DOLLARS", min=0, callback=finite, help="The most that one search may spend."),
    ] = None


@dataclass
class ScoringOptions:
    cases: Annotated[
        Path | None,
        Option(metavar="FILE", help="CSV or JSONL, with columns named after the inputs and outputs."),
    ] = None
    evaluate: EvaluateOption = None
    timeout: Annotated[
        float | None, Option(metavar="SECONDS", help="A case that takes longer has failed.")
    ] = None
    concurrency: Annotated[
        int | None, Option(metavar="N", help="Cases to run at once. Default: 8 with --model, or else 1.")
    ] = None

    def evaluator(self, agent: AgentOptions) -> Evaluator | None:
        with agent.loading():
            return load_function(self.evaluate, agent.library) if self.evaluate else None

    def trials(self, agent: AgentOptions) -> Trials:
        """With a model, cases run side by side; but not by an `--evaluate`, which may not be thread-safe."""
        if self.concurrency is None and agent.model_name and not self.evaluate:
            return Trials(self.timeout, CASES_AT_ONCE_WITH_A_MODEL)
        return Trials(self.timeout, self.concurrency)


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
