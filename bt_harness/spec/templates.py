"""Texts with `{symbol}` and `{symbol.field}` holes."""

import json
import re
from typing import Any

from bt_harness.images import DATA_URI, MARK, Illustrated, Image, is_image
from bt_harness.spec.messages import fail
from bt_harness.spec.model import MAX_EXPRESSION_DEPTH, Expr, literal
from bt_harness.spec.operations import bounded

_BRACES = re.compile(r"(\{\{|\}\}|\{[^\W\d]\w*(?:\.\w+)*\})")
_QUOTED_IMAGE = re.compile(f'(?<!\\\\)"({DATA_URI})"')


def parse_template(text: Expr) -> Expr:
    """A `template` expression, whose operands are joined as text.

    Braces that form no hole stay as they are, and `}}` is one brace only after a `{{`, so JSON can be
    pasted into a prompt.
    """
    parts: list[Expr] = []
    plain: list[str] = []
    doubled = 0
    for index, piece in enumerate(_BRACES.split(text.value)):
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


def fill_template(*parts: Any) -> str:
    """The text of a template whose holes have these values: JSON, where they are not strings or images.

    Raises `TypeError` for an object that has no text but its address.
    """
    images: list[Image] = []

    def set_aside(uri: re.Match[str]) -> str:
        images.append(Image(uri[1]))
        return MARK

    texts = []
    for part in bounded(list(parts)):
        if isinstance(part, str):
            images += getattr(part, "images", ())
            texts.append(part)
        elif is_image(part):
            images.append(Image(part))
            texts.append(MARK)
        else:
            texts.append(_QUOTED_IMAGE.sub(set_aside, json.dumps(part, ensure_ascii=False, default=_plain)))
    text: str = bounded("".join(texts))
    return Illustrated(text, tuple(images)) if images else text


def _plain(value: Any) -> Any:
    from pydantic_core import to_jsonable_python

    if is_image(value):
        return str(Image(value))
    return to_jsonable_python(value, fallback=_described)


def _described(value: Any) -> Any:
    if is_image(value):
        return str(Image(value))
    if hasattr(value, "tolist"):
        return value.tolist()
    text = str(value)
    if re.fullmatch(r"<.* at 0x[0-9a-fA-F]+>", text):
        raise TypeError(f"a {type(value).__name__} has no text to put in a prompt; give its class a __str__")
    return text
