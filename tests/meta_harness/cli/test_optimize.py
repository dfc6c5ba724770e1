import json
import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from bt_harness import ModelError, parse_bt_spec
from meta_harness import optimize

JUDGE = "tree judge(spec: str) -> score\n  set score = 0 - len(spec)\n"
SHORTER = "def evaluate(payload):\n    return {'score': -len(payload['spec'])}\n"
IMPATIENT = """
def evaluate(harness, case, calls=[]):
    calls.append(1)
    if len(calls) == 6:
        raise KeyboardInterrupt
    return 1
"""


def test_the_demo_improves_its_example_with_no_model(bth):
    done = bth("demo", "--no-model")
    before, after = map(float, re.search(r"score: (\S+) → (\S+)", done.out).groups())
    assert (done.code, before < 0.5, after > 0.85) == (0, True, True)
    assert float(re.search(r"test: (\S+)", done.out)[1]) > 0.85


def test_the_demo_saves_its_examples_and_overwrites_nothing(bth):
    assert [bth("demo", "--save", "try").code for _ in range(2)] == [0, 0]
    assert bth("score", "try/triage.bt").out.splitlines()[0].endswith("(600 cases)")
    bth.write("try/triage.bt", "mine")
    assert bth("demo", "--save", "try").code == 2


def test_the_test_figure_is_what_score_gives(bth):
    bth.write("tickets.csv", Path("tickets.csv").read_text() + "the invoice,billing\n")
    bth.write("test.csv", "text,label\nan invoice,billing\nmy bill,billing\nhey,other\n")
    done = bth(
        "optimize",
        "router.bt",
        "--cases",
        "tickets.csv",
        "--test",
        "test.csv",
        "--evaluations",
        2000,
        "--out",
        "new/best.bt",
    )
    assert done.code == 0
    assert "training on all 5 cases" in done.err
    assert "score: 0.6 → 1" in done.out
    assert "\n+" in done.out
    figure = re.search(r"test: (\S+)", done.out)[1]
    assert bth("score", "new/best.bt", "--cases", "test.csv").out.startswith(
        f"new/best.bt: {figure} (3 cases)"
    )


def test_stdout_holds_the_spec_or_json_and_nothing_else(bth):
    bth.write("noisy.py", "def score(harness, case):\n    print('noise')\n    return -harness.spec.size\n")
    words = ["optimize", "router.bt", "--evaluate", "noisy.py:score", "--evaluations", 50]
    text = bth(*words).out
    assert parse_bt_spec(text).size < 5
    assert json.loads(bth(*words, "--json").out)["bestSpec"] == text


def test_limits_and_costs_reach_the_search(bth):
    words = ["optimize", "router.bt", "--cases", "tickets.csv", "--evaluations", 300, "--json"]
    result = json.loads(bth(*words, "--limit", "size=..5").out)
    assert result["objectiveLabels"] == ["score", "size"]
    assert result["objectiveScores"][1] <= 5
    assert result["evaluations"] <= 300
    assert json.loads(bth(*words, "--target", 0.7).out)["stopReason"] == "target"


def test_a_table_is_enough_to_start_from(bth):
    rows = [
        f"{n:03},{n if n % 7 else 'NA'},{'Low' if n < 20 else 'HIGH' if n % 3 else 'high '}"
        for n in range(40)
    ]
    bth.write("2 sizes.csv", "\n".join(["Order ID,Weight (kg),class", *rows]))
    done = bth("optimize", "--cases", "2 sizes.csv", "--target", 0.9, "--out", "best.bt")
    assert "tree _2_sizes(order_id: str, weight_kg: int = null) -> class_\n" in done.err
    assert 'symbol class_: "Low" | "HIGH"' in done.err
    assert bth("score", "best.bt", "--cases", "2 sizes.csv", "--min", 0.9).code == 0
    done = bth("optimize", "--cases", "2 sizes.csv", "--answer", "order id", "--evaluations", 40)
    assert "(class_: str, weight_kg: int = null) -> order_id" in done.err
    assert "did you mean 'order_id'" in bth("optimize", "--cases", "2 sizes.csv", "--answer", "orde_id").err


