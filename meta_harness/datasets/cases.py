"""Cases with known answers: reading them from a file, and scoring a spec by the share that it gets right."""

from __future__ import annotations

import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from bt_harness import Harness, InputError, Library, Result, Spec, Status
from bt_harness.runtime.values import converter
from bt_harness.spec import Tree, Type, load_spec
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text, to_json
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, STR, choice
from meta_harness.datasets.cells import GAPS, TRUTHS, decimal_mark, parse_cell
from meta_harness.datasets.tables import Table, folded, loosely, read_table
from meta_harness.evaluation.scores import Score

Case = dict[str, Any]

EXPECTED = "expected_"
"""Before an output's name, where the plain name is an input's too."""
STATUS = "status"
"""The answer of a tree that has no outputs."""

_CASE_SUFFIXES = (".cases.csv", ".cases.tsv", ".cases.jsonl", ".cases.json")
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
        return _status_score(_run(harness, case), case[STATUS])
    feedback = feedback_on(*compare(harness, case))
    return Score(0.0, feedback) if feedback else _RIGHT


def compare(harness: Harness, case: Mapping[str, Any]) -> tuple[Result, list[Comparison]]:
    """Run a case, and set each output that it has an answer for beside that answer."""
    tree = harness.spec.entry
    result = _run(harness, case)
    comparisons = []
    for name in tree.outputs:
        column = EXPECTED + name
        if column not in case and not any(symbol.name == name for symbol in tree.inputs):
            column = name
        if column in case:
            given, wanted = result.outputs.get(name, _NOTHING), case[column]
            is_right = _is_right(given, wanted, tree, name)
            comparisons.append(Comparison(name, column, given, wanted, is_right))
    if not comparisons:
        raise InputError(f"a case has no answer to compare; give it {_either(wanted_columns(tree))}")
    return result, comparisons


def feedback_on(result: Result, comparisons: Iterable[Comparison]) -> str:
    """What went wrong. Empty if nothing did."""
    faults = [] if result.status is Status.SUCCESS else ["the tree failed"]
    for output, _, given, wanted, is_right in comparisons:
        if not is_right:
            faults.append(f"{output} was {_shown(given)}, wanted {_shown(wanted)}")
    return "; ".join(faults)


def _run(harness: Harness, case: Mapping[str, Any]) -> Result:
    declared = harness.spec.entry.inputs
    result = harness.run({symbol.name: case[symbol.name] for symbol in declared if symbol.name in case})
    if result.error is not None and result.outcome == "error":
        raise result.error
    return result


def wanted_columns(tree: Tree) -> dict[str, Type]:
    """The keys under which a case holds its answers."""
    types, inputs = tree.types(), {symbol.name for symbol in tree.inputs}
    columns = {EXPECTED + name if name in inputs else name: types[name] for name in tree.outputs}
    return columns or {STATUS: choice("success", "failure")}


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
    return _same(given, wanted)


def _same(given: Any, wanted: Any) -> bool:
    return _same_plain(given if isinstance(given, int | float) else to_json(given), wanted) or given == wanted


def _same_plain(given: Any, wanted: Any) -> bool:
    if isinstance(given, list) and isinstance(wanted, list):
        return len(given) == len(wanted) and all(map(_same_plain, given, wanted))
    if isinstance(given, dict) and isinstance(wanted, dict):
        return given.keys() == wanted.keys() and all(_same_plain(given[key], wanted[key]) for key in given)
    if isinstance(given, float) and isinstance(wanted, int | float):
        return math.isclose(given, wanted, rel_tol=1e-9, abs_tol=1e-12)
    return bool(given == wanted)


def _shown(value: Any) -> str:
    if value is _NOTHING:
        return "not set"
    return _quoted(value[:200]) if isinstance(value, str) else shorten(as_text(value), 200)


@lru_cache(maxsize=1024)
def _quoted(text: str) -> str:
    return as_text([text])[1:-1]


def _either(names: Iterable[str]) -> str:
    return " or ".join(f"'{name}'" for name in names)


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
    """Cases from CSV, TSV, JSONL or a JSON list, typed as the spec's entry tree declares them.

    Other columns are kept as they are. With `complete=False`, for an evaluator of your own, inputs and
    answers may be missing.
    """
    if isinstance(spec, Harness):
        tree, records = spec.spec.entry, spec.library.models
    else:
        tree, records = load_spec(spec).entry, library.models if library else {}
    return _Reader(Path(path), tree, records, complete).read()


class _Column(NamedTuple):
    name: str
    type: Type
    convert: Callable[[Any], Any]


