"""Frames as lines of JSON, the form in which they are queued and passed on, and their limits."""

from __future__ import annotations

import itertools
import json
import math
import os
import reprlib
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from typing import Any
from uuid import UUID

import orjson
from pydantic_core import from_json

from bt_harness.errors import HarnessError, InputError, ToolError, is_outage

MAX_FRAME_BYTES = 32_000_000
MAX_NESTING = 200  # The parser's own limit. orjson's parser would round large integers.
MAX_ID_LENGTH = 1_000

CONTROL = ("TICK", "CANCEL", "ABORT")
URGENT = ("CANCEL", "ABORT")
TYPES = ("TOOL_CALL", "TOOL_RESULT", "EVENT", *CONTROL)

Json = dict[str, Any]
Id = str | int | float


def parse(line: bytes) -> Any:
    return from_json(line, allow_inf_nan=False, cache_strings="keys")


class Frame:
    """A frame's type and its line. No later change to what was written can reach it."""

    __slots__ = ("_parsed", "cancelled", "line", "type")

    def __init__(self, type: str, line: bytes = b"", parsed: Json | None = None) -> None:
        self.type, self.line, self._parsed = type, line, parsed
        self.cancelled = False  # A CANCEL for it is known to follow, so the call need not start.

    def unpack(self) -> Json:
        """The frame as a dict that nobody else holds."""
        parsed, self._parsed = self._parsed, None
        return parsed or parse(self.line)


class Malformed(Frame):
    """What stands in a queue for input that is no frame. `id` is known if it was meant as a call."""

    __slots__ = ("error", "id")

    def __init__(self, message: str, id: Id | None = None) -> None:
        super().__init__("MALFORMED")
        self.error, self.id = InputError(message, code="malformed_frame"), id


def _json_form(value: Any) -> Any:
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json", by_alias=True)
    # These two as orjson writes them.
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, UUID):
        return str(value)
    raise TypeError(f"a value of type {type(value).__name__} has no JSON form")


_strict_encoder = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_json_form
)
_SPARE_LEVELS = 255 - MAX_NESTING
_ONLY_PLAIN_DATA = orjson.OPT_PASSTHROUGH_DATACLASS | orjson.OPT_PASSTHROUGH_DATETIME
_FEW_VALUES = 32
_ALWAYS_JSON = (str, int, bool, type(None))
_EXAMPLE = '{"type": "TOOL_CALL", "content": {…}}'
_TOO_LONG = f"the frame is over the limit of {MAX_FRAME_BYTES:,} bytes"
_TOO_DEEP = f"the frame is nested deeper than the limit of {MAX_NESTING} levels"


def pack(data: Json) -> Frame:
    """A dict as a frame. Raises `InputError` unless the other side will be able to read it."""
    try:
        line = _encode(data)
    except Exception as error:  # A record's own serializer may raise anything.
        raise InputError(_why_not_json(error), code="malformed_frame") from error
    if len(line) > MAX_FRAME_BYTES:
        raise InputError(_TOO_LONG, code="malformed_frame")
    return Frame(data["type"], line)


def _encode(data: Json) -> bytes:
    """orjson is many times faster. What it refuses or may have changed, the standard encoder judges."""
    with suppress(TypeError):
        if _is_small_and_plain(data):
            return orjson.dumps(data)
        # orjson allows more nesting than the parser does; wrapping uses up the difference.
        wrapped: Any = data
        for _ in range(_SPARE_LEVELS):
            wrapped = [wrapped]
        line = orjson.dumps(wrapped, option=_ONLY_PLAIN_DATA)[_SPARE_LEVELS:-_SPARE_LEVELS]
        if line.rfind(b"null") < 0 or orjson.loads(line) == data:  # It writes NaN as null.
            return line
    line = _strict_encoder.encode(data).encode()
    parse(line)  # For its limit on nesting.
    return line


def _is_small_and_plain(data: Json) -> bool:
    """Whether it is a few values, all of them JSON. They are sooner looked at than their text is searched."""
    values: list[Any] = [data]
    for value in values:
        kind = type(value)
        if kind is dict or kind is list:
            if len(values) + len(value) > _FEW_VALUES:
                return False
            values += value.values() if kind is dict else value
        elif kind not in _ALWAYS_JSON and not (kind is float and math.isfinite(value)):
            return False
    return True


def _why_not_json(error: Exception) -> str:
    if isinstance(error, RecursionError) or "recursion limit" in str(error):
        return _TOO_DEEP
    return f"the frame is not valid JSON: {error}"


