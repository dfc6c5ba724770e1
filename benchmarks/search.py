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
from search_peers import Attempt, RandomTrees, deap_on_a_table, deap_on_the_trail, decision_tree

from meta_harness import Budget, Optimized, optimize

FIRST_SEED = 100
"""The defaults were chosen on seeds below this."""


def attempt(search: Callable[..., Optimized], seed: int, **options: Any) -> Attempt:
    started = time.process_time()
    result = search(seed=seed, **options)
    return Attempt(
        result.stop_reason == "target", result.evaluations, time.process_time() - started, result.best.size
    )


def show(problem: str, searcher: str, attempts: Iterable[Attempt]) -> None:
    runs = list(attempts)
    solved = [run for run in runs if run.solved]
    evaluations, seconds = sum(run.evaluations for run in runs), sum(run.seconds for run in runs)
    over = "" if solved else "over "
    costs = f"{over}{evaluations / (len(solved) or 1):,.0f} | {over}{seconds / (len(solved) or 1):.3g} s"
    size = f"{median(run.size for run in solved):g}" if solved else ""
    print(f"| {problem} | {searcher} | {len(solved)} of {len(runs)} | {costs} | {size} |", flush=True)


def with_random_search(problem: str, search: Callable[..., Optimized], seeds: range) -> None:
    show(problem, "ours", (attempt(search, seed) for seed in seeds))
    show("", "random search", (attempt(search, seed, proposers=[RandomTrees()]) for seed in seeds))


def trail(seeds: range) -> None:
    with_random_search("Santa Fe trail", problems.santa_fe().search, seeds)
    # So few of its runs succeed that it needs more of them for a steady figure.
    show("", "DEAP", map(deap_on_the_trail, range(seeds.start, seeds.start + 5 * len(seeds))))


def boolean(seeds: range) -> None:
    for name in problems.BOOLEAN:
        search = problems.boolean(name).search
        if name == "11-multiplexer":  # Neither of the others comes near it.
            show(name, "ours", (attempt(search, seed) for seed in seeds))
        else:
            with_random_search(name, search, seeds)
            show("", "DEAP", map(partial(deap_on_a_table, name), seeds))


def control(seeds: range) -> None:
    for name in ("mountain_car", "door_key"):
        tests: list[float] = []

        def search(name: str = name, tests: list[float] = tests, **options: Any) -> Optimized:
            result: Optimized = problems.example(name).search(**options)
            tests.append(result.test.score if result.test else float("nan"))
            return result

        with_random_search(name, search, seeds)
        ours, drawn = tests[: len(seeds)], tests[len(seeds) :]
        print(f"{name}, median on unseen cases: ours {median(ours):.4g}, random search {median(drawn):.4g}")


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


PARTS = {part.__name__: part for part in (overhead, trail, boolean, control, intents)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, default=20)
    arguments = parser.parse_args()
    print(
        "| Problem | Search | Solved | Evaluations per solution | Time per solution | Nodes |\n"
        + "|---" * 6
        + "|"
    )
    for part in arguments.parts:
        PARTS[part](range(FIRST_SEED, FIRST_SEED + arguments.seeds))
