"""Evaluators that give partial credit, from 0 to 1, and say what was wrong."""

from meta_harness.evaluation.metrics.judge import Judge, JudgeCheck
from meta_harness.evaluation.metrics.metric import ByOutput, Metric, needs_answers
from meta_harness.evaluation.metrics.naming import parse_metrics
from meta_harness.evaluation.metrics.text import Contains, Pattern, Similarity, TokenF1
from meta_harness.evaluation.metrics.values import Fields, Tolerance

__all__ = [
    "ByOutput",
    "Contains",
    "Fields",
    "Judge",
    "JudgeCheck",
    "Metric",
    "Pattern",
    "Similarity",
    "TokenF1",
    "Tolerance",
    "needs_answers",
    "parse_metrics",
]