def from_python(data: Any) -> Frame:
    """Whatever a caller wrote, as a frame. It never raises: what is no frame gives a `Malformed`."""
    if fault := _fault_in(data):
        return Malformed(fault)
    try:
        return pack(data)
    except InputError as error:
        return Malformed(error.message, call_id(data))


def from_line(line: bytes) -> Frame:
    """A line of input as a frame. It never raises: what is no frame gives a `Malformed`."""
    if len(line) > MAX_FRAME_BYTES:
        return Malformed(_TOO_LONG)
    try:
        data = parse(line)
    except ValueError as error:
        return Malformed(_why_not_json(error) + _advice_on(line))
    fault = _fault_in(data)
    return Malformed(fault) if fault else Frame(data["type"], line, data)


def _advice_on(line: bytes) -> str:
    if b"\0" in line[:4]:
        return "; it looks like UTF-16, and frames are UTF-8"
    return f"; a call is one whole line, such as {_EXAMPLE}"


def _fault_in(data: Any) -> str | None:
    if not isinstance(data, dict):
        return f"a frame is a JSON object, not {type(data).__name__}"
    if not isinstance(kind := data.get("type"), str) or kind not in TYPES:
        found = f", not {kind[:40]!r}" if isinstance(kind, str) else f"; inputs go in a call: {_EXAMPLE}"
        return f"a frame's type is one of {', '.join(TYPES)}{found}"
    if data.get("id") is not None and not is_id(data["id"]):
        return f"a frame's id is a number, or a string of at most {MAX_ID_LENGTH:,} characters"
    return None


def is_id(value: Any) -> bool:
    if isinstance(value, str):
        return len(value) <= MAX_ID_LENGTH and _as_utf8(value) == value
    if isinstance(value, float):
        return math.isfinite(value)
    return isinstance(value, int) and not isinstance(value, bool) and value.bit_length() <= MAX_ID_LENGTH


def new_ids() -> Iterator[str]:
    """Ids that nobody else in a pipeline uses. Safe to draw from on any thread."""
    return map(f"{os.urandom(6).hex()}-{{}}".format, itertools.count(1))


def call_id(data: Any) -> Id | None:
    """The id under which someone awaits a result, if the frame has one."""
    if isinstance(data, dict) and data.get("type") in ("TOOL_CALL", "TOOL_RESULT") and is_id(data.get("id")):
        return data.get("id")
    return None


def status_of(result: Json) -> Any:
    """A result's status. The barest tools give none, and then it goes by whether there is an error."""
    return result.get("status") or ("error" if result.get("error") else "success")


def content_of(frame: Json) -> Any:
    """A call's or a result's content. One that is missing or null is an empty object."""
    content = frame.get("content")
    return {} if content is None else content


def pack_answer(
    id: Id | None, tree: str, status: str, content: Json, error: BaseException | None = None
) -> Frame:
    """The result of a call to `tree`. One that cannot be sent becomes an error that says so."""
    result = {"type": "TOOL_RESULT", "id": id, "status": status, "content": content}
    try:
        return pack(result if error is None else result | {"error": describe(error, tree)})
    except Exception as unsendable:
        reason = ToolError(f"the result cannot be sent: {unsendable}", code="invalid_output")
    refusal: Json = {"type": "TOOL_RESULT", "id": id, "status": "error", "content": {}}
    if error is not None:  # The call's own error says more, if that can be sent.
        with suppress(Exception):
            return pack(refusal | {"error": describe(error, tree)})
    return pack(refusal | {"error": describe(reason, tree)})


def describe(error: BaseException, tree: str) -> Json:
    """The `error` of a result. It names the tree, and can always be packed."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if not isinstance(error, HarnessError):
        error = HarnessError(f"{type(error).__name__}: {error}", retryable=is_outage(error))
    message = _as_utf8(str(error)[:100_000])
    context = {"tree": tree} | {_as_utf8(str(key)): _sendable(value) for key, value in error.context.items()}
    if f"tree {tree}" not in message and not message.startswith(f"{tree}:"):
        message = f"{tree}: {message}"
    return {"code": error.code, "message": message, "retryable": error.retryable, "context": context}


def _sendable(value: Any) -> Any:
    """A value of an error's context: itself if it is JSON of a modest size, and otherwise a short `repr`."""
    try:
        if len(pack({"type": "", "error": {"context": {"": value}}}).line) <= 100_000:
            return value
    except InputError:
        pass
    return _as_utf8(reprlib.repr(value))


def _as_utf8(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()
