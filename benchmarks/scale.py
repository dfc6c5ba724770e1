"""What more workers and more calls in flight gain, by the wall clock, and what keeping a run costs.

Usage: scale.py [workers | in_flight | store]
"""

import sys
import tempfile
import time
from pathlib import Path

import trio
from scale_problem import computing, course_of, search, sleeping

from meta_harness import Budget, Proposal, Trials, answered_right, optimize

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


class Slow:
    """Takes two seconds over each of a fixed number of proposals. A third of them beat their parent."""

    name, count = "slow", 32

    async def propose(self, search):
        if search.turn >= self.count:
            return []
        await trio.sleep(2)
        parent = search.parent()
        step = (search.turn + 1) * (1 if search.turn % 3 == 0 else -1)
        return [Proposal(NUMBER.format(abs(parent.spec.entry.root.expr.value + step)), parents=[parent])]


def in_flight() -> None:
    def evaluate(harness, case):
        time.sleep(0.05)
        return harness.run().outputs["n"]

    print("\n| Cases of 50 ms | Workers | 1 in flight | 8 in flight | Gain |\n" + "|---" * 5 + "|")
    for cases, workers in [(4, 1), (20, 8)]:
        options = {"train": range(cases), "proposers": [Slow()], "workers": workers}
        one, eight = (
            optimize(NUMBER.format(1000), evaluate, trials=Trials(proposals=n), **options).seconds
            for n in (1, 8)
        )
        print(f"| {cases} | {workers} | {one:.0f} s | {eight:.1f} s | {one / eight:.1f}x |", flush=True)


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
            size = Path(folder, "run.sqlite").stat().st_size / 1e6
        print(
            f"| {name} | {count:,} | {result.proposals:,} | {' | '.join(times)} | {size:.0f} MB |", flush=True
        )


if __name__ == "__main__":
    search(budget=Budget(evaluations=1500))  # Imports what the proposers need.
    for part in (workers, in_flight, store):
        if sys.argv[1:] in ([], [part.__name__]):
            part()
