"""A table's rows as cases: matching its columns to a tree's symbols, and typing its cells."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from bt_harness.errors import InputError
from bt_harness.runtime.validation import Validator
from bt_harness.runtime.values import converter, record_annotation
from bt_harness.spec import Tree, Type
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_json, to_json
from bt_harness.spec.types import ANY, BOOL, FLOAT, IMAGE, INT, STR
from meta_harness.datasets.cells import GAPS, parse_cell
from meta_harness.datasets.columns import EXPECTED, either, wanted_columns
from meta_harness.datasets.formats import Row
from meta_harness.datasets.guessing import holds_versions
from meta_harness.datasets.numerals import PERCENT, parse_number, unit_of
from meta_harness.datasets.spelling import folded, loosely, misspelled_keys
from meta_harness.datasets.tables import Table, read_table

_BLANK: Any = object()
_REMEMBERED_TEXTS = 4096
_TOTAL = re.compile(r"\s*(?:grand )?(?:totals?|sum|summe|gesamt)\W*\Z", re.IGNORECASE)


class CaseReader:
    """Reads one file for one tree. With `complete`, each case must have its inputs and an answer."""

    def __init__(self, path: Path, tree: Tree, records: Mapping[str, Any], complete: bool) -> None:
        self._path = path
        self._tree = tree
        self._records = records
        self._complete = complete
        self._wanted = wanted_columns(tree) if tree.outputs or complete else {}
        self._required = [symbol.name for symbol in tree.inputs if symbol.default is None]
        self._types = {symbol.name: symbol.type for symbol in tree.inputs} | self._wanted
        self._spellings = {folded(EXPECTED + name): name for name in self._wanted}
        self._spellings |= {folded(name): name for name in self._types}

    def read(self) -> list[Row]:
        table = read_table(self._path, self._spellings, self._tree)
        if not table.rows:
            raise InputError(f"{self._path}: the file has no cases")
        columns = self._columns(table)
        cases = []
        for index, line in enumerate(table.lines):
            # Each row is let go of as its case is made, so that the two are never both held whole.
            row = table.rows[index]
            table.rows[index] = _BLANK
            try:
                case = self._case(row, columns)
                if self._complete and table.is_log and case.keys().isdisjoint(self._wanted):
                    continue  # A run that failed, and that nobody has corrected.
                if self._complete:
                    self._refuse_incomplete(case)
            except InputError as error:
                raise InputError(f"{self._path}:{line}: {error}") from None
            cases.append(case)
        if not cases:
            raise InputError(f"{self._path}: no run in this log has an answer in {either(self._wanted)}")
        if _ends_in_totals(cases):
            raise InputError(f"{self._path}:{table.lines[-1]}: this row adds up the others; remove it")
        return cases

    def _columns(self, table: Table) -> dict[str, _Column]:
        names = self._match(table.headings)
        numeric = [heading for heading, name in names.items() if self._types[name].base in (INT, FLOAT, ANY)]
        marks = table.decimal_marks(numeric)
        columns = {}
        for heading, name in names.items():
            kind = self._types[name]
            column = _Column(name, kind, self._records, self._path.parent, table.is_text, marks.get(heading))
            column.is_required = name in self._required
            column.is_answer = name in self._wanted
            if kind == ANY and table.is_text:
                column.holds_versions = holds_versions(heading, table.texts(heading))
            columns[heading] = column
        return columns

    def _match(self, headings: list[str]) -> dict[str, str]:
        """The symbol that each heading stands for. An exact spelling goes before one that is alike."""
        names = {heading: heading for heading in headings if heading in self._types}
        exact = set(names)
        for heading in headings:
            name = self._spellings.get(folded(heading))
            if name and heading not in exact and name not in exact:
                names[heading] = name
        if self._complete:
            self._refuse_missing(headings, names)
        return names

    def _refuse_missing(self, headings: list[str], names: Mapping[str, str]) -> None:
        from difflib import get_close_matches

        found = set(names.values())
        spare = {heading.casefold(): heading for heading in headings if heading not in names}
        for name in self._types:
            if name in found:
                continue
            problem = f"{self._path}: the file has no column '{name}'"
            # A misspelled column would otherwise go unscored without a word.
            if close := get_close_matches(name.casefold(), spare, n=1, cutoff=0.8):
                raise InputError(f"{problem}; rename '{spare[close[0]]}'")
            if name in self._required or (name in self._wanted and found.isdisjoint(self._wanted)):
                raise InputError(f"{problem}; it has {shorten(', '.join(headings), 200)}")

    def _case(self, row: Row, columns: Mapping[str, _Column]) -> Row:
        case: Row = {}
        for heading, cell in row.items():
            column = columns.get(heading)
            if column is None:
                case[heading] = cell
            elif column.name in case:
                raise InputError(f"two columns stand for '{column.name}'; rename or remove one")
            elif (value := column.value(cell)) is not _BLANK:
                case[column.name] = value
        return case

    def _refuse_incomplete(self, case: Row) -> None:
        for name in self._required:
            if name not in case:
                optional = f"{name}: {self._types[name]} = null"
                raise InputError(f"'{name}' is empty; fill it in, or declare the input as `{optional}`")
        if case.keys().isdisjoint(self._wanted):
            raise InputError(f"there is no answer in {either(self._wanted)}; fill it in, or remove the row")


def _ends_in_totals(cases: list[Row]) -> bool:
    """Whether the last row is called a total, and is one. It would outweigh all others in an error."""
    last = cases[-1]
    if len(cases) < 3 or not any(isinstance(cell, str) and _TOTAL.match(cell) for cell in last.values()):
        return False
    for name, total in last.items():
        if type(total) in (int, float) and total:
            parts = (case.get(name) for case in cases[:-1])
            if math.isclose(total, sum(float(p) for p in parts if isinstance(p, int | float)), rel_tol=1e-3):
                return True
    return False


class _Column:
    """Turns the cells of one column into values of its symbol's type."""

    is_required = is_answer = holds_versions = False

    def __init__(
        self, name: str, kind: Type, records: Mapping[str, Any], folder: Path, is_text: bool, mark: str | None
    ) -> None:
        self.name = name
        self._kind = kind
        self._what = f"'{name}'"
        self._folder, self._is_text, self._mark = folder, is_text, mark
        self._convert = converter(kind, records, self._what)
        annotation = record_annotation(kind, records)
        self._records = Validator(annotation, self._what) if annotation else None
        # Asked for each cell, and comparing types is slow.
        self._is_number = kind in (INT, FLOAT)
        self._is_whole = kind == INT
        self._is_str = kind == STR
        self._holds_images = IMAGE in (kind, kind.item)
        self._known: dict[str, Any] = {}
        """The value of each text so far, since most columns repeat a few."""
        self._units: set[str] = set()

    def value(self, cell: Any) -> Any:
        """`_BLANK` where the cell gives none."""
        if type(cell) is not str:
            return self._value(cell)
        if self._is_str and cell and not cell.isspace():
            return cell
        if cell in self._known:
            return self._known[cell]
        value = self._number(cell) if self._is_number else self._value(cell)
        if len(self._known) < _REMEMBERED_TEXTS and not isinstance(value, list | dict):
            self._known[cell] = value
        return value

    def _number(self, cell: str) -> Any:
        text = cell.strip()
        if not text[-1:].isdigit() and loosely(text) in GAPS:
            return _BLANK
        number = parse_number(text, self._is_whole, self._what, self._mark)
        self._refuse_mixed_units(text, number)
        return number

    def _value(self, cell: Any) -> Any:
        if self._is_blank(cell):
            return _BLANK
        if self.holds_versions:
            return cell
        if isinstance(cell, str) and (self._is_text or self._kind != ANY):
            cell = parse_cell(cell, self._kind, self._what, self._mark)
        if self._holds_images and isinstance(cell, list):
            return self._convert([self._located(item) for item in cell])
        if self._holds_images:
            return self._convert(self._located(cell))
        value = self._convert(cell)
        if not (self._kind.is_record or self._kind.item):
            return value
        plain = to_json(value)
        if self._records:
            self._refuse_misspelled_keys(self._records, cell, plain)
        return plain

    def _refuse_misspelled_keys(self, records: Validator, given: Any, kept: Any) -> None:
        """A record drops the keys that it does not know, and the field that was meant gets its default."""
        for key, field in misspelled_keys(given, kept):
            if not records.knows_every_key(as_json(given)):  # Otherwise the key is the field's alias.
                raise InputError(f"{self._what} has no field '{shorten(key)}'; did you mean '{field}'?")

    def _is_blank(self, cell: Any) -> bool:
        """A blank input takes its default, and a blank answer is not compared. Text may be empty."""
        if cell is None:
            return not self._kind.offers(None) and (self._kind != ANY or not self.is_required)
        if isinstance(cell, str) and self._kind == BOOL:
            return loosely(cell) in GAPS
        if not self._is_text or cell.strip() or self._kind.offers(cell):
            return False
        return not self._is_str or not (self.is_required or self.is_answer)

    def _refuse_mixed_units(self, text: str, value: float) -> None:
        """Beside 5%, a plain 7 may be 7% or 700%. Beside $5, it is dollars."""
        unit = unit_of(text)
        if unit in self._units or value == 0:
            return
        self._units.add(unit)
        if len(self._units - {""}) > 1 or self._units == {"", PERCENT}:
            other = min(self._units - {unit}, key=lambda each: not each)
            earlier = f"are in {other}" if other else "are plain numbers"
            raise InputError(f"{self._what} is {text}, and the cells above {earlier}; write them all one way")

    def _located(self, cell: Any) -> Any:
        """An image's file. It must lie under the cases' folder, as whoever wrote them may be a stranger."""
        if not isinstance(cell, str) or cell.startswith("data:"):
            return cell
        name = Path(os.path.normpath(cell.strip().replace("\\", "/")))
        if name.anchor or ".." in name.parts[:1]:
            problem = f"{self._what} names {shorten(repr(cell))}, which is outside the folder of the cases"
            raise InputError(f"{problem}; give a path such as images/cat.png")
        return self._folder / name
