"""Text that a person typed, in a cell or on the command line, as a value of a declared type."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from bt_harness.errors import InputError
from bt_harness.spec import Type
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_text
from bt_harness.spec.types import ANY, BOOL, FLOAT, IMAGE, INT, STR
from meta_harness.datasets.formats.json_objects import parse_json
from meta_harness.datasets.numerals import parse_number
from meta_harness.datasets.spelling import loosely

TRUTHS = dict.fromkeys(["true", "t", "yes", "y", "1", "1.0"], True) | dict.fromkeys(
    ["false", "f", "no", "n", "0", "0.0"], False
)
GAPS = {"", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
"""What stands for a missing number, where R, pandas, a spreadsheet or a person left one."""


def parse_cell(cell: str, declared: Type, what: str, mark: str | None = None) -> Any:
    """The JSON value that `cell` stands for. Raises `InputError`, calling it `what`, if there is none.

    `mark` is the decimal mark, if that is known. An image's text is left as it is: no file is opened here.
    """
    text = cell.strip()
    if declared in (STR, IMAGE):
        return cell
    if declared.choices:
        return _choice(cell, declared, what, mark)
    if declared in (INT, FLOAT):
        return parse_number(text, declared == INT, what, mark)
    if declared == BOOL:
        if text.casefold() not in TRUTHS:
            raise InputError(f"{what} must be true or false, not {shorten(repr(cell))}")
        return TRUTHS[text.casefold()]
    try:
        value = parse_json(text.lower() if text.lower() in ("true", "false") else text)
    except ValueError:
        if declared == ANY:
            return cell
        raise InputError(f"{what} must be {declared} written as JSON, not {shorten(repr(cell))}") from None
    # In a file with decimal commas, 1.200 is no JSON number.
    return parse_number(text, False, what, mark) if mark and isinstance(value, float) else value


def _choice(cell: str, declared: Type, what: str, mark: str | None) -> Any:
    if cell in declared.choices:
        return cell
    matches = [choice for choice in declared.choices if loosely(as_text(choice)) == loosely(cell)]
    if len(matches) == 1:
        return matches[0]
    with suppress(InputError):
        if declared.offers(number := parse_number(cell.strip(), False, what, mark)):
            return declared.choices[declared.choices.index(number)]
    advice = suggest(cell, map(as_text, declared.choices))
    raise InputError(f"{what} cannot be {shorten(repr(cell))}; {advice}")
