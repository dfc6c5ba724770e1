"""What every metric shares: running a case, and grading its outputs one by one."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from bt_harness import ConfigurationError, Harness, InputError, Status
from bt_harness.spec import Tree
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_json
from meta_harness.datasets.cases import EXPECTED, run_case, same_value
from meta_harness.evaluation.scores import Evaluator, Score


class Metric:
    """An evaluator that grades each output from 0 to 1, and gives the mean. A tree that fails scores 0.

    To write your own, override `grade`. This class itself asks for an exact match.
    """

    @property
    def needs_answers(self) -> bool:
        """Whether it compares with the case's answer. If so, an output that has none is not graded."""
        return True

    def grade(self, given: Any, wanted: Any, inputs: Mapping[str, Any]) -> tuple[float, str]:
        """Grade one output.

        Args:
            given: What the tree answered.
            wanted: The case's answer, or None if it has none.
            inputs: What the tree was asked.

        Returns:
            A score from 0 to 1, and what kept it from being 1.
        """
        if same_value(given, wanted):
            return 1.0, ""
        return 0.0, f"was {shown(given)}, wanted {shown(wanted)}"

    def metrics_for(self, tree: Tree) -> dict[str, Metric]:
        """The metric of each of the tree's outputs. Raises `ConfigurationError` if the two do not fit."""
        if not tree.outputs:
            raise ConfigurationError(f"a metric grades outputs, and the tree '{tree.name}' has none")
        return dict.fromkeys(tree.outputs, self)

    def __call__(self, harness: Harness, case: Mapping[str, Any] | None) -> Score:
        """Run a case and grade it. Raises the run's error, or `InputError` if the case has no answer."""
        tree, case = harness.spec.entry, case or {}
        inputs, answers = inputs_of(tree, case), answers_of(tree, case)
        metrics = self.metrics_for(tree)
        graded = [name for name, metric in metrics.items() if name in answers or not metric.needs_answers]
        if not graded:
            raise InputError(f"a case has no answer to compare; give it '{tree.outputs[0]}'")
        result = run_case(harness, case)
        if result.status is not Status.SUCCESS:
            return Score(0.0, "the tree failed")
        total, faults = 0.0, []
        for name in graded:
            score, fault = 0.0, "was not set"
            if name in result.outputs:
                score, fault = metrics[name].grade(result.outputs[name], answers.get(name), inputs)
            total += score
            if score < 1:
                faults.append(f"{name} {fault}")
        return Score(total / len(graded), "; ".join(faults))


class ByOutput(Metric):
    """Grades each output in its own way: `ByOutput({"reply": TokenF1(), "amount": Tolerance(0.01)})`.

    Args:
        metrics: By the name of the output.
        others: For the outputs that are not named. By default they must match exactly.
    """

    def __init__(self, metrics: Mapping[str, Metric], others: Metric | None = None) -> None:
        self.metrics = dict(metrics)
        self.others = others or Metric()

    @property
    def needs_answers(self) -> bool:
        return all(metric.needs_answers for metric in (*self.metrics.values(), self.others))

    def metrics_for(self, tree: Tree) -> dict[str, Metric]:
        for name in self.metrics:
            if name not in tree.outputs:
                advice = suggest(name, tree.outputs)
                raise ConfigurationError(f"the tree '{tree.name}' has no output '{name}' to grade; {advice}")
        return self.others.metrics_for(tree) | self.metrics


def needs_answers(evaluate: Evaluator | None) -> bool:
    """Whether every case must be whole, for `read_cases(complete=…)`. None is the default evaluator."""
    return evaluate is None or (isinstance(evaluate, Metric) and evaluate.needs_answers)


def inputs_of(tree: Tree, case: Mapping[str, Any]) -> dict[str, Any]:
    return {symbol.name: case[symbol.name] for symbol in tree.inputs if symbol.name in case}


def answers_of(tree: Tree, case: Mapping[str, Any]) -> dict[str, Any]:
    inputs = inputs_of(tree, case)
    answers = {}
    for name in tree.outputs:
        if EXPECTED + name in case:
            answers[name] = case[EXPECTED + name]
        elif name in case and name not in inputs:
            answers[name] = case[name]
    return answers


def shown(value: Any) -> str:
    """A value as feedback quotes it."""
    return shorten(as_json(value), 200)
