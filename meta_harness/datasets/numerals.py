"""Numbers as people write them: with either decimal mark, grouped, as money or in percent."""

from __future__ import annotations

import math
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from decimal import Decimal

from bt_harness.errors import InputError
from bt_harness.spec.messages import shorten
from meta_harness.datasets.spelling import loosely

UNSURE = "?"
"""As a decimal mark: the file gives reason to doubt that `1.200` is what it seems."""
PERCENT = "%"

_LONGEST = 300
_PLAIN = re.compile(r"-?([0-9]{1,18})(?:\.([0-9]{1,18}))?")
"""Most numbers are so, and take a shorter way."""
_WITH_MARK = {
    mark: re.compile(
        rf"[+-]?(\d*|[1-9]\d{{0,2}}([{group}'\u2019\s]\d{{3}})+|[1-9]\d?([{group}]\d\d)+[{group}]\d{{3}})"
        rf"([{mark}]\d*)?(e[+-]?\d+)?"
    )
    for mark, group in (".,", ",.")
}
_CURRENCY = r"[a-z]{0,2}\$|[€£¥₹₩₽₺₪₫฿]|usd|eur|gbp|jpy|chf|cad|aud|cny|inr"
_WORD = re.compile("[A-Za-z]{4}")
"""Longer than any currency. It rules out most text at once."""
_UNIT_BEFORE = re.compile(rf"(?P<sign>[+-]?)(?P<unit>{_CURRENCY}) ?(?P<amount>.+)")
_UNIT_AFTER = re.compile(rf"(?P<sign>)(?P<amount>.+?) ?(?P<unit>{_CURRENCY}|%)")
_LOSS = re.compile(r"\((.+)\)|(.+)-")
"""As accountants write one."""
_GROUPED_BY_A_POINT = re.compile(r"[1-9][0-9]{0,2}\.[0-9]{2}0")


def parse_number(text: str, is_whole: bool, what: str, mark: str | None = None) -> float:
    """The number that `text` states. Raises `InputError` if there is none, or if there may be two.

    `mark` is the decimal mark that the rest of the file shows, or `UNSURE`, or None if it shows none.
    """
    if mark == "." and not is_whole and _PLAIN.fullmatch(text):
        return float(text)
    found = readings(text)
    values = {found[mark]} if mark in found else set(found.values())
    if len(values) > 1:
        values = _likelier(found, text, is_whole, mark)
    if len(values) > 1:
        low, high = sorted(values)
        raise InputError(
            f"{what} is {text}, which may mean {low:g} or {high:g}; "
            f"write {_unmistakable(low)} or {_unmistakable(high)}"
        )
    if not values or (is_whole and (min(values) != int(min(values)) or text.endswith(PERCENT))):
        kind = "a whole number" if is_whole else "a number"
        raise InputError(f"{what} must be {kind}, not {shorten(repr(text))}")
    return int(values.pop()) if is_whole else float(values.pop())


def _likelier(found: dict[str, float], text: str, is_whole: bool, mark: str | None) -> set[float]:
    """1.234 is what it seems. 1,234 may be either, unless it must be whole; and then so may 1.000."""
    unit = unit_of(text)
    if is_whole:
        return {value for value in found.values() if value == int(value)}
    if unit in ("$", "£") or ("." in text and mark != UNSURE and unit in ("", PERCENT)):
        return {found["."]}
    return set(found.values())


def _unmistakable(value: float) -> str:
    return str(int(value)) if value == int(value) else format(value, ".4f")


def readings(text: str) -> dict[str, float]:
    """What the text means under each decimal mark that it fits."""
    if plain := _PLAIN.fullmatch(text):
        whole, fraction = plain.groups()
        if fraction is None:
            return dict.fromkeys(".,", int(text))
        if len(fraction) == 3 and len(whole) <= 3 and whole[0] != "0":
            return {".": float(text), ",": int(text.replace(".", ""))}
        return {".": float(text)}
    if len(text) > _LONGEST or _WORD.search(text):
        return {}
    amount, unit = _split(text)
    found = {}
    for mark, pattern in _WITH_MARK.items():
        if pattern.fullmatch(amount):
            with suppress(ValueError, ArithmeticError):
                found[mark] = _value(re.sub(rf"[^\d{mark}e+-]", "", amount).replace(",", "."), unit)
    return found


def _value(digits: str, unit: str) -> float:
    if not math.isfinite(float(digits)):
        raise ValueError(digits)
    if unit == PERCENT:
        return float(Decimal(digits) / 100)
    return int(digits) if digits.lstrip("+-").isdigit() else float(digits)


def unit_of(text: str) -> str:
    """The currency or the percent sign of a number. Empty if it has none."""
    if _PLAIN.fullmatch(text) or len(text) > _LONGEST:
        return ""
    return _split(text)[1]


def _split(text: str) -> tuple[str, str]:
    """The signed amount and its unit. Both are empty for what is surely no number."""
    # Normalizing would make 22 of 2², and 41 of 4½.
    if any(character.isnumeric() and not character.isdecimal() for character in text):
        return "", ""
    text = loosely(text).replace("\N{MINUS SIGN}", "-")
    loss = _LOSS.fullmatch(text)
    inner = (loss[1] or loss[2]) if loss else text
    found = _UNIT_BEFORE.fullmatch(inner) or _UNIT_AFTER.fullmatch(inner)
    amount = inner
    unit = ""
    if found:
        amount = found["sign"] + found["amount"]
        unit = found["unit"]
    if not loss:
        return amount, unit
    if not unit and amount.isdigit():
        return "", ""  # `(5)` may be a footnote, and `18-` a range.
    return "-" + amount, unit


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The one that these numbers show to be in use, if they do."""
    marks: set[str] = set()
    for cell in cells:
        if not cell.isdigit() and len(found := readings(cell)) == 1:
            marks.update(found)
    return marks.pop() if len(marks) == 1 else None


def borrowed_mark(cells: Collection[str], file_mark: str | None, separator: str | None) -> str | None:
    """The decimal mark for a column that shows none itself, given the one that the other columns show."""
    if file_mark == ",":
        return file_mark
    # A program that writes 950 with no decimals would not write 1.2 as 1.200.
    has_hundreds = any(len(cell) == 3 and cell.isdigit() for cell in cells)
    if has_hundreds and may_group_by_points(cells):
        return UNSURE
    # Semicolons separate cells where the comma is the decimal mark.
    if file_mark is None and separator == ";":
        return UNSURE
    return file_mark


def may_group_by_points(cells: Iterable[str]) -> bool:
    """Whether a cell is like `1.200`, whose last zero a decimal would not need."""
    return any(map(_GROUPED_BY_A_POINT.fullmatch, cells))
