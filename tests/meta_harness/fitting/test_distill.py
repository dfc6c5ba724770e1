import csv
import json
import random
import re
import shutil
from pathlib import Path

import pytest

from bt_harness import ConfigurationError, Harness, InputError, Library, SearchError
from bt_harness.files import cache_directory
from bt_harness.fitted import files_of
from bt_harness.fitted.classifier import load_classifier
from bt_harness.fitted.ngrams import ngrams_of
from bt_harness.testing import ScriptedModel
from meta_harness import Budget, distill
from meta_harness.cli import main
from meta_harness.distillation.drift import check_agreement
from tests.tickets import OTHER_SUBJECTS, TEAMS, oracle, tickets

HEADER = 'tree triage(text: str) -> team\n  symbol team: "billing" | "shipping" | "account" | "human"\n'
ASKING = HEADER + '  action llm("{text}") -> team\n'
LOGS = tickets(900, vague=0.2)
TEXTS = [case["text"] for case in LOGS]


def routing(spec, cases):
    """The share of the cases that no model sees, and the share of those that is right."""
    model = oracle(cases)
    harness, right = Harness(spec, model=model), []
    for case in cases:
        asked = len(model.requests)
        team = harness.run({"text": case["text"]}).outputs["team"]
        if len(model.requests) == asked:
            right.append(team == case["team"])
    return len(right) / len(cases), sum(right) / max(1, len(right))


def test_unlabelled_logs_give_a_stage_that_keeps_its_promise():
    result = distill(ASKING, TEXTS, 0.95, model=oracle(LOGS))
    assert (result.stop_reason, result.improvements) == ("certified", 1)
    assert "at least 95%" in result.summary()
    assert result.tokens > 0
    handled, agreed = routing(result.best_spec, tickets(500, seed=1, vague=0.2))
    assert handled == pytest.approx(1 - result.objective_scores["passed_on"], abs=0.08)
    assert handled > 0.7
    assert agreed >= 0.95
    assert routing(result.best_spec, [{"text": text, "team": "human"} for text in OTHER_SUBJECTS])[0] == 0


def test_it_stops_asking_once_the_hardest_inputs_teach_nothing():
    logs = tickets(2000)
    result = distill(ASKING, [case["text"] for case in logs], 0.9, model=(model := oracle(logs)))
    assert result.improvements
    assert result.evaluations == len(model.requests) < 1200


@pytest.mark.parametrize(
    "budget", [Budget(evaluations=400), Budget(tokens=20_000)], ids=["answers", "tokens"]
)
def test_a_budget_is_a_ceiling(budget):
    result = distill(ASKING, TEXTS, 0.9, model=(model := oracle(LOGS, max_tokens=20)), budget=budget)
    assert result.improvements
    assert len(model.requests) <= (budget.evaluations or 700)
    assert result.tokens <= (budget.tokens or 99_999)


def test_with_too_little_evidence_the_agent_is_left_alone_and_nothing_is_paid():
    for inputs, budget, why in [(TEXTS[:50] * 9, None, "there are 50"), (TEXTS, Budget(60), "cover 60")]:
        result = distill(ASKING, inputs, model=(model := ScriptedModel()), budget=budget)
        assert (result.best_spec, result.improvements, model.requests) == (ASKING, 0, [])
        assert why in result.summary()


def test_a_budget_that_ends_first_gives_no_verdict():
    result = distill(ASKING, LOGS, budget=Budget(seconds=0.001))
    assert (result.best_spec, result.stop_reason) == (ASKING, "seconds")
    assert result.summary().endswith("The agent is left as it is.")


def test_it_learns_the_words_of_inputs_that_it_did_not_ask_about():
    logs = tickets(900)
    for number, case in enumerate(logs):
        case["text"] += f" #{list(TEAMS).index(case['team'])}{number % 100:02}"
    result = distill(ASKING, [case["text"] for case in logs], 0.9, model=oracle(logs), budget=Budget(300))
    (file,) = files_of(result.best_spec).values()
    codes = [case["text"].partition("#")[2] for case in logs]
    hashes = load_classifier(file).scorers.vocabulary.hashes
    known = {code for code in codes if set(ngrams_of(code).hashes) <= set(hashes)}
    assert len(known) > 250  # Of 300. Under 200 inputs were asked about and fitted on.


def test_an_agent_that_answers_at_random_is_left_alone():
    rng = random.Random(0)
    logs = [{"text": text, "team": rng.choice(list(TEAMS))} for text in TEXTS[:300]] * 4
    result = distill(ASKING, logs)
    assert (result.best_spec, result.stop_reason) == (ASKING, "evidence")