class _Reader:
    def __init__(self, path: Path, tree: Tree, records: Mapping[str, Any], complete: bool) -> None:
        self._path, self._complete = path, complete
        self._wanted = wanted_columns(tree) if tree.outputs or complete else {}
        self._required = [symbol.name for symbol in tree.inputs if symbol.default is None]
        types = {symbol.name: symbol.type for symbol in tree.inputs} | self._wanted
        self._columns = {
            name: _Column(name, kind, converter(kind, records, f"'{name}'")) for name, kind in types.items()
        }
        self._known: dict[tuple[str, str], Any] = {}
        """The value of each text in each column, since most columns repeat a few."""
        self._spellings = {folded(EXPECTED + name): name for name in self._wanted}
        self._spellings |= {folded(name): name for name in types}

    def read(self) -> list[Case]:
        table = read_table(self._path, self._spellings)
        if not table.rows:
            raise InputError(f"{self._path}: the file has no cases")
        columns = self._match(list(dict.fromkeys(key for row in table.rows for key in row.cells)))
        mark = self._decimal_mark(table, columns)
        cases = []
        for line, cells in table.rows:
            try:
                cases.append(self._case(cells, columns, table.is_text, mark))
            except InputError as error:
                raise InputError(f"{self._path}:{line}: {error}") from None
        return cases

    def _match(self, headings: list[str]) -> dict[str, _Column]:
        """A heading that is spelled exactly goes before one that is only alike."""
        exact = {heading: self._columns[heading] for heading in headings if heading in self._columns}
        alike = {h: self._spellings.get(folded(h), "") for h in headings if h not in exact}
        columns = exact | {h: self._columns[name] for h, name in alike.items() if name and name not in exact}
        if self._complete:
            self._refuse_missing({column.name for column in columns.values()}, headings, columns)
        return columns

    def _refuse_missing(self, found: set[str], headings: list[str], used: Mapping[str, _Column]) -> None:
        from difflib import get_close_matches

        spare = {heading.casefold(): heading for heading in headings if heading not in used}
        for name in [name for name in self._columns if name not in found]:
            close = get_close_matches(name.casefold(), spare, n=1, cutoff=0.8)
            is_needed = name in self._required or (name in self._wanted and found.isdisjoint(self._wanted))
            # A misspelled column would otherwise go unscored without a word.
            if is_needed or close:
                advice = (
                    f"rename '{spare[close[0]]}'" if close else f"it has {shorten(', '.join(headings), 200)}"
                )
                raise InputError(f"{self._path}: the file has no column '{name}'; {advice}")

    def _decimal_mark(self, table: Table, columns: Mapping[str, _Column]) -> str | None:
        numeric = [heading for heading, column in columns.items() if column.type.base in (INT, FLOAT)]
        cells = (row.cells.get(heading) for row in table.rows for heading in numeric)
        return decimal_mark({cell for cell in cells if isinstance(cell, str) and not cell.isdigit()})

    def _case(self, cells: Case, columns: Mapping[str, _Column], is_text: bool, mark: str | None) -> Case:
        case: Case = {}
        for heading, cell in cells.items():
            if heading not in columns:
                case[heading] = cell
                continue
            column = columns[heading]
            if column.name in case:
                raise InputError(f"two columns stand for '{column.name}'; rename or remove one")
            value = self._known.get((heading, cell), _NOTHING) if type(cell) is str else _NOTHING
            if value is _NOTHING:
                value = self._value(cell, column, is_text, mark)
                if type(cell) is str and column.type != STR and not isinstance(value, list | dict):
                    self._known[heading, cell] = value
            if value is not _NOTHING:
                case[column.name] = value
        if self._complete:
            for name in self._required:
                if name not in case:
                    optional = f"{name}: {self._columns[name].type} = null"
                    raise InputError(f"'{name}' is empty; fill it in, or declare the input as `{optional}`")
            if case.keys().isdisjoint(self._wanted):
                raise InputError(
                    f"there is no answer in {_either(self._wanted)}; fill it in, or remove the row"
                )
        return case

    def _value(self, cell: Any, column: _Column, is_text: bool, mark: str | None) -> Any:
        name, kind, convert = column
        if self._is_blank(cell, name, kind, is_text):
            return _NOTHING
        if isinstance(cell, str) and (is_text or kind != ANY):
            cell = parse_cell(cell, kind, f"'{name}'", mark)
        value = convert(cell)
        return to_json(value) if kind.is_record or kind.item else value

    def _is_blank(self, cell: Any, name: str, kind: Type, is_text: bool) -> bool:
        """A blank input takes its default, and a blank answer is not compared. Text may be empty."""
        if cell is None:
            return not kind.offers(None) and (kind != ANY or name not in self._required)
        if isinstance(cell, str) and kind in (INT, FLOAT, BOOL):
            return loosely(cell) in GAPS
        if not is_text or cell.strip() or kind.offers(cell):
            return False
        return kind != STR or name not in (*self._required, *self._wanted)
