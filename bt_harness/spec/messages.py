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
    """Raise a `SpecError` at a position."""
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
    """The text, cut to `width` characters with an ellipsis if it is longer."""
    whole = str(text)
    return whole if len(whole) <= width else whole[: width - 1] + "…"


def suggest(word: str, known: Iterable[str], otherwise: str = "") -> str:
    """Advice on an unknown `word`: the nearest known name, or else `otherwise`, or else the names."""
    from difflib import get_close_matches

    names = {name.casefold(): name for name in islice(known, 2000)}
    if close := get_close_matches(word[:100].casefold(), names, n=1):
        return f"did you mean '{names[close[0]]}'?"
    if otherwise:
        return otherwise
    if not names:
        return "there are none"
    return f"choose from {shorten(', '.join(names.values()), 200)}"


def syntax_error(token: Token, expected: set[str], text: str) -> SpecError:
    """The error for a token that stands where only the `expected` terminals may."""
    lines = text.split("\n")
    line = min(max(token.line, 1), len(lines))
    before, rest = lines[line - 1][: token.column - 1], lines[line - 1][token.column - 1 :]
    first_word = re.match(r"\w+|[^#]", rest)
    found = first_word[0] if first_word else ""
    if token.type == "_INDENT":
        message = "this line is indented, but the line above it takes no children"
    elif not before.strip() and expected & {"CALLER", "TREE"}:
        message = _bad_line_start(found)
    else:
        wanted = [words for name, words in _EXPECTED.items() if name in expected]
        advice = _HABITS.get(found) or f"expected {' or '.join(wanted[:3]) or 'something else'}"
        if _COMPARISON.match(rest) and "_AND" in expected and _COMPARISON.search(before.replace("->", "")):
            advice = "comparisons do not chain; join them with `and`, as in `0 < x and x < 5`"
        what = shorten(repr(found)) if found else "end of line"
        message = f"unexpected {what}; {advice}"
    return SpecError(message, line, token.column)


def _bad_line_start(word: str) -> str:
    from bt_harness.spec.kinds import KINDS

    if word == "symbol":
        return "'symbol' cannot stand here; indent it directly under a `tree` line"
    if word in KINDS:
        return f"'{word}' cannot stand here; indent it directly under a `tree` line or under another node"
    if word in ("tree", "def", "extern"):
        return f"'{word}' starts at the left margin; remove its indent"
    if word in ("import", "from", "class", "async", "@"):
        return "the only Python in a spec is a plain `def`; put imports, and all else, inside one"
    if word == "\xa0":
        advice = _HABITS[word]
    else:
        otherwise = "a line starts with `tree`, `symbol`, `def`, `extern` or a node kind such as `action`"
        advice = suggest(word, [*KINDS, "tree", "symbol"], otherwise)
    return f"a line cannot start with {shorten(repr(word))}; {advice}"
