"""Whether a support agent with three tools improves on conversations that it has not seen. Prints Markdown.

The agent's model also plays the customer. Replies are kept in the folder, where they count at full price, so
the same command resumes a run that was cut short.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from statistics import fmean

from gepa_searches import Run, Step, at_full_price
from gepa_tasks import Sizes
from gepa_tokens import FRONTIER, SMALL, load
from real_models import recorded_models, search_parser
from support_shop import FIRST_AGENT, Case, check, customers, library, open_shop

from bt_harness import Harness, Model
from meta_harness import Budget, Edits, Trials, measure, optimize
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluators.conversation import Conversation
from meta_harness.result import Progress
from meta_harness.search.significance import mean_interval, paired_interval

PURPOSE = "Give each customer's order the remedy that the shop's policy calls for. The model is small."
REPLY_TOKENS = 80
TRIALS = Trials(timeout=3600, concurrency=2, failed_score=0)


def conversation(model: Model) -> Conversation:
    return Conversation(model, check, setup=open_shop, turns=2)


def search(model: Model, proposer: Model, sizes: Sizes, tokens: int) -> Run:
    firsts: dict[int, Progress] = {}
    result = optimize(
        FIRST_AGENT,
        conversation(model),
        library=library,
        train=customers(sizes.train, "train"),
        validation=customers(sizes.validation, "validation"),
        task=PURPOSE,
        model=model,
        proposer_model=proposer,
        target=1,
        budget=Budget(tokens=tokens),
        # The shop is made anew for each case, so no action can do harm.
        edits=Edits(actions=["agent", "refund", "replace", "escalate"]),
        trials=TRIALS,
        on_progress=lambda now: firsts.setdefault(now.best_id, now),
    )
    if result.error:
        raise result.error
    for entry in result.history:
        print(f"#{entry.id} {entry.proposer}, {entry.status}, {entry.score:.2f}: {entry.reason}")
    print(result.summary(), result.best_spec, sep="\n")
    specs = {entry.id: str(entry.spec) for entry in result.history}
    steps = [Step(specs[id], now.best_score, now.tokens, now.usd) for id, now in firsts.items()]
    return Run(steps, result.tokens, result.usd)


def tested(model: Model, test: list[Case], spec: str) -> list[Evaluation]:
    return list(measure(Harness(spec, library, model), conversation(model), test, trials=TRIALS).outcomes)


def report(run: Run, first: list[Evaluation], winner: list[Evaluation]) -> None:
    print("| Agent | Found at | Validation | Test | Tokens a conversation |\n|---|--:|--:|---|--:|")
    scores = []
    rows = [("First", run.steps[0]._replace(tokens=0), first), ("Winner", run.steps[-1], winner)]
    for name, step, outcomes in rows:
        scores.append([each.objectives[0] if each.objectives else 0.0 for each in outcomes])
        interval, tokens = mean_interval(scores[-1]), fmean(each.tokens for each in outcomes)
        test = f"{fmean(scores[-1]):.2f} ({interval.low:.2f} to {interval.high:.2f})"
        print(f"| {name} | {step.tokens:,} | {step.validation:.2f} | {test} | {tokens:,.0f} |")
    gain = paired_interval([after - before for before, after in zip(*scores, strict=True)])
    print(f"\nOn {len(first)} conversations the gain is {gain.mean:+.2f}", end=" ")
    print(f"({gain.low:+.2f} to {gain.high:+.2f}). The search spent {run.tokens:,} tokens.")


def main() -> None:
    given = search_parser(__doc__, tokens=60_000, cases=Sizes(30, 6, 24)).parse_args()
    small, strong = recorded_models(given)
    model = partial(at_full_price, small, price=SMALL, max_tokens=REPLY_TOKENS, native_tools=True)
    sizes, path = Sizes(*given.cases), given.folder / "search.json"
    if not path.exists():
        with redirect_stdout(sys.stderr):
            run = search(model(), at_full_price(strong, price=FRONTIER), sizes, given.tokens)
        path.write_text(json.dumps(run))
    run, test = load(path), customers(sizes.test, "test", unseen=True)
    with ThreadPoolExecutor() as pool:
        first, winner = pool.map(partial(tested, model(), test), [run.steps[0].agent, run.steps[-1].agent])
    for outcome in (*first, *winner):
        print(outcome.error or outcome.feedback, end="\n\n", file=sys.stderr)
    report(run, first, winner)


if __name__ == "__main__":
    main()
