"""Budgets, deadlines, outages, and the ways in which an evaluator is called."""

import asyncio
import os
import sqlite3
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from bt_harness import BudgetError, ConfigurationError, Harness, InputError, Library, Model, ModelError, Res
from meta_harness import Budget, Trials, optimize
from meta_harness.config import SearchConfig
from meta_harness.evaluation import service

BASE = "tree t -> n\n  symbol n: int\n  set n = 0\n"


def answer(harness):
    return harness.run().outputs.get("n", 0)


def near_seven(harness, case):
    return -abs(answer(harness) - 7)


@pytest.mark.parametrize("evaluations", [19, 20, 33, 57, 200])
def test_the_budget_of_evaluations_is_a_ceiling_and_leaves_room_for_the_test(evaluations):
    calls = []
    result = optimize(
        BASE,
        lambda harness, case: calls.append(case) or near_seven(harness, case),
        train=range(8),
        validation=range(8, 12),
        test=range(12, 18),
        budget=Budget(evaluations=evaluations),
    )
    assert result.evaluations == len(calls) <= evaluations
    assert (result.stop_reason, result.test.cases) == ("evaluations", 6)


def test_a_budget_that_the_base_spec_would_eat_is_refused_before_starting():
    with pytest.raises(BudgetError, match="alone takes 10"):
        optimize(BASE, lambda harness, case: 1 / 0, train=range(10), budget=Budget(evaluations=10))


def test_a_target_stops_the_run():
    result = optimize(BASE, near_seven, target=0)
    assert (result.stop_reason, result.best_spec) == ("target", BASE.replace("0", "7"))
    low = optimize(BASE, lambda harness, case: abs(answer(harness) - 7), minimize="score", target=0)
    assert (low.stop_reason, low.best_score) == ("target", 0)


def test_a_search_with_no_budget_ends(steps):
    result = optimize("tree t\n  action a\n", lambda harness, case: 1, library=steps, max_nodes=3)
    assert result.stop_reason in ("exhausted", "stalled")


def test_a_seed_fixes_the_run_in_any_process():
    program = """
from meta_harness import *
cases = [(x, f"w{x % 7} of v{x % 3}") for x in range(40)]
spec = 'tree t(x: int, s: str) -> y\\n  symbol y: "a" | "b" | "c"\\n  set y = "a"\\n'
def evaluate(harness, case):
    return harness.run(dict(zip("xs", case))).outputs.get("y") == "abc"[case[0] * case[0] % 11 % 3]
result = optimize(spec, evaluate, train=cases, budget=Budget(evaluations=3000), max_nodes=9)
print(result.to_json()["history"])
"""
    outputs = [
        subprocess.check_output([sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed})
        for seed in "12"
    ]
    assert outputs[0] == outputs[1]
    assert outputs[0].count(b"'proposer'") > 50


def test_a_synchronous_evaluator_runs_on_the_callers_thread():
    connection = sqlite3.connect(":memory:")
    result = optimize(BASE, lambda harness, case: connection.execute("select 4").fetchone()[0], proposers=[])
    connection.close()
    assert result.best_score == 4


@pytest.mark.parametrize("library", [trio, asyncio])
def test_an_async_evaluator_meets_cases_concurrently(library):
    arrived = []

    async def evaluate(harness, case):
        arrived.append(case)
        while len(arrived) < 5:
            await library.sleep(0)
        return (await harness.arun()).outputs["n"] + case

    assert optimize(BASE, evaluate, train=range(5), proposers=[]).best_score == 2


def test_a_synchronous_evaluator_can_ask_for_concurrency():
    together = threading.Barrier(4, timeout=20)
    result = optimize(
        BASE,
        lambda harness, case: together.wait(),
        train=range(4),
        trials=Trials(concurrency=4),
        proposers=[],
    )
    assert result.best_score == 1.5


def _spin():
    while True:
        pass


HANGS = {
    "spinning": _spin,
    "waiting": lambda: threading.Event().wait(),
    "in trio": lambda: trio.run(trio.sleep_forever),
    "in asyncio": lambda: asyncio.run(asyncio.Event().wait()),
}


@pytest.mark.parametrize("hang", HANGS.values(), ids=HANGS)
@pytest.mark.parametrize("on_main_thread", [True, False])
def test_a_hung_case_is_a_failed_case(offering, hang, on_main_thread):
    def search():
        return optimize(
            BASE,
            lambda harness, case: hang() if answer(harness) == 1 else answer(harness),
            trials=Trials(timeout=0.5),
            proposers=offering(BASE.replace("0", "1"), BASE.replace("0", "2")),
        )

    with ThreadPoolExecutor(1) as pool:
        result = search() if on_main_thread else pool.submit(search).result()
    assert result.best_score == 2
    assert "no answer in 0.5 s" in result.history[1].error


