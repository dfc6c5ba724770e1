import ctypes
import os
import signal
import subprocess
import sys
import threading

import psutil
import pytest
import trio

from bt_harness import ConfigurationError, Harness, Library, Model, ModelError, Res
from bt_harness.models import Completion
from meta_harness import Budget, Trials, answered_right, demo, optimize
from meta_harness.evaluation import service
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.executors import processes
from meta_harness.store import open_run
from tests.counting_up import Offering, answer, answering, count_up, course_of, reaches

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def forking(monkeypatch):
    """Spawning takes most of a second, and other tests leave idle threads, which rule a fork out."""
    monkeypatch.setattr(processes, "can_fork", lambda: sys.platform == "linux")


def uneven(harness, case):
    """Failed cases rank by the worst score so far, which keeps falling."""
    n = answer(harness)
    return 1 / 0 if (n + case) % 7 == 0 else min(n, case * 100) - 900.0


@pytest.mark.parametrize("evaluations", [37, 333, 1600])
def test_a_seed_gives_one_run_on_any_number_of_workers(forking, evaluations):
    options = {"validation": [2, 5, 9], "test": [3, 4]}
    one, three = (count_up(uneven, evaluations, workers=n, **options) for n in (1, 3))
    assert course_of(three) == course_of(one)


def test_the_offline_proposers_make_the_same_run_too(forking):
    options = {"train": demo.make_cases(24, 1), "budget": Budget(evaluations=600)}
    one, two = (optimize(demo.SPEC, answered_right, workers=n, **options) for n in (1, 2))
    assert course_of(two) == course_of(one)


def test_without_a_budget_of_evaluations_rounds_grow_with_the_workers(forking):
    def first_round(**options):
        result = count_up(budget=Budget(), target=0.5, **options)
        return result.best, len([entry for entry in result.history if entry.round == 1])

    assert first_round(workers=5)[1] > first_round()[1]
    assert first_round(workers=5, trials=Trials(proposals=3)) == first_round(trials=Trials(proposals=3))


def test_the_budget_counts_every_process_and_all_end_with_the_search(forking, tmp_path):
    def evaluate(harness, case):
        with (tmp_path / "calls").open("a") as file:
            print(os.getpid(), file=file)
        return reaches(harness, case)

    result = count_up(evaluate, 200, workers=2)
    calls = (tmp_path / "calls").read_text().split()
    assert len(calls) == result.evaluations <= 200
    assert str(os.getpid()) not in calls
    assert not any(psutil.pid_exists(int(pid)) for pid in set(calls))


def hang_in_c():
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGURG])
    ctypes.PyDLL(None).sleep(600)


@pytest.mark.skipif(sys.platform == "win32", reason="it uses signals")
@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda: os._exit(3), "Crash: its worker died (exit code 3)"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "Crash: its worker died (Killed"),
        (lambda: bytearray(1 << 60), "MemoryError"),
        (hang_in_c, "Hung: no answer in 1 s, so its worker was killed"),
    ],
    ids=["exit", "kill", "memory", "hang"],
)
def test_a_fault_costs_that_candidate_only(forking, monkeypatch, fault, message):
    monkeypatch.setattr(processes, "GRACE_SECONDS", 0.2)

    def evaluate(harness, case):
        return fault() if answer(harness) == 99 else answer(harness)

    proposers, trials = (
        [Offering(*map(answering, (5, 99, 7, 6)))],
        Trials(timeout=1 if fault is hang_in_c else 60),
    )
    result = count_up(evaluate, train=[1], workers=2, proposers=proposers, trials=trials)
    assert [entry.score for entry in result.history] == [4, 5, 0, 7, 6]
    assert result.history[2].error.startswith(message)
    assert result.best_spec == answering(7)


def test_the_worker_that_takes_the_memory_is_killed(forking, monkeypatch):
    monkeypatch.setattr(processes, "SHARE_OF_MEMORY", 0)

    def evaluate(harness, case):
        if answer(harness) == 99:
            hoard = b"x" * 60_000_000
            threading.Event().wait(len(hoard))
        return 1

    result = count_up(evaluate, train=[1], workers=2, proposers=[Offering(answering(99))])
    assert "taking all the memory" in result.history[1].error


def test_a_worker_killed_from_outside_costs_nothing(forking, tmp_path):
    def evaluate(harness, case):
        if answer(harness) > 4 and not (tmp_path / "killed").exists():
            (tmp_path / "killed").touch()
            os.kill(os.getpid(), signal.SIGTERM)
        return reaches(harness, case)

    assert course_of(count_up(evaluate, workers=2)) == course_of(count_up())


def test_an_outage_is_tried_again_and_a_lasting_one_stops_the_run(forking, monkeypatch, tmp_path):
    monkeypatch.setattr(service, "OUTAGE_PAUSES", (0, 0))

    def evaluate(harness, case):
        if answer(harness) == 99 or (answer(harness) == 9 and not (tmp_path / "down").exists()):
            (tmp_path / "down").touch()
            raise ConnectionError("the line is down")
        return answer(harness)

    result = count_up(evaluate, workers=2, proposers=[Offering(answering(9), answering(99))])
    assert (result.stop_reason, result.history[1].score) == ("outage", 9)
    assert "the line is down" in str(result.error)


