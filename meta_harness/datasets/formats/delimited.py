"""CSV and TSV, as people and spreadsheets save them."""

from __future__ import annotations

import csv
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TextIO

from bt_harness.errors import InputError
from meta_harness.datasets.formats import NumberedRow
from meta_harness.datasets.formats.header import WITHIN_ROWS, Candidate, Header, best_header

_SEPARATORS = ",\t;|"
_HEADER_WITHIN_CHARACTERS = 1_000_000
_LONGEST_CELL = 2**31 - 1
_QUOTING_ADVICE = 'close the quote, and write one inside a cell as ""'
_LONGEST_LABEL = 100


class DelimitedFile:
    """`open_text` gives the file from its start, each time that it is called. `names` are folded."""

    def __init__(self, path: Path, open_text: Callable[[], TextIO], names: Collection[str]) -> None:
        csv.field_size_limit(_LONGEST_CELL)
        self._path, self._open_text = path, open_text
        found = best_header(lambda: _candidates(open_text()), names)
        self._header_line = found.line
        # A single column shows no separator, and its commas need not have been quoted.
        self.separator = found.separator if len(found.cells) > 1 else "\t"
        written = [re.sub(r'^(\s+)"(.*)"\s*$', r"\1\2", cell) for cell in found.cells]
        self._header = Header(written, f"{path}:{found.line}")
        # Spaces around the header's names are layout, and so are those around the cells below them.
        self._is_padded = self._header.names != written

    def rows(self) -> Iterator[NumberedRow]:
        for line, cells in self._records(self._choose_quoting()):
            if not self._header.fits(cells):
                raise self._misfit(line, cells)
            yield line, self._header.row(map(str.strip, cells) if self._is_padded else cells)

    def _choose_quoting(self) -> bool:
        """Whether quotes enclose cells. Many programs write TSV with none, and then a quote is just text."""
        if not any('"' in line for line in self._lines()):
            return True
        may_be_unquoted = self.separator == "\t" and self._all_fit(self._records(is_quoted=False))
        try:
            swallowers = []
            for line, cells in self._records(is_quoted=True):
                if not self._header.fits(cells):
                    raise self._misfit(line, cells)
                if self._spans_whole_rows(cells):
                    swallowers.append((line, cells))
        except InputError:
            if may_be_unquoted:
                return False
            raise
        merged_line = self._first_merged(swallowers) if swallowers else None
        if merged_line and may_be_unquoted:
            return False
        if merged_line or (swallowers and may_be_unquoted):
            raise InputError(
                f"{self._path}:{merged_line or swallowers[0][0]}: a quote here is closed only on a later "
                f"line, and each of those lines looks like a row of its own; {_QUOTING_ADVICE}, "
                "or save the cases as JSON lines"
            )
        return True

    def _spans_whole_rows(self, cells: list[str]) -> bool:
        """Whether a record has several lines, each with as many cells as a row has."""
        if not any("\n" in cell for cell in cells):
            return False
        lines = self._split_by_line(cells)
        return len(lines) > 1 and all(map(self._header.fits, lines))

    def _first_merged(self, swallowers: list[tuple[int, list[str]]]) -> int | None:
        """The line of the first record whose quote has swallowed a row, if one has.

        A cell may well hold lines and separators. The sign is that its lines end in labels of their own.
        """
        labels: dict[int, set[str]] = defaultdict(set)
        for _, cells in self._records(is_quoted=True):
            for column, cell in enumerate(cells):
                if 0 < len(cell.strip()) <= _LONGEST_LABEL:
                    labels[column].add(cell.strip())
        for line, cells in swallowers:
            pieces = self._split_by_line(cells)
            for column, cell in enumerate(cells[: self._header.width]):
                # The record's own cell is one of them, so it takes two.
                if "\n" not in cell and sum(piece[column].strip() in labels[column] for piece in pieces) > 1:
                    return line
        return None

    def _split_by_line(self, cells: list[str]) -> list[list[str]]:
        lines = self.separator.join(cells).split("\n")
        return [line.split(self.separator) for line in lines if line.strip()]

    def _all_fit(self, records: Iterator[tuple[int, list[str]]]) -> bool:
        return all(self._header.fits(cells) for _, cells in records)

    def _lines(self) -> Iterator[str]:
        return islice(self._open_text(), self._header_line, None)

    def _records(self, is_quoted: bool) -> Iterator[tuple[int, list[str]]]:
        """The cells below the header, with the line that each record starts on."""
        reader = csv.reader(
            self._lines(),
            delimiter=self.separator,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            skipinitialspace=self._is_padded,
            strict=not self._is_padded,
        )
        line = self._header_line + 1
        try:
            for cells in reader:
                if not self._header.is_filler(cells):
                    yield line, cells
                line = self._header_line + 1 + reader.line_num
        except csv.Error as error:
            problem = f"this row's quotes do not pair up ({error})"
            raise InputError(f"{self._path}:{line}: {problem}; {_QUOTING_ADVICE}") from None

    def _misfit(self, line: int, cells: list[str]) -> InputError:
        problem = f"this row has {len(cells)} cell(s), and the header has {self._header.width}"
        if len(cells) > self._header.width:
            problem += f"; put quotes around a cell that holds {self.separator!r}"
        return InputError(f"{self._path}:{line}: {problem}")


def _candidates(source: TextIO) -> Iterator[Candidate]:
    room = _HEADER_WITHIN_CHARACTERS
    for line in range(1, WITHIN_ROWS + 1):
        text = source.readline(room)
        room -= len(text)
        for separator in _SEPARATORS:
            with suppress(csv.Error):
                yield Candidate(line, next(csv.reader([text], delimiter=separator), []), separator)
