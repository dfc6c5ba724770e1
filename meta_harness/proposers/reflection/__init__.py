"""A model as a source of specs: edits to one that falls short, or a first one from the task alone."""

from meta_harness.proposers.reflection.first import first_spec
from meta_harness.proposers.reflection.proposer import ModelProposer

__all__ = ["ModelProposer", "first_spec"]
