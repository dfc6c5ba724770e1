"""From one prompt to a front of accuracy against tokens: python search.py [MODEL [TOKENS]].

The tickets are made up, and model-labelled. `make demo-llm` runs this.
"""

import sys
from pathlib import Path

from bt_harness import HarnessError, Model
from bt_harness.models import DEFAULT_MODEL
from meta_harness import Budget, Trials, answered_right, optimize, read_cases

HERE = Path(__file__).parent


def main(name: str = DEFAULT_MODEL, tokens: str = "60000") -> None:
    spec, model = HERE / "triage.bt", Model(name)
    cases = {part: read_cases(HERE / f"{part}.csv", spec) for part in ("train", "validation", "test")}
    result = optimize(
        spec,
        answered_right,
        **cases,
        task="Send each support ticket to the right team, for as few tokens as possible.",
        model=model,
        proposer_model=model,
        minimize=["tokens"],
        budget=Budget(tokens=int(tokens)),
        trials=Trials(concurrency=4),
    )
    print(result.diff(), result.summary(), "\naccuracy  tokens a ticket  nodes", sep="\n")
    for point in [result.base, *sorted(result.front, key=lambda point: -point.score)]:
        which = "(the start)" if point is result.base else "(the best)" * (point.id == result.best.id)
        print(f"{point.score:8.2f}  {point.objective_scores['tokens']:15.1f}  {point.size:5}  {which}")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:3])
    except HarnessError as error:
        sys.exit(f"error: {error}")
