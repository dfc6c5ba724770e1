"""Rows of named cells, from a file in any of the formats."""

from __future__ import annotations

import io
import json
from array import array
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any, TextIO

from bt_harness.errors import InputError
from bt_harness.spec import Tree
from meta_harness.datasets.formats import NumberedRow, Row
from meta_harness.datasets.formats.delimited import DelimitedFile
from meta_harness.datasets.formats.json_objects import json_rows
from meta_harness.datasets.formats.run_log import FORMAT_KEY, logged_case
from meta_harness.datasets.numerals import UNSURE, borrowed_mark, decimal_mark, may_group_by_points
from meta_harness.datasets.spelling import folded

MAX_BYTES = 200_000_000
MAX_ROWS = 1_000_000
SUFFIXES = (".csv", ".tsv", ".jsonl", ".json", ".xlsx", ".parquet")
"""Of files of cases, in the order in which they are looked for beside a spec."""
WORKBOOK = "workbook"

_WORKBOOK_STARTS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_SHARED_TEXTS = 20_000
_LONGEST_SHARED_TEXT = 40


@dataclass
class Table:
    """`lines` has the line that each of `rows` starts on."""

    rows: list[Row] = field(default_factory=list)
    lines: array[int] = field(default_factory=lambda: array("q"))
    separator: str | None = None
    """Between the cells of CSV, or `WORKBOOK`. None in a format whose cells have types of their own."""
    is_log: bool = False

    @property
    def is_text(self) -> bool:
        """Whether every cell is a string, whatever it stands for."""
        return self.separator is not None

    @cached_property
    def headings(self) -> list[str]:
        return list(dict.fromkeys(chain.from_iterable(self.rows)))

    def column(self, heading: str) -> list[Any]:
        """The cells under a heading, with None where a row has none."""
        return [row.get(heading) for row in self.rows]

    def texts(self, heading: str) -> set[str]:
        """The distinct strings under a heading."""
        return {cell.strip() for row in self.rows if isinstance(cell := row.get(heading), str)}

    def decimal_marks(self, headings: Collection[str]) -> dict[str, str | None]:
        """For each of these columns of numbers, the mark to read it by, where the file shows one."""
        if self.separator == WORKBOOK:
            # Cells that are numbers came with a point and no spare zeros. Others were typed as text.
            return {
                heading: UNSURE if may_group_by_points(self.texts(heading)) else "." for heading in headings
            }
        shown = {heading: decimal_mark(self.texts(heading)) for heading in headings}
        distinct = set(shown.values()) - {None}
        file_mark = distinct.pop() if len(distinct) == 1 else None
        # What a column shows itself counts for more than the other columns do.
        return {
            heading: mark or borrowed_mark(self.texts(heading), file_mark, self.separator)
            for heading, mark in shown.items()
        }


def read_table(path: Path, names: Collection[str], tree: Tree | None = None) -> Table:
    """Read CSV, TSV, JSON, a run log, a workbook or Parquet. Raises `InputError`, naming the line.

    The header of a CSV file or a sheet is the row that holds the most of `names`. Of a run log, only the runs
    of `tree` are read, if it has any.
    """
    data = _bytes_of(path)
    wanted = {folded(name) for name in names}
    if data.startswith(_WORKBOOK_STARTS):
        from meta_harness.datasets.formats.workbook import workbook_rows

        return _gathered(path, workbook_rows(path, data, wanted), Table(separator=WORKBOOK))
    if data.startswith(b"PAR1") and (data.endswith(b"PAR1") or path.suffix.lower() == ".parquet"):
        from meta_harness.datasets.formats.parquet import parquet_rows

        return _gathered(path, parquet_rows(path, data), Table())

    def open_text() -> TextIO:
        return io.TextIOWrapper(io.BytesIO(data), json.detect_encoding(data))

    try:
        if _is_json(path, open_text()):
            return _json_table(path, json_rows(path, open_text()), tree)
        file = DelimitedFile(path, open_text, wanted)
        return _gathered(path, file.rows(), Table(separator=file.separator))
    except UnicodeError:
        raise InputError(f"{path}: this is not UTF-8 text; save the file as CSV UTF-8") from None


def _bytes_of(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            # In pieces, since a pipe has no size to ask for, and one large read reserves all that it may get.
            buffer = io.BytesIO()
            while buffer.tell() <= MAX_BYTES and (piece := file.read(1 << 16)):
                buffer.write(piece)
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    if buffer.tell() > MAX_BYTES:
        raise InputError(f"{path}: the file is over the limit of {MAX_BYTES:,} bytes")
    return buffer.getvalue()


def _is_json(path: Path, text: TextIO) -> bool:
    if path.suffix.lower() in (".csv", ".tsv", ".jsonl", ".json"):
        return path.suffix.lower().startswith(".json")
    return text.read(10_000).lstrip()[:1] in ("{", "[")


def _json_table(path: Path, rows: Iterable[NumberedRow], tree: Tree | None) -> Table:
    table = Table()
    of_other_trees: list[NumberedRow] = []

    def of_this_tree() -> Iterator[NumberedRow]:
        for line, row in rows:
            if FORMAT_KEY not in row:
                yield line, row
                continue
            table.is_log = True
            case = logged_case(row, tree, f"{path}:{line}")
            if tree is None or row.get("tree") == tree.name:
                yield line, case
            elif not table.rows:
                of_other_trees.append((line, case))

    _gathered(path, of_this_tree(), table)
    # With no run of this tree, it may have been renamed since.
    return table if table.rows else _gathered(path, of_other_trees, table)


def _gathered(path: Path, rows: Iterable[NumberedRow], table: Table) -> Table:
    # Labels and small numbers repeat, and a string takes fifty bytes more than its text.
    shared: dict[str, str] = {}
    for line, row in rows:
        if len(table.rows) == MAX_ROWS:
            raise InputError(f"{path}: the file is over the limit of {MAX_ROWS:,} cases")
        if len(shared) > _SHARED_TEXTS:
            shared.clear()
        for heading, cell in row.items():
            if type(cell) is str and len(cell) <= _LONGEST_SHARED_TEXT:
                row[heading] = shared.setdefault(cell, cell)
        table.rows.append(row)
        table.lines.append(line)
    return table
