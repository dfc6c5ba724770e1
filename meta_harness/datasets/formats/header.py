"""Finding the header among the first rows of a sheet or a CSV file, and naming the cells below it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise, zip_longest
from typing import Any, NamedTuple

from bt_harness.errors import InputError
from meta_harness.datasets.formats import Row
from meta_harness.datasets.numerals import readings
from meta_harness.datasets.spelling import folded

WITHIN_ROWS = 50
"""How far down the header may be."""
_LONGEST_NAME = 40


class Candidate(NamedTuple):
    """A row that may be the header, as one separator splits it."""

    line: int
    cells: list[str]
    separator: str = ""

    @property
    def filled(self) -> int:
        return sum(1 for cell in self.cells if cell.strip())

    def known(self, names: Collection[str]) -> int:
        """How many of these folded names it holds."""
        return len({folded(cell) for cell in self.cells if len(cell) < 1000}.intersection(names))


def best_header(candidates: Callable[[], Iterable[Candidate]], names: Collection[str]) -> Candidate:
    """The row that holds the most of `names`, which are folded. `candidates` gives the first rows.

    With no name to go by, a title has one cell, and the header is the first row with more. A row that is
    mostly gaps, or that names groups of columns, gives way to a fuller row below it.
    """
    best = Candidate(1, [], ",")
    best_rank = (0, 0)
    for candidate in candidates():
        known = candidate.known(names)
        filled = candidate.filled
        is_alike = candidate.separator == best.separator and len(candidate.cells) == len(best.cells)
        is_under_gaps = is_alike and 2 * best_rank[1] <= len(best.cells)
        competes_by_width = candidate.line == best.line or is_under_gaps
        width = filled if competes_by_width else min(filled, 2)
        if (known, width) > best_rank:
            best = candidate
            best_rank = (known, filled)
    if best.known(names) or not _may_name_groups(best.cells):
        return best

    below = [row for row in candidates() if row.line > best.line and row.separator == best.separator]
    below = [row for row in below if row.filled]
    if len(below) < 2 or len(below[0].cells) != len(best.cells):
        return best
    columns = zip_longest(*(row.cells for row in below), fillvalue="")
    if all(may_be_name(cell, column) for cell, *column in columns):
        return below[0]
    return best


def may_be_name(cell: str, column: Iterable[str]) -> bool:
    """Whether a cell could head a column: it is short, it is no number, and the column does not repeat it."""
    name = cell.strip()
    return 0 < len(name) <= _LONGEST_NAME and not readings(name) and name not in map(str.strip, column)


def _may_name_groups(cells: Sequence[str]) -> bool:
    """A group's name is followed by gaps, as a merged cell is, or is repeated, as pandas writes it."""
    names = (cell.strip() for cell in cells)
    return any(name and following in ("", name) for name, following in pairwise(names))


class Header:
    """The names of the columns. `place` is the file and line, for errors."""

    def __init__(self, cells: Sequence[str], place: str) -> None:
        self.names = [cell.strip() for cell in cells]
        self.width = max((index + 1 for index, name in enumerate(self.names) if name), default=0)
        for name, count in Counter(filter(None, self.names)).most_common(1):
            if count > 1:
                raise InputError(f"{place}: two columns are named '{name}'; rename one")

    def is_filler(self, cells: Sequence[str]) -> bool:
        """An empty row, or the header again, where files were joined."""
        bare = [cell.strip() for cell in cells]
        return not any(bare) or bare == self.names

    def fits(self, cells: Sequence[str]) -> bool:
        return len(cells) >= self.width and not any(cell.strip() for cell in cells[len(self.names) :])

    def row(self, cells: Iterable[Any]) -> Row:
        row = dict(zip(self.names, cells, strict=False))
        row.pop("", None)
        return row
