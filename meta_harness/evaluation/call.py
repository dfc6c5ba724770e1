"""One call of the user's evaluator, and what is learned from it."""

from __future__ import annotations

import inspect
import random
from collections.abc import Callable
from functools import cached_property
from typing import Any

from bt_harness import Harness, Hook, Result, Spec
from bt_harness.errors import BudgetError, HarnessError, is_fatal, is_outage
from bt_harness.models import Ceiling, ModelScope
from bt_harness.runtime import Recording
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.loops import Task, shared_loop
from bt_harness.spec.messages import shorten
from meta_harness.datasets.copying import private_copy
from meta_harness.evaluation.coverage import visit_reader
from meta_harness.evaluation.scores import Evaluation, Evaluator, Score, evaluation_of, with_episode

MOST_SAMPLES = 16
MOST_NODES_SAMPLED = 60
"""A hook sees every node, which is slow in a large spec."""
LONGEST_ERROR = 1000

PLAIN, OBSERVED, TRACED, PROBED, EXPLORED = range(5)
"""How much is kept of a run: its visits; also its symbols; also its trace; which resources are new; or
its steps."""


class Request:
    """One spec, ready to meet cases. Requests with the same `seed` get the same samples from models."""

    def __init__(self, harness: Harness, seed: str | None = None, detail: int = PLAIN) -> None:
        self.harness, self.seed, self.detail = harness, seed, detail
        self.spec: Spec = harness.spec

    @property
    def is_repeat(self) -> bool:
        """Whether it asks for a later sample than the first. A search's seeds end in the sample's number."""
        _, slash, sample = (self.seed or "").rpartition("/")
        return bool(slash) and sample != "0"

    @cached_property
    def read_visits(self) -> Callable[[set[int]], int]:
        return visit_reader(self.spec)


def is_async(evaluate: Evaluator) -> bool:
    """Whether an evaluator is an async function, or an object that is called like one."""
    return inspect.iscoroutinefunction(evaluate) or inspect.iscoroutinefunction(evaluate.__call__)  # type: ignore[operator]


