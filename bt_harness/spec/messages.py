"""The wording of located errors: what is wrong, and how to fix it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from itertools import islice
from types import TracebackType
from typing import TYPE_CHECKING, NoReturn

from bt_harness.errors import SpecError
from bt_harness.spec.model import Source

if TYPE_CHECKING:
    from bt_harness.spec.scanner import Token

SIGNS = {"success": "✓", "failure": "✗", "skipped": "↷", "error": "!", "halted": "■", "running": "…"}
"""How a node's status is shown."""

_EXPECTED = {
    "NUMBER": "a value",
    "NAME": "a name",
    "COMMA": "','",
    "COLON": "':'",
    "EQUAL": "'='",
    "RPAR": "')'",
    "RSQB": "']'",
    "RBRACE": "'}'",
    "EXTERN_KIND": "action, condition, composite or decorator",
    "NEWLINE": "the end of the line",
}
_COMPARISON = re.compile("[<>]|[=!]=")
_HABITS = {
    "'": "strings take double quotes",
    '"': 'close the string on this line, or use """ for several lines',
    "“": 'use straight quotes (")',
    "\xa0": "this is a no-break space; use a plain one",
    ":": "a node's line does not end in a colon",
    "=": "compare with ==, and write a symbol with `set`",
    "&": "write `and`",
    "!": "write `not`",
}


def fail(source: Source, message: str) -> NoReturn:
    raise SpecError(shorten(message, 2000), source.line, source.column)


class in_file:
    """Names the file in any `SpecError` that has none yet."""

    def __init__(self, file: str) -> None:
        self.file = file

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if isinstance(error, SpecError) and error.file == "<spec>":
            error.file = error.context["file"] = self.file


def shorten(text: object, width: int = 80) -> str:
    whole = str(text)
    return whole if len(whole) <= width else whole[: width - 1] + "…"


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """The end of a message about an unknown name."""
    from difflib import get_close_matches

    names = {name.casefold(): name for name in islice(known, 2000)}
    if close := get_close_matches(word[:100].casefold(), names, n=1):
        return f"did you mean '{names[close[0]]}'?"
    if otherwise or not names:
        return otherwise or "there are none"
    return f"choose from {shorten(', '.join(names.values()), 200)}"


def syntax_error(token: Token, expected: set[str], text: str) -> SpecError:
    """The error for a token that stands where only the `expected` terminals may."""
    from bt_harness.spec.kinds import KINDS

    lines = text.split("\n")
    line, column = min(max(token.line, 1), len(lines)), token.column
    before, rest = lines[line - 1][: column - 1], lines[line - 1][column - 1 :]
    found = match[0] if (match := re.match(r"\w+|[^#]", rest)) else ""
    if token.type == "_INDENT":
        message = "this line is indented, but the line above it takes no children"
    elif before.strip() or not expected & {"CALLER", "TREE"}:
        wanted = [words for name, words in _EXPECTED.items() if name in expected]
        advice = _HABITS.get(found) or f"expected {' or '.join(wanted[:3]) or 'something else'}"
        if _COMPARISON.match(rest) and "_AND" in expected and _COMPARISON.search(before.replace("->", "")):
            advice = "comparisons do not chain; join them with `and`, as in `0 < x and x < 5`"
        message = f"unexpected {shorten(repr(found)) if found else 'end of line'}; {advice}"
    elif found in KINDS or found == "symbol":
        message = f"'{found}' cannot stand here; indent it directly under a `tree` line" + (
            "" if found == "symbol" else " or under another node"
        )
    elif found in ("tree", "def", "extern"):
        message = f"'{found}' starts at the left margin; remove its indent"
    elif found in ("import", "from", "class", "async", "@"):
        message = "the only Python in a spec is a plain `def`; put imports, and all else, inside one"
    else:
        otherwise = "a line starts with `tree`, `symbol`, `def`, `extern` or a node kind such as `action`"
        advice = _HABITS[found] if found == "\xa0" else suggest(found, [*KINDS, "tree", "symbol"], otherwise)
        message = f"a line cannot start with {shorten(repr(found))}; {advice}"
    return SpecError(message, line, column)
