"""What a column holds, where no spec says."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from bt_harness.images import Image
from bt_harness.spec import Type
from bt_harness.spec.types import ANY, BOOL, DICT, FLOAT, IMAGE, INT, STR, list_of
from meta_harness.datasets.cells import GAPS
from meta_harness.datasets.formats.header import may_be_name
from meta_harness.datasets.numerals import PERCENT, UNSURE, readings
from meta_harness.datasets.spelling import folded, loosely

_MOSTLY = 0.9
_FEWEST_ROWS_COMPARED, _MOST_ROWS_COMPARED = 5, 2000
_ANSWER_HEADINGS = {"answer", "category", "class", "expected", "label", "output", "result", "target"}
_TYPES = {str: STR, int: INT, float: FLOAT, bool: BOOL, dict: DICT, list: list_of(ANY), Image: IMAGE}

_VERSION = re.compile(r"[0-9]{1,4}(?:\.([0-9]{1,3})((?:\.[0-9]+)*))?")
_VERSION_WORDS = {"version", "ver", "release", "revision", "rev", "build", "section", "chapter", "code"}
_HIGHEST_MINOR = 40

_ROW_NUMBERS = re.compile(r"unnamed\d+|indexlevel\d+|id|index|idx|row|row(?:id|no|num|number|index)")
_IDENTIFYING_WORDS = {"id", "uid", "uuid", "guid", "pk"}
_COUNTING_WORDS = {"index", "idx", "no", "nr", "num", "number", "serial", "seq", "key", "row", "line"}
_COUNTED_THINGS = {
    "case",
    "sample",
    "example",
    "record",
    "item",
    "obs",
    "observation",
    "ticket",
    "entry",
    "sno",
}
_WIDEST_GAPS = 10
"""How many times as far as their count the numbers of rows may reach, where some rows were removed."""


def guess_type(heading: str, cells: Sequence[Any], is_text: bool, mark: str | None) -> tuple[Type, bool]:
    """The narrowest type of a column, and whether a cell is missing. Text that is empty is still text.

    `mark` is the column's decimal mark, as `Table.decimal_marks` gives it.
    """
    if not is_text:
        kinds = {_TYPES[type(cell)] for cell in cells if cell is not None}
        if kinds == {INT, FLOAT}:
            kinds = {FLOAT}
        kind = kinds.pop() if len(kinds) == 1 else ANY
        return kind, None in cells
    texts = {(cell or "").strip() for cell in set(cells)}
    filled = {text for text in texts if len(text) > 10 or loosely(text) not in GAPS}
    has_gaps = filled != texts
    numbers = [found for found in map(readings, filled) if found]
    # A stray word among numbers is a mistake, which reading will name. A leading zero marks a code.
    is_code = any(re.match(r"0\d", text) for text in filled) or holds_versions(heading, filled)
    if len(numbers) > _MOSTLY * len(filled) and not is_code:
        is_whole = all(_is_whole(found, mark) for found in numbers)
        if is_whole and not any(text.endswith(PERCENT) for text in filled):
            return INT, has_gaps
        return FLOAT, has_gaps
    if filled and all(len(text) < 10 and loosely(text) in ("true", "false", "yes", "no") for text in filled):
        return BOOL, has_gaps
    return STR, None in cells


def _is_whole(found: dict[str, float], mark: str | None) -> bool:
    """Where the mark is in doubt, a number is whole only if it is so under both."""
    marks = ".," if mark == UNSURE else mark or "."
    return all(type(found.get(each)) is int for each in marks)


def holds_versions(heading: str, texts: Collection[str]) -> bool:
    """Whether `1.10` is not `1.1` in this column, but comes after `1.9`."""
    minors: set[str] = set()
    has_third_part = False
    for text in texts:
        if version := _VERSION.fullmatch(text.strip()):
            minors.update(filter(None, [version[1]]))
            has_third_part = has_third_part or bool(version[2] and len(version[1]) < 3)
    if not any(len(minor) > 1 and minor.endswith("0") for minor in minors):
        return False
    if has_third_part or _VERSION_WORDS.intersection(_words(heading)):
        return True
    # Prices may be written both as 2.5 and as 2.50 too, but then some end in .05 or .99.
    counts_up = all(minor == str(int(minor)) and int(minor) <= _HIGHEST_MINOR for minor in minors)
    return counts_up and any(len(minor) == 1 for minor in minors)


def starts_with_names(rows: Sequence[Mapping[str, str]]) -> bool:
    """Whether the first row of a text table is the second row of its header, with names or units."""
    if len(rows) < _FEWEST_ROWS_COMPARED:
        return False
    odd_cells = []
    could_all_be_names = True
    for heading, cell in rows[0].items():
        if loosely(cell) in GAPS:
            continue
        column = [row.get(heading, "") for row in rows[1:_MOST_ROWS_COMPARED]]
        if not may_be_name(cell, column):
            could_all_be_names = False
        elif _stands_out(cell, column):
            if folded(cell) in _ANSWER_HEADINGS or folded(cell) == folded(heading):
                return True
            odd_cells.append(cell)
    # Any other odd cell is a rare label or a short text. Two in one row, and that the first, are no accident.
    return could_all_be_names and len(odd_cells) >= 2


def _stands_out(word: str, column: Sequence[str]) -> bool:
    """Whether a word that a column lacks is out of place there: among numbers, few labels or long texts."""
    cells = [cell for cell in map(str.strip, column) if cell]
    if not cells:
        return False
    numbers = sum(bool(readings(cell)) for cell in cells)
    recurring = sum(count for count in Counter(cells).values() if count > 1)
    longer = sum(len(cell) > 2 * len(word.strip()) for cell in cells)
    return max(numbers, recurring, longer) > _MOSTLY * len(cells)


def names_row_numbers(heading: str) -> bool:
    """Whether this is a heading that pandas, a database or a person gives to the rows' numbers."""
    return bool(_ROW_NUMBERS.fullmatch(folded(heading)))


def numbers_the_rows(heading: str, cells: Sequence[Any], distinct_rows: int) -> bool:
    """Whether a column only tells the rows apart, in any order and with any gaps.

    Its heading must say so too, since a table that tries `amount` from 1 to 200 has the same values.
    """
    if folded(heading).startswith(("unnamed", "indexlevel")) and names_row_numbers(heading):
        return all(_whole(cell) is not None for cell in cells)
    words = _words(heading) or [""]
    identifies = words[-1] in _IDENTIFYING_WORDS or words[0] == "id"
    counts = words[-1] in _COUNTING_WORDS or folded(heading) in _COUNTED_THINGS
    if not (identifies or counts or names_row_numbers(heading)):
        return False
    values = {str(cell) for cell in cells}
    if len(values) < _MOSTLY * distinct_rows or len(values) < 2:
        return False
    if names_row_numbers(heading):
        return not any(" " in value.strip() for value in values)
    # Under another heading, a code such as `ELEC-007` may say something of its row.
    numbers = [number for value in values if (number := _whole(value)) is not None]
    if len(numbers) < len(values):
        return False
    return identifies or max(numbers) - min(numbers) < _WIDEST_GAPS * len(values)


def _whole(cell: Any) -> int | None:
    found = re.fullmatch(r"(0|[1-9][0-9]{0,17})(?:\.0)?", str(cell).strip())
    return int(found[1]) if found else None


def _words(heading: str) -> list[str]:
    """`PassengerId` and `passenger_id` have the same two."""
    return re.findall(r"[^\W_]+", loosely(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading)))
