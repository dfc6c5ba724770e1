"""Metrics by name, as `--metric` takes them."""

from __future__ import annotations

from collections.abc import Sequence

from bt_harness import ConfigurationError, Model
from bt_harness.spec.messages import suggest
from meta_harness.evaluation.metrics.judge import Judge
from meta_harness.evaluation.metrics.metric import ByOutput, Metric
from meta_harness.evaluation.metrics.text import Contains, Pattern, Similarity, TokenF1
from meta_harness.evaluation.metrics.values import Fields, Tolerance

_PLAIN = {"exact": Metric, "f1": TokenF1, "contains": Contains, "fields": Fields}
_NAMES = (*_PLAIN, "tolerance", "pattern", "similarity", "judge")


def parse_metrics(written: Sequence[str], judge_model: Model | None = None) -> Metric:
    """One evaluator from texts of the form `[OUTPUT:]NAME[=VALUE]`, such as `f1` or `amount:tolerance=5%`.

    Args:
        written: At most one text for each output, and one without an output, which serves all the others.
        judge_model: The model of any `judge=RUBRIC`.

    Returns:
        The metric, which is a `ByOutput` if any text names an output.

    Raises:
        ConfigurationError: A text names no metric, or its value does not fit.
    """
    metrics: dict[str, Metric] = {}
    for text in written:
        head, _, value = text.partition("=")
        output, _, name = (part.strip() for part in head.rpartition(":"))
        if output in metrics:
            raise ConfigurationError("an output takes one metric; name the output, as in --metric reply:f1")
        metrics[output] = _metric(name.casefold(), value, judge_model)
    others = metrics.pop("", Metric())
    return ByOutput(metrics, others) if metrics else others


def _metric(name: str, value: str, judge_model: Model | None) -> Metric:
    if name in _PLAIN:
        if value:
            raise ConfigurationError(f"the metric {name} takes no value")
        return _PLAIN[name]()
    if name == "tolerance":
        return _tolerance(value.strip())
    if name == "pattern":
        return Pattern(value or None)
    if name == "similarity":
        return Similarity(value or None)
    if name != "judge":
        advice = suggest(name, _NAMES, f"there are {', '.join(_NAMES)}")
        raise ConfigurationError(f"there is no metric named '{name}'; {advice}")
    if not value.strip():
        raise ConfigurationError('a judge needs a rubric, as in --metric judge="Correct and polite."')
    if judge_model is None:
        raise ConfigurationError("a judge needs a model of its own; name it with --judge-model")
    return Judge(value, judge_model)


def _tolerance(value: str) -> Tolerance:
    try:
        amount = float(value.removesuffix("%"))
    except ValueError:
        raise ConfigurationError(f"write tolerance=0.5 or tolerance=5%, not tolerance={value}") from None
    return Tolerance(relative=amount / 100) if value.endswith("%") else Tolerance(amount)
