"""Constants, and a quick way through the rows of them that make up a table of data."""

from __future__ import annotations

import json
import re

from bt_harness.spec.messages import fail
from bt_harness.spec.model import MAX_EXPRESSION_DEPTH, Expr, Source

RESERVED = frozenset({"and", "or", "not", "in", "true", "false", "null"})
SURROGATE = "[\ud800-\udfff]"
NOT_TEXT = "this holds half of a surrogate pair, which is not text"

_WORDS = {"true": True, "false": False, "null": None}
_LONG_ROW = 200
_GAP = r"[ \t\n]*+"
_QUOTED = r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"'
_NUMBER = r"-?(?:0|[1-9][0-9]*+)(?:\.[0-9]++)?(?:[eE][+-]?[0-9]++)?"
# Group 1 is a constant or a name, 2 is what follows it, and 3 is a bracket that opens in its place.
_ITEM = re.compile(rf"{_GAP}(?:({_QUOTED}|{_NUMBER}|[^\W\d]\w*+){_GAP}([,\]}}])|([\[{{]))")
_KEY = re.compile(rf"{_GAP}({_QUOTED}){_GAP}:")
_PUNCTUATION = re.compile(rf"{_GAP}([,\]}}])")


def constant(text: str, source: Source) -> Expr:
    """A string, a number, `true`, `false` or `null`, as it is written in a spec."""
    value: object
    if text[0] == '"':
        value = _string(text, source)
    elif text in _WORDS:
        value = _WORDS[text]
    else:
        value = float(text)
        if abs(value) > 1.7e308:
            fail(source, "this number is too large")
        if text.removeprefix("-").isdigit():
            value = int(text)
    return Expr("const", (), value, source)


def _string(text: str, source: Source) -> str:
    if text.startswith('"""'):
        return text[3:-3]
    if "\\" not in text:
        return text[1:-1]
    try:
        value: str = json.loads(text, strict=False)
    except json.JSONDecodeError:
        fail(source, r'a string has an unknown escape; write a backslash as \\, or use """')
    if not value.isascii() and re.search(SURROGATE, value):
        fail(source, NOT_TEXT)
    return value


class RowReader:
    """Reads the plain items of one text's lists and dicts, without the parser's work for each token.

    An item is plain if it is a constant, a name, or a list or dict of plain items. Whatever is not, or is
    written wrongly, is left to the parser.
    """

    def __init__(self, text: str) -> None:
        self._text = text
        # The brackets that hold something else. Otherwise each level of nesting would read them again.
        self._not_plain: set[int] = set()
        self._line = self._line_start = self._counted = 0

    def read(self, position: int, line: int, line_start: int, is_dict: bool) -> tuple[list[Expr], int]:
        """The plain items, or keys and values, from `position` on, and the position where the last ends.

        `line` is the number of the line at `position`, and `line_start` is the position of the break before.
        """
        self._line, self._line_start, self._counted = line, line_start, position
        operands, end, _ = self._row(position, is_dict, depth=1)
        return operands, end

    def _row(self, position: int, is_dict: bool, depth: int) -> tuple[list[Expr], int, int]:
        """A row's plain operands, the position where the last ends, and that where a bracket may close."""
        text = self._text
        operands: list[Expr] = []
        repeated: dict[str, Expr] = {}
        end = rest = position
        while True:
            key = _KEY.match(text, rest) if is_dict else None
            found = _ITEM.match(text, key.end() if key else rest)
            if found is None or (is_dict and key is None):
                break
            key_source = self._source(key.start(1)) if key else None
            if written := found[1]:
                item = repeated.get(written) or self._scalar(written, found.start(1))
                # In a long row, what repeats is made once. An error would be found at the first anyway.
                if item and len(operands) > _LONG_ROW:
                    repeated[written] = item
                item_end, after = found.end(1), found.start(2)
            else:
                item, item_end = self._nested(found.start(3), depth + 1)
                punctuation = _PUNCTUATION.match(text, item_end)
                if punctuation is None:
                    self._not_plain.add(found.start(3))
                    break
                after = punctuation.start(1)
            if item is None:
                break
            if key and key_source:
                operands.append(constant(key[1], key_source))
            operands.append(item)
            end = item_end
            if text[after] != ",":
                return operands, end, after
            rest = after + 1
        return operands, end, rest

    def _scalar(self, written: str, position: int) -> Expr | None:
        if written[0] in '"-0123456789' or written in _WORDS:
            return constant(written, self._source(position))
        if written in RESERVED:
            return None
        return Expr("name", (), written, self._source(position))

    def _nested(self, opening: int, depth: int) -> tuple[Expr | None, int]:
        """The list or dict that opens there, if all of it is plain, and the position after it."""
        if opening not in self._not_plain and depth < MAX_EXPRESSION_DEPTH:
            is_dict = self._text[opening] == "{"
            source = self._source(opening)
            operands, _, rest = self._row(opening + 1, is_dict, depth)
            closing = _PUNCTUATION.match(self._text, rest)
            if closing and closing[1] == ("}" if is_dict else "]"):
                return Expr("dict" if is_dict else "list", tuple(operands), None, source), closing.end()
        self._not_plain.add(opening)
        return None, opening

    def _source(self, position: int) -> Source:
        """The line and column of a position. Each call counts on from the last, so it must not go back."""
        last_break = self._text.rfind("\n", self._counted, position)
        if last_break >= 0:
            self._line += self._text.count("\n", self._counted, position)
            self._line_start = last_break
        self._counted = position
        return Source(self._line, position - self._line_start)
