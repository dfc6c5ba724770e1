"""Gymnasium's MountainCar: rock a weak car up a hill. The search finds the rules and their thresholds.

python examples/mountain_car.py        (needs the `examples` extra)
"""

from typing import Any

import gymnasium

from bt_harness import Harness
from meta_harness import Budget, optimize

SPEC = """
tree drive(position: float, velocity: float) -> push
  symbol push: "left" | "none" | "right"
  set push = "right"
"""
ACTIONS = {"left": 0, "none": 1, "right": 2}
SOLVED = -110
"""The environment's own bar: each step costs 1, until the car is up or 200 have passed."""

environment = gymnasium.make("MountainCar-v0").unwrapped


def evaluate(harness: Harness, start: int) -> float:
    (position, velocity), _ = environment.reset(seed=start)
    highest = position
    with harness.start() as run:
        for step in range(1, 201):
            run.tick(inputs={"position": float(position), "velocity": float(velocity)})
            (position, velocity), _, is_up, _, _ = environment.step(ACTIONS[run.outputs.get("push", "none")])
            if is_up:
                return -step
            highest = max(highest, position)
    # Cars that never get up would all score -200; how far they stayed from the flag tells them apart.
    return -200 - (0.5 - float(highest))


def search(**options: Any):
    return optimize(
        SPEC,
        evaluate,
        train=range(20),
        test=range(1000, 1100),
        target=SOLVED + 2,  # A margin, since other starts may be harder than these twenty.
        budget=Budget(evaluations=10_000),
        **options,
    )


if __name__ == "__main__":
    result = search()
    print(result.best_spec, result.summary(), sep="\n")
