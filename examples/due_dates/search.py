"""Replays a search in which a strong model moves an agent's work into code. `bth demo` runs this.

The agent's model was SmolLM3-3B, and the proposer a frontier model behind a relay. Their replies are in
calls.sqlite, so this needs no key and no server. For a search of your own, give `search` two other models.
"""

from pathlib import Path
from textwrap import indent

from invoices import library, notes

from bt_harness import Harness, Model, parse_bt_spec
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
        test=notes(20, "test"),
        task=f"{PROMPT} The agent's model is small, and its replies must stay under 100 tokens.",
        model=model,
        proposer_model=proposer,
        budget=Budget(tokens=50_000),
    )


def recorded_models() -> tuple[Model, Model]:
    """The agent's model and the proposer, as they answered in the recorded search."""
    agent = Model("agent", replay=CALLS, price=Price(0.10, 0.40), max_tokens=100)
    return agent, Model("proposer", replay=CALLS)


def report(name: str, spec: str, model: Model, cases: list[dict[str, str]]) -> None:
    """Print how many of the cases a spec gets right, and what a case costs."""
    agent = Harness(spec, library, model=model)
    runs = [agent.run({"text": case["text"]}) for case in cases]
    right = sum(run.outputs.get("answer") == case["answer"] for run, case in zip(runs, cases, strict=True))
    tokens = sum(run.usage.tokens for run in runs) / len(runs)
    print(f"{name}: {right} of {len(cases)} right, {tokens:.0f} tokens a case")


def main() -> None:
    print("This replays a real search. Both models' replies were recorded, so it needs no key or network.")
    print("\nAn agent asks a small model when an invoice is due:\n")
    print(indent(SPEC, "    "))
    print("A strong model reads the agent's failures, and proposes edits. This is the best:\n", flush=True)

    model, proposer = recorded_models()
    result = search(model, proposer)
    if result.error:
        raise result.error
    best = parse_bt_spec(result.best_spec)
    names = [function.name for function in best.functions]
    print(indent(str(best.without_functions(*names)), "    "))
    print(f"It wrote these functions, which run in a sandbox: {', '.join(names)}.\n")

    print("On test cases, which the search never saw:")
    report("before", SPEC, model, notes(20, "test"))
    report("after", result.best_spec, model, notes(20, "test"))


if __name__ == "__main__":
    main()
