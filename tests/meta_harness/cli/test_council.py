import json
import signal

import pytest

from meta_harness.cli import main
from tests.model_server import HANG, Says, http_error
from tests.polaris_cast import Cast, gate, opinion, speaker

PERSONAS = {
    "Libertarian": 0.9,
    "Privacy Advocate": 0.85,
    "Utilitarian": 0.8,
    "Technologist": 0.9,
    "Regulator": 0.8,
}


@pytest.fixture
def cast(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with Cast() as server:
        yield server


@pytest.fixture
def council(cast, capsys):
    def run(*words):
        code = main(["council", *words, "--model", "scripted", "--base-url", cast.url])
        return code, *capsys.readouterr()

    return run


def test_it_prints_the_recommendation_with_dissent_error_and_cost(cast, council):
    cast.parts["Orchestrator"] = [gate(3, "No dates"), gate(8)]
    cast.parts["Libertarian votes"] = opinion(2, reasoning="Too much state.")
    code, out, err = council("Ban it?")
    assert code == 0
    assert out.startswith("draft 2\n\nDelivered in round 2.\nError delta: 0.20 (nuance 0.8,")
    for line in ["  - No dates", "  - Libertarian (0.2): Too much state.", f"Cost: {cast.tokens:,} tokens"]:
        assert line in out
    assert "  - Round 1: the gate refused the draft, at an error delta of 0.70." in out
    assert "  - Regulator (0.7): Regulator has reasons" in out
    assert "Sentinel" not in out
    stages = [line.split()[2] for line in err.splitlines()]
    assert stages == [*["diverge", "inquire", "synthesize", "orchestrate"] * 2, "poll"]


def test_each_persona_reaches_the_model_with_its_own_stance_and_temperature(cast, council):
    council("Ban it?")
    assert {speaker(call): call.body["temperature"] for call in cast.calls[:5]} == PERSONAS
    assert len({call.messages[0]["content"].partition(". ")[2] for call in cast.calls[:5]}) == 5


def test_personas_are_shared_out_among_models(cast, council):
    council("Ban it?", "--model", "other")
    assert sorted(call.body["model"] for call in cast.calls[:5]) == ["other"] * 3 + ["scripted"] * 2


@pytest.mark.parametrize("thinking", [2_100, 6_000])
def test_it_works_on_a_model_that_thinks_first(cast, council, thinking):
    [play] = cast.script

    def thinks(call):
        reply = play(call)
        return Says(reply if isinstance(reply, str) else json.dumps(reply), thinking=thinking)

    cast.script = [thinks]
    code, out, _ = council("Ban it?", "--reasoning", "high")
    assert (code, "Caveats" in out, "Dissent: none" in out) == (0, False, True)
    assert [call.body["reasoning_effort"] for call in cast.calls] == ["high"] * 13


def test_a_forced_delivery_exits_0_and_says_why(cast, council):
    cast.parts["Orchestrator"] = gate(3)
    cast.parts |= {f"{name} votes": "no JSON" for name in PERSONAS}
    code, out, _ = council("Ban it?", "--rounds", "1")
    assert code == 0
    assert "Forced delivery (max_iterations)" in out
    assert "Dissent: unknown" in out


def test_a_session_remembers_earlier_questions(cast, council):
    council("Ban cameras?", "--session", "talk.json")
    council("And drones?", "--session", "talk.json")
    council("And kites?")
    _, second, third = (call.prompt for call in cast.calls_of("Synthesizer"))
    assert "Earlier question: Ban cameras?\nAnswer given: draft 1" in second
    assert "Earlier" not in third


def test_save_replay_and_compare(cast, council):
    first = council("Ban it?", "--save", "run.json")
    calls = len(cast.calls)
    assert council("--replay", "run.json") == first
    assert json.loads(council("--replay", "run.json", "--json")[1])["delivery"]["finalOutput"] == "draft 1"
    assert len(cast.calls) == calls
    assert "+round 1 synthesize.draft: draft 2" in council("Ban it?", "--against", "run.json")[1]


@pytest.mark.parametrize("failure", [http_error(401), Says("", finish="length")])
def test_a_debate_with_nothing_to_show_exits_1_and_is_still_saved(cast, council, failure):
    cast.parts = dict.fromkeys(PERSONAS, failure)
    code, out, _ = council("Ban it?", "--save", "run.json")
    assert (code, out) == (1, "")
    assert "Nothing was delivered." in council("--replay", "run.json")[1]


def test_after_an_error_it_prints_what_was_paid_for(cast, council):
    cast.parts["Orchestrator"] = http_error(401, "wrong key")
    code, out, err = council("Ban it?")
    assert (code, "wrong key" in err) == (1, True)
    assert out.startswith("draft 1\n\nNothing was delivered.")


def test_a_layer_that_fails_in_round_one_leaves_the_arguments(cast, council):
    cast.parts["Inquisitor"] = http_error(400, "it broke")
    code, out, _ = council("Ban it?")
    assert (code, out.startswith("Libertarian: raw")) == (0, True)
    for part in ["Forced delivery (layer_failed)", "it broke", "No draft was written", "Dissent: unknown"]:
        assert part in out


def test_dissent_is_none_only_if_all_five_back_the_draft(cast, council):
    assert "Dissent: none" in council("Ban it?")[1]
    cast.parts["Regulator votes"] = "no JSON"
    out = council("Ban it?")[1]
    assert ("Dissent: none" in out, "No vote from Regulator" in out) == (False, True)
    cast.parts["Regulator votes"] = opinion(9, reasoning="A ban\nis essential.", stance="partly")
    assert "Dissent:\n  - Regulator (0.9, in part): A ban is essential." in council("Ban it?")[1]
    printed = json.loads(council("Ban it?", "--json")[1])
    assert printed["caveats"] == ["Not unanimous: 4 of 5 agents back the answer."]
    assert printed["votes"][-1]["side"] == "in part"


def test_the_sentinel_speaks_when_it_finds_something(cast, council):
    cast.parts = dict.fromkeys(PERSONAS, "Cameras make every street safer.")
    assert "Sentinel, after inquire: groupthink, at a diversity of 0.00" in council("Ban it?")[1]


def test_personas_can_be_chosen(cast, council):
    out = council("Ban it?", "--persona", "Miser (0.3): Count every coin.", "--persona", "analyst")[1]
    assert {speaker(call): call.body["temperature"] for call in cast.calls[:2]} == {
        "Miser": 0.3,
        "analyst": 0.8,
    }
    assert "  - Miser (0.7)" in out
    assert not cast.calls_of("Regulator")


def test_a_library_and_its_plugins_take_part(cast, council, tmp_path):
    (tmp_path / "terse_council.py").write_text("""
from bt_harness import Library
from bt_harness.plugins import Plugin
from bt_harness.polaris import Strategies, Strategy

def strategies() -> Strategies:
    return Strategies(synthesize=Strategy(prompt=lambda brief: "Be terse."))

class Terse(Plugin):
    name = "terse"

    def build(self, library):
        library.resource(strategies)

library = Library(plugins=[Terse()])
""")
    assert council("Ban it?", "--library", "terse_council.py", "--plugin", "polaris")[0] == 0
    assert cast.calls_of("Synthesizer")[0].prompt == "Be terse."


def test_ctrl_c_ends_quietly_and_saves_what_was_said(cast, council, request):
    def interrupt(call):
        signal.raise_signal(signal.SIGINT)
        return HANG

    # A job in the background starts with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    cast.parts["Orchestrator"] = interrupt
    code, out, err = council("Ban it?", "--save", "run.json")
    assert (code, out, "Traceback" in err) == (130, "", False)
    assert council("--replay", "run.json")[1].startswith("draft 1\n\nNothing was delivered.")


def test_the_meter_is_live_on_a_terminal_and_replies_cannot_steer_it(cast, council, monkeypatch):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    cast.parts["Synthesizer"] = "\x1b[2J[bold]Yes"
    _, out, err = council("Ban it?")
    assert out.startswith("[2J[bold]Yes")
    assert "0/5" in err


@pytest.mark.parametrize(
    "words",
    [
        [],
        [" "],
        ["Q", "--replay", "x"],
        ["--replay", "absent.json"],
        ["Q", "--timeout", "0"],
        ["Q", "--persona", "Analist"],
        ["Q", "--plugin", "absent"],
        ["Q", *["--persona", "Analyst"] * 33],
        ["Q", "--save", "a.json", "--session", "a.json"],
    ],
    ids=lambda words: " ".join(words[:3]),
)
def test_bad_usage_exits_2(cast, council, words):
    code, _, err = council(*words)
    assert (code, cast.calls) == (2, [])
    assert len(err.splitlines()) == 1
