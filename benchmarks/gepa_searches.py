"""The searches that `gepa_tokens.py` compares, and how each side's agents are run."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

from gepa.optimize_anything import EngineConfig, GEPAConfig, ReflectionConfig, optimize_anything
from gepa_tasks import Case, Task

from bt_harness import BudgetError, Harness, Library, Model
from bt_harness.errors import is_fatal
from bt_harness.models import Ceiling, blocking
from meta_harness import Budget, Score, optimize
from meta_harness.result import Progress

_PROGRAM = """def answer(text: str) -> {kind}:
    return llm(text, system={prompt!r}, kind={kind})
"""
_ABOUT_THE_PROGRAM = """The component is a Python module that defines `answer(text)`. It may import the \
standard library, and call these without importing them:
llm(prompt, system=None, kind=str): Asks the agent's model. `kind` is the reply's type: str, int, float, \
bool, dict, a Literal or a TypedDict.
"""
_ABOUT_THE_PROMPT = """The component is the system prompt of the agent's model, whose user message is the \
case's text. The reply is held to this type: """


class Step(NamedTuple):
    """A new best agent, its validation score, and what had been spent when it was found."""

    agent: str
    validation: float
    tokens: int
    usd: float


class Run(NamedTuple):
    """A search. The first step is the agent that it started from."""

    steps: list[Step]
    tokens: int
    usd: float


@dataclass(frozen=True)
class Side:
    search: Callable[[Task, Model, Model, int], Run]
    score: Callable[[Task, Model, str, Case], Score]


def _raise_unless_the_agents_fault(error: BaseException) -> None:
    if is_fatal(error) or getattr(error, "retryable", False):
        raise error


def _evaluate(task: Task, harness: Harness, case: Case) -> Score:
    result = harness.run({"text": case["text"]})
    if result.error:
        _raise_unless_the_agents_fault(result.error)
    return task.judge(case, result.outputs.get("answer"))


def _score_spec(task: Task, model: Model, spec: str, case: Case) -> Score:
    return _evaluate(task, Harness(spec, task.library, model=model), case)


def _search_ours(task: Task, model: Model, proposer: Model, tokens: int, **options: Any) -> Run:
    firsts: dict[int, Progress] = {}
    result = optimize(
        task.spec(task.prompt),
        lambda harness, case: _evaluate(task, harness, case),
        library=task.library,
        train=task.train,
        validation=task.validation,
        task=task.purpose,
        model=model,
        proposer_model=proposer,
        budget=Budget(tokens=tokens),
        on_progress=lambda now: firsts.setdefault(now.best_id, now),
        **options,
    )
    if result.error:
        raise result.error
    for entry in result.history:
        print(f"#{entry.id} {entry.proposer}, {entry.status}, {entry.score:.2f}: {entry.reason}")
    print(result.summary())
    specs = {entry.id: str(entry.spec) for entry in result.history}
    steps = [Step(specs[id], now.best_score, now.tokens, now.usd) for id, now in firsts.items()]
    # The winner is tidied and refitted when the search ends.
    steps[-1] = steps[-1]._replace(agent=result.best_spec) if len(steps) > 1 else steps[-1]
    return Run(steps, result.tokens, result.usd)


def _tools(task: Task) -> dict[str, Callable[..., Any]]:
    built_in = Library().leaves
    return {name: leaf.function for name, leaf in task.library.leaves.items() if name not in built_in}


def _score_candidate(task: Task, model: Model, candidate: str, case: Case) -> Score:
    if not task.as_python:
        return _score_spec(task, model, task.spec(candidate), case)

    def llm(prompt: str, system: str | None = None, kind: Any = str) -> Any:
        schema = None if kind is str else kind
        return blocking(model.ask(prompt, system=system, schema=schema, temperature=0)).value

    names = {"__name__": __name__, "llm": llm, **_tools(task)}
    try:
        exec(candidate, names)
        given = names["answer"](case["text"])
    except Exception as error:
        _raise_unless_the_agents_fault(error)
        return Score(0, f"{error!r} {task.judge(case, None).feedback}")
    return task.judge(case, given)


def _search_gepa(task: Task, model: Model, proposer: Model, tokens: int) -> Run:
    # This only counts. A ceiling's reservations would end GEPA's search before its tokens were spent.
    meter, steps = Ceiling(10**12), list[Step]()
    model, proposer = model.limited(meter).cached(), proposer.limited(meter)

    def evaluate(candidate: str, example: Case) -> tuple[float, dict[str, str]]:
        if meter.spent.tokens > tokens:
            raise BudgetError("the tokens are spent")
        score = _score_candidate(task, model, candidate, example)
        return score.objectives, {"Input": example["text"], "Feedback": score.feedback}

    def is_over(state: object) -> bool:
        return meter.spent.tokens > tokens or bool(steps and steps[-1].validation == 1)

    class Watcher:
        def on_valset_evaluated(self, event: Any) -> None:
            if not steps or event["average_score"] > steps[-1].validation:
                (candidate,) = event["candidate"].values()
                steps.append(Step(candidate, event["average_score"], meter.spent.tokens, meter.spent.usd))

    first, background = task.prompt, _ABOUT_THE_PROMPT + task.kind
    if task.as_python:
        first = _PROGRAM.format(kind=task.kind, prompt=task.prompt)
        tools = [f"{name}{inspect.signature(tool)}: {tool.__doc__}" for name, tool in _tools(task).items()]
        background = _ABOUT_THE_PROGRAM + "\n".join(tools)
    reflection = ReflectionConfig(
        reflection_lm=lambda prompt: blocking(proposer.ask(prompt)).text,
        skip_perfect_score=True,
        perfect_score=1,
    )
    engine = EngineConfig(parallel=False, cache_evaluation=True, max_metric_calls=tokens)
    with suppress(BudgetError):
        optimize_anything(
            first,
            evaluator=evaluate,
            dataset=task.train,
            valset=task.validation,
            objective=task.purpose,
            background=background,
            config=GEPAConfig(engine, reflection, stop_callbacks=is_over, callbacks=[Watcher()]),
        )
    return Run(steps, meter.spent.tokens, meter.spent.usd)


def at_full_price(model: Model, **options: Any) -> Model:
    """A model that has paid for nothing yet, and counts a reply from `model`'s cache as if it were new."""
    return Model("priced", create_adapter=lambda config: model.complete, timeout=3600, **options)


SIDES = {
    "gepa": Side(_search_gepa, _score_candidate),
    "ours": Side(_search_ours, _score_spec),
    "alone": Side(partial(_search_ours, proposers=[]), _score_spec),
}
"""`alone` is our search with the model as its only proposer."""
