"""Searches for better behavior-tree specs."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from meta_harness.api import optimize as optimize
    from meta_harness.config import Budget as Budget
    from meta_harness.config import Edits as Edits
    from meta_harness.config import SearchConfig as SearchConfig
    from meta_harness.config import Trials as Trials
    from meta_harness.datasets.cases import answered_right as answered_right
    from meta_harness.datasets.cases import read_cases as read_cases
    from meta_harness.datasets.measurements import evaluator_for as evaluator_for
    from meta_harness.distillation.api import distill as distill
    from meta_harness.evaluation.fitness import dominates_objectives as dominates_objectives
    from meta_harness.evaluation.measuring import measure as measure
    from meta_harness.evaluation.scores import Score as Score
    from meta_harness.proposers import Proposal as Proposal
    from meta_harness.proposers import offline_proposers as offline_proposers
    from meta_harness.result import Optimized as Optimized
    from meta_harness.search.engine import META_BT_SPEC as META_BT_SPEC
    from meta_harness.tool import create_meta_bt_harness_tool as create_meta_bt_harness_tool

# Each is imported on first use, so that `bth check` and `bth score` do not wait for the search.
_HOMES = {
    "Budget": "config",
    "Edits": "config",
    "META_BT_SPEC": "search.engine",
    "Optimized": "result",
    "Proposal": "proposers",
    "Score": "evaluation.scores",
    "SearchConfig": "config",
    "evaluator_for": "datasets.measurements",
    "Trials": "config",
    "answered_right": "datasets.cases",
    "create_meta_bt_harness_tool": "tool",
    "distill": "distillation.api",
    "dominates_objectives": "evaluation.fitness",
    "measure": "evaluation.measuring",
    "offline_proposers": "proposers",
    "optimize": "api",
    "read_cases": "datasets.cases",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'meta_harness' has no attribute {name!r}")
    return getattr(import_module(f"meta_harness.{_HOMES[name]}"), name)
