"""The search without each of its parts in turn: python benchmarks/search_ablation.py [SEEDS]

A cell is the evaluations per solution, and how many runs found one if not all did.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from unittest.mock import patch

import search_toys as toys

from meta_harness import offline_proposers
from meta_harness.proposers.mutation import random_edit

FIRST_SEED = 100
PROBLEMS = {
    "door": (toys.door, ()),
    "pole": (toys.pole, ()),
    "walls": (toys.walls, ()),
    "dials": (toys.dials, ()),
    "router": (toys.router, ()),
    "router, by edits": (toys.router, ("rules",)),
    "carriers": (toys.carriers, ()),
    "carriers, by edits": (toys.carriers, ("rules", "repair")),
}
_blamed = random_edit._blamed
PARTS = {
    "nothing": {},
    "rule learning": {"proposer": "rules"},
    "repair": {"proposer": "repair"},
    "chaining": {"proposer": "chain"},
    "CMA-ES": {"proposer": "tune"},
    "racing": {"selection.racing._stages": lambda total, stride: []},
    "skipping unreached cases": {"screening.change_between": lambda *specs: None},
    "blame": {
        "proposers.mutation.random_edit._blamed": lambda parent, visits: _blamed(parent, None),
        "pool.Pool.weak_cases": lambda pool, candidate: range(len(pool.cases)),
    },
    "fingerprints": {"pool.fingerprint": lambda spec, signatures: hash(spec.trees)},
    "feats": {"selection.feats.MOST_FEATS": 0},
    "niches": {"selection.archive.SHARES": {"front": 1, "feats": 0.2}},
    "the bandit": {"proposers.bandit.LOWEST_SHARE": 1, "proposers.bandit.HIGHEST_SHARE": 1},
}


def cell(part: str, problem: str, seeds: int) -> str:
    changes, (make, left_out) = dict(PARTS[part]), PROBLEMS[problem]
    left_out = (*left_out, changes.pop("proposer", ""))
    results = []
    with ExitStack() as patched:
        for name, value in changes.items():
            patched.enter_context(patch(f"meta_harness.{name}", value))
        for seed in range(FIRST_SEED, FIRST_SEED + seeds):
            proposers = [proposer for proposer in offline_proposers() if proposer.name not in left_out]
            result = make().search(seed=seed, proposers=proposers)
            results.append((result.stop_reason == "target", result.evaluations))
    solved, evaluations = map(sum, zip(*results, strict=True))
    return f"{evaluations / solved:,.0f}" + f" ({solved})" * (solved < seeds) if solved else "unsolved"


if __name__ == "__main__":
    seeds = int(sys.argv[1]) if sys.argv[1:] else 20
    print(f"| Without | {' | '.join(PROBLEMS)} |\n" + "|---" * (len(PROBLEMS) + 1) + "|")
    with ProcessPoolExecutor() as pool:
        rows = {part: [pool.submit(cell, part, problem, seeds) for problem in PROBLEMS] for part in PARTS}
        for part, cells in rows.items():
            print(f"| {part} | {' | '.join(cell.result() for cell in cells)} |", flush=True)
