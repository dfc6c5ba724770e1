import json
from importlib import import_module
from itertools import cycle
from pathlib import Path

import pytest

from benchmarks.word_problems import final_number
from tests.model_server import http_error
from tests.polaris_cast import opinion


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("2 + 3 = 5\n**Answer:** $1,250.\nThat took 3 steps.", 1250),
        ("Answer: $528 + $30 = $558 in 2 weeks", 558),
        ("So it is -4.5.", -4.5),
        ("No idea.", None),
    ],
)
def test_the_final_number_is_read(text, number):
    assert final_number(text) == number


def test_it_goes_on_after_an_error_and_pays_for_nothing_twice(cast, tmp_path, monkeypatch, capsys):
    (tmp_path / "gsm8k").mkdir()
    rows = [json.dumps({"question": f"Problem {name}", "answer": "So.\n#### 7"}) for name in "ab"]
    (tmp_path / "gsm8k" / "test.jsonl").write_text("\n".join(rows))
    monkeypatch.syspath_prepend(Path(__file__).parents[3] / "benchmarks")
    polaris_accuracy = import_module("polaris_accuracy")
    monkeypatch.setattr("word_problems.DATA", tmp_path)
    sampled = cycle([7, 7, 8])
    cast.parts = {
        "nobody": lambda call: f"Answer: {next(sampled) if call.body['temperature'] else 9}",
        "Synthesizer": ["Answer: 7", "Answer: 6"],
        "Explorer": ["fine", http_error(400, "it broke"), "fine"],
    }
    cast.parts |= {f"{name} votes": opinion(ratings={"7": 1, "8": 9}) for name in ["Analyst", "Risk Taker"]}
    words = ["--model", "m", "--base-url", cast.url, "--cases", "2", "--results", str(tmp_path / "r.sqlite")]

    with pytest.raises(SystemExit, match="it broke"):
        polaris_accuracy.main(words)
    polaris_accuracy.main(words)
    printed, calls = capsys.readouterr().out, len(cast.calls)
    rows = [line.strip("| ").split(" | ") for line in printed.splitlines()[-5:]]
    assert [row[1][:4] for row in rows] == ["0.00", "1.00", "1.00", "0.00", "0.50"]
    one_call, _, vote, _, pipeline = (int(row[-1].replace(",", "")) for row in rows)
    allowed = int(rows[2][0].removeprefix("vote of "))
    assert allowed * one_call == pytest.approx(pipeline, rel=0.05)
    assert pipeline / 2 < vote < pipeline
    assert sum(call.body["temperature"] == 0 for call in cast.calls) == 2

    polaris_accuracy.main(words)
    assert (capsys.readouterr().out, len(cast.calls)) == (printed, calls)
