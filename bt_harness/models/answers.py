"""Asking for an answer of a given shape, and finding it in whatever the model wrote."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from bt_harness.errors import ConfigurationError

_REASONING = re.compile(r"\s*<(think|thinking|thought|reasoning)>.*?(?:</\1>|\Z)", re.DOTALL | re.IGNORECASE)
_FENCE = re.compile(r"```(?:[\w+-]*[ \t]*\r?\n)?(.*?)```", re.DOTALL)
_NUMBER = re.compile(r"(?<![\w.])-?\d+(?:,\d{3})*(?:\.\d+)?(?:[eE][-+]?\d+)?(?!\w|\.\d)")
_NEGATION = re.compile(r"\b(?:not|no|never|neither|cannot)\b|n['\u2019]t\b")
_TRUTH = {"true": True, "yes": True, "false": False, "no": False}
_MAX_FALSE_STARTS = 200


def without_reasoning(text: str) -> str:
    """Only leading blocks count: the same tags further on belong to the answer."""
    start = 0
    while block := _REASONING.match(text, start):
        start = block.end()
    # Some chat templates open the block themselves, so that the reply only closes it.
    before, closed, after = text[start:].partition("</think>\n")
    return (after if closed and "<think>" not in before else text[start:]).strip()


def fenced(text: str) -> list[str]:
    """What the code fences hold. A fence inside a JSON string is not a fence."""
    return [] if _parsed(text) else _FENCE.findall(text)


def object_schema(**fields: dict[str, Any]) -> dict[str, Any]:
    """An object with these fields. Their `$defs` move to the top, where references look for them."""
    properties = {name: dict(schema) for name, schema in fields.items()}
    shared = {key: value for schema in properties.values() for key, value in schema.pop("$defs", {}).items()}
    return {"type": "object", "properties": properties, "required": list(fields)} | (
        {"$defs": shared} if shared else {}
    )


class Shape:
    """A JSON schema, or any type that pydantic knows.

    Servers constrain only objects, so any other value travels as `{"answer": value}`.
    """

    def __init__(self, schema: Any) -> None:
        self._typed: Any = None
        if not isinstance(schema, dict):
            import pydantic

            try:
                self._typed = pydantic.TypeAdapter(schema)
                schema = self._typed.json_schema()
            except pydantic.PydanticUserError as error:
                raise ConfigurationError(f"{schema!r} is not a JSON schema or a type that has one") from error
        self.schema: dict[str, Any] = schema
        self._validator = _validator(json.dumps(schema))
        self._choices: list[Any] = [schema["const"]] if "const" in schema else schema.get("enum", [])
        self._wrapped = schema.get("type") != "object"

    @property
    def wire_schema(self) -> dict[str, Any]:
        return object_schema(answer=self.schema) if self._wrapped else self.schema

    def instruction(self, prompt: str = "") -> str:
        """Local servers enforce a schema without showing it to the model, so it is always spelled out."""
        if not self._wrapped:
            return f"Reply with only a JSON object that follows this schema: {_compact(self.schema)}"
        if not self._choices:
            what = f"follows this schema: {_compact(self.schema)}"
        elif len(self._choices) > 8 and all(str(choice) in prompt for choice in self._choices):
            what = "is one of the listed choices."
        else:
            what = f"is one of {_compact(self._choices)}."
        return f'Reply with only the JSON object {{"answer": X}}, where X {what}'

    def written(self, value: Any) -> str:
        """A reply that gives this value."""
        return json.dumps({"answer": value} if self._wrapped else value, ensure_ascii=False)

    def read(self, text: str) -> Any:
        """The last value in `text` that fits. Raises `ValueError`, saying what is wrong, if none does."""
        problem = ""
        for candidate in self._candidates(text):
            try:
                return self._checked(candidate)
            except (ValueError, RecursionError) as error:
                problem = problem or str(error)[:300]
        raise ValueError(problem or "it holds no JSON value of that shape")

    def _candidates(self, text: str) -> Iterator[Any]:
        _, opened, rest = text.rpartition("<answer>")
        if opened and "</answer>" in rest:
            text = rest.partition("</answer>")[0]
        structured = False
        for part in [*reversed(fenced(text)), text]:
            for value in reversed(_parsed(part) or _embedded(part)):
                structured = structured or isinstance(value, dict)
                if self._wrapped and isinstance(value, dict) and ("answer" in value or len(value) == 1):
                    value = value.get("answer", next(iter(value.values())))
                yield value
                if isinstance(value, str):
                    yield from self._spelled(value)
            yield from self._spelled(part)
        if not structured:
            yield from self._in_prose(text)

    def _spelled(self, text: str) -> Iterator[Any]:
        """A value that is all of `text`, but for letter case, quotes and emphasis."""
        word = text.strip(" \t\r\n\"'`*.!").casefold()
        yield from (choice for choice in self._choices if str(choice).casefold() == word)
        if self.schema.get("type") in ("integer", "number"):
            yield from _parsed(text)
        if self.schema.get("type") == "boolean" and (first := re.match(r"(\w+)\**(?:[,.:;!\n]|$)", word)):
            yield from (truth for name, truth in _TRUTH.items() if name == first[1])

    def _in_prose(self, text: str) -> Iterator[Any]:
        """The one value that a sentence names. A sentence with several, or with a denial, is no answer."""
        found: list[Any] = []
        lowered = text.casefold()
        if self._choices:
            for choice in sorted(self._choices, key=lambda choice: -len(str(choice))):
                # One letter is also a word ("a"), so it must match in case.
                source, word = (
                    (text, str(choice)) if len(str(choice)) == 1 else (lowered, str(choice).casefold())
                )
                pattern = rf"(?<!\w){re.escape(word)}(?!\w)"
                if word and re.search(pattern, source):
                    found.append(choice)
                    lowered = re.sub(pattern, " ", lowered)
        elif self.schema.get("type") in ("integer", "number"):
            found = [v for n in set(_NUMBER.findall(text)[:100]) for v in _parsed(n.replace(",", ""))]
        elif self.schema.get("type") == "boolean":
            found = [_TRUTH[word] for word in set(re.findall(r"\b(?:true|false)\b", lowered))]
        elif self.schema.get("type") == "string":
            yield text
        if len(found) == 1 and not _NEGATION.search(lowered):
            yield found[0]

    def _checked(self, value: Any) -> Any:
        from jsonschema.exceptions import best_match

        if error := best_match(self._validator.iter_errors(value)):
            raise ValueError(f"{error.json_path}: {error.message}" if error.path else error.message)
        if self._typed:
            return self._typed.validate_json(json.dumps(value))
        return int(value) if self.schema.get("type") == "integer" else value


@lru_cache(maxsize=256)
def _validator(schema_text: str) -> Any:
    from jsonschema import Draft202012Validator, SchemaError
    from referencing import Registry

    schema = json.loads(schema_text)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ConfigurationError(f"the JSON schema is not valid: {error.message}") from error
    # With an empty registry, a `$ref` is never fetched.
    return Draft202012Validator(schema, registry=Registry())


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(text)
    return number


_DECODER = json.JSONDecoder(parse_float=_finite, parse_constant=_finite, strict=False)
_OPENING = re.compile(r"[{\[]")


def _parsed(text: str) -> list[Any]:
    """The one value that is all of `text`, if it is JSON."""
    try:
        return [_DECODER.decode(text)]
    except (ValueError, RecursionError):
        return []


def _embedded(text: str) -> list[Any]:
    """The outermost objects and arrays in `text`."""
    values, position, false_starts = [], 0, 0
    while false_starts < _MAX_FALSE_STARTS and (opening := _OPENING.search(text, position)):
        try:
            value, position = _DECODER.raw_decode(text, opening.start())
            values.append(value)
        except (ValueError, RecursionError) as error:
            # Resume where it broke: a piece of a broken value is not the answer.
            position = max(opening.end(), getattr(error, "pos", len(text)))
            false_starts += 1
    return values
