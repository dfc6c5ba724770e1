"""Text to tokens, by the grammar's terminals.

Like Lark's contextual lexer, it tries only what the parser can take next, so `set` may name a symbol. It
is several times quicker, because its tokens are tuples and spaces make none.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from bt_harness.spec.functions import end_of_function
from bt_harness.spec.literals import RowReader

if TYPE_CHECKING:
    from lark.lexer import TerminalDef
    from lark.parsers.lalr_interactive_parser import InteractiveParser

BREAK = "_BREAK"
"""The terminal for line ends, comments and indents. One may come anywhere."""
_ROWS = ("PLAIN_ITEMS", "PLAIN_PAIRS")


class Token(NamedTuple):
    """`type` names a terminal. `value` is its text, a row's expressions, or what `layout` puts there."""

    type: str
    value: Any
    line: int
    column: int


class Scanner:
    """Cuts texts into tokens. It keeps a pattern for each state of the parser that it has met."""

    def __init__(self, terminals: Iterable[TerminalDef]) -> None:
        self._terminals = sorted(terminals, key=_precedence)
        # For each state of the parser: what may come next, and the terminal of a row that may start there.
        self._expected: dict[int, tuple[re.Pattern[str], str | None]] = {}

    def scan(self, text: str, parser: InteractiveParser) -> Iterator[Token]:
        """The tokens of a text that starts with a line break. Feed each to `parser` before taking the next.

        Where nothing fits, the token's type is `UNKNOWN`, which the parser refuses.
        """
        states = parser.parser_state.state_stack
        expected = self._expected
        rows = RowReader(text)
        position = line = 0
        line_start = -1
        while position < len(text):
            if states[-1] not in expected:
                expected[states[-1]] = self._expected_by(parser)
            pattern, row = expected[states[-1]]
            found: Any = pattern.match(text, position)
            kind = found.lastgroup
            start, position = found.span(kind)
            operands = None
            if kind == "FUNCTION":
                position = end_of_function(text, start, margin=start - line_start - 1)
            elif row and kind != BREAK:
                operands, end = rows.read(start, line, line_start, is_dict=row == "PLAIN_PAIRS")
                if operands:
                    kind, position = row, end
            written = text[start:position]
            # Quicker than calling `Token`, whose constructor is written in Python.
            yield tuple.__new__(Token, (kind, operands or written, line, start - line_start))
            if "\n" in written:
                line += written.count("\n")
                line_start = start + written.rindex("\n")

    def _expected_by(self, parser: InteractiveParser) -> tuple[re.Pattern[str], str | None]:
        accepted = {*parser.choices(), BREAK}  # type: ignore[no-untyped-call]
        alternatives = [
            f"(?P<{terminal.name}>{terminal.pattern.to_regexp()})"
            for terminal in self._terminals
            if terminal.name in accepted
        ]
        pattern = re.compile(rf"[ \t]*+(?:{'|'.join(alternatives)}|(?P<UNKNOWN>.))")
        return pattern, next((row for row in _ROWS if row in accepted), None)


def _precedence(terminal: TerminalDef) -> tuple[int, int, int, str]:
    """Lark's own order: by priority, and then the longest first."""
    return -terminal.priority, -terminal.pattern.max_width, -len(terminal.pattern.value), terminal.name
