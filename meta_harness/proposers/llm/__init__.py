"""A model as a source of specs: edits to one that falls short, or a first one from the task alone."""

from meta_harness.proposers.llm.first import first_spec
from meta_harness.proposers.llm.proposer import ModelProposer

__all__ = ["ModelProposer", "first_spec"]
