"""Replays a search in which a strong model moves an agent's work into code: python search.py.

The agent's model was SmolLM3-3B, and the proposer a frontier model behind a relay. Their replies are in
calls.sqlite, so this needs no key and no server. For a search of your own, give `search` two other models.
"""

from pathlib import Path

from invoices import library, notes

from bt_harness import Harness, Model
from bt_harness.models import Price
from meta_harness import Budget, Optimized, Score, optimize

CALLS = Path(__file__).parent / "calls.sqlite"
PROMPT = "Say when this invoice is due. Reply with the date alone, as YYYY-MM-DD."
SPEC = f"""tree agent(text: str) -> answer
  symbol answer: str
  action llm("{{text}}", system="{PROMPT}", temperature=0) -> answer
"""


def evaluate(harness: Harness, case: dict[str, str]) -> Score:
    given = harness.run({"text": case["text"]}).outputs.get("answer")
    if given == case["answer"]:
        return Score(1, "Right.")
    return Score(0, f'Wrong: the answer is "{case["answer"]}", not "{given}".')


def search(model: Model, proposer: Model) -> Optimized:
    return optimize(
        SPEC,
        evaluate,
        library=library,
        train=notes(100, "train"),
        validation=notes(20, "validation"),
        task=f"{PROMPT} The agent's model is small, and its replies must stay under 100 tokens.",
        model=model,
        proposer_model=proposer,
        budget=Budget(tokens=50_000),
    )


def recorded_models() -> tuple[Model, Model]:
    """The agent's model and the proposer, as they answered in the recorded search."""
    return Model("agent", replay=CALLS, price=Price(0.10, 0.40), max_tokens=100), Model(
        "proposer", replay=CALLS
    )


def main() -> None:
    model, proposer = recorded_models()
    result = search(model, proposer)
    print(result.best_spec)
    agent = Harness(result.best_spec, library, model=model)
    for case in [*notes(3, "test"), *notes(5, "reworded", reworded=True)]:
        run = agent.run({"text": case["text"]})
        print(case["text"])
        print(f"  {run.outputs['answer']} (due {case['answer']}), {run.usage.calls} model call(s)")


if __name__ == "__main__":
    main()
