"""Cases with known answers: reading them from a file, and scoring a spec by the share that it gets right."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from bt_harness import Harness, InputError, Library, Result, Spec, Status
from bt_harness.spec import Tree, load_spec
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text
from bt_harness.spec.types import ANY
from meta_harness.datasets.cells import TRUTHS
from meta_harness.datasets.columns import EXPECTED, STATUS, either, wanted_columns
from meta_harness.datasets.equality import same_value
from meta_harness.datasets.reading import CaseReader
from meta_harness.datasets.tables import SUFFIXES
from meta_harness.evaluation.scores import Score

__all__ = [
    "EXPECTED",
    "STATUS",
    "Case",
    "Comparison",
    "answered_right",
    "cases_among",
    "cases_beside",
    "compare",
    "feedback_on",
    "read_cases",
    "run_case",
    "same_value",
    "wanted_columns",
]

Case = dict[str, Any]

_CASE_SUFFIXES = tuple(f".cases{suffix}" for suffix in SUFFIXES)
_RIGHT = Score(1.0)
_NOTHING: Any = object()


class Comparison(NamedTuple):
    """One output of a run beside the answer that a case has for it, under the key `column`."""

    output: str
    column: str
    given: Any
    wanted: Any
    is_right: bool


def answered_right(harness: Harness, case: Mapping[str, Any]) -> Score:
    """Run a case, and compare the outputs with its answers.

    Args:
        harness: The spec to run.
        case: The inputs and the right outputs, by name. For a tree with no outputs, the right `status`.

    Returns:
        1 if the tree succeeds with every output that the case names. Otherwise 0, with what was wrong.

    Raises:
        NodeError: The run ended in an error.
        InputError: The case lacks an input, or has no answer.
    """
    if not harness.spec.entry.outputs and STATUS in case:
        return _status_score(run_case(harness, case), case[STATUS])
    feedback = feedback_on(*compare(harness, case))
    return Score(0.0, feedback) if feedback else _RIGHT


def compare(harness: Harness, case: Mapping[str, Any]) -> tuple[Result, list[Comparison]]:
    """Run a case, and set each output that it has an answer for beside that answer."""
    tree = harness.spec.entry
    inputs = inputs_of(tree, case)
    result = _result_of(harness, inputs)
    comparisons = []
    for name in tree.outputs:
        column = EXPECTED + name
        if column not in case and name not in inputs:
            column = name
        if column in case:
            given = result.outputs.get(name, _NOTHING)
            wanted = case[column]
            is_right = _is_right(given, wanted, tree, name)
            comparisons.append(Comparison(name, column, given, wanted, is_right))
    if not comparisons:
        raise InputError(f"a case has no answer to compare; give it {either(wanted_columns(tree))}")
    return result, comparisons


def feedback_on(result: Result, comparisons: Iterable[Comparison]) -> str:
    """What went wrong. Empty if nothing did."""
    faults = [] if result.status is Status.SUCCESS else ["the tree failed"]
    for output, _, given, wanted, is_right in comparisons:
        if not is_right:
            faults.append(f"{output} was {_shown(given)}, wanted {_shown(wanted)}")
    return "; ".join(faults)


def run_case(harness: Harness, case: Mapping[str, Any]) -> Result:
    """Run a spec on the inputs that a case has for it. Raises the run's error, if it ends in one."""
    return _result_of(harness, inputs_of(harness.spec.entry, case))


def inputs_of(tree: Tree, case: Mapping[str, Any]) -> dict[str, Any]:
    """What a case has for the tree's inputs."""
    return {symbol.name: case[symbol.name] for symbol in tree.inputs if symbol.name in case}


def _result_of(harness: Harness, inputs: dict[str, Any]) -> Result:
    result = harness.run(inputs)
    if result.error is not None and result.outcome == "error":
        raise result.error
    return result


def _status_score(result: Result, wanted: str) -> Score:
    if result.outcome == wanted:
        return _RIGHT
    return Score(0.0, f"the tree ended in {result.outcome}, wanted {wanted}")


def _is_right(given: Any, wanted: Any, tree: Tree, name: str) -> bool:
    if given is _NOTHING:
        return False
    if type(given) is type(wanted) is str:
        return given == wanted
    if given is wanted:
        return True
    # A cell cannot say whether an untyped 42 is text.
    if type(given) is str:
        return tree.types()[name] == ANY and given == as_text(wanted)
    # Nor whether an untyped "yes" is true.
    if isinstance(given, bool) and isinstance(wanted, str):
        return TRUTHS.get(wanted.strip().casefold()) is given
    return same_value(given, wanted)


def _shown(value: Any) -> str:
    if value is _NOTHING:
        return "not set"
    return _quoted(value[:200]) if isinstance(value, str) else shorten(as_text(value), 200)


@lru_cache(maxsize=1024)
def _quoted(text: str) -> str:
    return as_text([text])[1:-1]


def cases_beside(spec: Path) -> Path | None:
    """`triage.cases.csv` belongs to `triage.bt`."""
    for suffix in _CASE_SUFFIXES:  # Listing a large folder for each of its specs is slow.
        if (file := spec.with_name(spec.stem + suffix)).is_file():
            return file
    name = cases_among(os.listdir(spec.parent), spec.stem) if spec.parent.is_dir() else None
    return spec.with_name(name) if name else None


def cases_among(names: Iterable[str], stem: str) -> str | None:
    """Letter case does not matter, so that Linux finds the file that Windows and macOS do."""
    alike = sorted(name for name in names if name.lower().startswith(f"{stem.lower()}.cases."))
    fitting = [name for suffix in _CASE_SUFFIXES for name in alike if name[len(stem) :].lower() == suffix]
    return min(fitting, key=lambda name: not name.startswith(stem), default=None)


def read_cases(
    path: str | Path,
    spec: str | Path | Spec | Harness,
    library: Library | None = None,
    *,
    complete: bool = True,
) -> list[Case]:
    """Read a file of cases, typed as the spec's entry tree declares them.

    Args:
        path: CSV, TSV, JSON lines, a JSON list, a run log, an Excel workbook or Parquet.
        spec: The spec, or a harness, whose inputs and outputs name the columns.
        library: Where the spec's record types are, unless `spec` is a harness.
        complete: False for an evaluator of your own, so that inputs and answers may be missing.

    Returns:
        A dict for each row. Other columns are kept as they are.

    Raises:
        InputError: The file cannot be read in just one way. The message names the line of a bad row.
    """
    if isinstance(spec, Harness):
        tree = spec.spec.entry
        records = spec.library.models
    else:
        tree = load_spec(spec).entry
        records = library.models if library else {}
    return CaseReader(Path(path), tree, records, complete).read()
