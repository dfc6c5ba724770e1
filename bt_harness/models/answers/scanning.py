"""The parts of a reply: reasoning, `<answer>` tags, fences and JSON. Each is found in linear time."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

_REASONING = "think|thinking|thought|reasoning|seed:think"
_OPENING = rf"<(?:{_REASONING})>|\[THINK\]"
_CLOSING = rf"</(?:{_REASONING})>|\[/THINK\]"
_TAG = rf"(?P<opening>{_OPENING})|(?P<closing>{_CLOSING})|(?P<answer></?answer>)"

_LEADING_OPENING = re.compile(rf"\s*({_OPENING})", re.IGNORECASE)
_ANY_CLOSING = re.compile(_CLOSING, re.IGNORECASE)
_OUTSIDE_BRACKETS = re.compile(rf"{_TAG}|[{{\[]", re.IGNORECASE)
_INSIDE_BRACKETS = re.compile(rf'{_TAG}|(?P<fence>```)|"(?:[^"\\]|\\.)*+"?|[{{}}\[\]]', re.I | re.DOTALL)
_FENCE = re.compile(r"```(?:[\w+-]*[ \t]*\r?\n)?(.*?)```", re.DOTALL)

# JSON reads the start of `\frac`, `\times` or `C:\new` as a control character.
_LOST_BACKSLASH = re.compile(
    r"""
      \\[bf]
    | \\r[a-zA-Z]
    | \\t(?:imes|heta|au|anh?|ext(?:bf|it|rm|tt|sf|style)?|ilde|riangle|frac|op?|herefore)(?![a-zA-Z])
    | \\n(?:eq|abla|otin|eg|ewline|leq|geq|mid|exists|subseteq)(?![a-zA-Z])
    | (?<=[ $])\\n(?:u|e|i|ot)(?![a-zA-Z.])
    | \b[C-H]:\\[tn][a-z]\w*+[\\."]
    """,
    re.VERBOSE,
)


class Part(NamedTuple):
    """`kind` is `opening` or `closing` for a tag of reasoning, `answer`, `brackets` or `unclosed`."""

    kind: str
    start: int
    end: int


def parts_of(text: str) -> Iterator[Part]:
    """The tags and the outermost brackets, in order. A tag inside a JSON string is no tag."""
    position = 0
    while found := _OUTSIDE_BRACKETS.search(text, position):
        if found.lastgroup:
            part = Part(found.lastgroup, found.start(), found.end())
        else:
            part = _brackets_at(text, found.start())
        yield part
        position = part.end


def _brackets_at(text: str, start: int) -> Part:
    depth = 0
    for token in _INSIDE_BRACKETS.finditer(text, start):
        if token.lastgroup:
            return Part("unclosed", start, token.start())
        if text[token.start()] in "{[":
            depth += 1
        elif text[token.start()] in "}]":
            depth -= 1
            if depth == 0:
                return Part("brackets", start, token.end())
    return Part("unclosed", start, len(text))


def without_reasoning(text: str) -> str:
    """The reply without the reasoning that leads it. The same tags further on belong to the answer."""
    start = _end_of_unopened_reasoning(text)
    while opening := _LEADING_OPENING.match(text, start):
        closing_tag = f"{opening[1][0]}/{opening[1][1:]}"
        closing = re.compile(re.escape(closing_tag), re.IGNORECASE).search(text, opening.end())
        start = closing.end() if closing else len(text)
    return text[start:].strip()


def _end_of_unopened_reasoning(text: str) -> int:
    """Some chat templates open the block themselves, so that the reply only closes it."""
    if not _ANY_CLOSING.search(text):
        return 0
    end = 0
    for part in parts_of(text):
        if part.kind == "opening" and not _is_mentioned(text, part):
            break
        if part.kind == "closing" and not _is_mentioned(text, part):
            end = part.end
        elif part.kind in ("brackets", "unclosed"):
            # A stray quote in the reasoning makes the tag look like part of a string.
            hidden = _ANY_CLOSING.search(text, part.start, part.end)
            if hidden and not is_json(text[part.start : part.end]):
                end = hidden.end()
    return end


def _is_mentioned(text: str, tag: Part) -> bool:
    """Whether a tag is quoted, or is a word of a sentence, as in "end with the </think> tag"."""
    before, after = text[max(0, tag.start - 12) : tag.start], text[tag.end : tag.end + 2]
    if before[-1:] == after[:1] and after[:1] in ("`", '"', "'"):
        return True
    return bool(
        re.search(r"\b(?:the|a|an|with|by|of|and|or|use|tag|token) \Z", before, re.IGNORECASE)
        and re.match(r" [a-z]|[.,]", after)
    )


def outside_reasoning(text: str) -> str:
    """The text without any block of reasoning, wherever it stands. One that is not closed runs to the end."""
    kept = []
    start = 0
    is_inside = False
    for part in parts_of(text):
        if part.kind == "opening" and not is_inside:
            kept.append(text[start : part.start])
            is_inside = True
        elif part.kind == "closing" and is_inside:
            start = part.end
            is_inside = False
    if not is_inside:
        kept.append(text[start:])
    return "\n".join(kept)


def tagged_answers(text: str) -> tuple[list[str], str]:
    """What the `<answer>` tags hold, and the text after the last of them."""
    answers = []
    start = None
    end = 0
    for part in parts_of(text):
        if part.kind != "answer":
            continue
        if text[part.start + 1] != "/":
            start = part.end
        elif start is not None:
            answers.append(text[start : part.start])
            start = None
            end = part.end
    return answers, text[end:]


def fenced(text: str) -> list[str]:
    """What the code fences hold. A fence inside a JSON string is not a fence."""
    return [] if is_json(text) else _FENCE.findall(text)


def first_fence(text: str) -> tuple[str, str, str] | None:
    """The text before the first fence, in it, and after it."""
    fence = _FENCE.search(text)
    return (text[: fence.start()], fence[1], text[fence.end() :]) if fence else None


def is_json(text: str) -> bool:
    try:
        _DECODER.decode(text)
    except (ValueError, RecursionError):
        return False
    return True


def parse_json(text: str) -> Any:
    """The value that is all of `text`. Raises `ValueError` unless it is JSON with one meaning."""
    try:
        value = _DECODER.decode(text)
    except RecursionError:
        raise ValueError("its JSON is nested too deeply") from None
    except ValueError as error:
        raise ValueError(f"its JSON is not valid: {error}") from None
    if lost := _LOST_BACKSLASH.search(text.replace("\\\\", "//")):
        raise ValueError(
            f"JSON reads the backslash in {lost[0].strip()} as the start of a control character; "
            "write a backslash as \\\\, and a control character as in \\u000c"
        )
    return value


def _finite(text: str) -> float:
    if not math.isfinite(number := float(text)):
        raise ValueError(f"{text[:30]} is not a finite number")
    return number


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found = dict(pairs)
    if len(found) < len(pairs):
        for key, value in pairs:
            if found[key] != value:
                raise ValueError(f"the key {key[:30]!r} has two values")
    return found


_DECODER = json.JSONDecoder(
    parse_float=_finite, parse_constant=_finite, object_pairs_hook=_without_repeats, strict=False
)
