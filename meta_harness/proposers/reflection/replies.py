"""Asking a model, and reading its reply generously."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from textwrap import dedent
from typing import Any

from bt_harness.errors import ModelError
from bt_harness.models import Model
from bt_harness.models.answers import Shape, fenced

Schema = dict[str, Any]

_TEMPERATURE = 0.6
_USELESS = ("bad_answer", "cut_off", "refused")
_SPEC_START = re.compile(r"^[ \t]*(?:#.*\n[ \t]*)*(?:tree \w+ *(?:\(|->|$)|extern \w+ )", re.MULTILINE)
_JSON_STRING = re.compile(r'"(?:[^"\\]|\\.)*+"')


class Specs(list[str]):
    """Whole specs that a model sent in place of the JSON that it was asked for."""


class Form(Shape):
    """Servers enforce `strict`, and replies are held only to `loose`: one bad edit must not void the others.

    `wording` stands in the prompt for the schema, which would cost several times as much.
    """

    def __init__(self, strict: Schema, wording: str, loose: Schema | None = None) -> None:
        super().__init__(loose or strict)
        self._strict, self._wording = strict, wording

    @property
    def wire_schema(self) -> Schema:
        return self._strict

    def instruction(self, prompt: str = "") -> str:
        return self._wording

    def read(self, text: str) -> Any:
        try:
            return super().read(text)
        except ValueError:
            if specs := Specs(_specs_in(text)):
                return specs
            raise


class Conversation:
    def __init__(self, model: Model, system: str, form: Form) -> None:
        self._model, self._system, self._form = model, system, form
        self._messages: list[dict[str, str]] = []

    async def say(self, text: str) -> Any:
        """What the model answers, or None if that is of no use."""
        self._messages.append({"role": "user", "content": text})
        try:
            reply = await self._model.ask(
                self._messages, system=self._system, schema=self._form, temperature=_TEMPERATURE
            )
        except ModelError as error:
            if error.code in _USELESS:
                return None
            raise
        self._messages.append({"role": "assistant", "content": reply.text})
        return reply.value


def string(longest: int | None = None) -> Schema:
    """A small model repeats itself until a length stops it."""
    return {"type": "string"} | ({"maxLength": longest} if longest else {})


def one_of(values: Any) -> Schema:
    values = list(dict.fromkeys(values))
    kinds = {{str: "string", int: "integer", bool: "boolean"}.get(type(value)) for value in values}
    return ({"type": kinds.pop()} if len(kinds) == 1 and None not in kinds else {}) | {"enum": values}


def unwrapped(text: str) -> str:
    """Spec text without the fence, indent or node numbers that a model may have copied."""
    text = next(iter(fenced(text)), text) if text.lstrip().startswith("```") else text
    return dedent(re.sub(r"(?m)^ *\d*\| ?", "", text)).strip("\n")


def _specs_in(text: str) -> Iterator[str]:
    parts = fenced(text) or [text]
    for quoted in _JSON_STRING.findall(text):
        with suppress(ValueError):
            parts += [json.loads(quoted)] if "\\n" in quoted else []
    for part in dict.fromkeys(map(unwrapped, parts)):
        if start := _SPEC_START.search(part):
            yield dedent(part[start.start() :])
