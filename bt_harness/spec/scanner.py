"""Text to tokens, by the grammar's terminals.

Like Lark's contextual lexer, it tries only what the parser can take next, so `set` may name a symbol. It
is several times quicker, because its tokens are tuples and spaces make none.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from bt_harness.spec.functions import end_of_function

if TYPE_CHECKING:
    from lark.lexer import TerminalDef
    from lark.parsers.lalr_interactive_parser import InteractiveParser

BREAK = "_BREAK"
"""The terminal for line ends, comments and indents. One may come anywhere."""


class Token(NamedTuple):
    """`type` names a terminal. `value` is its text, or what `layout` makes a token of its own carry."""

    type: str
    value: Any
    line: int
    column: int


class Scanner:
    def __init__(self, terminals: Iterable[TerminalDef]) -> None:
        self._terminals = sorted(terminals, key=_precedence)
        self._patterns: dict[int, re.Pattern[str]] = {}

    def scan(self, text: str, parser: InteractiveParser) -> Iterator[Token]:
        """The tokens of a text that starts with a line break. Feed each to `parser` before taking the next.

        Where nothing fits, the token's type is `UNKNOWN`, which the parser refuses.
        """
        states, patterns = parser.parser_state.state_stack, self._patterns
        position = line = 0
        line_start = -1
        while position < len(text):
            pattern = patterns.get(states[-1])
            if pattern is None:
                pattern = patterns[states[-1]] = self._pattern_for(parser)
            found: Any = pattern.match(text, position)
            kind = found.lastgroup
            start, position = found.span(kind)
            if kind == "FUNCTION":
                position = end_of_function(text, start, margin=start - line_start - 1)
            value = text[start:position]
            yield tuple.__new__(Token, (kind, value, line, start - line_start))
            if "\n" in value:
                line += value.count("\n")
                line_start = start + value.rindex("\n")

    def _pattern_for(self, parser: InteractiveParser) -> re.Pattern[str]:
        accepted = {*parser.choices(), BREAK}  # type: ignore[no-untyped-call]
        alternatives = [
            f"(?P<{terminal.name}>{terminal.pattern.to_regexp()})"
            for terminal in self._terminals
            if terminal.name in accepted
        ]
        return re.compile(rf"[ \t]*+(?:{'|'.join(alternatives)}|(?P<UNKNOWN>.))")


def _precedence(terminal: TerminalDef) -> tuple[int, int, int, str]:
    """Lark's own order: by priority, and then the longest first."""
    return -terminal.priority, -terminal.pattern.max_width, -len(terminal.pattern.value), terminal.name
