"""Between scanner and parser: turns line breaks into blocks, and hands each line its comments."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from bt_harness.errors import SpecError
from bt_harness.spec.kinds import KINDS
from bt_harness.spec.model import MAX_DEPTH, MAX_NODES
from bt_harness.spec.scanner import BREAK, Token

MAX_BRACKETS = 100
MAX_DECLARATIONS = 20_000
_OPENING = {"LPAR", "LSQB", "LBRACE", "_OPTIONS"}
_CLOSING = {"RPAR", "RSQB", "RBRACE"}
_COUNTED_AS_NODES = {"_AND", "_OR"}
_DECLARING = {"TREE", "SYMBOL", "EXTERN", "FUNCTION"}


class Comments(NamedTuple):
    above: tuple[str, ...]
    beside: str


def lay_out(stream: Iterator[Token]) -> Iterator[Token]:
    """Replace breaks by NEWLINE, _INDENT, _DEDENT and END, and refuse a text that passes the limits.

    A NEWLINE or END token's value is the `Comments` of the line that it ends. The text must end with a
    last, empty comment, which marks the break that starts no line.
    """
    indents: list[str] = []
    brackets: list[Token] = []
    above: list[str] = []
    nodes = declarations = 0
    starts_line = True
    for token in stream:
        kind = token.type
        if kind != BREAK:
            if starts_line:
                if kind == "GROUP" and token.value not in KINDS:
                    token = token._replace(type="UNKNOWN")
                if kind in _DECLARING:
                    declarations += 1
                else:
                    nodes += 1
                _refuse_past_limits(nodes, declarations, token)
                starts_line = False
            elif kind in _COUNTED_AS_NODES:
                nodes += 1
                _refuse_past_limits(nodes, declarations, token)
            elif kind in _OPENING:
                _open_bracket(token, brackets)
            elif kind in _CLOSING and brackets:
                brackets.pop()
            yield token
            continue
        beside, *lines, indent = token.value.split("\n")
        below = [line.strip() for line in lines if "#" in line]
        if brackets:
            above += filter(None, [beside.strip(), *below])
            continue
        if indents:
            yield Token("NEWLINE", Comments(tuple(above), beside.strip()), token.line, token.column)
        above = below
        starts_line = True
        if not indent.startswith("#"):
            yield from _change_indent(indents, indent, token.line + len(lines) + 1)
    if brackets:
        unclosed = brackets[-1]
        raise SpecError(f"this '{unclosed.value}' is never closed", unclosed.line, unclosed.column)
    for _ in indents[1:]:
        yield token._replace(type="_DEDENT")
    yield token._replace(type="END", value=Comments(tuple(above), ""))


def _refuse_past_limits(nodes: int, declarations: int, token: Token) -> None:
    if nodes > MAX_NODES:
        raise SpecError(f"a spec may have at most {MAX_NODES:,} nodes", token.line, token.column)
    if declarations > MAX_DECLARATIONS:
        raise SpecError(
            f"a spec may have at most {MAX_DECLARATIONS:,} declarations", token.line, token.column
        )


def _open_bracket(token: Token, brackets: list[Token]) -> None:
    brackets.append(token)
    if len(brackets) > MAX_BRACKETS:
        raise SpecError(f"brackets may nest at most {MAX_BRACKETS} deep", token.line, token.column)


def _change_indent(indents: list[str], indent: str, line: int) -> Iterator[Token]:
    column = len(indent) + 1
    if not indents:
        indents.append(indent)
    elif indent != indents[-1] and indent.startswith(indents[-1]):
        indents.append(indent)
        if len(indents) > MAX_DEPTH + 1:
            raise SpecError(f"nodes may nest at most {MAX_DEPTH} levels deep", line, column)
        yield Token("_INDENT", "", line, column)
    elif indent in indents:
        while indents[-1] != indent:
            indents.pop()
            yield Token("_DEDENT", "", line, column)
    else:
        message = "this indent matches no line above it; line it up, and do not mix tabs with spaces"
        raise SpecError(message, line, column)
