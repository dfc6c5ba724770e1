"""A strong model's recorded search. A change to the proposer's prompt shows here as a missing reply."""

import runpy
from pathlib import Path

from bt_harness import Harness

FOLDER = Path(__file__).parents[1] / "examples" / "due_dates"


def test_a_strong_proposer_writes_code_and_keeps_the_model_behind_it(monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    example = runpy.run_path(str(FOLDER / "search.py"))
    model, proposer = example["recorded_models"]()
    result = example["search"](model, proposer)
    assert result.error is None
    assert (result.base.score, result.best_score, result.stop_reason) == (0.3, 1, "solved")
    assert result.verdict == "better"

    agent = Harness(result.best_spec, example["library"], model=model)
    for case in example["notes"](30, "test"):
        run = agent.run({"text": case["text"]})
        assert (run.outputs["answer"], run.usage.calls) == (case["answer"], 0)

    reworded = example["notes"](5, "reworded", reworded=True)
    runs = [(agent.run({"text": case["text"]}), case["answer"]) for case in reworded]
    assert any(run.usage.calls and run.outputs["answer"] == right for run, right in runs)
