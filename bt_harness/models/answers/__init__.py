"""Asking for an answer of a given shape, and reading it out of what the model wrote.

A reply is accepted only if it has one reading. A refusal costs one repair; a guess costs a wrong result.
"""

from bt_harness.models.answers.scanning import fenced, without_reasoning
from bt_harness.models.answers.shape import Shape, object_schema

__all__ = ["Shape", "fenced", "object_schema", "without_reasoning"]
