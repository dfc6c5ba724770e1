"""Can a search keep the POLARIS pipeline's accuracy at a fraction of its tokens?

It searches on problems from GSM8K's training file, and writes the winner to `FOLDER/winner.bt`. Test that
with `polaris_accuracy.py --spec`. Replies are kept in the folder, where they count at full price, so the same
command resumes a run that was cut short.
"""

from pathlib import Path

from gepa_searches import at_full_price
from gepa_tasks import Sizes
from gepa_tokens import FRONTIER, SMALL
from polaris_accuracy import posed
from real_models import recorded_models, search_parser
from word_problems import final_number, problems

from bt_harness import Harness, polaris
from meta_harness import Budget, Score, Trials, optimize

PURPOSE = (
    "Answer questions rightly with a small model. The personas, the prompts and the layers that run may all "
    "change, and the debate may be kept for questions on which a cheap first answer is unsure."
)
SETTINGS = polaris.Settings(max_tokens=600, agent_timeout=3600)
# The pipeline's first and last nodes are frozen, so only a tree that calls it can put something in front.
CALLER = """tree solve(question: str) -> answer
  symbol answer: str
  symbol debate: Debate
  call polaris(question) -> answer, debate
"""


def evaluate(harness: Harness, case: dict) -> Score:
    answer = harness.run({"question": case["question"]}).outputs.get("answer", "")
    given = final_number(answer)
    return Score({"accuracy": float(given == case["number"])}, f"Its last number is {given}.")


def main() -> None:
    parser = search_parser(__doc__, tokens=100_000, cases=Sizes(10, 10, 0))
    parser.add_argument("--limit", type=int, required=True, help="the winner's most tokens a problem")
    parser.add_argument("--steps", type=int, default=0, help="the fewest in a problem's published solution")
    parser.add_argument("--start", type=Path, help="an earlier winner to go on from, in the pipeline's place")
    given = parser.parse_args()
    small, strong = recorded_models(given)
    sizes = Sizes(*given.cases)
    drawn = problems("train", sizes.train + sizes.validation, steps=given.steps)
    cases = [{"question": posed(problem), "number": problem.answer} for problem in drawn]
    result = optimize(
        given.start or f"{CALLER}\n{polaris.polaris_spec('pipeline', SETTINGS)}",
        evaluate,
        library=polaris.library,
        train=cases[: sizes.train],
        validation=cases[sizes.train :],
        task=PURPOSE,
        limits={"tokens": given.limit},
        model=at_full_price(small, price=SMALL),
        proposer_model=at_full_price(strong, price=FRONTIER),
        budget=Budget(tokens=given.tokens),
        trials=Trials(timeout=3600, concurrency=4),
    )
    for entry in result.history:
        print(f"#{entry.id} {entry.proposer}, {entry.status}, {entry.objective_scores}: {entry.reason}")
    print(result.summary())
    result.save(given.folder / "winner.bt")


if __name__ == "__main__":
    main()
