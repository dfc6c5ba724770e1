"""Text that a person typed, in a cell or on the command line, as a value of a declared type."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import Any

from bt_harness.errors import InputError
from bt_harness.spec import Type
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_text
from bt_harness.spec.types import ANY, BOOL, DICT, FLOAT, INT, STR, list_of
from meta_harness.datasets.tables import loosely, parse_json

TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0"], False
)
GAPS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
"""What stands for a missing number, where R, pandas, a spreadsheet or a person left one."""
_MOSTLY = 0.9
_JSON_TYPES = {str: STR, int: INT, float: FLOAT, bool: BOOL, dict: DICT, list: list_of(ANY)}
_PLAIN_NUMBER = re.compile(r"-?[0-9]{1,18}(\.([0-9]{1,2}|[0-9]{4,18}))?")
"""Three digits after the point may be thousands."""
_NUMBERS = {
    mark: re.compile(rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}'\s]\d{{3}})+)([{mark}]\d*)?([eE][+-]?\d+)?")
    for mark, group in (".,", ",.")
}


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The one that a file's numbers show it to use, if they do."""
    marks = {found[0] for cell in cells if len(found := list(_readings(cell.strip()))) == 1}
    return marks.pop() if len(marks) == 1 else None


def guess_type(cells: Sequence[Any], is_text: bool) -> tuple[Type, bool]:
    """The narrowest type of a column, and whether a cell is missing. Text that is empty is still text."""
    if not is_text:
        kinds = {_JSON_TYPES[type(cell)] for cell in cells if cell is not None}
        return FLOAT if kinds == {INT, FLOAT} else kinds.pop() if len(kinds) == 1 else ANY, None in cells
    texts = {loosely(cell or "") for cell in set(cells)}
    filled, mark = texts - GAPS, decimal_mark(texts)
    numbers = [found for found in map(_readings, filled) if found]
    # A stray word among numbers is a mistake, which reading will name. A leading zero marks a code.
    if len(numbers) > _MOSTLY * len(filled) and not any(re.match(r"0\d", text) for text in filled):
        is_whole = all(type(found.get(mark or ".")) is int for found in numbers)
        return INT if is_whole else FLOAT, filled != texts
    if filled and filled <= {"true", "false", "yes", "no"}:
        return BOOL, filled != texts
    return STR, None in cells


def parse_cell(cell: str, declared: Type, what: str, mark: str | None = None) -> Any:
    text = cell.strip()
    if declared == STR:
        return cell
    if declared.choices:
        return _choice(cell, declared, what, mark)
    if declared in (INT, FLOAT):
        return _number(text, declared, what, mark)
    if declared == BOOL:
        if text.casefold() not in TRUTHS:
            raise InputError(f"{what} must be true or false, not {shorten(repr(cell))}")
        return TRUTHS[text.casefold()]
    try:
        return parse_json(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        if declared == ANY:
            return cell
        raise InputError(f"{what} must be {declared} written as JSON, not {shorten(repr(cell))}") from None


def _choice(cell: str, declared: Type, what: str, mark: str | None) -> Any:
    if cell in declared.choices:
        return cell
    matches = [choice for choice in declared.choices if loosely(as_text(choice)) == loosely(cell)]
    if len(matches) == 1:
        return matches[0]
    with suppress(InputError):
        if declared.offers(number := _number(cell.strip(), FLOAT, what, mark)):
            return declared.choices[declared.choices.index(number)]
    advice = suggest(cell, map(as_text, declared.choices))
    raise InputError(f"{what} cannot be {shorten(repr(cell))}; {advice}")


def _number(text: str, declared: Type, what: str, mark: str | None) -> float:
    readings = _readings(text)
    if mark in readings:
        readings = {mark: readings[mark]}
    values = set(readings.values())
    if len(values) > 1:
        # 1.234 is what it seems. 1,234 may be either, unless it must be whole; and then so may 1.000.
        whole = {value for value in values if value == int(value)}
        values = (
            {readings["."]} if declared == FLOAT and "." in text else whole if declared == INT else values
        )
    if len(values) > 1:
        low, high = sorted(values)
        raise InputError(f"{what} is {text}, which may mean {low:g} or {high:g}; write the one that you mean")
    if not values or (declared == INT and (value := min(values)) != int(value)):
        kind = "a whole number" if declared == INT else "a number"
        raise InputError(f"{what} must be {kind}, not {shorten(repr(text))}")
    return int(values.pop()) if declared == INT else float(values.pop())


def _readings(text: str) -> dict[str, float]:
    """What the text means under each decimal mark that it fits."""
    if plain_number := _PLAIN_NUMBER.fullmatch(text):
        return {".": float(text)} if plain_number[1] else dict.fromkeys(".,", int(text))
    text = loosely(text).replace("\N{MINUS SIGN}", "-")
    readings = {}
    for mark, pattern in _NUMBERS.items():
        if len(text) < 300 and pattern.fullmatch(text):
            plain = re.sub(rf"[^\d{mark}eE+-]", "", text).replace(",", ".")
            with suppress(ValueError):
                if math.isfinite(float(plain)):
                    readings[mark] = int(plain) if plain.lstrip("+-").isdigit() else float(plain)
    return readings
