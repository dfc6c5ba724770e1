"""Faults that users have met in other optimizers, and that no test of a single part would catch."""

import json
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest

from bt_harness import Model
from bt_harness.models import Completion
from meta_harness import Budget
from tests.counting_up import Offering, answer, answering, count_up

ROOT = Path(__file__).parents[2]


def python(program, *words, **options):
    command = [sys.executable, "-c", program, *words]
    return subprocess.run(command, capture_output=True, text=True, check=True, timeout=100, **options).stdout


@pytest.mark.parametrize("workers", [1, 2])
def test_a_budget_that_ends_in_a_round_keeps_what_was_paid_for(workers):
    proposers = [Offering(*map(answering, range(5, 13)))]
    result = count_up(lambda h, case: answer(h), 40, train=range(6), proposers=proposers, workers=workers)
    raced = result.history[1:]
    assert (result.stop_reason, result.proposals) == ("evaluations", len(raced))
    assert 0 < len(raced) < 8
    assert result.best_score == raced[-1].score == 4 + len(raced)
    assert result.evaluations <= 40


HANGING = """
import threading
from concurrent.futures import ThreadPoolExecutor
from meta_harness import Trials
from tests.counting_up import Offering, answer, answering, count_up

def evaluate(harness, case):
    return threading.Event().wait() if answer(harness) == 5 else answer(harness)

options = dict(train=[1], proposers=[Offering(answering(5), answering(6))], trials=Trials(timeout=0.5))
print(ThreadPoolExecutor(1).submit(count_up, evaluate, **options).result().best_score)
"""


def test_the_process_ends_though_an_abandoned_case_never_does():
    assert python(HANGING, cwd=ROOT) == "6.0\n"


def test_cases_with_the_same_ids_and_places_keep_their_own_scores_in_a_resumed_run(tmp_path):
    def evaluate(harness, case):
        return answer(harness) * case["weight"]

    splits = {"train": 1, "validation": 10, "test": 100}
    cases = {split: [{"id": id, "weight": weight} for id in range(3)] for split, weight in splits.items()}
    for budget in (40, 80):
        result = count_up(evaluate, budget, proposers=[Offering(answering(7))], run_dir=tmp_path, **cases)
        assert (result.history[1].score, result.best_score, result.test.score) == (7, 70, 700)


def test_parent_and_child_meet_the_same_cases_in_a_duel_on_fresh_evaluations():
    rng, met = random.Random(0), {4: [], 9: []}

    def evaluate(harness, case):
        met[answer(harness)].append(case)
        return answer(harness) + rng.random()

    result = count_up(evaluate, train=range(5), proposers=[Offering(answering(9))])
    duel = met[4][5:]
    assert result.best_spec == answering(9)
    assert set(duel) == set(range(5))
    assert met[9][-len(duel) :] == duel


def test_the_front_holds_one_spec_for_each_trade_off():
    def evaluate(harness, case):
        return {"more": answer(harness) % 10, "less": -(answer(harness) % 10)}

    result = count_up(evaluate, train=[1], proposers=[Offering(*map(answering, (5, 15, 14, 25, 6)))])
    assert sorted(point.objective_scores["more"] for point in result.front) == [4, 5, 6]


def test_a_prompt_that_has_the_training_answers_pasted_in_is_shown_up_by_the_test_score():
    def parrot(request):
        *examples, asked = request.prompt.split()
        return Completion("yes" if asked in examples else "no", 1, 1)

    spec = 'tree t(word: str) -> out\n  action llm("{} {{word}}", temperature=0) -> out\n'
    result = count_up(
        lambda harness, word: harness.run({"word": word}).outputs["out"] == "yes",
        base=spec.format("say"),
        train=["a", "b", "c"],
        test=["x", "y", "z"],
        model=Model("m", create_adapter=lambda config: parrot),
        proposers=[Offering(spec.format("a b c"))],
        budget=Budget(evaluations=60),
    )
    assert (result.best_score, result.test.score) == (1, 0)
    assert "\ntest: 0 " in result.summary()


AUDITED = """
import json, os, sys
written, bound = set(), []

def audit(event, arguments):
    if event == "socket.bind":
        bound.append(str(arguments[1]))
    elif event in ("sqlite3.connect", "os.mkdir") or (event == "open" and arguments[2] & os.O_CREAT):
        written.add(os.path.abspath(str(arguments[0])))

sys.addaudithook(audit)
from meta_harness import Budget, answered_right, demo, optimize
for workers in (1, 2):
    options = dict(train=demo.make_cases(12, 1), budget=Budget(evaluations=150), workers=workers)
    optimize(demo.SPEC, answered_right, run_dir=f"runs/{workers}", **options)
print(json.dumps([sorted(filter(os.path.exists, written)), bound]))
"""


def test_a_run_writes_only_to_its_directory_and_the_cache_and_opens_no_port(tmp_path):
    (home := tmp_path / "home").mkdir()
    places = {"HOME": str(home), "TMPDIR": str(home), "BTH_CACHE": str(tmp_path / "cache")}
    places["PYTHONDONTWRITEBYTECODE"] = "1"
    written, bound = json.loads(python(AUDITED, cwd=tmp_path, env=os.environ | places))
    assert {Path(path).relative_to(tmp_path).parts[0] for path in written} - {"cache"} == {"runs"}
    assert (bound, list(home.iterdir())) == ([], [])


def test_the_benchmark_runs_several_seeds_beside_random_search_with_the_same_budget():
    pytest.importorskip("deap")
    program = "import search as s; s.compare('m', s.problems.boolean('5-majority').search, range(3))"
    ours, chance = (line.split(" | ") for line in python(program, cwd=ROOT / "benchmarks").splitlines())
    assert (ours[1:3], chance[1:3]) == (["ours", "3 of 3"], ["random search", "0 of 3"])
    assert int(chance[3].removeprefix("over ")) <= 3 * (int(ours[3]) + 1)
