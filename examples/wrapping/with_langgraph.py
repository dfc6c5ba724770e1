"""Tune the prompts of a LangGraph graph: python with_langgraph.py MODEL PROPOSER_MODEL [TOKENS]."""

import csv
import sys
from pathlib import Path
from typing import TypedDict

from langchain_openai import ChatOpenAI
from langgraph.graph import START, StateGraph

from bt_harness import Prompt, unwrap, wrap
from meta_harness import Budget, Score, optimize

TICKETS = Path(__file__).parent.parent / "llm_agent" / "train.csv"


class State(TypedDict):
    text: str
    summarizing: str
    routing: str


def build_graph(chat):
    def summarize(state):
        return {"text": chat.invoke([("system", state["summarizing"]), ("user", state["text"])]).text}

    def route(state):
        return {"text": chat.invoke([("system", state["routing"]), ("user", state["text"])]).text}

    return StateGraph(State).add_sequence([summarize, route]).add_edge(START, "summarize").compile()


def evaluate(harness, case):
    team = harness.run({"ticket": case["ticket"]}).outputs["result"]
    return Score(team == case["team"], f"it chose {team!r}, and the right team is {case['team']!r}")


def main(model, proposer_model, tokens="200000"):
    cases = list(csv.DictReader(TICKETS.read_text().splitlines()))
    graph = build_graph(ChatOpenAI(model=model))

    def triage(
        ticket: str,
        summarizing: Prompt = "Say what the customer's problem is.",
        routing: Prompt = "Which team should handle this problem?",
    ) -> str:
        return graph.invoke({"text": ticket, "summarizing": summarizing, "routing": routing})["text"]

    result = optimize(
        wrap(triage),
        evaluate,
        train=cases[30:],
        validation=cases[:30],
        proposer_model=proposer_model,
        budget=Budget(tokens=int(tokens)),
    )
    better = unwrap(result.best_spec, triage)

    print(result.diff(), result.summary(), sep="\n")
    print("answer:", better("I was charged twice"))


if __name__ == "__main__":
    main(*sys.argv[1:])
