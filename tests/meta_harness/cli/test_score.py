import json
from pathlib import Path
from xml.etree import ElementTree

import pytest

COSTS = """
def evaluate(harness, case):
    right = harness.run({"text": case["text"]}).outputs["label"] == case["label"]
    return {"right": right, "size": harness.spec.size}
"""


def test_the_score_is_the_share_answered_right(bth):
    listed = '  - wrong: case 2 (text="my invoice"): label was "other", wanted "billing"\n'
    assert bth("score", "router.bt", "--cases", "tickets.csv") == (
        0,
        f"router.bt: 0.75 (4 cases)\n{listed}",
        "",
    )
    assert bth("score", "router.bt", "--cases", "tickets.csv", "--min", 0.75).code == 0
    done = bth("score", "router.bt", "--cases", "tickets.csv", "--min", 0.8)
    assert done.code == 1
    assert "router.bt:1:1: the score 0.75 is under the bar of 0.8" in done.out
    assert 'wrong: case 2 (text="my invoice"): label was "other", wanted "billing"' in done.out
    assert bth("score", "router.bt", "--min", "nan").code == 2


def test_json_has_a_line_for_each_spec(bth):
    bth.write("bad.bt", "tree t\n  action nope\n")
    bth.edit("paired.bt", "", "")
    Path("tickets.csv").rename("paired.cases.csv")
    done = bth("score", ".", "--json")
    bad, paired, router = map(json.loads, done.out.splitlines())
    assert done.code == 1
    keys = ["spec", "valid", "executed", "score", "objectiveScores"]
    assert [bad[key] for key in keys] == ["bad.bt", False, False, 0, []]
    assert [paired[key] for key in keys] == ["paired.bt", True, True, 0.75, [0.75]]
    assert (router["executed"], router["objectiveLabels"][0]) == (False, "structure")


def test_against_fails_a_worse_spec_and_lists_what_broke(bth):
    bth.edit("worse.bt", "refund", "zebra")
    bth.edit("traded.bt", "refund", "invoice")
    against = ["--cases", "tickets.csv", "--against", "router.bt"]
    worse, traded = bth("score", "worse.bt", *against), bth("score", "traded.bt", *against, "--json")
    assert (worse.code, traded.code) == (1, 0)
    assert "worse than router.bt: score went from 0.75 to 0.5" in worse.out
    assert 'broke: case 1 (text="a refund please")' in worse.out
    assert "case 2" not in worse.out
    assert [miss["case"] for miss in json.loads(traded.out)["against"]["broke"]] == [1]


def test_against_knows_which_objectives_are_costs(bth):
    bth.write("costs.py", COSTS)
    bth.edit("long.bt", "      set label", "      check true\n      set label")
    words = ["score", "long.bt", "--cases", "tickets.csv", "--evaluate", "costs.py", "--against", "router.bt"]
    assert "size went from 5 to 6" in bth(*words, "--minimize", "size").out
    assert bth(*words, "--minimize", "sise").code == 2


def test_against_takes_a_folder_or_a_git_revision(bth):
    bth.edit("specs/a.bt", "", "")
    bth.edit("old/a.bt", "", "")
    assert (
        bth.shell("git init -q && git add specs && git -c user.name=t -c user.email=t@t commit -qm t").code
        == 0
    )
    bth.edit("specs/a.bt", "refund", "zebra")
    bth.edit("specs/new.bt", "", "")
    for old in ["old", "HEAD"]:
        done = bth("score", "specs", "--cases", "tickets.csv", "--against", old, "--json")
        changed, new = map(json.loads, done.out.splitlines())
        assert (done.code, changed["against"]["score"]) == (1, 0.75)
        assert (new["passed"], new["notes"]) == (True, [f"not compared, as it is not in {old}"])
    assert bth("score", "specs", "--against", "nowhere").code == 2


def test_an_error_counts_as_wrong_and_errors_alone_fail(bth):
    bth.write("div.bt", "tree t(n: int) -> m\n  set m = 6 / n\n")
    bth.write("div.cases.csv", "n,m\n2,3\n0,1\n")
    done = bth("score", "div.bt")
    assert (done.code, done.out.split()[1]) == (0, "0.5")
    assert "1 of 2 cases ended in an error" in done.out
    bth.write("div.cases.csv", "n,m\n0,1\n")
    done = bth("score", "div.bt")
    assert (done.code, "division by zero" in done.out) == (1, True)


def test_reports_keep_awkward_text_as_text(bth, monkeypatch):
    awkward = "100% <b>`x`|\x01\ud800\n::warning::hi ##[group]"
    bth.write("cases.jsonl", json.dumps({"text": awkward, "label": "billing"}))
    bth.edit("a,b|c.bt", "", "")
    bth.write("page.md", "earlier\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", "page.md")
    reports = ["--junit", "out/junit.xml", "--summary", "summary.md", "--github"]
    done = bth("score", "a,b|c.bt", "--cases", "cases.jsonl", "--min", 1, *reports)
    *plain, annotation = done.out.splitlines()
    assert annotation.startswith("::error file=a%2Cb|c.bt,line=1,col=1,title=bth::the score 0 is under")
    assert "%0Awrong: case 1" in annotation
    assert "100%25" in annotation
    assert not any(line.strip().startswith("::") or "##[" in line for line in plain)
    suite = ElementTree.parse("out/junit.xml").find("testsuite")
    assert (suite.get("tests"), suite.get("failures")) == ("1", "1")
    assert "<b>" in suite.find("testcase/failure").text
    summary = Path("summary.md").read_text()
    assert "| ` a,b\\|c.bt ` | **fail** | 0 |  | 1 case |" in summary
    assert "- `` wrong: case 1" in summary
    assert Path("page.md").read_text() == "earlier\n" + summary


@pytest.mark.parametrize("warm", [False, True], ids=["first run", "replies already cached"])
def test_a_recording_scores_a_model_with_no_server(bth, warm):
    from tests.model_server import ModelServer

    bth.write("ask.bt", 'tree t(text: str) -> label\n  symbol label: str\n  action llm("{text}") -> label\n')
    words = ["score", "ask.bt", "--cases", "tickets.csv", "--model", "tiny"]
    with ModelServer(lambda request: "other") as server:
        if warm:
            bth(*words, "--base-url", server.url)
        recorded = bth(*words, "--base-url", server.url, "--record", "calls.sqlite")
    assert (recorded.code, recorded.out.splitlines()[0]) == (0, "ask.bt: 0.5 (4 cases)")
    assert bth(*words, "--replay", "calls.sqlite") == recorded
    bth.edit("ask.bt", "{text}", "Say: {text}", "ask.bt")
    assert bth(*words, "--replay", "calls.sqlite").code == 1
