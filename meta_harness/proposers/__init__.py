"""Sources of candidate specs."""

from meta_harness.proposers.base import Proposal, Proposer, SearchView

__all__ = ["Proposal", "Proposer", "SearchView", "offline_proposers"]


def offline_proposers() -> list[Proposer]:
    """The default proposers, which call no model. Add your own to the list, and pass it as `proposers=`."""
    from meta_harness.proposers.fitting.cascades import Thresholds
    from meta_harness.proposers.fitting.proposer import Fitting
    from meta_harness.proposers.induction.cascade import Cascade
    from meta_harness.proposers.induction.lessons import Induction
    from meta_harness.proposers.induction.repair import Repair
    from meta_harness.proposers.mutation.ablation import Ablation
    from meta_harness.proposers.mutation.chaining import Chaining
    from meta_harness.proposers.mutation.enumeration import Enumeration
    from meta_harness.proposers.mutation.operators import PARAMETRIC, STRUCTURAL
    from meta_harness.proposers.mutation.pruning import Pruning, Trimming
    from meta_harness.proposers.mutation.random_edit import RandomEdit
    from meta_harness.proposers.mutation.tuning import Tuning
    from meta_harness.proposers.prompts import PromptEdits
    from meta_harness.proposers.reinforcement.demonstrations import Demonstrations
    from meta_harness.proposers.reinforcement.proposer import Reinforcement

    return [
        Thresholds(),
        Fitting(),
        Cascade(),
        Repair(),
        Demonstrations(),
        Reinforcement(),
        Induction(),
        Chaining(),
        Enumeration(),
        Pruning(),
        Trimming(),
        Ablation(),
        Tuning(),
        PromptEdits(),
        *map(RandomEdit, STRUCTURAL + PARAMETRIC),
    ]
