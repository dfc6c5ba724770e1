"""How many of a real model's candidates in the meta tool are valid, and how many help. Prints Markdown."""

import argparse
from pathlib import Path
from typing import Any

from bt_harness import Harness, Model
from bt_harness.models import DEFAULT_MODEL
from meta_harness import answered_right, create_meta_bt_harness_tool, read_cases

RULES = """tree triage(ticket: str) -> team
  symbol team: "billing" | "bug" | "account" | "shipping"
  selector
    sequence
      condition mentions(ticket, word="invoice")
      set team = "billing"
    set team = "bug"
"""
TICKETS = read_cases(Path(__file__).parents[1] / "examples" / "llm_agent" / "train.csv", RULES)[:36]
MISTAKES_SHOWN = 4


def share_right(payload: dict[str, Any]) -> dict[str, Any]:
    harness = Harness(payload["spec"])
    wrong = [case for case in TICKETS if answered_right(harness, case).objectives != 1]
    feedback = "\n".join(f"{case['ticket']} -> {case['team']}" for case in wrong[:MISTAKES_SHOWN])
    return {"score": 1 - len(wrong) / len(TICKETS), "feedback": feedback}


JOBS: dict[str, dict[str, Any]] = {
    "Keyword rules, scored on 36 tickets": {
        "task": "Send each support ticket to the right team.",
        "base_spec": RULES,
        "evaluator": share_right,
    },
    "A task alone, scored by the structural heuristic": {"task": "Review a change to some code."},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1])
    parser.add_argument("--record", help="a file to use for the call cache, if the server's port changes")
    given = parser.parse_args()
    print("| Job | Seed | The model's candidates | Valid | Better than their parent | Score |")
    print("|---" * 6 + "|")
    for job, options in JOBS.items():
        for seed in given.seeds:
            model = Model(given.model, record=given.record)
            tool = create_meta_bt_harness_tool(model=model, max_improvements=2, seed=seed, **options)
            tool.sink.write({"type": "TOOL_CALL", "content": {}})
            tool.close()
            (result,) = tool.source
            if result["status"] != "success":
                raise SystemExit(result["error"]["message"])
            history = {entry["id"]: entry for entry in result["content"]["history"]}
            own = [entry for entry in history.values() if entry["proposer"] == "model"]
            valid = [entry for entry in own if entry["valid"]]
            helped = [entry for entry in valid if entry["score"] > history[entry["parents"][0]]["score"]]
            scores = f"{history[0]['score']:.2f} → {result['content']['bestScore']:.2f}"
            print(f"| {job} | {seed} | {len(own)} | {len(valid)} | {len(helped)} | {scores} |", flush=True)


if __name__ == "__main__":
    main()
