"""Sources of candidate specs."""

from meta_harness.proposers.base import Proposal, Proposer, SearchView

__all__ = ["Proposal", "Proposer", "SearchView"]
