"""Worked examples, written one to a line as `input -> answer`, and sent as earlier turns of the chat."""

from __future__ import annotations

import json
import re
from typing import Any

from bt_harness.errors import InputError
from bt_harness.models.answers import Shape
from bt_harness.models.messages import Message
from bt_harness.spec.operations import as_json

_LINE = re.compile(r'("(?:[^"\\]|\\.)*+"|.+?) -> (.+)')


def example_line(question: str, answer: Any) -> str:
    return f"{_written(question)} -> {_written(answer)}"


def example_turns(examples: str | None, shape: Shape | None) -> list[Message]:
    """Each answer takes the form in which the reply is wanted, since small models copy it."""
    turns = []
    for line in filter(None, map(str.strip, (examples or "").split("\n"))):
        if not (sides := _LINE.fullmatch(line)):
            raise InputError(f"write each example on one line, as `input -> answer`, not {line!r:.100}")
        question, answer = sides[1].strip(), sides[2].strip()
        reply = shape.written(_value(answer)) if shape else _text(answer)
        turns += [{"role": "user", "content": _text(question)}, {"role": "assistant", "content": reply}]
    return turns


def _written(value: Any) -> str:
    """One side of an example's line. Text stands bare, unless it would be read as something else."""
    if isinstance(value, str) and value and value.isprintable() and value == value.strip():
        reads_as_json = _value(value) is not value
        if not (reads_as_json or value.startswith('"') or "->" in value):
            return str(value)
    return as_json(value)


def _value(side: str) -> Any:
    try:
        return json.loads(side)
    except (ValueError, RecursionError):
        return side


def _text(side: str) -> str:
    value = _value(side)
    return value if isinstance(value, str) else side
