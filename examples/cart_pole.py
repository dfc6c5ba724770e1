"""Gymnasium's CartPole: keep a pole upright for 500 steps. The search finds the rule and its thresholds.

python examples/cart_pole.py        (needs the `examples` extra)
"""

from typing import Any

import gymnasium

from bt_harness import Harness
from meta_harness import Budget, Optimized, optimize

SPEC = """
tree balance(position: float, speed: float, angle: float, spin: float) -> push
  symbol push: "left" | "right"
  set push = "right"
"""
READINGS = ("position", "speed", "angle", "spin")
STEPS = 500

environment = gymnasium.make("CartPole-v1").unwrapped


def evaluate(harness: Harness, start: int) -> int:
    observation, _ = environment.reset(seed=start)
    with harness.start() as run:
        for step in range(STEPS):
            run.tick(inputs=dict(zip(READINGS, observation.tolist(), strict=True)))
            observation, _, has_fallen, _, _ = environment.step(int(run.outputs.get("push") == "right"))
            if has_fallen:
                return step + 1
    return STEPS


def search(**options: Any) -> Optimized:
    settings = {"train": range(12), "test": range(1000, 1040), "budget": Budget(evaluations=5000)}
    return optimize(SPEC, evaluate, target=STEPS, **settings | options)


if __name__ == "__main__":
    result = search()
    print(result.best_spec, result.summary(), sep="\n")
