"""Between lexer and parser: turns line breaks into blocks, and hands each line its comments."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from lark import Token, UnexpectedToken
from lark.lark import PostLex

from bt_harness.errors import SpecError
from bt_harness.spec.kinds import KINDS
from bt_harness.spec.model import MAX_DEPTH, MAX_NODES

MAX_BRACKETS = 100
MAX_DECLARATIONS = 20_000
_OPENING = {"LPAR", "LSQB", "LBRACE", "_OPTIONS"}
_CLOSING = {"RPAR", "RSQB", "RBRACE"}
_DECLARING = {"TREE", "SYMBOL", "EXTERN"}


class Comments(NamedTuple):
    above: tuple[str, ...]
    beside: str


def position(token: Token) -> tuple[int, int]:
    """The parser puts a line break before the text, so that the first line is like any other."""
    return max((token.line or 1) - 1, 1), token.column or 1


class Layout(PostLex):
    """A NEWLINE or END token's value is the `Comments` of the line that it ends.

    The parser ends the text with a last, empty comment, which marks the break that starts no line.
    """

    always_accept = ("_BREAK",)

    def process(self, stream: Iterator[Token]) -> Iterator[Token]:
        indents: list[str] = []
        brackets: list[Token] = []
        above: list[str] = []
        nodes = declarations = 0
        starts_line = True
        for token in stream:
            if token.type != "_BREAK":
                if starts_line:
                    if token.type == "GROUP" and token not in KINDS:
                        raise UnexpectedToken(token, {"CALLER"})  # type: ignore[no-untyped-call]
                    declarations += token.type in _DECLARING
                    nodes += token.type not in _DECLARING
                    _refuse_past_limits(nodes, declarations, token)
                    starts_line = False
                elif token.type in ("_AND", "_OR"):
                    _refuse_past_limits(nodes := nodes + 1, declarations, token)
                _track_brackets(token, brackets)
                yield token
                continue
            beside, *lines, indent = token.split("\n")
            below = [line.strip() for line in lines if "#" in line]
            if brackets:
                above += filter(None, [beside.strip(), *below])
                continue
            if indents:
                yield Token.new_borrow_pos("NEWLINE", Comments(tuple(above), beside.strip()), token)
            above, starts_line = below, True
            if not indent.startswith("#"):
                yield from _change_indent(indents, indent, token)
        if brackets:
            raise SpecError(f"this '{brackets[-1]}' is never closed", *position(brackets[-1]))
        for _ in indents[1:]:
            yield Token.new_borrow_pos("_DEDENT", "", token)
        yield Token.new_borrow_pos("END", Comments(tuple(above), ""), token)


def _refuse_past_limits(nodes: int, declarations: int, token: Token) -> None:
    if nodes > MAX_NODES:
        raise SpecError(f"a spec may have at most {MAX_NODES:,} nodes", *position(token))
    if declarations > MAX_DECLARATIONS:
        raise SpecError(f"a spec may have at most {MAX_DECLARATIONS:,} declarations", *position(token))


def _track_brackets(token: Token, brackets: list[Token]) -> None:
    if token.type in _OPENING:
        brackets.append(token)
        if len(brackets) > MAX_BRACKETS:
            raise SpecError(f"brackets may nest at most {MAX_BRACKETS} deep", *position(token))
    elif token.type in _CLOSING and brackets:
        brackets.pop()


def _change_indent(indents: list[str], indent: str, token: Token) -> Iterator[Token]:
    line, column = token.end_line or 2, len(indent) + 1
    if not indents:
        indents.append(indent)
    elif indent != indents[-1] and indent.startswith(indents[-1]):
        indents.append(indent)
        if len(indents) > MAX_DEPTH + 1:
            raise SpecError(f"nodes may nest at most {MAX_DEPTH} levels deep", line - 1, column)
        yield Token("_INDENT", "", line=line, column=column)
    elif indent in indents:
        while indents[-1] != indent:
            indents.pop()
            yield Token("_DEDENT", "", line=line, column=column)
    else:
        message = "this indent matches no line above it; line it up, and do not mix tabs with spaces"
        raise SpecError(message, line - 1, column)
