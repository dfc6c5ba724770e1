"""Tune both predictors of a DSPy program: python with_dspy.py MODEL PROPOSER_MODEL [TOKENS]."""

import csv
import os
import sys
from pathlib import Path

import dspy

from bt_harness import unwrap, wrap
from meta_harness import Budget, optimize

TICKETS = Path(__file__).parent.parent / "llm_agent" / "train.csv"


class Triage(dspy.Module):
    def __init__(self):
        self.summarize = dspy.Predict("ticket -> problem")
        self.route = dspy.Predict("problem -> team")

    def forward(self, ticket: str):
        return self.route(problem=self.summarize(ticket=ticket).problem)


def metric(example, prediction):
    """A metric as DSPy's own optimizers take it."""
    return dspy.Prediction(score=prediction.team == example.team, feedback=f"The team is {example.team}.")


def evaluate(harness, example):
    return metric(example, harness.run({"ticket": example.ticket}).outputs["result"])


def main(model, proposer_model, tokens="200000"):
    rows = csv.DictReader(TICKETS.read_text().splitlines())
    examples = [dspy.Example(**row).with_inputs("ticket") for row in rows]
    program = Triage()
    program.set_lm(dspy.LM(f"openai/{model}", model_type="chat", api_base=os.environ.get("OPENAI_BASE_URL")))

    result = optimize(
        wrap(program),
        evaluate,
        train=examples[30:],
        validation=examples[:30],
        proposer_model=proposer_model,
        budget=Budget(tokens=int(tokens)),
    )
    better = unwrap(result.best_spec, program)

    print(result.diff(), result.summary(), sep="\n")
    print("answer:", better(ticket="I was charged twice").team)


if __name__ == "__main__":
    main(*sys.argv[1:])