class Call:
    """The evaluator gets a copy of the case, a harness that records its runs, and one model scope."""

    __slots__ = ("_case", "_evaluate", "_harness", "_request", "_sampler", "_scope", "_stepper", "recording")

    def __init__(self, evaluate: Evaluator, request: Request, case: Any, ceiling: Ceiling) -> None:
        self._evaluate, self._request, self._case = evaluate, request, private_copy(case)
        self.recording = Recording(request.detail == TRACED)
        self._harness = request.harness.recorded(self.recording)
        self._scope = ModelScope(ceiling, request.seed, like=self._harness.model)
        self._sampler = self._stepper = None
        if request.detail == EXPLORED:
            self._stepper = _Stepper(request.spec)
            self._harness = self._harness.observed_by(self._stepper)
        if request.detail in (OBSERVED, TRACED) and request.spec.size <= MOST_NODES_SAMPLED:
            self._sampler = _Sampler()
            self._harness = self._harness.observed_by(self._sampler)

    def run(self) -> object:
        """Call the evaluator on this thread, and give what it returns."""
        with self._scope:
            returned = self._evaluate(self._harness, self._case_to_meet())
            if hasattr(returned, "__await__"):
                return Task(shared_loop(loop_of(self._evaluate)), lambda: returned).result()
            return returned

    async def run_async(self) -> object:
        """Await an async evaluator."""
        with self._scope:
            return await self._evaluate(self._harness, self._case_to_meet())

    def _case_to_meet(self) -> Any:
        """A repeat is a new episode, if the evaluator can make one."""
        fresh_case = getattr(self._evaluate, "fresh_case", None)
        if fresh_case and self._request.is_repeat:
            return fresh_case(self._case, random.Random(f"{self._request.seed}/{self._case!r}"))
        return self._case

    def conclude(self, returned: object, raised: BaseException | None = None) -> Evaluation | BaseException:
        """The evaluation; or, in its place, an outage or a fatal error, since those are never scores."""
        recording, scope = self.recording, self._scope
        if raised or recording.errors or scope.error or scope.outage:
            errors = [error for error in (scope.error, raised, *recording.errors, scope.outage) if error]
            if interruption := _interruption(errors):
                return interruption
        if raised is None:
            evaluation = evaluation_of(returned)
            if isinstance(returned, Score) and evaluation.objectives and self._request.detail != PLAIN:
                evaluation = with_episode(evaluation, returned)
        else:
            message = f"{type(raised).__name__}: {raised}".removesuffix(": ")
            evaluation = Evaluation(None, error=shorten(message, LONGEST_ERROR))
        seen = self._seen() if recording.count else {}
        if recording.errors:
            seen["error"] = _with_cause(evaluation.error, recording.errors[0])
        is_perfect = evaluation.objectives and evaluation.objectives[0] == 1
        if recording.count and not is_perfect:
            seen["given"] = recording.runs[0][0].outputs
        if scope.usage.calls:
            agent, everyone = recording.usage, scope.usage
            seen["tokens"], seen["usd"] = agent.tokens, agent.usd
            seen["judge_tokens"] = max(0, (everyone.tokens or 0) - (agent.tokens or 0))
            seen["judge_usd"] = max(0, (everyone.usd or 0) - (agent.usd or 0))
        return evaluation._replace(**seen)

    def _seen(self) -> dict[str, Any]:
        recording, request = self.recording, self._request
        # An abandoned thread may still add to the visits.
        seen: dict[str, Any] = {"visits": request.read_visits(recording.visits.copy())}
        outputs = request.spec.entry.outputs
        for run, _ in recording.runs:
            if unset := [name for name in outputs if name not in run.symbols]:
                seen["unset"] = unset
        if request.detail in (OBSERVED, TRACED):
            (first, inputs), *later = recording.runs
            seen["inputs"], seen["symbols"] = inputs, first.symbols
            seen["traces"] = tuple(run.trace for run, _ in recording.runs if run.trace)
            ticks = self._sampler.samples[1:] if self._sampler else []
            seen["samples"] = (*(run.symbols for run, _ in later), *ticks)
        if self._stepper:
            seen["steps"] = self._stepper.steps
        return seen


def _with_cause(evaluators_error: str, runs_error: BaseException) -> str:
    """An evaluator that reads the outputs of a failed run raises a KeyError, which tells nobody why."""
    cause = shorten(str(runs_error), LONGEST_ERROR)
    if not evaluators_error:
        return cause
    if cause[: LONGEST_ERROR // 2] in evaluators_error:
        return evaluators_error
    return f"{evaluators_error}, after the run had failed: {cause}"


def _interruption(errors: list[BaseException]) -> BaseException | None:
    for error in errors:
        if isinstance(error, HarnessError) and is_fatal(error):
            if error.code == BudgetError.code:
                return BudgetError(str(error.__cause__ or error))
            return error
    return next(filter(is_outage, errors), None)


class _Stepper(Hook):
    """Keeps the inputs that each pass began with, and the outputs that it ended with."""

    def __init__(self, spec: Spec) -> None:
        self.steps: list[list[Any]] = []
        self._inputs = [symbol.name for symbol in spec.entry.inputs]
        self._outputs = spec.entry.outputs
        self._began_with: list[Any] = []

    def on_run_start(self, tree: str, inputs: dict[str, Any]) -> None:
        self._began_with = [inputs.get(name) for name in self._inputs]

    def on_run_end(self, result: Result) -> None:
        self.steps.append([*self._began_with, *map(result.outputs.get, self._outputs)])


class _Sampler(Hook):
    """Keeps the symbols at the start of some passes, spread evenly over however many there are."""

    def __init__(self) -> None:
        self.samples: list[dict[str, Any]] = []
        self._passes, self._stride = 0, 1

    def on_run_start(self, tree: str, inputs: dict[str, Any]) -> None:
        if self._passes % self._stride == 0:
            self.samples.append(inputs)
            if len(self.samples) == MOST_SAMPLES:
                self.samples = self.samples[::2]
                self._stride *= 2
        self._passes += 1
