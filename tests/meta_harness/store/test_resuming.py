import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
from pydantic import BaseModel

from bt_harness import Library, Model
from bt_harness.models import Completion
from meta_harness import Budget, Proposal, answered_right, demo, optimize
from meta_harness.cli import main
from meta_harness.evaluation import service
from meta_harness.store import open_run
from tests.counting_up import CASES, Steps, Watched, answering, count_up, course_of, reaches

ROOT = Path(__file__).parents[3]
FIXTURE = Path(__file__).parent / "format_1"
HELD_OUT = {"validation": [1.5, 2.5, 3.5, 4.5], "test": [1.2, 2.2, 9.2]}


def was_replayed(folder):
    """A replay proposes the stored specs again, and so gives no spec a second row."""
    with open_run(folder) as run:
        specs = [run.spec(row.id) for row in run.candidates()]
        return len(specs) == len(set(specs))


def test_keeping_a_run_does_not_change_it(tmp_path):
    kept, plain = count_up(run_dir=tmp_path, **HELD_OUT), count_up(**HELD_OUT)
    assert kept.best_score > kept.base_score
    assert course_of(kept)[:3] + course_of(kept)[4:] == course_of(plain)[:3] + course_of(plain)[4:]
    assert plain.evaluations <= kept.evaluations <= 400


@pytest.mark.parametrize("at", [17, 18, 60, 211, 385])
def test_ctrl_c_gives_the_best_so_far_and_the_run_then_ends_as_the_unbroken_one(tmp_path, at):
    unbroken = count_up(Watched(), run_dir=tmp_path / "unbroken", **HELD_OUT)
    stopped = count_up(evaluate := Watched(at), run_dir=tmp_path / "run", **HELD_OUT)
    assert stopped.stop_reason == "cancelled"
    assert stopped.base_score <= stopped.best_score <= unbroken.best_score
    assert course_of(count_up(evaluate, run_dir=tmp_path / "run", **HELD_OUT)) == course_of(unbroken)
    assert evaluate.calls == unbroken.evaluations
    assert was_replayed(tmp_path / "run")


@pytest.mark.parametrize("workers", [1, 2])
@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_sigkill_at_random_moments(workers):
    script = [sys.executable, ROOT / "benchmarks/scale_kills.py", "3", str(workers), "160"]
    done = subprocess.run(script, capture_output=True, text=True)
    assert "each ended as the unbroken run did" in done.stdout, done.stderr


def test_the_offline_proposers_replay_in_another_process_with_other_hashes(tmp_path):
    code = (
        "import sys; from meta_harness import *; from meta_harness import demo;"
        "optimize(demo.SPEC, answered_right, train=demo.make_cases(24, 1), run_dir=sys.argv[1],"
        " budget=Budget(evaluations=900))"
    )
    subprocess.run(
        [sys.executable, "-c", code, tmp_path], env=os.environ | {"PYTHONHASHSEED": "7"}, check=True
    )
    options = {"train": demo.make_cases(24, 1), "run_dir": tmp_path, "budget": Budget(evaluations=1000)}
    assert 900 < optimize(demo.SPEC, answered_right, **options).evaluations <= 1000
    assert was_replayed(tmp_path)


def test_a_finished_run_is_returned_as_it_was_and_a_larger_budget_continues(tmp_path):
    first = count_up(evaluate := Watched(), 200, run_dir=tmp_path, **HELD_OUT)
    for budget in (200, 100, 200):
        again = count_up(evaluate, budget, run_dir=tmp_path, **HELD_OUT)
        assert course_of(again) == course_of(first)
        assert evaluate.calls == first.evaluations
    more = count_up(evaluate, 900, run_dir=tmp_path, **HELD_OUT)
    assert more.best_score > first.best_score
    assert 800 < evaluate.calls == more.evaluations <= 900
    assert was_replayed(tmp_path)


