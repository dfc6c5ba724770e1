"""Tokens that `dspy.GEPA` and `wrap` spend to improve one DSPy program of two predictors. Prints Markdown.

Both get the same program, cases, metric, feedback, models and ceiling of tokens, and stop when every
validation case is right. Within a search, DSPy's cache answers a repeated request for nothing. Replies are
also kept in the folder, where they count at full price, so the same command resumes a run that was cut short.
Needs the `bench` extra.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stdout
from functools import partial
from statistics import fmean
from typing import Any

from dspy_program import PURPOSE, BareAdapter, Triage, as_lm, examples, metric

# isort: split
import dspy
from dspy.teleprompt.gepa import InstructionProposer
from gepa_searches import Run, Step, at_full_price
from gepa_tasks import Sizes
from gepa_tokens import FRONTIER, PEER, SMALL, load, report
from real_models import recorded_models, search_parser

from bt_harness import Harness, Model, unwrap, wrap
from bt_harness.models import Ceiling
from bt_harness.runtime import Usage
from meta_harness import Budget, Trials, optimize
from meta_harness.result import Progress

REPLY_TOKENS = 12
Cases = list[dspy.Example]


def instructions_of(program: dspy.Module) -> str:
    return json.dumps({name: each.signature.instructions for name, each in program.named_predictors()})


def program_on(model: Model, instructions: str = "{}", cache: bool = True) -> Triage:
    """The first program, or the one whose `instructions_of` these are."""
    program = Triage()
    program.set_lm(as_lm(model, temperature=0, max_tokens=REPLY_TOKENS, cache=cache))
    for name, text in json.loads(instructions).items():
        predictor = getattr(program, name)
        predictor.signature = predictor.signature.with_instructions(text)
    return program


def search_gepa(
    program: Triage, train: Cases, validation: Cases, proposer: Model, meter: Ceiling, tokens: int
) -> list[Step]:
    """It looks at the ceiling between iterations, so it may finish one beyond it."""
    steps: list[Step] = []

    class Watcher:
        def on_valset_evaluated(self, event: Any) -> None:
            if not steps or event["average_score"] > steps[-1].validation:
                agent, spent = json.dumps(event["candidate"]), meter.spent
                steps.append(Step(agent, event["average_score"], spent.tokens, spent.usd))

    def is_over(state: object) -> bool:
        return meter.spent.tokens > tokens or steps[-1].validation == 1

    optimizer = dspy.GEPA(
        lambda example, prediction, *traces, **named_traces: metric(example, prediction),
        max_metric_calls=tokens,
        reflection_lm=as_lm(proposer),
        instruction_proposer=InstructionProposer(additional_instructions=PURPOSE),
        add_format_failure_as_feedback=True,
        num_threads=1,
        gepa_kwargs={"stop_callbacks": [is_over], "callbacks": [Watcher()]},
    )
    optimizer.compile(program, trainset=train, valset=validation)
    return steps


def search_ours(
    program: Triage, train: Cases, validation: Cases, proposer: Model, meter: Ceiling, tokens: int
) -> list[Step]:
    found: dict[int, Step] = {}

    def evaluate(harness: Harness, example: dspy.Example) -> dspy.Prediction:
        return metric(example, harness.run(dict(example.inputs())).outputs["result"])

    def watch(now: Progress) -> None:
        found.setdefault(now.best_id, Step("", now.best_score, meter.spent.tokens, meter.spent.usd))

    result = optimize(
        wrap(program),
        evaluate,
        train=train,
        validation=validation,
        task=PURPOSE,
        proposer_model=proposer,
        target=1,
        budget=Budget(tokens=tokens),
        trials=Trials(timeout=3600),
        on_progress=watch,
    )
    if result.error:
        raise result.error
    for entry in result.history:
        print(f"#{entry.id} {entry.proposer}, {entry.status}, {entry.score:.2f}: {entry.reason}")
    print(result.summary(), f"The benchmark counted {meter.spent.tokens:,} tokens.", sep="\n")
    specs = {entry.id: entry.spec for entry in result.history}
    return [step._replace(agent=instructions_of(unwrap(specs[id], program))) for id, step in found.items()]


SIDES = {"gepa": search_gepa, "ours": search_ours}


def scored(model: Model, test: Cases, instructions: str) -> dict[str, Any]:
    usage = Usage()
    program = program_on(model.metered(usage), instructions, cache=False)
    scores = [metric(example, program(**example.inputs())).score for example in test]
    print(f"{fmean(scores):.2f} on the test cases: {instructions}", file=sys.stderr)
    return {"scores": {"test": scores}, "per_case": usage.tokens / len(test)}


def tested(model: Model, test: Cases, peer: Run, ours: Run) -> dict[str, dict[str, Any]]:
    """Each side's winner on the test cases, and what ours had with the tokens that the peer's took."""

    def within(tokens: float) -> Step:
        return [ours.steps[0], *(step for step in ours.steps if step.tokens <= tokens)][-1]

    winner = peer.steps[-1]
    rows = {
        PEER: (winner, peer.tokens),
        "Ours": (ours.steps[-1], ours.tokens),
        "Ours, as many tokens": (within(winner.tokens), None),
        "Ours, half as many": (within(winner.tokens / 2), None),
        "The first program": (peer.steps[0]._replace(tokens=0, usd=0), None),
    }
    agents = list({step.agent for step, _ in rows.values()})
    with ThreadPoolExecutor() as pool:
        results = dict(zip(agents, pool.map(partial(scored, model, test), agents), strict=True))
    return {
        name: step._asdict() | {"spent": spent} | results[step.agent] for name, (step, spent) in rows.items()
    }


def main() -> None:
    parser = search_parser(__doc__, tokens=40_000, cases=Sizes(100, 20, 30))
    parser.add_argument("--sides", nargs="*", choices=SIDES, default=list(SIDES))
    given = parser.parse_args()
    small, strong = recorded_models(given)
    model = partial(at_full_price, small, price=SMALL)
    train, validation, test = examples(Sizes(*given.cases))
    dspy.configure(adapter=BareAdapter())
    paths = {side: given.folder / f"{side}.json" for side in SIDES}
    for side in given.sides:
        if paths[side].exists():
            continue
        dspy.configure_cache(enable_disk_cache=False)  # An empty cache in memory.
        meter = Ceiling(10**12)
        program = program_on(model().limited(meter))
        proposer = at_full_price(strong, price=FRONTIER).limited(meter)
        with redirect_stdout(sys.stderr):
            steps = SIDES[side](program, train, validation, proposer, meter, given.tokens)
        paths[side].write_text(json.dumps(Run(steps, meter.spent.tokens, meter.spent.usd)))
    if all(path.exists() for path in paths.values()):
        report({"Triage": tested(model(), test, load(paths["gepa"]), load(paths["ours"]))})


if __name__ == "__main__":
    main()
