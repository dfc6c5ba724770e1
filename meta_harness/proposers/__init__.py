"""Sources of candidate specs."""

from meta_harness.proposers.base import Proposal, Proposer, SearchView

__all__ = ["Proposal", "Proposer", "SearchView", "offline_proposers"]


def offline_proposers() -> list[Proposer]:
    """The default proposers, which call no model."""
    from meta_harness.proposers.edits import (
        PARAMETRIC,
        STRUCTURAL,
        Ablation,
        Chaining,
        Pruning,
        RandomEdit,
        Trimming,
        Tuning,
    )
    from meta_harness.proposers.induction import Induction, Repair
    from meta_harness.proposers.prompts import PromptEdits
    from meta_harness.proposers.shortcuts import Shortcuts

    return [
        Shortcuts(),
        Repair(),
        Induction(),
        Chaining(),
        Pruning(),
        Trimming(),
        Ablation(),
        Tuning(),
        PromptEdits(),
        *map(RandomEdit, STRUCTURAL + PARAMETRIC),
    ]
