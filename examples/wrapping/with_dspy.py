"""Tune both predictors of a DSPy program: python with_dspy.py MODEL PROPOSER_MODEL [TOKENS]."""

import csv
import os
import sys
from pathlib import Path

import dspy

from bt_harness import unwrap, wrap
from meta_harness import Budget, Score, optimize

TICKETS = Path(__file__).parent.parent / "llm_agent" / "train.csv"


class Triage(dspy.Module):
    def __init__(self):
        self.summarize = dspy.Predict("ticket -> problem")
        self.route = dspy.Predict("problem -> team")

    def forward(self, ticket: str):
        return self.route(problem=self.summarize(ticket=ticket).problem)


def evaluate(harness, case):
    team = harness.run({"ticket": case["ticket"]}).outputs["result"].team
    return Score(team == case["team"], f"it chose {team!r}, and the right team is {case['team']!r}")


def main(model, proposer_model, tokens="200000"):
    cases = list(csv.DictReader(TICKETS.read_text().splitlines()))
    program = Triage()
    program.set_lm(dspy.LM(f"openai/{model}", model_type="chat", api_base=os.environ.get("OPENAI_BASE_URL")))

    budget = Budget(tokens=int(tokens))
    result = optimize(wrap(program), evaluate, train=cases, proposer_model=proposer_model, budget=budget)
    better = unwrap(result.best_spec, program)

    print(result.diff(), result.summary(), sep="\n")
    print("answer:", better(ticket="I was charged twice").team)


if __name__ == "__main__":
    main(*sys.argv[1:])
