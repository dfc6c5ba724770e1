"""JSON objects one after another, or in one list, on any number of lines each."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TextIO

from bt_harness.errors import InputError
from meta_harness.datasets.formats import NumberedRow
from meta_harness.datasets.formats.run_log import end_of_torn_line

_CHUNK = 65_536
_MOST_TORN_LINES = 1000
_BETWEEN_OBJECTS = re.compile(r"[\s,\ufeff]*")


def parse_json(text: str) -> Any:
    """Raises `ValueError` for anything that is not JSON, and for numbers that are not finite."""
    try:
        return _DECODER.decode(text)
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def json_rows(path: Path, source: TextIO) -> Iterator[NumberedRow]:
    text = _Window(source)
    torn = 0
    is_list = text.next_character() == "["
    if is_list:
        text.skip(1)
    while (first := text.next_character()) and not (is_list and first == "]"):
        line = text.line
        try:
            cells = text.next_value()
        except UnicodeDecodeError:
            raise
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}:{line}: this is not JSON: {getattr(error, 'msg', error)}") from None
        if cells is _TORN:
            torn += 1
            if torn > _MOST_TORN_LINES:
                raise InputError(f"{path}:{line}: over {_MOST_TORN_LINES:,} lines of this log are cut short")
            continue
        if not isinstance(cells, dict):
            raise InputError(f'{path}:{line}: a case is an object, such as {{"text": "hi", "label": "a"}}')
        # Otherwise each row would hold its own copy of every heading.
        yield line, {sys.intern(heading): cell for heading, cell in cells.items()}
    if is_list:
        text.skip(len(first))
        if not first or text.next_character():
            problem = "there is more after the list" if first else "the list is not closed"
            raise InputError(f"{path}:{text.line}: this is not JSON: {problem}")


class _Window:
    """A part of the file at a time, since one emoji makes a whole string take four bytes a character."""

    def __init__(self, source: TextIO) -> None:
        self._source = source
        self._text = ""
        self._position = 0
        self.line = 1

    def next_character(self) -> str:
        """The first that is no space or comma, which stays unread. Empty at the end."""
        while True:
            gap = _BETWEEN_OBJECTS.match(self._text, self._position)
            assert gap is not None
            self.skip(len(gap[0]))
            if self._position < len(self._text) or not self._extend():
                return self._text[self._position : self._position + 1]

    def next_value(self) -> Any:
        """The value that starts here, or `_TORN` for a line of a run log that a crash cut short."""
        is_complete = False
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._position)
                break
            except json.JSONDecodeError:
                if torn_end := end_of_torn_line(self._text, self._position, is_complete):
                    value, end = _TORN, torn_end
                    break
                if is_complete:
                    raise
                is_complete = not self._extend()
        self.skip(end - self._position)
        return value

    def skip(self, count: int) -> None:
        self.line += self._text.count("\n", self._position, self._position + count)
        self._position += count

    def _extend(self) -> bool:
        """Doubles what is unread, so that a long value is decoded only a few times."""
        unread = self._text[self._position :]
        more = self._source.read(max(_CHUNK, len(unread)))
        self._text = unread + more
        self._position = 0
        return bool(more)


def _finite(written: str) -> float:
    if not math.isfinite(number := float(written)):
        raise ValueError(f"{written[:30]} is not a finite number")
    return number


def _whole(written: str) -> int:
    _finite(written)
    return int(written)


_TORN = object()
_DECODER = json.JSONDecoder(parse_constant=_finite, parse_float=_finite, parse_int=_whole)
