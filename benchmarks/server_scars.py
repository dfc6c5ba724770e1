"""What one search's scars save the next, on the demo's problem: the same seeds with and without them."""

import statistics

from meta_harness import Budget, demo, optimize
from meta_harness.cli.sharing import MAX_SCARS_PUBLISHED, failures
from meta_harness.datasets.cases import answered_right

TRAIN, VALIDATION, TEST = (demo.make_cases(count, seed) for seed, count in enumerate([200, 100, 300]))
SEEDS = range(1, 6)


def search(seed, avoid=()):
    cases = {"train": TRAIN, "validation": VALIDATION, "test": TEST}
    return optimize(demo.SPEC, answered_right, **cases, budget=Budget(10_000), seed=seed, avoid=avoid)


if __name__ == "__main__":
    scars = [entry.spec for entry in failures(search(0))[:MAX_SCARS_PUBLISHED]]
    print(f"the first search leaves {len(scars)} scars")
    for name, avoid in [("without", ()), ("with", scars)]:
        results = [search(seed, avoid) for seed in SEEDS]
        repeated = sum(e.evaluations for result in results for e in result.history if e.spec in scars)
        share = repeated / sum(result.evaluations for result in results)
        score = statistics.fmean(result.test.score for result in results)
        print(f"{name} them: {share:.2%} of evaluations repeat a scar; mean test score {score:.3f}")