def test_a_table_loses_no_column_to_a_band_or_a_stray_word(bth):
    rows = [f"{n},{n % 3},x,{n > 9}" for n in range(20)]
    bth.write("t.csv", "\n".join(["Given,,,Wanted", "a,b,c,big", *rows]))
    assert "tree t(a: int, b: int, c: str) -> big" in bth("optimize", "--cases", "t.csv", "--target", 0).err
    bth.write("t.csv", "\n".join(["a,b,c,big", *rows, "#DIV/0!,1,x,no"]))
    assert "t.csv:22: 'a' must be a whole number" in bth("optimize", "--cases", "t.csv").err


def test_labels_in_two_spellings_are_named_with_their_fix(bth):
    bth.write("open.bt", 'tree t(text: str) -> label\n  set label = "other"\n')
    bth.write("mixed.csv", "text,label\na,billing\nb,billing\nc,Billing\nd,other\n")
    done = bth("optimize", "open.bt", "--cases", "mixed.csv")
    assert done.code == 2
    assert '`symbol label: "billing" | "other"`' in done.err


def test_a_redirected_spec_can_be_read_in_any_locale(bth):
    bth.write("de.csv", "text,team\na,Störung\nb,Störung\n")
    done = bth.shell("PYTHONIOENCODING=cp1252 bth optimize --cases de.csv --target 1 > best.bt")
    assert (done.code, bth("score", "best.bt", "--cases", "de.csv", "--min", 1).code) == (0, 0)


def test_a_table_in_place_of_the_spec_gets_advice(bth):
    assert "write --cases tickets.csv" in bth("optimize", "tickets.csv").err


def test_a_search_that_an_outage_stopped_ends_with_the_cause(bth, monkeypatch):
    def stopped(*arguments, **options):
        return replace(optimize(*arguments, **options), error=ModelError("the server is down"))

    monkeypatch.setattr("meta_harness.optimize", stopped)
    done = bth("optimize", "router.bt", "--cases", "tickets.csv", "--target", 0)
    assert (done.code, done.err.splitlines()[-1]) == (1, "stopped early: the server is down")


def test_sigterm_keeps_the_best_so_far(bth):
    bth.write(
        "stop.py", IMPATIENT.replace("raise KeyboardInterrupt", "__import__('signal').raise_signal(15)")
    )
    assert bth.shell("bth optimize router.bt --evaluate stop.py --out best.bt").code == 130
    assert bth("check", "best.bt").code == 0


def test_ctrl_c_keeps_the_best_so_far(bth):
    bth.write("stop.py", IMPATIENT)
    assert bth("optimize", "router.bt", "--evaluate", "stop.py", "--out", "best.bt").code == 130
    assert bth("check", "best.bt").code == 0


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--out", "tickets.csv"], "would overwrite tickets.csv"),
        (["--out", "."], "cannot write"),
        (["--out", "router.bt/best.bt"], "cannot write"),
        (["--seconds", "-1"], "above zero"),
        (["--limit", "usd"], "NAME=X"),
        (["--minimize", "tokenz"], "no objective named"),
        (["--test", "gone.csv"], "gone.csv"),
    ],
)
def test_mistakes_are_caught_before_the_search(bth, words, message):
    done = bth("optimize", "router.bt", "--cases", "tickets.csv", *words)
    assert (done.code, done.out) == (2, "")
    assert message in done.err


def test_a_terminal_gets_a_bar(bth, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    done = bth("optimize", "router.bt", "--cases", "tickets.csv", "--evaluations", 200)
    assert "━" in done.err
    assert "best " in done.err
    assert done.out.startswith("tree route")


@pytest.mark.parametrize(
    "evaluator",
    ["judge.bt", "shorter.py", f"{sys.executable} -m meta_harness.cli tool judge.bt"],
    ids=["spec", "function", "command"],
)
def test_the_meta_tool_takes_each_kind_of_evaluator(bth, evaluator):
    bth.write("judge.bt", JUDGE)
    bth.write("shorter.py", SHORTER)
    done = bth.shell(f"bth tool --meta router.bt --evaluator '{evaluator}'", '{"type": "TOOL_CALL"}')
    result = json.loads(done.out)
    assert (done.code, result["status"]) == (0, "success")
    assert (
        result["content"]["bestScore"]
        == -len(result["content"]["bestSpec"])
        > -len(Path("router.bt").read_text())
    )
