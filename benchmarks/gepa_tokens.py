"""Tokens that GEPA and this search spend to improve one prompt, with the same real model. Prints Markdown.

Both get the same cases, starting prompt, feedback and ceiling of tokens, and their agents send the same
requests. Within a run, neither pays twice for a request. Across runs replies come from the call cache, and
count as if they had not, so a run that was cut short can be started again. Needs the `bench` extra.
"""

import argparse
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout, suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

import gepa
from gepa.adapters.default_adapter.default_adapter import EvaluationResult
from gepa_tasks import TASKS, Case, Task

from bt_harness import BudgetError, Harness, Model
from bt_harness.models import DEFAULT_MODEL, Ceiling, Request, blocking
from bt_harness.runtime import Usage
from meta_harness import Budget, Score, optimize

Curve = list[tuple[int, float]]
"""Tokens spent, and the validation score of the best candidate by then."""


@dataclass
class Contest:
    task: Task
    model: Model
    seed: int
    tokens: int
    answer_tokens: int
    proposal_tokens: int

    def spec(self, instruction: str | None = None) -> str:
        # To GEPA a prompt is plain text, so its braces must not open holes.
        text = self.task.instruction if instruction is None else instruction
        return self.task.spec(text.replace("{", "{{").replace("}", "}}"), self.answer_tokens)

    def fresh_model(self) -> Model:
        """One that has paid for nothing yet."""
        kept = self.model.cached(self.seed)
        return Model("model", create_adapter=lambda config: kept.complete, max_tokens=self.proposal_tokens)

    def test(self, spec: str) -> tuple[float, float]:
        """Accuracy, and tokens for a case."""
        usage, cases = Usage(), self.task.test
        harness = Harness(spec, model=self.model.metered(usage).cached(self.seed))
        right = sum(evaluate(harness, case).objectives == 1 for case in cases)
        return right / len(cases), (usage.tokens or 0) / len(cases)


@dataclass
class Run:
    best: str
    spent: int = 0
    curve: Curve = field(default_factory=list)

    def reaches(self, score: float) -> int | str:
        return next((tokens for tokens, best in self.curve if best >= score), "never")


def answer(harness: Harness, text: str) -> str:
    result = harness.run({"text": text})
    if result.error and (result.error.retryable or result.error.code == "budget"):
        raise result.error.__cause__ or result.error
    return str(result.outputs.get("answer", "(no usable answer)"))


def judge(case: Case, given: str) -> Score:
    is_right = given.strip(' ."').casefold() == case["answer"].casefold()
    return Score(
        float(is_right), "Right." if is_right else f"Wrong: the answer is {case['answer']}, not {given}"
    )


def evaluate(harness: Harness, case: Case) -> Score:
    return judge(case, answer(harness, case["text"]))


def run_gepa(contest: Contest) -> Run:
    ceiling, run, task = Ceiling(contest.tokens), Run(contest.spec()), contest.task
    model = contest.fresh_model().limited(ceiling).cached(contest.seed)
    refusals: list[BudgetError] = []

    def agent(messages: Sequence[Any]) -> str:
        return answer(Harness(contest.spec(messages[0]["content"]), model=model), messages[1]["content"])

    def reflect(prompt: Any) -> str:
        request = Request("model", [{"role": "user", "content": prompt}], max_tokens=contest.proposal_tokens)
        try:
            return blocking(model.complete(request)).text
        except BudgetError as error:
            refusals.append(error)  # GEPA logs a failed reflection and goes on, so it must be told to stop.
            raise

    def evaluator(data: Any, response: str) -> EvaluationResult:
        score = judge(data, response)
        return EvaluationResult(score.objectives, score.feedback)

    class Watcher:
        def on_valset_evaluated(self, event: Any) -> None:
            if not run.curve or event["average_score"] > run.curve[-1][1]:
                run.curve.append((ceiling.spent.tokens, event["average_score"]))
                run.best = contest.spec(event["candidate"]["system"])

    with suppress(BudgetError):
        gepa.optimize(
            {"system": task.instruction},
            *([{"input": case["text"], **case} for case in cases] for cases in (task.train, task.validation)),
            task_lm=agent,
            evaluator=evaluator,
            reflection_lm=reflect,
            cache_evaluation=True,
            max_metric_calls=contest.tokens,
            stop_callbacks=lambda state: bool(refusals),
            callbacks=[Watcher()],
            seed=contest.seed,
        )
    run.spent = ceiling.spent.tokens
    return run


def run_ours(contest: Contest, **options: Any) -> Run:
    model, curve = contest.fresh_model(), Curve()
    result = optimize(
        contest.spec(),
        evaluate,
        train=contest.task.train,
        validation=contest.task.validation,
        model=model,
        proposer_model=model,
        budget=Budget(tokens=contest.tokens),
        seed=contest.seed,
        on_progress=lambda progress: curve.append((progress.tokens, progress.best_score)),
        **options,
    )
    return Run(result.best_spec, result.tokens, curve)


SEARCHES: dict[str, Callable[[Contest], Run]] = {
    f"GEPA {version('gepa')}": run_gepa,
    "Full search": run_ours,
    "Model proposer only": lambda contest: run_ours(contest, proposers=[]),
}


def compare(name: str, contest: Contest) -> None:
    def row(search: str, spec: str, spent: int, validation: float, *reached: int | str) -> None:
        accuracy, tokens = contest.test(spec)
        cells = [
            name,
            contest.seed,
            search,
            spent,
            f"{validation:.2f}",
            *reached,
            f"{accuracy:.2f}",
            round(tokens),
        ]
        print("|", " | ".join(f"{c:,}" if isinstance(c, int) else c for c in cells), "|", flush=True)

    bar = None
    for search, start in SEARCHES.items():
        with redirect_stdout(sys.stderr):
            run = start(contest)
            print(run.best)
        if bar is None:
            bar = run.curve[-1][1]
            row("The starting prompt", contest.spec(), 0, run.curve[0][1], "", "")
        row(search, run.best, run.spent, run.curve[-1][1], run.reaches(bar - 1e-9), run.reaches(bar + 1e-9))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--tokens", type=int, default=40_000, help="the ceiling of each search")
    parser.add_argument(
        "--cases", nargs=3, type=int, default=[200, 30, 50], help="training, validation, test"
    )
    parser.add_argument("--answer-tokens", type=int, default=40, help="raise it for a reasoning model")
    parser.add_argument("--proposal-tokens", type=int, default=400, help="raise it for a reasoning model")
    parser.add_argument("--record", help="a file to use for the call cache, if the server's port changes")
    given = parser.parse_args()
    model = Model(given.model, record=given.record)
    print("| Task | Seed | Search | Tokens | Validation | To GEPA's best | Past it | Test | Tokens a case |")
    print("|---" * 9 + "|")
    for seed in given.seeds:
        for name in given.tasks:
            limits = given.tokens, given.answer_tokens, given.proposal_tokens
            compare(name, Contest(TASKS[name](seed, *given.cases), model, seed, *limits))


if __name__ == "__main__":
    main()
