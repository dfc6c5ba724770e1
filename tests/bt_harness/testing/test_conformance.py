import json
import re
import sys
from types import SimpleNamespace

import pytest
import trio
from jsonschema import Draft202012Validator

from bt_harness import Library, ProcessTool, create_bt_harness_tool
from bt_harness.files import shipped
from bt_harness.protocol.frames import MAX_ID_LENGTH, TYPES
from bt_harness.protocol.tool import STATUSES
from bt_harness.spec import KINDS
from bt_harness.spec.operations import FUNCTIONS
from bt_harness.testing import check_duplex, frame_schema

# A tool written from docs/frames.md alone.
PROGRAM = """
import json, sys

def answer(id, status, **more):
    print(json.dumps({"type": "TOOL_RESULT", "id": id, "status": status, "content": {}, **more}), flush=True)

waiting = []
for frame in map(json.loads, sys.stdin):
    kind, id = frame["type"], frame.get("id")
    if kind in ("TOOL_CALL", "TOOL_RESULT"):
        waiting.append(id) if frame["content"]["slow"] else answer(id, frame.get("status", "success"))
    elif kind in ("CANCEL", "ABORT"):
        for each in [each for each in waiting if id in (None, each)]:
            waiting.remove(each)
            answer(each, "cancelled")
    elif kind != "TICK":
        answer(None, "error", error={"code": "bad", "message": "", "retryable": False, "context": {}})
"""


def test_our_own_tool_conforms():
    library = Library()
    library.action(lambda: trio.sleep_forever(), name="wait", loop="trio")
    spec = "tree t(slow: bool)\n selector\n  check not slow\n  action wait"
    check_duplex(lambda: create_bt_harness_tool(spec, library), {"slow": False}, {"slow": True})


def test_a_process_conforms():
    check_duplex(lambda: ProcessTool([sys.executable, "-IS", "-c", PROGRAM]), {"slow": False}, {"slow": True})


def replying(replies):
    sinks = []

    def write(frame):
        for reply in replies(frame):
            sinks[0].write({"type": "TOOL_RESULT", "id": frame.get("id"), "content": {}, **reply})

    return {"source": SimpleNamespace(pipe=sinks.append), "sink": {"write": write}, "close": lambda: None}


@pytest.mark.parametrize(
    ("replies", "fault"),
    [
        (lambda frame: [], r"with its id: expected .* and got \[\]"),
        (lambda frame: [{"status": "success"}] * 2, "with its id: expected"),
        (lambda frame: [{"status": "success", "id": str(frame.get("id"))}], r"with its id: .*'7'"),
        (lambda frame: [{"status": "success", "content": 1}], r"not valid at \$.content"),
        (lambda frame: [{"status": "success", "content": frame["content"]}], "no more: it raised KeyError"),
    ],
)
def test_each_fault_is_named(replies, fault):
    with pytest.raises(AssertionError, match=fault):
        check_duplex(lambda: replying(replies), {}, seconds=0.02 if "got" in fault else 10)


def test_the_schema_agrees_with_the_code():
    schema = frame_schema()
    Draft202012Validator.check_schema(schema)
    assert set(schema["properties"]["type"]["enum"]) == set(TYPES)
    assert schema["properties"]["id"]["maxLength"] == MAX_ID_LENGTH
    assert tuple(schema["$defs"]["result"]["properties"]["status"]["enum"]) == STATUSES


def test_the_editor_grammar_knows_every_node_kind_and_function():
    patterns = json.loads(shipped("grammars/bt.tmLanguage.json").read_text())["patterns"]

    def scope_of(text, start=0):
        line = "?" * start + text
        found = next(p for p in patterns if re.compile(p.get("match") or p["begin"]).match(line, start))
        return found.get("name") or found["captures"]["1"]["name"]

    assert {scope_of(f"  {kind.syntax}") for kind in KINDS.values()} == {"keyword.control.bt"}
    assert {scope_of(f"{name}(x)", start=3) for name in FUNCTIONS} == {"support.function.bt"}