def test_seconds_end_a_run_whose_workers_are_stuck(forking, monkeypatch, tmp_path):
    monkeypatch.setattr(Meter, "seconds", property(lambda _: 999 * (tmp_path / "stuck").exists()))

    def evaluate(harness, case):
        if answer(harness) != 4:
            (tmp_path / "stuck").touch()
            threading.Event().wait()
        return 1

    result = count_up(evaluate, workers=2, budget=Budget(seconds=900), trials=Trials(timeout=600))
    assert result.stop_reason == "seconds"


def test_a_lent_harness_and_an_async_evaluator(forking):
    library = Library()

    @library.action(pure=True)
    def scale(n: int, factor: Res[float]) -> float:
        return n * factor

    async def evaluate(harness, case):
        await trio.lowlevel.checkpoint()
        return (await harness.arun()).outputs["n"]

    base, better = (f"tree t -> n\n  action scale(n={n}) -> n\n" for n in (1, 2))
    with Harness(base, library, resources=[2.5]) as harness:
        assert count_up(evaluate, base=harness, workers=2, proposers=[Offering(better)]).best_score == 5


ASKING = 'tree t(x: int) -> out\n  action llm("{} {{x}}", max_tokens=10, temperature=0) -> out\n'


def length(harness, case):
    return len(harness.run({"x": case}).outputs["out"])


def test_models_answer_from_the_search_under_one_ceiling(tmp_path):
    asked, lock = [], threading.Lock()

    def adapter(request):
        with lock:  # It cannot be pickled, and need not be.
            asked.append(request.prompt)
        return Completion(request.prompt, 10, 10)

    result = count_up(
        length,
        base=ASKING.format(""),
        model=Model("m", create_adapter=lambda config: adapter),
        proposers=[Offering(*(ASKING.format("w" * n) for n in range(1, 20)))],
        budget=Budget(tokens=1500),
        minimize="tokens",
        workers=2,
        run_dir=tmp_path,
    )
    assert result.stop_reason == "tokens"
    assert 1000 < result.tokens == 20 * len(asked) == 20 * len(set(asked)) <= 1500
    assert result.best_score > result.base_score
    assert result.objective_scores["tokens"] == 20
    with open_run(tmp_path) as run:
        assert run.spent.tokens == result.tokens


def test_workers_meet_the_cases_of_the_sample_that_screens_paid_specs():
    model = Model("m", create_adapter=lambda config: lambda request: Completion(request.prompt, 1, 1))
    options = {"base": ASKING.format(""), "model": model, "proposers": [Offering(ASKING.format("w"))]}
    cases = {"train": [10**n for n in range(18)], "validation": [1, 2]}
    one, two = (count_up(length, 60, workers=n, **options, **cases) for n in (1, 2))
    assert course_of(two) == course_of(one)


def test_a_refused_key_stops_the_search(forking):
    def evaluate(harness, case):
        raise ModelError("the key is wrong", code="unauthorized")

    with pytest.raises(ModelError, match="the key is wrong"):
        count_up(evaluate, workers=2)


SCRIPT = """
import os, sys
from bt_harness import Library
from meta_harness import Budget, optimize
from meta_harness.evaluation.executors import processes

processes.can_fork = lambda: False
library, HERE = Library(), os.getpid()
print("started")

@library.action
def twice(n: int) -> int:
    return 2 * n

def evaluate(harness, case):
    assert os.getpid() != HERE
    return -abs(harness.run().outputs["n"] - 8)

spec = "tree t -> n\\n  action twice(n=3) -> n\\n"
result = optimize(spec, evaluate, library=library, workers=2, target=0, budget=Budget(evaluations=500))
print(result.best_score)
"""


@pytest.mark.parametrize("has_a_file", [True, False], ids=["script", "notebook"])
def test_functions_of_the_main_module_reach_spawned_workers(tmp_path, has_a_file):
    (tmp_path / "script.py").write_text(SCRIPT)
    words = [tmp_path / "script.py"] if has_a_file else ["-c", SCRIPT]
    done = subprocess.run([sys.executable, *words], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("started\n0.0\n", "")


def test_what_cannot_travel_is_named(monkeypatch):
    monkeypatch.setattr(processes, "can_fork", lambda: False)
    lock = threading.Lock()
    with pytest.raises(ConfigurationError, match=r"cannot be sent to workers: .*lock"):
        count_up(lambda harness, case: lock.locked(), workers=2)


@pytest.mark.parametrize("workers", [0, -1, 1.5, True, None, "4", 10_000])
def test_a_wrong_number_of_workers(workers):
    with pytest.raises(ConfigurationError, match="workers must be"):
        count_up(workers=workers)


FEW_FILES = """
import resource
from bt_harness import ConfigurationError
from tests.counting_up import count_up

for hard in (resource.getrlimit(resource.RLIMIT_NOFILE)[1], 30):
    resource.setrlimit(resource.RLIMIT_NOFILE, (30, hard))
    try:
        print(count_up(evaluations=30, workers=10).stop_reason)
    except ConfigurationError as error:
        print(error)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_workers_get_room_for_their_pipes_or_the_limit_is_named():
    done = subprocess.run([sys.executable, "-c", FEW_FILES], capture_output=True, text=True)
    assert done.stdout.startswith("evaluations\nonly "), done.stderr
    assert "of 10 workers could start: Too many open files" in done.stdout
