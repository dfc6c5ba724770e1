"""Whatever bytes come in, however they are cut, each line gets its answer and the tool lives on."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from bt_harness import create_bt_harness_tool
from bt_harness.protocol.frames import from_line
from bt_harness.protocol.pipes import Lines

CALL = b'{"type": "TOOL_CALL", "id": 1, "content": {"x": [1.5, "\xc3\xa9", {"y": null}]}}'
PIECES = [
    b"\n",
    b"\r\n",
    b"\xef\xbb\xbf",
    b"1e999",
    b"NaN",
    b"9" * 5000,
    b'"\\ud800"',
    b"[" * 300,
    b"[]",
    CALL,
]
damages = st.tuples(
    st.integers(0, len(CALL)), st.integers(0, 8), st.binary(max_size=3) | st.sampled_from(PIECES)
)


@given(st.lists(damages, max_size=3), st.integers(1, 40), st.booleans())
@settings(max_examples=200)
def test_each_damaged_line_gets_one_result(damage, cut, carry):
    stream = CALL
    for start, length, filler in damage:
        stream = stream[:start] + filler + stream[start + length :]
    stream += b"\n" + CALL.replace(b"1,", b'"last",')
    splitter, chunks = Lines(), [stream[start : start + cut] for start in range(0, len(stream), cut)]
    lines = [line for chunk in [*chunks, b""] for line in splitter.feed(chunk)]
    assert lines == list(Lines().feed(stream + b"\n"))
    with create_bt_harness_tool("tree echo(x: any) -> x\n check true", carry=carry) as tool:
        for line in lines:
            tool.sink.admit(from_line(line))
    results = list(tool.source)
    assert len(results) == len(lines)
    assert [result["content"] for result in results if result["id"] == "last"] == [
        json.loads(CALL)["content"]
    ]
