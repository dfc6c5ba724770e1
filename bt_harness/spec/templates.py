"""Texts with `{symbol}` and `{symbol.field}` holes."""

import re

from bt_harness.spec.messages import fail
from bt_harness.spec.model import MAX_EXPRESSION_DEPTH, Expr, literal

_MARK = re.compile(r"(\{\{|\}\}|\{[^\W\d]\w*(?:\.\w+)*\})")


def parse_template(text: Expr) -> Expr:
    """A `template` expression, whose operands are joined as text.

    Braces that form no hole stay as they are, and `}}` is one brace only after a `{{`, so JSON can be
    pasted into a prompt.
    """
    parts: list[Expr] = []
    plain: list[str] = []
    doubled = 0
    for index, piece in enumerate(_MARK.split(text.value)):
        if index % 2 == 0 or (piece == "}}" and not doubled):
            plain.append(piece)
        elif piece in ("{{", "}}"):
            doubled += 1 if piece == "{{" else -1
            plain.append(piece[0])
        else:
            name, *fields = piece[1:-1].split(".")
            if len(fields) >= MAX_EXPRESSION_DEPTH:
                fail(text.source, f"a hole may name at most {MAX_EXPRESSION_DEPTH} fields in a row")
            hole = Expr("name", value=name, source=text.source)
            for field in fields:
                hole = Expr("field", (hole,), field, text.source)
            parts += [literal("".join(plain)), hole]
            plain.clear()
    return Expr("template", (*parts, literal("".join(plain))), source=text.source)
