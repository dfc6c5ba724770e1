"""Which layers of the POLARIS pipeline earn their tokens on a quiz? It needs a model.

python examples/polaris_quiz.py --model gpt-5.4-mini
"""

import argparse
import re

from bt_harness import Harness, HarnessError, Model, polaris
from bt_harness.leaves.text import mentions
from meta_harness import Score, Trials, measure, optimize
from meta_harness.proposers.mutation.ablation import Ablation

CAPITALS = {
    "Kenya": "Nairobi", "Australia": "Canberra", "Peru": "Lima", "Turkey": "Ankara",
    "Norway": "Oslo", "Morocco": "Rabat", "Vietnam": "Hanoi", "Canada": "Ottawa",
    "Hungary": "Budapest", "Nigeria": "Abuja", "Ecuador": "Quito", "New Zealand": "Wellington",
    "Portugal": "Lisbon", "Pakistan": "Islamabad", "Ghana": "Accra", "Switzerland": "Bern",
    "Cuba": "Havana", "Senegal": "Dakar", "Nepal": "Kathmandu", "Croatia": "Zagreb",
}  # fmt: skip
CASES = [
    {"question": f"What is the capital of {country}? Answer in one sentence.", "answer": city}
    for country, city in CAPITALS.items()
]


async def evaluate(harness, case):
    result = await harness.arun({"question": case["question"]})
    answer = result.outputs.get("answer", "")
    scores = {"accuracy": float(mentions(answer, case["answer"])), "tokens": result.usage.tokens}
    return Score(scores, f"It said {answer!r}; the capital is {case['answer']}.")


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url")
    parser.add_argument("--cases", type=int, default=10, choices=range(1, 11), help="to train, and to test")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--record", help="keep the replies in this file, so that a second run is free")
    options = parser.parse_args(arguments)

    settings = polaris.Settings(max_iterations=options.rounds, max_tokens=300, agent_timeout=300)
    # At temperature 0 a candidate reuses the replies of every layer before the one that it changes.
    pipeline = re.sub(r"temperature=[\d.]+", "temperature=0", str(polaris.polaris_spec("pipeline", settings)))
    model = Model(options.model, base_url=options.base_url, record=options.record)
    train, test = CASES[: options.cases], CASES[-options.cases :]
    trials = Trials(concurrency=2)
    result = optimize(
        pipeline,
        evaluate,
        library=polaris.library,
        train=train,
        model=model,
        minimize="tokens",
        # The other offline proposers would learn so short a quiz by heart.
        proposers=[Ablation()],
        trials=trials,
    )
    print(result.diff(), result.summary(), sep="\n")
    for name, spec in [("before", pipeline), ("after", result.best_spec)]:
        held_out = measure(Harness(spec, polaris.library, model), evaluate, test, trials)
        print(f"On {len(test)} unseen questions, {name}: {held_out.objectives}")
    return result


if __name__ == "__main__":
    try:
        main()
    except HarnessError as error:
        raise SystemExit(error) from None
