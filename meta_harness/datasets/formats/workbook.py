"""A sheet of an Excel workbook, through python-calamine. Cells come as the text that CSV would hold."""

from __future__ import annotations

import io
import re
import zipfile
import zlib
from collections.abc import Collection, Iterator
from datetime import date, time
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from bt_harness.errors import InputError
from meta_harness.datasets.formats import NumberedRow
from meta_harness.datasets.formats.header import WITHIN_ROWS, Candidate, Header, best_header

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELLS = 30_000_000
"""In the rectangle that a sheet uses. The library holds the empty ones in memory too."""
_LAST_CELL = re.compile(rb'<(?:\w+:)?dimension ref="[A-Z]+[0-9]+:([A-Z]{1,3})([0-9]{1,9})"')


class _Sheet(NamedTuple):
    name: str
    grid: list[list[Any]]
    header: Candidate


def workbook_rows(path: Path, data: bytes, names: Collection[str]) -> Iterator[NumberedRow]:
    """From the visible sheet that has the most of `names`, which are folded; or else from the largest."""
    try:
        _refuse_if_too_large(path, data)
        sheets = list(_sheets(data, names))
    except (CalamineError, zipfile.BadZipFile, zlib.error, OSError, EOFError, NotImplementedError) as error:
        advice = "save it as .xlsx with no password, or as CSV UTF-8"
        raise InputError(f"{path}: this is no workbook that can be read ({error}); {advice}") from None
    if not sheets:
        return
    sheet = _chosen(path, sheets, names)
    header = Header(sheet.header.cells, f"{path}:{sheet.header.line}")
    for line, values in enumerate(sheet.grid[sheet.header.line :], sheet.header.line + 1):
        cells = [_text(value) for value in values]
        row = header.row(cells)
        # A note beside the table makes no row of it.
        if not header.is_filler(cells) and any(cell.strip() for cell in row.values()):
            yield line, row


def _refuse_if_too_large(path: Path, data: bytes) -> None:
    if not zipfile.is_zipfile(io.BytesIO(data)):
        return
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{path}: unpacked, the file is over the limit of {MAX_UNPACKED_BYTES:,} bytes")
        for name in archive.namelist():
            if not name.startswith("xl/worksheets/"):
                continue
            with archive.open(name) as member:
                last = _LAST_CELL.search(member.read(10_000))
            if last and _column_number(last[1]) * int(last[2]) > MAX_CELLS:
                raise InputError(
                    f"{path}: a sheet reaches to cell {(last[1] + last[2]).decode()}, over the limit of "
                    f"{MAX_CELLS:,} cells; delete the unused rows and columns"
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))


def _sheets(data: bytes, names: Collection[str]) -> Iterator[_Sheet]:
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(data))
    for about in workbook.sheets_metadata:
        if about.typ != SheetTypeEnum.WorkSheet or about.visible != SheetVisibleEnum.Visible:
            continue
        sheet = workbook.get_sheet_by_name(about.name, load_merged_cells=True)
        grid: list[list[Any]] = sheet.to_python(skip_empty_area=False)
        # A label that is merged down several rows is stored only in the first.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges or ():
            for row in grid[top + 1 : bottom + 1]:
                row[left : left + 1] = grid[top][left : left + 1]
        header = best_header(partial(_candidates, grid), names)
        if header.filled:
            yield _Sheet(about.name, grid, header)


def _candidates(grid: list[list[Any]]) -> Iterator[Candidate]:
    for line, row in enumerate(grid[:WITHIN_ROWS], 1):
        yield Candidate(line, list(map(_text, row)))


def _chosen(path: Path, sheets: list[_Sheet], names: Collection[str]) -> _Sheet:
    best = max(sheets, key=lambda sheet: (sheet.header.known(names), len(sheet.grid) * sheet.header.filled))
    known = best.header.known(names)
    for other in sheets:
        if other is not best and known and other.header.known(names) == known:
            raise InputError(
                f"{path}: the sheets '{best.name}' and '{other.name}' both look like the cases; "
                "hide one, or save it as a file of its own"
            )
    return best


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        if value.is_integer() and abs(value) < 2**53:
            return str(int(value))
        # A spreadsheet shows 15 digits, and so hides that its 0.3 is 0.30000000000000004.
        return format(value, ".15g")
    return value.isoformat() if isinstance(value, date | time) else str(value)
