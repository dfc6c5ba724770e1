import json
import subprocess
import sys

import pytest

from meta_harness import Budget, Score, optimize
from meta_harness.store import StoreError, open_run
from tests.counting_up import Offering, count_up


def rule(word):
    return (
        "tree t(text: str) -> yes\n  symbol yes: bool\n  selector\n    sequence\n"
        f'      condition mentions(text, word="{word}")\n      set yes = true\n    set yes = false\n'
    )


CASES = [{"text": text} for text in ["a", "b", "b <i>", "b é", "c"]]
UNSEEN = [{"text": "a a"}, {"text": "b b"}]


def evaluate(harness, case):
    is_right = harness.run({"text": case["text"]}).outputs["yes"] == (case["text"] != "c")
    return Score({"right": is_right, "cost": 1}, feedback="" if is_right else "wrong \ud800")


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    folder = tmp_path_factory.mktemp("run")
    proposers = [Offering(rule("c"), "no spec \ud800", rule("b"))]
    options = {
        "minimize": "cost",
        "proposers": proposers,
        "budget": Budget(evaluations=99),
        "run_dir": folder,
    }
    result = optimize(rule("a"), evaluate, train=CASES[1:], validation=CASES, test=UNSEEN, **options)
    with open_run(folder) as run:
        yield run, result


def test_it_has_the_history_and_the_summary(saved):
    run, result = saved
    assert (run.state, run.labels, run.signs) == ("finished", ["right", "cost"], [1, -1])
    assert [(c.id, c.status, c.score, tuple(c.parents), c.reason) for c in run.candidates()] == [
        (e.id, e.status, e.score, e.parents, e.reason) for e in result.history
    ]
    assert [c.id for c in run.candidates(["invalid"])] == [2]
    assert [c.id for c in run.candidates(after=0, limit=2)] == [1, 2]
    assert [c.id for c in run.lineage(run.best_id)] == [0, 3]
    assert (run.spec(3), run.front_ids, run.candidate(3).checked) == (rule("b"), [3], [0.8, 1])
    assert (run.spent.evaluations, run.test["score"]) == (result.evaluations, 0.5)
    assert run.summary["text"] == result.summary()
    assert run.settings["budget"]["evaluations"] == 99
    with pytest.raises(StoreError, match="no candidate 9"):
        run.spec(9)


def test_it_explains_the_cases(saved):
    run, _ = saved
    assert list(map(json.loads, run.cases())) == CASES
    assert [(c.position, c.is_fixed) for c in run.changes()] == [(0, False), (1, True), (2, True), (3, True)]
    assert run.changes()[0].after.feedback == "wrong ?"
    assert [r.objective_scores for r in run.results(3, "test")] == [[0, 1], [1, 1]]
    assert len(run.results(1, "train")) == run.candidate(1).evaluations
    texts = {(trace.candidate, trace.position): trace.text for trace in run.traces()}
    assert "✗ condition" in texts[0, 1]
    assert "✓ condition" in texts[3, 1]
    assert [(n.visits, n.failures) for n in run.nodes()[2:]] == [(5, 2), (3, 0), (2, 0)]


def test_a_live_run_can_be_read(tmp_path, monkeypatch):
    monkeypatch.setattr("meta_harness.search.checkpoint.SAVE_SECONDS", 0)
    seen = []

    def evaluate(harness, case):
        with open_run(tmp_path) as run, run.snapshot():
            seen.append((run.state, len(run.labels), min(2, len(run.candidates())), run.summary))
        return 1

    count_up(evaluate, 80, run_dir=tmp_path)
    assert list(dict.fromkeys(seen)) == [("running", *counts, None) for counts in [(0, 0), (1, 1), (1, 2)]]


def test_reading_does_not_import_the_search():
    code = "import sys, meta_harness.store; sys.exit('meta_harness.search' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)
