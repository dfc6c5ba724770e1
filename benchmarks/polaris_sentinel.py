"""How often the Sentinel finds a planted bias, and how often it reports one that is not there.

Five simulated agents rate items in tenths: an item's worth plus each agent's own noise, whose standard
deviation runs from 0.05 to 0.11. One agent, drawn at random, gets the bias. Prints Markdown rows.
"""

import argparse
import random

from bt_harness.polaris import Observation, find_biases

NOISE = (0.05, 0.065, 0.08, 0.095, 0.11)
PLANTED = {
    "systematic": "0.1 too high or too low",
    "temporal": "drifts by 0.3 over the session",
    "positional": "0.2 between first and last place",
    "confirmation": "40% of its previous score",
    "anchoring": "40% of the way to the anchor",
}


def simulate(rng: random.Random, items: int, bias: str | None) -> tuple[str, list[list[Observation]]]:
    """The biased agent, and the panel's scores."""
    culprit, sign = rng.randrange(len(NOISE)), rng.choice([-1, 1])
    previous, history = 0.5, []
    for index in range(items):
        worth, estimate, item = rng.uniform(0.15, 0.85), rng.random(), []
        told = rng.sample(range(len(NOISE)), 3)
        places = rng.sample(range(len(NOISE)), len(NOISE))
        for agent, noise in enumerate(NOISE):
            position, anchor = places[agent] / (len(NOISE) - 1), estimate if agent in told else None
            shifts = {
                "systematic": 0.1 * sign,
                "temporal": 0.3 * sign * (index / (items - 1) - 0.5),
                "positional": 0.2 * sign * (position - 0.5),
                "confirmation": 0.4 * (previous - worth),
                "anchoring": 0 if anchor is None else 0.4 * (anchor - worth),
            }
            shift = shifts[bias] if bias and agent == culprit else 0
            score = round(min(max(worth + shift + rng.gauss(0, noise), 0), 1), 1)
            item.append(Observation(agent_id=f"agent {agent}", score=score, position=position, anchor=anchor))
        previous = item[culprit].score
        history.append(item)
    return f"agent {culprit}", history


def rates(runs: int, items: int, seed: int = 0) -> dict[str, tuple[float, float, float]]:
    """For each detector, the share of runs in which it names the culprit, fires on a fair panel, and fires
    on a panel with another bias (the worst of the four)."""
    reports = {}
    for bias in [None, *PLANTED]:
        rng = random.Random(f"{seed} {bias}")
        panels = (simulate(rng, items, bias) for _ in range(runs))
        reports[bias] = [(culprit, find_biases(history).biases) for culprit, history in panels]

    def share(kind: str, planted: str | None) -> float:
        return (
            sum(
                any(b.bias_type == kind and (kind != planted or b.agent_id == culprit) for b in biases)
                for culprit, biases in reports[planted]
            )
            / runs
        )

    return {
        kind: (
            share(kind, kind),
            share(kind, None),
            max(share(kind, other) for other in PLANTED if other != kind),
        )
        for kind in PLANTED
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=1000)
    parser.add_argument("--items", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    print("| Detector | Planted bias | Found | False alarms, fair panel | With another bias planted |")
    print("|---|---|---|---|---|")
    for kind, shares in rates(options.runs, options.items, options.seed).items():
        print(f"| {kind} | {PLANTED[kind]} |", *(f"{share:.1%} |" for share in shares))


if __name__ == "__main__":
    main()
