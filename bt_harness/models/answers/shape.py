"""The shape of an answer: how it is asked for, and which part of a reply gives it."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from bt_harness.errors import ConfigurationError
from bt_harness.models.answers.scanning import (
    Part,
    first_fence,
    is_json,
    outside_reasoning,
    parse_json,
    parts_of,
    tagged_answers,
)
from bt_harness.runtime.validation import Validator

_MOST_CANDIDATES = 200
_CONTEXT = 80
"""How many characters around a JSON value are looked at, to tell what the reply means by it."""
_NO_ANSWER = "it holds no JSON value of that shape"
_SEVERAL_ANSWERS = "it holds several different answers"

_LOOKS_LIKE_OBJECT = re.compile(r"""\{\s*(?:["'\u201c]|\w+\s*:)""")
_FENCE_MARK = re.compile(r"```[\w+-]*")
_FINAL = re.compile(r"\b(?:rather|correction|final answer(?: is)?)\W*\Z", re.IGNORECASE)
_NOT_MEANT = re.compile(r"(?:\b(?:not|never|example|e\.g|such as)|n['\u2019]t)(?: be)?\W*\Z", re.IGNORECASE)
_OPENS_STATEMENT = re.compile(r"(?:\A|\n|:|\b(?:is|are))[\s*`]*\Z")
_ENDS_STATEMENT = re.compile(r"[ \t\r*`.]*(?:\n|\Z)")


def object_schema(**fields: dict[str, Any]) -> dict[str, Any]:
    """An object with these fields. Their `$defs` move to the top, where references look for them."""
    properties = {name: dict(schema) for name, schema in fields.items()}
    shared = {key: value for schema in properties.values() for key, value in schema.pop("$defs", {}).items()}
    whole = {"type": "object", "properties": properties, "required": list(fields)}
    if shared:
        whole["$defs"] = shared
    return whole


class _Candidate(NamedTuple):
    """Something that a reply offers as the answer: its `value`, or else the `problem` with it."""

    value: Any = None
    problem: str = ""
    is_final: bool = False
    """The reply says that it replaces what came before."""


class Shape:
    """A JSON schema, or any type that pydantic knows.

    Servers constrain only objects, so any other value travels as `{"answer": value}`.

    Args:
        schema: The schema or the type.
        annotation: With a schema, the type that it describes, if pydantic is to judge and convert answers.

    Raises:
        ConfigurationError: It is no valid schema, and no type that has one.
    """

    def __init__(self, schema: Any, annotation: Any = None) -> None:
        # Every command loads this module, and these two are slow to load.
        from bt_harness.models.answers.checking import Checker
        from bt_harness.models.answers.phrases import ANSWER_NAMES, Phrases

        typed = None
        if not isinstance(schema, dict):
            schema, typed = _described(schema)
        elif annotation is not None:
            _, typed = _described(annotation)
        self.schema: dict[str, Any] = schema
        self._checker = Checker(schema, typed)
        self._choices: list[Any] = [schema["const"]] if "const" in schema else schema.get("enum", [])
        kind = schema.get("type")
        self._wrapped = kind != "object"
        self._is_text = kind == "string" and not self._choices
        self._answer_names = (*ANSWER_NAMES, str(schema.get("title", "")).casefold())
        self._phrases = None
        if self._choices and not any(isinstance(choice, list | dict) for choice in self._choices):
            self._phrases = Phrases("choice", self._choices)
        elif kind in ("integer", "number", "boolean"):
            self._phrases = Phrases(kind)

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
        """The one answer that `text` gives. Raises `ValueError`, saying what is wrong, if there is none."""
        try:
            return self._read(text)
        except RecursionError:
            raise ValueError("its JSON is nested too deeply") from None
        except ValueError as error:
            raise ValueError(str(error)[:300]) from None

    def _read(self, text: str) -> Any:
        if is_json(text):
            return self._read_untagged(text.strip())
        text = outside_reasoning(text)
        answers, after = tagged_answers(text)
        if not answers:
            return self._read_untagged(text.strip())
        if len(answers) > _MOST_CANDIDATES:
            raise ValueError(_SEVERAL_ANSWERS)
        tagged = [_Candidate(self._read_untagged(answer.strip())) for answer in answers]
        return _agreed([*tagged, *self._candidates(after)])

    def _read_untagged(self, text: str) -> Any:
        before, inside, after = first_fence(text) or ("", text, "")
        is_all_fenced = not before and not after
        bare = inside.strip() if is_all_fenced else text
        if self._phrases and (found := self._phrases.whole(bare)):
            return self._checker.checked(found[0])
        # Where text or a phrase is wanted, a bare 1.10 or null is not to be read as JSON.
        takes_any_json = not (self._is_text or self._phrases)
        if is_json(bare) and (takes_any_json or bare[0] in '{"'):
            return self._answer_in(parse_json(bare))
        if candidates := self._candidates(text):
            return _agreed(candidates)
        if self._is_text:
            return self._checker.checked(text)
        if self._phrases and not is_all_fenced:
            found = self._phrases.whole(f"{before} {inside.strip()}")
            if found and self._phrases.leaves_no_doubt(found[0], after):
                return self._checker.checked(found[0])
        raise ValueError(_NO_ANSWER)

    def _candidates(self, text: str) -> list[_Candidate]:
        """The JSON values amid prose, and a value that the last sentence declares to be the answer."""
        candidates = list(islice(self._json_candidates(text), _MOST_CANDIDATES + 1))
        if len(candidates) > _MOST_CANDIDATES:
            raise ValueError(_SEVERAL_ANSWERS)
        if self._phrases and (found := self._phrases.declared(text)):
            candidates.append(_Candidate(self._checker.checked(found[0]), is_final=True))
        return candidates

    def _json_candidates(self, text: str) -> Iterator[_Candidate]:
        for part in parts_of(text):
            if part.kind not in ("brackets", "unclosed"):
                continue
            if not self._is_offered(text, part):
                # What follows a bracket that never closes was not searched, and may be the true answer.
                if part.kind == "unclosed" and not self._is_text and '{"' in text[part.start : part.end]:
                    yield _Candidate(problem="a bracket in it is never closed")
                continue
            lead = _lead(text, part)
            if _NOT_MEANT.search(lead):
                yield _Candidate(problem="it gives an example or a denial, and no answer")
                continue
            try:
                value = self._answer_in(parse_json(text[part.start : part.end]))
            except ValueError as error:
                yield _Candidate(problem=str(error))
            else:
                yield _Candidate(value, is_final=bool(_FINAL.search(lead)))

    def _is_offered(self, text: str, part: Part) -> bool:
        """Whether some brackets are meant as an answer.

        An object with keys always is. `[1]` and `{}` also occur in prose and code, so they must stand alone.
        """
        if _LOOKS_LIKE_OBJECT.match(text, part.start, part.end):
            return True
        opening = "[" if self._wrapped else "{"
        if self._is_text or self._phrases or text[part.start] != opening:
            return False
        ends = _ENDS_STATEMENT.match(text[part.end : part.end + _CONTEXT])
        return bool(ends and _OPENS_STATEMENT.search(_lead(text, part)))

    def _answer_in(self, value: Any) -> Any:
        """A JSON value is the answer, or holds it under a key that says so."""
        if self._wrapped and isinstance(value, dict) and "answer" in value:
            return self._converted(value["answer"])
        try:
            return self._converted(value)
        except ValueError:
            if isinstance(value, dict) and len(value) == 1:
                ((key, inner),) = value.items()
                is_field = key in self.schema.get("properties", ())
                if not is_field and key.casefold() in self._answer_names:
                    with suppress(ValueError):
                        return self._converted(inner)
            raise

    def _converted(self, value: Any) -> Any:
        if self._phrases and isinstance(value, str) and value not in self._choices:
            value = next(iter(self._phrases.whole(value)), value)
        elif self._phrases and self._choices and isinstance(value, int | float):
            # 3 is the choice "3", and 3.0 the choice 3. But 1.1 may have been written 1.10, another choice.
            found = self._phrases.whole(json.dumps(value))
            if found and not (isinstance(value, float) and isinstance(found[0], str)):
                value = found[0]
        return self._checker.checked(value)


def _agreed(candidates: list[_Candidate]) -> Any:
    """The value of the last candidate. Earlier ones that fit must equal it, unless it replaces them."""
    *earlier, last = candidates
    if last.problem:
        raise ValueError(last.problem)
    rivals = [candidate for candidate in earlier if not candidate.problem and candidate.value != last.value]
    if rivals and not last.is_final:
        raise ValueError(_SEVERAL_ANSWERS)
    return last.value


def _lead(text: str, part: Part) -> str:
    return _FENCE_MARK.sub("\n", text[max(0, part.start - _CONTEXT) : part.start])


def _described(annotation: Any) -> tuple[dict[str, Any], Validator]:
    # Only classes are remembered: other annotations may be unhashable, or equal in spite of their order.
    if isinstance(annotation, type):
        return _described_class(annotation)
    return _description_of(annotation)


def _description_of(annotation: Any) -> tuple[dict[str, Any], Validator]:
    import pydantic

    try:
        schema = pydantic.TypeAdapter(annotation).json_schema()
    except pydantic.PydanticUserError as error:
        raise ConfigurationError(f"{annotation!r} is not a JSON schema or a type that has one") from error
    return schema, Validator(annotation, "the answer")


_described_class = lru_cache(maxsize=256)(_description_of)


def _compact(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)
