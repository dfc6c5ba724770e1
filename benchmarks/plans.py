"""Problems that take a policy or a long plan, with default settings and no model.

python benchmarks/plans.py [PART…] [--seeds N] [--first SEED]
"""

import argparse
import random
import time
from collections import defaultdict
from statistics import mean

import gymnasium
import plans_checks
import plans_cubes
import plans_problems
from search_problems import Problem

from bt_harness import Harness
from meta_harness import Budget, offline_proposers, optimize
from meta_harness.evaluators.gymnasium import Episodes

FIRST_SEED = 100
"""The defaults were chosen on seeds below this."""
FIRST_UNSEEN = 10**6


def own_cases(problem: Problem, seed: int) -> range:
    """Building a plan draws no random numbers, so runs would be alike if they shared their training cases."""
    count = len(problem.options["train"])
    return range(2000 + count * seed, 2000 + count * (seed + 1))


def q_learning(name: str, episodes: int, rate: float, unseen: range, seed: int) -> float:
    """The greedy policy's mean reward. Exploration falls from always to a tenth, halfway through."""
    environment, rng = gymnasium.make(name, disable_env_checker=True), random.Random(seed)
    actions = range(environment.action_space.n)
    table: dict[object, list[float]] = defaultdict(lambda: [0.0] * len(actions))

    def play(start: int | None, exploring: float, rate: float) -> float:
        (state, _), total, is_over = environment.reset(seed=start), 0.0, False
        while not is_over:
            values = table[state]
            action = rng.choice(actions) if rng.random() < exploring else values.index(max(values))
            state, reward, has_ended, was_cut, _ = environment.step(action)
            values[action] += rate * (
                reward + (0 if has_ended else 0.99 * max(table[state])) - values[action]
            )
            total, is_over = total + reward, has_ended or was_cut
        return total

    for episode in range(episodes):
        play(None if episode else seed, max(0.1, 1 - 2 * episode / episodes), rate)
    return mean(play(start, 0, 0) for start in unseen)


def policy(name: str, seed: int, train: int, budget: int, tested: int, rival: tuple[int, float]) -> str:
    episodes, unseen = Episodes(name), range(FIRST_UNSEEN, FIRST_UNSEEN + tested)
    result = optimize(episodes.spec, episodes, train=range(train), budget=Budget(budget), seed=seed)
    harness = Harness(result.best_spec)
    score = mean(episodes(harness, start).objectives for start in unseen)
    gains = [f"{entry.proposer} ({entry.reason})" for entry in result.history if entry.promoted]
    return (
        f"{score:.3f} in {result.evaluations:,} episodes and {result.best.size} nodes, by {gains[-1:]}; "
        f"Q-learning {q_learning(name, *rival, unseen, seed):.3f} in {rival[0]:,}"
    )


def taxi(seed: int) -> str:
    return policy("Taxi-v4", seed, train=50, budget=1000, tested=500, rival=(5000, 0.5))


def blackjack(seed: int) -> str:
    return policy("Blackjack-v1", seed, train=500, budget=40_000, tested=20_000, rival=(100_000, 0.01))


def unlock_pickup(seed: int) -> str:
    problem = plans_problems.unlock_pickup()
    result = problem.search(seed=seed, train=own_cases(problem, seed))
    harness = Harness(result.best_spec, library=plans_problems.library)
    solved = sum(plans_problems.evaluate(harness, layout) > 0 for layout in range(1000, 1100))
    return (
        f"{solved} of 100 unseen layouts, in {result.evaluations:,} episodes and {result.best.size} nodes; "
        f"stopped by {result.stop_reason}"
    )


def three_cubes(seed: int) -> str:
    problem = plans_cubes.three_cubes()
    result = problem.search(seed=seed, train=own_cases(problem, seed))
    harness = Harness(result.best_spec, library=plans_cubes.library)
    placed = [plans_cubes.played(harness, start).placed for start in range(1000, 1100)]
    return (
        f"all three in {placed.count(3)} of 100 unseen episodes and {mean(placed):.2f} on average, "
        f"in {result.evaluations:,} episodes and {result.best.size} nodes"
    )


def with_and_without(proposer: str, problem: Problem, seed: int) -> str:
    reports = []
    for left_out in (None, proposer):
        proposers = [each for each in offline_proposers() if each.name != left_out]
        result = problem.search(seed=seed, train=own_cases(problem, seed), proposers=proposers)
        outcome = "solved" if result.stop_reason == "target" else "unsolved"
        reports.append(
            f"{outcome} in {result.evaluations:,} episodes, {result.best.size} nodes, "
            f"{result.test.score:.3f} unseen"
        )
    return f"{reports[0]}; without `{proposer}` {reports[1]}"


def laboratory(seed: int) -> str:
    return with_and_without("chain", plans_checks.laboratory(), seed)


def corners(seed: int) -> str:
    return with_and_without("enumerate", plans_checks.corners(), seed)


def mountain_car(seed: int) -> str:
    return with_and_without("enumerate", plans_checks.mountain_car(), seed)


def coached_taxi(seed: int) -> str:
    return with_and_without("imitate", plans_checks.coached_taxi(), seed)


KNOWN = taxi, blackjack, unlock_pickup, three_cubes
PARTS = {part.__name__: part for part in (*KNOWN, laboratory, corners, mountain_car, coached_taxi)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first", type=int, default=FIRST_SEED)
    arguments = parser.parse_args()
    for part in arguments.parts:
        for seed in range(arguments.first, arguments.first + arguments.seeds):
            started = time.process_time()
            print(
                f"{part}, seed {seed}: {PARTS[part](seed)} ({time.process_time() - started:.0f} s)",
                flush=True,
            )
