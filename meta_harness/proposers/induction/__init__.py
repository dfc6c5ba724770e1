"""Learning whole subtrees from what is right on each case, where random edits would need many tries."""

from meta_harness.proposers.induction.lessons import Induction
from meta_harness.proposers.induction.repair import Repair

__all__ = ["Induction", "Repair"]
