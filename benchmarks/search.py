"""The search beside its peers and beside random search: python benchmarks/search.py [PART…] [--seeds N]

Seconds are CPU time. "Per solution" is all that was spent, failed runs included, over the runs solved.
"""

import argparse
import resource
import time
from collections.abc import Callable, Iterable
from functools import partial
from statistics import mean, median
from typing import Any

import search_problems as problems
from search_peers import Attempt, RandomTrees, deap_on_the_trail, decision_tree

from meta_harness import Budget, Optimized, optimize

FIRST_SEED = 100
"""The defaults were chosen on seeds below this."""
DEAP_RUNS = 5


def attempt(search: Callable[..., Optimized], seed: int, **options: Any) -> Attempt:
    started = time.process_time()
    result = search(seed=seed, **options)
    seconds, unseen = time.process_time() - started, result.test and result.test.score
    return Attempt(result.stop_reason == "target", result.evaluations, seconds, result.best.size, unseen)


def show(problem: str, searcher: str, attempts: Iterable[Attempt]) -> None:
    runs = list(attempts)
    solved = [run for run in runs if run.solved]
    evaluations, seconds = sum(run.evaluations for run in runs), sum(run.seconds for run in runs)
    over = "" if solved else "over "
    costs = f"{over}{evaluations / (len(solved) or 1):,.0f} | {over}{seconds / (len(solved) or 1):.3g} s"
    size = f"{median(run.size for run in solved):g}" if solved else ""
    unseen = [run.unseen for run in runs if run.unseen is not None]
    cells = [
        problem,
        searcher,
        f"{len(solved)} of {len(runs)}",
        costs,
        size,
        f"{median(unseen):.4g}" if unseen else "",
    ]
    print(f"| {' | '.join(cells)} |", flush=True)


def compare(
    problem: str, search: Callable[..., Optimized], seeds: range, deap: Callable[[int], Attempt] | None = None
) -> None:
    """The searchers take turns, so that a change in the machine's load meets them all.

    Random search gets as many evaluations as ours took with the same seed.
    """
    runs: dict[str, list[Attempt]] = {"ours": [], "random search": [], "DEAP": []}
    for seed in seeds:
        runs["ours"].append(attempt(search, seed))
        same = Budget(evaluations=runs["ours"][-1].evaluations)
        runs["random search"].append(attempt(search, seed, proposers=[RandomTrees()], budget=same))
        if deap:  # So few of its runs succeed that it needs more of them for a steady figure.
            runs["DEAP"] += map(deap, range(DEAP_RUNS * seed, DEAP_RUNS * (seed + 1)))
    for searcher, attempts in runs.items():
        if attempts:
            show(problem, searcher, attempts)


def trail(seeds: range) -> None:
    compare("Santa Fe trail", problems.santa_fe().search, seeds, deap_on_the_trail)


def boolean(seeds: range) -> None:
    """These have no peer here: ours reads the tables' answers, which a search by score alone cannot."""
    for name in problems.BOOLEAN:
        show(name, "ours", (attempt(problems.boolean(name).search, seed) for seed in seeds))


def cart_pole(seeds: range) -> None:
    compare("CartPole", problems.example("cart_pole").search, seeds)


def door_key(seeds: range) -> None:
    compare("DoorKey", problems.example("door_key").search, seeds)


def intents(seeds: range) -> None:
    search, seeds = problems.intents().search, seeds[:5]
    for name, score in {
        "ours": lambda seed: search(seed=seed).test.score,
        "random search": lambda seed: search(seed=seed, proposers=[RandomTrees()]).test.score,
        "decision tree, 92 nodes": partial(decision_tree, 92),
        "decision tree, 184 nodes": partial(decision_tree, 184),
    }.items():
        scores = [score(seed) for seed in seeds]
        print(f"intents, {name}: {mean(scores):.3f} ({min(scores):.3f} to {max(scores):.3f})", flush=True)


def overhead(seeds: range, candidates: int = 100_000) -> None:
    """Scores here are all but random, which keeps the archive as busy as it can be."""
    peaks: dict[int, int] = {}
    evaluating = 0.0

    def evaluate(harness: Any, case: None) -> int:
        nonlocal evaluating
        started = time.process_time()
        harness.run(resources=[ant := problems.Ant()])
        evaluating += time.process_time() - started
        return hash((ant.place, ant.heading, ant.moves % 50)) % 1000

    def note(progress: Any) -> None:
        peaks[progress.proposals * 5 // candidates] = resident_megabytes()

    started, budget = time.process_time(), Budget(evaluations=candidates)
    options = {"library": problems.ant_library, "budget": budget, "on_progress": note}
    count = optimize("tree ant\n  action move\n", evaluate, **options).proposals
    own, rest = ((part / count * 1000) for part in (time.process_time() - started - evaluating, evaluating))
    print(f"overhead: {own:.2f} ms for each of {count:,} candidates, and {rest:.2f} ms to compile and run it")
    print(f"peak MB after each fifth: {list(peaks.values())}")


def resident_megabytes() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024


PARTS = {part.__name__: part for part in (overhead, trail, boolean, cart_pole, door_key, intents)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    print("| Problem | Search | Solved | Evaluations per solution | Time | Nodes | Unseen cases |")
    print("|---" * 7 + "|")
    for part in arguments.parts:
        PARTS[part](range(FIRST_SEED, FIRST_SEED + arguments.seeds))
