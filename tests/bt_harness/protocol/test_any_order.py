import itertools
from collections import Counter
from contextlib import suppress
from unittest import mock

from hypothesis import example, given, settings
from hypothesis import strategies as st

from bt_harness.errors import ToolError
from bt_harness.protocol import Tool

IDS = [None, "a", "b", 1]
ids = st.sampled_from(IDS)
work = st.fixed_dictionaries(
    {"steps": st.integers(0, 3), "then": st.sampled_from([None, None, "hang", "raise", "fail"])}
)
contents = st.builds(lambda here, downstream: here | {"answer": downstream}, work, work)
calls = st.fixed_dictionaries(
    {"type": st.just("TOOL_CALL"), "id": ids, "content": contents, "events": st.booleans()}
)
from_upstream = st.fixed_dictionaries(
    {
        "type": st.just("TOOL_RESULT"),
        "id": ids,
        "content": contents,
        "status": st.sampled_from(["success", "failure"]),
    }
)
controls = st.fixed_dictionaries(
    {"type": st.sampled_from(["TICK"] * 8 + ["CANCEL"] * 4 + ["ABORT"]), "id": ids}
)
others = st.sampled_from([{"type": "EVENT", "id": "z"}, {"type": "JUNK"}, {"type": "CLOSE"}])
pipelines = st.lists(st.sampled_from(["auto", "manual"]), min_size=1, max_size=3)


def answered_id(result):
    error = result.get("error", {})
    return error["context"]["id"] if error.get("code") == "duplicate_id" else result["id"]


@mock.patch("bt_harness.protocol.tool.TICK_GRACE_SECONDS", 0.005)
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(frames=st.lists(calls | controls | from_upstream | others, max_size=25), pipeline=pipelines)
@example(frames=[{"type": "TOOL_CALL", "id": "a", "content": {"then": "hang"}}] * 2, pipeline=["auto"])
def test_any_order_of_frames_gives_one_result_per_call_and_leaves_nothing_running(
    new_worker, frames, pipeline
):
    worker = new_worker()
    tools = [Tool(worker, name=f"stage{n}", ticks=ticks) for n, ticks in enumerate(pipeline)]
    for earlier, later in itertools.pairwise(tools):
        earlier.source.pipe(later.sink)
    owed = Counter()
    for frame in [*frames, {"type": "CLOSE"}, {"type": "CANCEL"}]:
        if frame["type"] == "CLOSE":
            tools[0].sink.close()
            continue
        with suppress(ToolError):
            tools[0].sink.write(frame)
            if frame["type"] in ("TOOL_CALL", "TOOL_RESULT", "JUNK"):
                owed[frame.get("id")] += 1

    given_ids = [answered_id(frame) for frame in tools[-1].source if frame["type"] == "TOOL_RESULT"]
    assert Counter(id if id in IDS else None for id in given_ids) == owed
    assert not worker.running
    assert len(worker.cleaned) == worker.started.qsize()
