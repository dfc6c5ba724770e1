"""What people try first when they chain tools."""

import pytest

from bt_harness import ToolError, create_bt_harness_tool
from bt_harness.protocol import ToolClient
from bt_harness.protocol.frames import from_line

DOUBLE = "tree double(n: int) -> twice\n  set twice = n * 2\n"
NEXT = "tree next(twice: int) -> odd\n  set odd = twice + 1\n"
ADD = "tree add(twice: int, odd: int) -> total\n  set total = twice + odd\n"


def through_three(carry):
    first, second = create_bt_harness_tool(DOUBLE), create_bt_harness_tool(NEXT, carry=carry)
    last = first.source.pipe(second).source.pipe(create_bt_harness_tool(ADD))
    first.sink.write({"type": "TOOL_CALL", "content": {"n": 2}})
    first.close()
    (result,) = last.source
    return result


def test_tools_pipe_into_tools():
    assert through_three(carry=True)["content"] == {"total": 9}


def test_an_input_that_a_stage_dropped_points_to_carry():
    error = through_three(carry=False)["error"]
    assert error["code"] == "invalid_input"
    assert "missing input 'twice'; the stage before sent odd" in error["message"]
    assert "--carry" in error["message"]


def test_an_input_for_a_later_stage_is_carried_once_the_first_lists_it():
    with create_bt_harness_tool(DOUBLE, carry=True) as tool, pytest.raises(ToolError, match="later stage"):
        ToolClient(tool).call({"n": 1, "odd": 3})
    with create_bt_harness_tool(DOUBLE.replace("int)", "int, odd)"), carry=True) as tool:
        assert ToolClient(tool).call({"n": 1, "odd": 3}) == {"n": 1, "odd": 3, "twice": 2}


@pytest.mark.parametrize(
    ("line", "advice"),
    [(b'{"n": 2}', "inputs go in a call"), (b"{", "one whole line"), ("{}".encode("utf-16"), "UTF-16")],
)
def test_a_line_that_is_no_frame_says_what_to_write(line, advice):
    assert advice in from_line(line).error.message
