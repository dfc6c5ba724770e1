import itertools
import json
import sys
import threading
from types import SimpleNamespace

import pytest

from bt_harness import Library, ProcessTool, create_bt_harness_tool, parse_bt_spec
from meta_harness import META_BT_SPEC, create_meta_bt_harness_tool

BASE = "tree t -> n\n  symbol n: int\n  set n = 1\n"


def call(tool, *frames, **content):
    tool.sink.write({"type": "TOOL_CALL", "id": "a", "content": content})
    for frame in frames:
        tool.sink.write({"type": frame})
    tool.close()
    (result,) = [frame for frame in tool.source if frame["type"] == "TOOL_RESULT"]
    return result


def by_length(payload):
    return {"score": len(payload["spec"])}


def test_the_loop_is_a_spec():
    names = {node.name for tree in parse_bt_spec(META_BT_SPEC).trees for _, node in tree.root.walk()}
    assert names >= {"choose_parent", "propose", "race", "validate", "promote", "decide_when_to_stop"}


def test_with_no_evaluator_and_no_key_the_heuristic_and_offline_edits_run_and_say_so():
    base = "extern action go\nextern condition clear\n\ntree t\n  action go\n"
    content = call(create_meta_bt_harness_tool(base_spec=base))["content"]
    assert {"bestSpec", "bestScore", "objectiveScores", "history", "improvements", "front"} <= content.keys()
    assert content["executed"] is False
    assert content["bestSpec"] == base
    assert "offline proposers ran alone" in " ".join(content["notes"])


def test_a_call_overrides_the_options_and_a_round_promotes_once():
    tool = create_meta_bt_harness_tool(
        base_spec="nonsense", evaluator=by_length, proposals=50, max_improvements=9
    )
    content = call(tool, baseSpec=BASE, proposals=4, maxImprovements=2)["content"]
    assert [entry["round"] for entry in content["history"]] == [0] + [1] * 4 + [2] * 4
    assert content["improvements"] == sum(entry["promoted"] for entry in content["history"]) == 2
    assert content["bestScore"] == len(content["bestSpec"])


def test_a_round_that_gains_nothing_is_the_last():
    tool = create_meta_bt_harness_tool(
        base_spec=BASE, evaluator=lambda payload: {"score": 1}, max_improvements=9
    )
    content = call(tool)["content"]
    assert (content["bestSpec"], content["stopReason"], content["history"][-1]["round"]) == (
        BASE,
        "stalled",
        1,
    )


def barest_duplex():
    sinks = []

    def write(frame):
        if frame["type"] == "TOOL_CALL":
            sinks[-1].write({"type": "TOOL_RESULT", "content": by_length(frame["content"])})

    return SimpleNamespace(source=SimpleNamespace(pipe=sinks.append), sink=SimpleNamespace(write=write))


async def async_function(payload):
    return by_length(payload)


def late_callback(payload, callback):
    threading.Thread(target=callback, args=[None, by_length(payload)]).start()


ECHO = """
import json, sys
for line in sys.stdin:
    frame = json.loads(line)
    content = {"score": len(frame["content"]["spec"])}
    print(json.dumps({"type": "TOOL_RESULT", "id": frame["id"], "content": content}), flush=True)
"""
EVALUATORS = {
    "function": lambda: by_length,
    "async": lambda: async_function,
    "callback": lambda: lambda payload, callback: callback(None, by_length(payload)),
    "late callback": lambda: late_callback,
    "barest duplex": barest_duplex,
    "harness": lambda: create_bt_harness_tool("tree judge(spec: str) -> score\n  set score = len(spec)\n"),
    "subprocess": lambda: ProcessTool([sys.executable, "-c", ECHO]),
}


@pytest.mark.parametrize("kind", EVALUATORS)
def test_every_kind_of_evaluator_gives_the_same_search(kind):
    evaluator = EVALUATORS[kind]()
    found, wanted = (
        call(create_meta_bt_harness_tool(base_spec=BASE, evaluator=e)) for e in (evaluator, by_length)
    )
    if hasattr(evaluator, "close"):
        evaluator.close()
    assert found["content"]["history"] == wanted["content"]["history"]
    assert found["content"]["improvements"] == 3


def test_objective_scores_are_compared_and_the_score_is_reported():
    def evaluator(payload):
        length = len(payload["spec"])
        return {"score": 1000 + length, "objectiveScores": [length, -length]}

    tool = create_meta_bt_harness_tool(
        base_spec=BASE, evaluator=evaluator, objective_labels=["long", "short"]
    )
    content = call(tool)["content"]
    assert (content["improvements"], content["bestScore"]) == (0, 1000 + len(BASE))
    assert (content["objectiveLabels"], content["objectiveScores"]) == (
        ["long", "short"],
        [len(BASE), -len(BASE)],
    )
    assert len(content["front"]) > 3