def test_the_budget_of_seconds_ends_a_hung_case():
    def evaluate(harness, case):
        return threading.Event().wait() if answer(harness) else 0

    result = optimize(BASE, evaluate, budget=Budget(seconds=1), trials=Trials(timeout=500))
    assert result.stop_reason == "seconds"


@pytest.mark.parametrize("where", ["evaluator", "leaf"])
def test_an_outage_is_retried_and_never_scored(monkeypatch, offering, where):
    monkeypatch.setattr(service, "OUTAGE_PAUSES", (0, 0))
    library, outages = Library(), []

    @library.action(pure=True)
    def fetch(n: int) -> int:
        if n == 9 or (n == 5 and len(outages) < 2):
            outages.append(n)
            raise ConnectionError("down")
        return n

    def evaluate(harness, case):
        return answer(harness) if where == "leaf" else fetch(harness.spec.entry.root.arguments[0].value.value)

    def spec(n):
        return f"tree t -> n\n  action fetch({n}) -> n\n"

    result = optimize(spec(0), evaluate, library=library, proposers=offering(spec(5)))
    assert (result.best_score, result.error) == (5, None)
    result = optimize(spec(0), evaluate, library=library, proposers=offering(spec(9)))
    assert (result.stop_reason, result.best_score, len(result.history)) == ("outage", 0, 1)
    assert "down" in result.summary()


def test_a_refused_key_stops_at_once():
    def refuse(request):
        raise ModelError("wrong key", code="unauthorized")

    model = Model("m", create_adapter=lambda config: refuse)
    with pytest.raises(Exception, match="wrong key") as raised:
        optimize('tree t -> n\n  action llm("hi") -> n\n', lambda h, case: bool(h.run().outputs), model=model)
    assert raised.value.code == "unauthorized"


def test_ctrl_c_returns_the_best_so_far():
    calls = []

    def evaluate(harness, case):
        calls.append(case)
        if len(calls) == 80:
            raise KeyboardInterrupt
        return near_seven(harness, case)

    result = optimize(BASE, evaluate)
    assert result.stop_reason == "cancelled"
    assert result.best_score > -7


def test_a_failing_progress_listener_changes_nothing():
    def run(**options):
        return optimize(BASE, near_seven, budget=Budget(evaluations=50), **options).to_json()["history"]

    assert run(on_progress=lambda progress: 1 / 0) == run()


def test_a_harness_lends_its_resources():
    library = Library()

    @library.action(pure=True)
    def read(source: Res[str]) -> int:
        return len(source)

    result = optimize(
        Harness(BASE, library, resources=["x" * 1234]), lambda h, c: answer(h) == 1234, target=1
    )
    assert "action read -> n" in result.best_spec


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"train": "cases.csv"}, "read_cases"),
        ({"train": []}, "no cases"),
        ({"test": [1]}, "train="),
        ({"budget": 100}, r"Budget\(…\)"),
        ({"max_nodes": 0}, "max_nodes"),
        ({"library": {}}, "a Library"),
        ({"proposers": [print]}, "propose"),
        ({"limits": {"score": "low"}}, "limit on score"),
        ({"model": 3}, "a name or a Model"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ConfigurationError, InputError), match=message):
        optimize(BASE, near_seven, **options)


def test_progress_never_falls():
    shares, config = [], SearchConfig(patience=40, progress_seconds=0)
    optimize(BASE, near_seven, config=config, on_progress=lambda now: shares.append(now.share_done))
    assert shares == sorted(shares)
    assert shares[-1] == 1


def test_huge_numbers_are_taken_or_refused_in_plain_words(tmp_path):
    assert optimize(BASE, near_seven, seed=10**30, budget=Budget(20), run_dir=tmp_path).evaluations <= 20
    with pytest.raises(ConfigurationError, match="evaluations must be at most 1e"):
        Budget(evaluations=10**400)


def test_a_harness_may_come_with_its_own_library_and_no_other(steps):
    harness = Harness("extern decorator Inverter\ntree t\n  decorator Inverter\n    action a\n", steps)
    assert optimize(harness, lambda h, case: 1, library=steps, budget=Budget(5)).best_score == 1
    with pytest.raises(ConfigurationError, match="already has its library"):
        optimize(harness, near_seven, library=Library())