def test_seconds_add_up_and_the_replay_takes_none(tmp_path, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(
        "meta_harness.evaluation.budget.time", type("Clock", (), {"monotonic": lambda: now[0]})
    )

    class Slow(Steps):
        def propose(self, search):
            now[0] += 1
            return super().propose(search)

    first, second = (
        count_up(run_dir=tmp_path, budget=Budget(seconds=s), proposers=[Slow()]) for s in (60, 90)
    )
    assert (first.stop_reason, second.stop_reason) == ("seconds", "seconds")
    assert 90 <= second.seconds <= 91
    assert now[0] >= 60 + 60 + 20
    assert second.proposals > first.proposals


@pytest.mark.parametrize("budget", [201, 500])
def test_other_proposers_go_on_from_the_best_and_lose_no_history(tmp_path, budget):
    first = count_up(evaluate := Watched(), 200, run_dir=tmp_path, **HELD_OUT)
    options = {"run_dir": tmp_path, "proposers": [Steps(-90, 90)], **HELD_OUT}
    second = count_up(evaluate, budget, **options)
    assert second.best_score >= first.best_score > first.base_score
    assert second.improvements >= first.improvements
    assert evaluate.calls == second.evaluations <= budget
    with open_run(tmp_path) as run:
        assert [run.spec(entry.id) for entry in first.history] == [entry.spec for entry in first.history]
        assert len(run.candidates()) == second.proposals + 1
    third = count_up(evaluate, 700, **options)
    assert evaluate.calls == third.evaluations <= 700
    assert third.best_score >= second.best_score


def test_ctrl_c_in_the_replay_gives_the_saved_best(tmp_path):
    class Impatient(Steps):
        def propose(self, search):
            raise KeyboardInterrupt

    first = count_up(run_dir=tmp_path)
    second = count_up(evaluations=500, run_dir=tmp_path, proposers=[Impatient()])
    assert (second.best, second.stop_reason) == (first.best, "cancelled")


def test_an_outage_is_not_stored_as_a_score_and_the_replay_counts_it(tmp_path, monkeypatch):
    monkeypatch.setattr(service, "OUTAGE_PAUSES", (0,))
    first = count_up(Watched(40, ConnectionError), 200, run_dir=tmp_path)
    second = count_up(evaluate := Watched(), 300, run_dir=tmp_path)
    assert evaluate.calls == second.evaluations - first.evaluations
    assert was_replayed(tmp_path)


def test_a_base_spec_that_failed_everywhere_is_tried_again(tmp_path):
    with pytest.raises(Exception, match="every case"):
        count_up(lambda harness, case: 1 / 0, run_dir=tmp_path)
    assert count_up(reaches, run_dir=tmp_path).improvements


class Order(BaseModel):
    total: float


@dataclass
class Place:
    city: str


def test_observed_values_come_back_from_the_store(tmp_path):
    library, seen = Library(), []
    library.type(Order)
    odd = {"pair": (1, 2), 3: {4}, "big": 2**70, "inf": float("inf"), "$": None}

    class Looking(Steps):
        def propose(self, search):
            if not seen or seen[-1][0] is not search:
                seen.append((search, *search.observe(search.base.spec, [0], trace=True)))
            return []

    def evaluate(harness, case):
        return len(harness.run({"order": Order(total=2), "odd": odd, "place": Place("Oslo")}).outputs)

    base = "tree t(order: Order, odd: any, place: any) -> n\n  set n = order.total\n"
    for budget in (50, 60):
        count_up(evaluate, budget, base=base, library=library, proposers=[Looking()], run_dir=tmp_path)
    (_, live), (_, stored) = seen
    assert (stored.inputs["order"], stored.symbols["odd"]) == (Order(total=2), odd)
    assert (stored.symbols["place"].city, str(stored.symbols["place"])) == ("Oslo", "Place(city='Oslo')")
    assert list(map(str, stored.traces)) == list(map(str, live.traces)) != []


def test_no_model_call_is_paid_twice_and_earlier_tokens_count(tmp_path):
    asked = []

    def adapter(request):
        asked.append(request.prompt)
        return Completion("x" * len(request.prompt), 10, 10)

    class Longer:
        name = "longer"

        def propose(self, search):
            return [Proposal(spec("w" * search.rng.randrange(200)))]

    def spec(words):
        return f'tree t(x: int) -> out\n  action llm("{words} {{x}}", max_tokens=10) -> out\n'

    def evaluate(harness, case):
        score = len(harness.run({"x": case}).outputs["out"])
        if len(asked) == 30 and not (tmp_path / "stopped").exists():
            (tmp_path / "stopped").touch()
            raise KeyboardInterrupt
        return score

    results = [
        optimize(
            spec(""),
            evaluate,
            train=CASES[:4],
            model=Model("m", create_adapter=lambda config: adapter),
            proposers=[Longer()],
            budget=Budget(tokens=tokens),
            run_dir=tmp_path / "run",
        )
        for tokens in (2000, 2000, 3000)
    ]
    assert [result.stop_reason for result in results] == ["cancelled", "tokens", "tokens"]
    assert 2000 < results[2].tokens == 20 * len(asked) <= 3000
    assert results[0].best_score <= results[1].best_score <= results[2].best_score
    assert was_replayed(tmp_path / "run")
    with open_run(tmp_path / "run") as run:
        assert [node.tokens for node in run.nodes()] == [20]
    # The one repeat that is wanted is a fresh sample, to confirm a winner.
    assert len(set(asked)) >= len(asked) - 12 * results[2].improvements


def test_a_store_of_the_first_format_opens_and_resumes(tmp_path):
    folder = shutil.copytree(FIXTURE, tmp_path / "run")
    with open_run(folder) as run:
        before, best, spent = run.candidates(), run.candidate(run.best_id), run.spent
        assert (run.state, run.labels, best.status) == ("finished", ["score"], "promoted")
        assert run.test["cases"] == 3
        assert run.spec(0) == answering(4)
        assert all((run.changes(), run.traces(), run.nodes(), run.cases()))
    result = count_up(evaluate := Watched(), 600, run_dir=folder, proposers=None, **HELD_OUT)
    assert result.best_score >= best.checked[0]
    assert 0 < evaluate.calls == result.evaluations - spent.evaluations
    with open_run(folder) as run:
        assert run.candidates()[: len(before)] == before


def test_a_run_that_the_last_release_made_opens_reports_and_continues(tmp_path, monkeypatch, capsys):
    """At d416358: bth optimize base.bt --cases cases.csv --evaluations 500 --run-dir run"""
    monkeypatch.chdir(shutil.copytree(FIXTURE.with_name("released"), tmp_path / "copy"))
    with open_run("run") as run:
        before, score, validation = run.candidates(), run.summary["bestScore"], run.cases("validation")
    assert main(["report", "run", "--out", "report.html"]) == 0
    assert "check x &gt; 60" in re.sub(r"<[^>]*>", "", Path("report.html").read_text())
    capsys.readouterr()
    words = ["base.bt", "--cases", "cases.csv", "--evaluations", "900", "--run-dir", "run", "--json"]
    assert main(["optimize", *words]) == 0
    result = json.loads(capsys.readouterr().out)
    assert (result["bestScore"] >= score, 500 < result["evaluations"] <= 900) == (True, True)
    with open_run("run") as run:
        assert (run.candidates()[: len(before)], run.cases("validation")) == (before, validation)
