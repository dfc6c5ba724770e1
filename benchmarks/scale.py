"""What a second worker gains, by the wall clock, and what keeping a run costs, in processor time.

Usage: scale.py [workers | store]
"""

import sys
import tempfile
import time
from pathlib import Path

from scale_problem import computing, course_of, search, sleeping

from meta_harness import Budget, Proposal, answered_right, optimize
from meta_harness.store import open_run

NUMBER = "tree t -> n\n  set n = {}\n"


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
        ("10 ms asleep", sleeping(0.01), 40, 1200),
        ("10 ms of computing", computing(0.01), 40, 1200),
        ("1 ms of computing", computing(0.001), 100, 4000),
        ("the tree alone", answered_right, 100, 8000),
        ("the tree alone", answered_right, 1, 2000),
    ]:
        options = {"evaluate": evaluate, "cases": cases, "budget": Budget(evaluations=count)}
        one, two = timed(2, *(lambda n=n, o=options: search(workers=n, **o) for n in (1, 2)))
        print(f"| {name} | {cases} | {count:,} | {one:.2f} s | {two:.2f} s | {one / two:.2f}x |", flush=True)


class Counting:
    """Each proposal beats the last, so each meets every case, and evaluations are nearly all the work."""

    name = "counting"

    def propose(self, search):
        search.notes["n"] = search.notes.get("n", 0) + 1
        return [Proposal(NUMBER.format(search.notes["n"]))]


def count_up(**options):
    def evaluate(harness, case):
        return float(harness.run().outputs["n"])

    return optimize(NUMBER.format(0), evaluate, train=range(1000), proposers=[Counting()], **options)


def store() -> None:
    print(
        "\n| Search | Evaluations | Candidates | Not kept | Kept | Replayed | On disk |\n" + "|---" * 7 + "|"
    )
    for name, run, count in [("the ticket router", search, 6000), ("one node", count_up, 200_000)]:
        with tempfile.TemporaryDirectory() as folder:
            times = []
            for more, run_dir in [(0, None), (0, folder), (1, folder)]:
                started = time.process_time()
                result = run(budget=Budget(evaluations=count + more), run_dir=run_dir)
                times.append(f"{time.process_time() - started:.1f} s")
            with open_run(folder) as saved:
                assert saved.fact("origin") is None, "the replay went another way"
            size = Path(folder, "run.sqlite").stat().st_size / 1e6
        print(
            f"| {name} | {count:,} | {result.proposals:,} | {' | '.join(times)} | {size:.0f} MB |", flush=True
        )


if __name__ == "__main__":
    search(budget=Budget(evaluations=1500))  # Imports what the proposers need.
    for part in (workers, store):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
