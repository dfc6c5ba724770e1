"""Leaves that use a fitted file. They import numpy when they first run."""

from __future__ import annotations

from typing import Annotated, Any

from annotated_types import Interval
from py_trees.common import Status

from bt_harness.fitted.files import find
from bt_harness.leaves.examples import example_line
from bt_harness.runtime import NodeContext, Port, Res
from bt_harness.spec.operations import as_text

Count = Annotated[int, Interval(ge=1, le=64)]


def classify(
    node: Res[NodeContext],
    text: Any,
    using: str,
    confidence: Annotated[float, Interval(ge=0, le=1)] = 0.5,
    probability: Port[float] | None = None,
) -> Any:
    """Answer with the classifier in the fitted file `using`, or fail if it is less sure than `confidence`.

    It has no confidence in a text that is unlike those it was fitted on, so only `confidence=0` answers
    those. `probability` names a symbol that gets how sure it was.
    """
    from bt_harness.fitted.classifier import load_classifier

    classifier = load_classifier(find(using, node.file))
    predictions = classifier.predict_one(text_of(text))
    label = classifier.labels[predictions.best[0]]
    sureness = float(predictions.confidence[0])
    if probability:
        probability.set(sureness)
    if predictions.familiar[0]:
        node.note(f"{label}, with a confidence of {sureness:.3f}")
    else:
        node.note("the text is unlike those that it was fitted on")
    return label if sureness >= confidence else Status.FAILURE


def shortlist(node: Res[NodeContext], text: Any, using: str, count: Count = 5) -> list[Any]:
    """The `count` answers that the classifier in the fitted file `using` finds likeliest, best first.

    For a text that is unlike those it was fitted on, the list is empty, which `llm` takes as no limit.
    """
    from bt_harness.fitted.classifier import load_classifier

    classifier = load_classifier(find(using, node.file))
    predictions = classifier.predict_one(text_of(text))
    if not predictions.familiar[0]:
        return []
    ranking = (-predictions.probabilities[0]).argsort(kind="stable")
    return [classifier.labels[position] for position in ranking[:count]]


def similar_examples(
    node: Res[NodeContext], text: Any, using: str, count: Count = 4, exact: bool = True
) -> str:
    """The `count` cases in the fitted file `using` that are most like `text`, as `examples` for `llm`.

    With `exact=false`, a case that has this very text is left out, so that no case is shown its own answer.
    """
    from bt_harness.fitted.examples import load_examples

    read = text_of(text)
    nearest = load_examples(find(using, node.file)).nearest(read, count + 1)
    nearest = [(question, answer) for question, answer in nearest if exact or question != read][:count]
    # The nearest goes last, next to the question.
    return "\n".join(example_line(question, answer) for question, answer in reversed(nearest))


def text_of(value: Any) -> str:
    """What a fitted leaf reads of a value. Each item of a list, such as `[subject, body]`, is a line."""
    parts = value if isinstance(value, list) else [value]
    return "\n".join(as_text(part) for part in parts if part is not None)
