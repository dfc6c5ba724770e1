"""Whether a duplex tool, in any language, keeps the rules of the frame protocol."""

from __future__ import annotations

import json
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import wait
from typing import Any

from bt_harness.files import shipped
from bt_harness.protocol import ProcessTool
from bt_harness.protocol.frames import Json, pack
from bt_harness.protocol.streams import member
from bt_harness.runtime.jobs import in_thread


def frame_schema() -> Json:
    """The JSON Schema of one frame."""
    schema: Json = json.loads(shipped("grammars/frames.schema.json").read_text(encoding="utf-8"))
    return schema


def check_duplex(
    make_tool: Callable[[], Any], content: Json, slow_content: Json | None = None, seconds: float = 10
) -> None:
    """Test that a duplex tool keeps the rules of the frame protocol.

    Args:
        make_tool: Makes the tool. Each rule is tried on a new one.
        content: The content of a call that must succeed.
        slow_content: The content of a call that runs until it is cancelled. Without it, cancelling such a
            call is not tested.
        seconds: How long to wait for the tool in each trial.

    Raises:
        AssertionError: The tool breaks a rule. The message lists each that it breaks.
    """
    __tracebackhide__ = True
    broken = []
    for rule, steps, expected in _scenarios(content, slow_content):
        if fault := _Trial(make_tool(), seconds).fault(steps, expected):
            broken.append(f"- {rule}: {fault}")
    if broken:
        raise AssertionError("the tool breaks these rules:\n" + "\n".join(broken))


Expected = dict[Any, str]
"""A status for each id."""
_CLOSE: Json = {"type": "close()"}
_NONSENSE: Json = {"type": "NONSENSE"}


def _scenarios(content: Json, slow: Json | None) -> Iterator[tuple[str, list[Json], Expected]]:
    def call(id: Any, given: Json = content) -> Json:
        return {"type": "TOOL_CALL", "id": id, "content": given}

    def upstream(id: str, status: str) -> Json:
        return {"type": "TOOL_RESULT", "id": id, "status": status, "content": content}

    ids = ["a", "b", 7]
    answered = {"a": "success"}
    yield "each call gets one result, with its id", list(map(call, ids)), dict.fromkeys(ids, "success")
    yield "a malformed frame gets an error, and no more", [_NONSENSE, call("a")], {None: "error", **answered}
    strays: list[Json] = [{"type": "CANCEL", "id": "unknown"}, {"type": "TICK"}]
    yield "a stray CANCEL or TICK is harmless", [*strays, call("a")], answered
    yield "a success from upstream is a call", [upstream("a", "success")], answered
    yield "a failure from upstream passes through", [upstream("a", "failure")], {"a": "failure"}
    yield "closing lets open calls finish", [call("a"), _CLOSE], answered
    if slow is not None:
        waiting = call("s", slow)
        cancel = {"type": "CANCEL", "id": "s"}
        cancelled = {"s": "cancelled"}
        yield "CANCEL ends its own call, once", [waiting, call("a"), cancel, cancel], cancelled | answered
        yield "CANCEL with no id ends every call", [waiting, {"type": "CANCEL"}], cancelled
        yield "ABORT ends every call", [waiting, {"type": "ABORT"}], cancelled


class _Trial:
    """One tool under test, and the sink that hears it."""

    def __init__(self, tool: Any, seconds: float) -> None:
        self._tool, self._seconds = tool, seconds
        self._heard: list[Any] = []
        self._changed = threading.Condition()

    def write(self, frame: Any) -> None:
        with self._changed:
            self._heard.append(frame)
            self._changed.notify()

    def fault(self, steps: list[Json], expected: Expected) -> str | None:
        # On a thread, since a tool at fault may block in any of its methods.
        played = in_thread(lambda: self._play(steps, len(expected)))
        stuck = wait([played], 2 * self._seconds).not_done
        if callable(abort := member(self._tool, "abort")):
            abort()
        if not stuck and (error := played.exception()):
            return f"it raised {type(error).__name__}: {error}"
        got = [(result.get("id"), result.get("status")) for result in self._results()]
        if sorted(got, key=repr) != sorted(expected.items(), key=repr):
            return f"expected the results {list(expected.items())}, and got {got}"
        return "it blocked in write() or close()" if stuck else self._schema_fault()

    def _play(self, steps: list[Json], results: int) -> None:
        tool, sink = self._tool, member(self._tool, "sink")
        member(member(tool, "source"), "pipe")(self)
        for frame in steps:
            if frame is _CLOSE:
                member(tool, "close")()
            elif frame is _NONSENSE and isinstance(tool, ProcessTool):
                sink.put(pack(frame))  # `write` would refuse it on this side of the pipe.
            else:
                member(sink, "write")(json.loads(json.dumps(frame)))
        with self._changed:
            in_time = self._changed.wait_for(lambda: len(self._results()) >= results, self._seconds)
        # Closing flushes the tool, so a result too many shows.
        if in_time and _CLOSE not in steps:
            member(tool, "close")()

    def _results(self) -> list[Json]:
        return [f for f in self._heard if isinstance(f, dict) and f.get("type") == "TOOL_RESULT"]

    def _schema_fault(self) -> str | None:
        from jsonschema import Draft202012Validator

        validator = Draft202012Validator(frame_schema())
        errors = (error for frame in self._heard for error in validator.iter_errors(frame))
        return next((f"a frame is not valid at {e.json_path}: {e.message}" for e in errors), None)
