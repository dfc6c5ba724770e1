import json
from pathlib import Path

import pytest

from bt_harness import InputError, create_bt_harness_tool, polaris
from bt_harness.polaris import Debate, compare, load, replay, save
from bt_harness.sessions import MemoryStore, Sessions
from tests.polaris_cast import fragment, gate


def test_a_saved_debate_replays_with_the_same_events_and_no_model(cast, tmp_path):
    cast.parts["Orchestrator"] = [gate(2, "naïve"), gate(9)]
    cast.parts["Inquisitor"] = {"fragments": [fragment("Regulator"), fragment("Libertarian", 1, "pigs fly")]}
    live, again = [], []
    debate = polaris.concluded(
        cast.harness("council").prepare({"question": "Q"}, on_event=live.append).finish()
    )
    save(debate, tmp_path / "run.json")
    calls = len(cast.calls)
    assert replay(tmp_path / "run.json", again.append) == debate
    assert len(cast.calls) == calls
    assert [(e["stage"], e["tokens"], e["message"]["payload"]) for e in again] == [
        (e["stage"], e["tokens"], e["message"]["payload"]) for e in live if e["state"] == "finished"
    ]
    assert "pigs fly" in (tmp_path / "run.json").read_text(encoding="utf-8")


def test_runs_are_compared_by_round_and_layer(cast):
    cast.parts["Synthesizer"] = ["Yes.\nDo it.", "Yes.\nDo it.", "Yes.\nDo so."]
    first, same, other = cast.debate(), cast.debate(), cast.debate()
    assert compare(first, same) == ""
    changes = [line for line in compare(first, other).splitlines() if "synthesize" in line]
    assert changes == ["-round 1 synthesize.draft: Do it.", "+round 1 synthesize.draft: Do so."]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "Invalid JSON"),
        ("{}", "question"),
        ('{"format": 2, "question": "Q"}', "upgrade"),
        ("[]", "object"),
    ],
)
def test_a_file_that_is_no_debate_is_named(tmp_path, text, cause):
    (tmp_path / "run.json").write_text(text)
    with pytest.raises(InputError, match=rf"run\.json.*{cause}"):
        load(Debate, tmp_path / "run.json")


def test_a_council_session_of_version_2_goes_on_and_its_debate_replays(cast):
    store = MemoryStore()
    store.write("talk", Path(__file__).with_name("session_version2.json").read_bytes())
    session = Sessions(cast.harness("council"), store).get("talk")
    old = Debate.model_validate(session.turns[0].outputs["debate"])
    assert replay(old).model_dump() == old.model_dump()
    assert (old.answer, old.votes[0].reasoning) == ("draft 1", "Too dear.")
    assert old.caveats[0] == "Round 1: the Inquisitor rejected every claim."
    turn = session.turn({"question": "And now?"})
    assert (turn.number, turn.status) == (2, "success")


def test_a_debate_travels_in_frames(cast):
    spec = polaris.polaris_spec("council")
    tool = create_bt_harness_tool(spec, library=polaris.library, model=cast.model(), events=True)
    tool.sink.write({"type": "TOOL_CALL", "id": "1", "content": {"question": "Q"}})
    tool.close()
    *events, result = json.loads(json.dumps(list(tool.source)))
    debate = Debate.model_validate(result["content"]["debate"])
    assert debate.answer == result["content"]["answer"] == "draft 1"
    assert debate.ceiling.spent.tokens == cast.tokens
    states = [event["content"]["state"] for event in events if event["content"]["stage"] == "diverge"]
    assert states == ["started", *["agent"] * 5, "finished"]
