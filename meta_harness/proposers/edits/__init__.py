"""Edits that need no model: random ones that are valid by construction, pruning, and tuning."""

from meta_harness.proposers.edits.ablation import Ablation
from meta_harness.proposers.edits.chaining import Chaining
from meta_harness.proposers.edits.operators import PARAMETRIC, STRUCTURAL
from meta_harness.proposers.edits.pruning import Pruning, Trimming
from meta_harness.proposers.edits.random_edit import RandomEdit
from meta_harness.proposers.edits.tuning import Tuning

__all__ = ["PARAMETRIC", "STRUCTURAL", "Ablation", "Chaining", "Pruning", "RandomEdit", "Trimming", "Tuning"]
