"""The search without each of its parts in turn: python benchmarks/search_ablation.py [SEEDS]

A cell is the evaluations per solution, and how many runs found one if not all did.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import search_toys as toys

from meta_harness import offline_proposers
from meta_harness.config import SearchConfig
from meta_harness.search.parents import NicheParents

FIRST_SEED = 100
PROBLEMS = ["door", "pole", "walls", "dials", "router", "carriers", "thermostat", "rover", "prices"]
PROPOSERS = {"rule learning": "rules", "repair": "repair", "chaining": "chain", "CMA-ES": "tune"}
PROPOSERS["short programs"] = "enumerate"
CONFIGS = {
    "racing": SearchConfig(racing=False),
    "skipping unreached cases": SearchConfig(skips_unreached=False),
    "blame": SearchConfig(blame=False),
    "fingerprints": SearchConfig(fingerprints=False),
    "credit for gains": SearchConfig(most_credit=1),
    "novelty": SearchConfig(novelties=0),
    "niches": SearchConfig(parents=partial(NicheParents, {"front": 1, "novelty": 0.2})),
}


def cell(part: str, problem: str, seeds: int) -> str:
    solved = evaluations = 0
    for seed in range(FIRST_SEED, FIRST_SEED + seeds):
        proposers = [proposer for proposer in offline_proposers() if proposer.name != PROPOSERS.get(part)]
        config = CONFIGS.get(part, SearchConfig())
        result = getattr(toys, problem)().search(seed=seed, proposers=proposers, config=config)
        solved += result.stop_reason == "target"
        evaluations += result.evaluations
    return f"{evaluations / solved:,.0f}" + f" ({solved})" * (solved < seeds) if solved else "unsolved"


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 20
    print(f"| Without | {' | '.join(PROBLEMS)} |\n" + "|---" * (len(PROBLEMS) + 1) + "|")
    with ProcessPoolExecutor() as pool:
        parts = ["nothing", *PROPOSERS, *CONFIGS]
        rows = {part: [pool.submit(cell, part, problem, seeds) for problem in PROBLEMS] for part in parts}
        for part, cells in rows.items():
            print(f"| {part} | {' | '.join(cell.result() for cell in cells)} |", flush=True)
