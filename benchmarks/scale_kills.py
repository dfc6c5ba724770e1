"""Kills a search with SIGKILL at random moments, and compares where it ends with the unbroken run.

Usage: scale_kills.py [KILLS [WORKERS [EVALUATIONS]]]
"""

import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

from scale_problem import course_of, search

from meta_harness import Budget, answered_right, demo
from meta_harness.store import StoreError, open_run

KILLS, WORKERS, EVALUATIONS = [*map(int, sys.argv[1:]), *(50, 1, 800)[len(sys.argv) - 1 :]]


def paying(bill: Path):
    def evaluate(harness, case):
        time.sleep(0.002)
        try:
            return answered_right(harness, case)
        finally:
            with bill.open("ab") as file:
                file.write(b".")

    return evaluate


def run(folder: Path):
    folder.mkdir(exist_ok=True)
    held_out = {"validation": demo.make_cases(15, 2), "test": demo.make_cases(15, 3)}
    options = {"budget": Budget(evaluations=EVALUATIONS), "workers": WORKERS, "run_dir": folder / "run"}
    return search(paying(folder / "bill"), cases=30, **held_out, **options)


def is_killed(folder: Path, seconds: float) -> bool:
    process = multiprocessing.get_context("fork").Process(target=run, args=[folder])
    process.start()
    process.join(seconds)
    process.kill()
    process.join()
    assert process.exitcode in (0, -9), "the search failed"
    try:
        with open_run(folder / "run") as saved:
            assert saved.state != "running"
            assert saved.rows("PRAGMA integrity_check") == [("ok",)]
            assert saved.fact("origin") is None, "the replay went another way"
    except StoreError as error:
        if error.code != "no_run":
            raise
    return process.exitcode != 0


def main(root: Path) -> None:
    run(root / "imports")
    started, unbroken = time.perf_counter(), run(root / "unbroken")
    seconds, chance, kills, runs, repeats = time.perf_counter() - started, random.Random(0), 0, 0, 0
    while kills < KILLS:
        folder, before, runs = root / str(runs), kills, runs + 1
        while kills < KILLS and is_killed(folder, chance.uniform(0, seconds * 0.6)):
            kills += 1
        resumed = run(folder)
        assert course_of(resumed) == course_of(unbroken), "it ended differently"
        assert resumed.evaluations == unbroken.evaluations
        repeated = (folder / "bill").stat().st_size - unbroken.evaluations
        assert 0 <= repeated <= (kills - before) * WORKERS * 2, f"{repeated} evaluations were paid for again"
        repeats += repeated
    print(f"{kills} kills of {runs} runs on {WORKERS} worker(s): each ended as the unbroken run did.")
    print(f"{repeats} evaluation(s) were repeated, having been killed on their way to the store.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