def test_rules_keep_their_inputs_and_no_effect_is_run_or_skipped():
    library, done = Library(), []
    library.action(lambda text: done.append("page"), name="page")
    library.action(lambda team: done.append("send"), name="send")
    spec = f"""{HEADER}  sequence
    selector
      sequence
        condition mentions(text, "urgent")
        action page(text)
        set team = "human"
      call ask(text) -> team
    action send(team)

tree ask(query: str) -> answer
  symbol answer: "billing" | "shipping" | "account"
  symbol thought: str
  sequence
    action llm("{{query}}") -> thought
    action llm("{{query}}", system="{{thought}}") -> answer
"""
    result = distill(spec, TEXTS, 0.9, model=(model := oracle(LOGS)), library=library)
    assert done == []
    assert not any("urgent" in request.prompt for request in model.requests)
    harness = Harness(result.best_spec, library, ScriptedModel())
    assert harness.run({"text": "urgent, my fee or bill is wrong today"}).outputs["team"] == "human"
    assert harness.run({"text": "hello, my fee or bill is wrong today"}).outputs["team"] == "billing"
    assert done == ["page", "send", "send"]


def test_an_action_that_acts_on_the_answer_is_not_taken_for_the_agent():
    library, done = Library(), []
    teams = {case["text"]: case["team"] for case in LOGS}
    library.action(lambda text: teams[text], name="sort")
    library.action(lambda text, team: done.append(team), name="file")
    library.action(lambda text: done.append("refund"), name="refund")
    spec = """tree desk(text: str) -> receipt
  symbol team: str
  selector
    sequence
      condition mentions(text, "urgent")
      action refund(text) -> receipt
    sequence
      action sort(text) -> team
      action file(text, team) -> receipt
"""
    result = distill(spec, TEXTS, 0.9, library=library)
    assert done == []
    assert re.search(r"classify\(text.*-> team", result.best_spec)


def test_drift_is_noticed_and_distilling_again_replaces_the_stage():
    harness = Harness(distill(ASKING, LOGS, 0.9).best_spec)
    newer = tickets(600, seed=2, vague=0.2)
    assert [each.has_drifted for each in check_agreement(harness, newer)] == [False]
    moved = [
        case | {"team": "account"} if "subscription" in case["text"] or "fee" in case["text"] else case
        for case in newer
    ]
    (agreement,) = check_agreement(harness, moved)
    assert "has drifted" in str(agreement)
    again = distill(harness, [case["text"] for case in moved], 0.9, model=oracle(moved)).best_spec
    assert again.count("classify") == 1
    assert [each.has_drifted for each in check_agreement(Harness(again), moved)] == [False]
    assert check_agreement(Harness(ASKING), newer) == []


@pytest.mark.parametrize(
    ("inputs", "options", "error", "cause"),
    [
        (TEXTS, {}, ConfigurationError, "pass model="),
        (TEXTS, {"agreement": 95}, ConfigurationError, "such as 0.95"),
        ("logs.csv", {}, ConfigurationError, "read_cases"),
        ([], {}, InputError, "no inputs"),
        ([{"txt": "a"}], {}, InputError, "input 1 has no 'text'"),
        (TEXTS, {"model": ScriptedModel(when={"": "no idea"})}, SearchError, "failed on every input"),
    ],
)
def test_what_is_wrong_is_named(inputs, options, error, cause):
    with pytest.raises(error, match=cause):
        distill(ASKING, inputs, **options)


def test_the_command_writes_a_spec_that_runs_anywhere(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("triage.bt").write_text(ASKING)
    for name, logs in [("logs.csv", LOGS), ("few.csv", LOGS[:30])]:
        with open(name, "w", newline="") as file:
            csv.writer(file).writerows([("text", "team"), *(case.values() for case in logs)])
    assert main(["distill", "triage.bt", "--inputs", "few.csv", "--out", "new/triage.bt"]) == 1
    assert "left as it is" in capsys.readouterr().out
    assert not Path("new").exists()
    Path("logs.txt").write_text("\n\n".join(TEXTS))
    assert main(["distill", "triage.bt", "--inputs", "logs.txt", "--out", "new/triage.bt"]) == 2
    assert "900 of the inputs have no 'team'" in capsys.readouterr().err
    assert main(["distill", "triage.bt", "--inputs", "logs.csv", "--out", "logs.csv"]) == 2

    assert main(["distill", "triage.bt", "--inputs", "logs.csv", "--out", "new/triage.bt", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["bestSpec"] == Path("new/triage.bt").read_text()
    shutil.rmtree(cache_directory() / "fitted")
    assert routing(Path("new/triage.bt"), tickets(50, seed=1))[0] > 0.7
