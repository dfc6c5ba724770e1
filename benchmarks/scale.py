"""What a second worker gains, and what keeping a run costs. Times are wall clock, start-up included."""

import sys
import tempfile
import time
from pathlib import Path

from scale_problem import computing, course_of, search

from meta_harness import Budget, answered_right
from meta_harness.store import open_run


def timed(rounds: int, *sides):
    """The best time of each side, over rounds in which they take turns. All must make the same run."""
    best, courses = [float("inf")] * len(sides), []
    for _ in range(rounds):
        for index, side in enumerate(sides):
            started = time.perf_counter()
            result = side()
            best[index] = min(best[index], time.perf_counter() - started)
            courses.append(course_of(result))
    assert all(course == courses[0] for course in courses), "the runs differ"
    return best


def workers() -> None:
    print("| A case takes | Cases | Evaluations | 1 worker | 2 workers | Gain |\n" + "|---" * 6 + "|")
    for name, evaluate, cases, count in [
        ("10 ms", computing(0.01), 40, 1200),
        ("1 ms", computing(0.001), 100, 4000),
        ("the tree alone", answered_right, 100, 8000),
        ("the tree alone", answered_right, 1, 2000),
    ]:
        options = {"evaluate": evaluate, "cases": cases, "budget": Budget(evaluations=count)}
        one, two = timed(2, *(lambda n=n, o=options: search(workers=n, **o) for n in (1, 2)))
        print(f"| {name} | {cases} | {count:,} | {one:.2f} s | {two:.2f} s | {one / two:.2f}x |", flush=True)


def store(evaluations: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run, budget = Path(folder), Budget(evaluations=evaluations)
        plain, kept = timed(1, lambda: search(budget=budget), lambda: search(budget=budget, run_dir=run))
        size = (run / "run.sqlite").stat().st_size
        (resumed,) = timed(1, lambda: search(budget=Budget(evaluations=evaluations + 1), run_dir=run))
        started = time.perf_counter()
        with open_run(run) as saved:
            count, read = len(saved.candidates()), time.perf_counter() - started
            assert saved.fact("origin") is None, "the replay went another way"
    print(
        "\n| Evaluations | Candidates | Not kept | Kept | On disk | Replay | Read all |\n" + "|---" * 7 + "|"
    )
    print(
        f"| {evaluations:,} | {count:,} | {plain:.1f} s | {kept:.1f} s | {size / 1e6:.0f} MB "
        f"| {resumed:.1f} s | {read:.2f} s |"
    )


if __name__ == "__main__":
    search(budget=Budget(evaluations=3000))  # Imports what the proposers need.
    if sys.argv[1:2] != ["store"]:
        workers()
    if sys.argv[1:2] != ["workers"]:
        store(int(sys.argv[2]) if sys.argv[2:] else 100_000)
