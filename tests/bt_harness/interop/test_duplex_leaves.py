import sys

import pytest

from bt_harness import Harness, Library, SpecError, create_bt_harness_tool
from bt_harness.interop.duplex import add_tool

HALVE = "tree halve(n: int) -> half\n  sequence\n    check 4 // n < 9 and n % 2 == 0\n    set half = n // 2"


def test_a_tools_statuses_are_the_leafs():
    library = Library()
    with create_bt_harness_tool(HALVE) as tool:
        add_tool(library, "halve", tool, inputs={"n": int}, output="half")
        add_tool(library, "whole", tool)
        add_tool(library, "wrong", tool, output="halve")
        harness = Harness("tree t(n: int) -> out\n  action halve(n) -> out", library)
        assert harness.run({"n": 6}).outputs == {"out": 3}
        assert [harness.run({"n": n}).outcome for n in (3, 0)] == ["failure", "error"]
        assert Harness('tree t -> out\n  action whole({"n": 2}) -> out', library).run().outputs == {
            "out": {"half": 1}
        }
        assert "did you mean 'half'" in str(Harness('tree t\n  action wrong({"n": 2})', library).run().error)
    with pytest.raises(SpecError, match="must be int"):
        Harness('tree t\n  action halve("two")', library)


def test_halting_cancels_the_call(hanging):
    library = Library()
    with create_bt_harness_tool("tree wait\n  action hang", hanging) as tool:
        add_tool(library, "wait", tool, inputs={})
        with Harness("tree t\n  action wait", library).start() as run:
            run.tick()
            assert hanging.started.wait(60)
        assert hanging.halted.wait(60)


ECHO = """
import json, sys
for frame in map(json.loads, sys.stdin):
    if frame.get("content", {}).get("from", "die") == "die":
        sys.exit(3)
    print(json.dumps(frame | {"type": "TOOL_RESULT"}), flush=True)
"""


def test_a_program_is_started_again_after_it_has_exited():
    library = Library()
    with add_tool(library, "echo", [sys.executable, "-c", ECHO], inputs={"from": str}):
        harness = Harness("tree t(word: str) -> out\n  action echo(from_=word) -> out", library)
        assert harness.run({"word": "die"}).error.retryable
        assert harness.run({"word": "hi"}).outputs == {"out": {"from": "hi"}}


COUNT = """
import json, sys
for calls, frame in enumerate(map(json.loads, sys.stdin), 1):
    print(json.dumps({"type": "TOOL_RESULT", "id": frame.get("id"), "content": {"calls": calls}}), flush=True)
"""


def test_one_process_serves_all_calls_of_a_program():
    library = Library()
    with add_tool(library, "count", [sys.executable, "-c", COUNT], inputs={}, output="calls"):
        harness = Harness("tree t -> calls\n  action count -> calls", library)
        assert [harness.run().outputs["calls"] for _ in range(3)] == [1, 2, 3]
