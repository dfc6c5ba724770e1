"""What every metric shares: running a case, and grading its outputs one by one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import fields, is_dataclass
from typing import Any

from bt_harness import ConfigurationError, Harness, InputError, Status
from bt_harness.spec import Tree
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.operations import as_json
from bt_harness.spec.types import ANY
from meta_harness.datasets.cases import EXPECTED, inputs_of, run_case, same_value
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
        """Choose a metric for each output.

        Args:
            tree: The entry tree of the spec that is scored.

        Returns:
            The metrics, by the names of the outputs.

        Raises:
            ConfigurationError: The tree has no outputs, or lacks one that the metric names.
        """
        if not tree.outputs:
            raise ConfigurationError(f"a metric grades outputs, and the tree '{tree.name}' has none")
        return dict.fromkeys(tree.outputs, self)

    def __call__(self, harness: Harness, case: Mapping[str, Any] | None) -> Score:
        """Run a case and grade it.

        Where the tree's only output is an object with named fields, such as DSPy's `Prediction`, the case may
        answer those fields in place of the output.

        Args:
            harness: The spec to run.
            case: The inputs and the answers, by name.

        Returns:
            The mean of the grades, with what was wrong as its feedback.

        Raises:
            NodeError: The run ended in an error.
            InputError: The case lacks an input, or has no answer.
        """
        tree, case = harness.spec.entry, case or {}
        inputs, answers = inputs_of(tree, case), answers_of(tree, case)
        metrics = self.metrics_for(tree)
        graded = [name for name, metric in metrics.items() if name in answers or not metric.needs_answers]
        if not graded and not _may_answer_fields(tree, case):
            raise _no_answer(tree.outputs[:1])
        result = run_case(harness, case)
        if result.status is not Status.SUCCESS:
            return Score(0.0, "the tree failed")
        outputs = result.outputs
        if not graded:
            (output,) = tree.outputs
            outputs = named_fields(outputs.get(output))
            graded = [name for name in outputs if name in case and name not in inputs]
            if not graded:
                raise _no_answer([output, *outputs])
            answers = {name: case[name] for name in graded}
            metrics = dict.fromkeys(graded, metrics[output])
        total, faults = 0.0, []
        for name in graded:
            if name not in outputs:
                faults.append(f"{name} was not set")
                continue
            score, fault = metrics[name].grade(outputs[name], answers.get(name), inputs)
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


def answers_of(tree: Tree, case: Mapping[str, Any]) -> dict[str, Any]:
    inputs = inputs_of(tree, case)
    answers = {}
    for name in tree.outputs:
        if EXPECTED + name in case:
            answers[name] = case[EXPECTED + name]
        elif name in case and name not in inputs:
            answers[name] = case[name]
    return answers


def named_fields(value: Any) -> dict[str, Any]:
    """The fields of a dataclass, a pydantic model or a DSPy `Prediction`. Any other value has none.

    Nor has a dict, since a model may have chosen its keys, and a key that it left out would go ungraded.
    """
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    has_fields = hasattr(type(value), "model_fields") or hasattr(type(value), "keys")
    return dict(value) if has_fields and not isinstance(value, Mapping) else {}


def _may_answer_fields(tree: Tree, case: Mapping[str, Any]) -> bool:
    """Only a run can tell the fields, and a run may cost money."""
    kinds = [tree.types()[name] for name in tree.outputs]
    may_have_fields = len(kinds) == 1 and (kinds[0] == ANY or kinds[0].is_record)
    return may_have_fields and len(case) > len(inputs_of(tree, case))


def _no_answer(names: Sequence[str]) -> InputError:
    return InputError(f"a case has no answer to compare; give it {' or '.join(map(repr, names))}")


def shown(value: Any) -> str:
    """A value as feedback quotes it."""
    return shorten(as_json(value), 200)