def test_a_callbacks_error_fails_that_candidate_alone():
    def evaluator(payload, callback):
        callback(None, {"score": -1}) if payload["spec"] == BASE else callback("it broke", None)

    content = call(create_meta_bt_harness_tool(base_spec=BASE, evaluator=evaluator))["content"]
    assert content["bestScore"] == -1
    assert all("it broke" in entry["error"] for entry in content["history"][1:])


def test_a_tick_is_a_round_and_cancel_answers_with_the_best_so_far():
    tool = create_meta_bt_harness_tool(base_spec=BASE, evaluator=by_length, ticks="manual", events=True)
    tool.sink.write({"type": "TOOL_CALL", "content": {}})
    frames = iter(tool.source)
    for round in (1, 2):
        tool.sink.write({"type": "TICK"})
        assert [frame["content"]["round"] for frame in itertools.islice(frames, 10 - round)][-1] == round
    tool.sink.write({"type": "CANCEL"})
    result = next(frames)
    tool.close()
    assert (result["status"], len(result["content"]["history"])) == ("cancelled", 17)
    assert result["content"]["bestScore"] > len(BASE)


@pytest.mark.parametrize("frame", ["CANCEL", "ABORT"])
def test_a_hung_evaluator_holds_up_neither_cancel_nor_abort(frame):
    hanging = threading.Event()

    def evaluator(payload, callback):
        callback(None, {"score": 3}) if payload["spec"] == BASE else hanging.set()

    tool = create_meta_bt_harness_tool(base_spec=BASE, evaluator=evaluator)
    tool.sink.write({"type": "TOOL_CALL", "content": {}})
    hanging.wait()
    tool.sink.write({"type": frame})
    tool.close()
    (result,) = tool.source
    assert (result["status"], result["content"]["bestScore"]) == ("cancelled", 3)


def test_one_search_goes_on_from_anothers_best_spec():
    first, second = (create_meta_bt_harness_tool(evaluator=by_length, max_improvements=1) for _ in "12")
    first.source.pipe(second.sink)
    first.sink.write({"type": "TOOL_CALL", "id": 7, "content": {"baseSpec": BASE}})
    first.close()
    (result,) = second.source
    assert result["id"] == 7
    assert result["content"]["bestScore"] > result["content"]["baseScore"] > len(BASE)


@pytest.mark.parametrize(
    ("content", "code", "message"),
    [
        ({"task": "sort"}, "configuration", "no spec to start from"),
        ({"baseSpec": "tree t\n  action nope\n"}, "invalid_spec", "unknown action 'nope'"),
        ({"basespec": BASE}, "invalid_input", "did you mean 'baseSpec'"),
        ({"baseSpec": BASE, "proposals": "8"}, "invalid_input", "whole number"),
        ({"baseSpec": BASE, "proposals": 0}, "configuration", "above zero"),
    ],
)
def test_a_bad_call_gets_a_clear_error(content, code, message):
    result = call(create_meta_bt_harness_tool(library=Library()), **content)
    assert (result["status"], result["error"]["code"]) == ("error", code)
    assert message in result["error"]["message"]


def test_an_adapter_writes_the_first_spec_and_proposes_and_the_key_is_never_shown(capsys):
    configs, replies = [], itertools.count(1)

    def create_adapter(config):
        configs.append(config)
        return lambda request: f"```bt\ntree t -> n\n  set n = {'1' * next(replies)}\n```"

    tool = create_meta_bt_harness_tool(
        api_key="sk-secret",
        create_adapter=create_adapter,
        adapter_config={"region": "eu"},
        evaluator=by_length,
        proposals=3,
        debug=True,
    )
    result = call(tool, task="Count high")
    assert {entry["proposer"] for entry in result["content"]["history"]} == {"base", "model"}
    assert (result["content"]["improvements"], configs[0]["region"]) == (3, "eu")
    printed = capsys.readouterr().err
    assert "round 3, model" in printed
    assert "sk-secret" not in printed + json.dumps(result)


def test_a_score_in_the_place_of_the_callbacks_error_is_explained():
    tool = create_meta_bt_harness_tool(
        base_spec=BASE, evaluator=lambda payload, callback: callback({"score": 1})
    )
    assert "(error, content)" in str(call(tool)["error"])
