"""A run on disk. Reading one does not import the search."""

from meta_harness.store.reader import SavedRun, open_run
from meta_harness.store.records import CandidateRow, CaseResult, CaseTrace, Change, NodeStats, Spent
from meta_harness.store.schema import FORMAT, StoreError

__all__ = [
    "FORMAT",
    "CandidateRow",
    "CaseResult",
    "CaseTrace",
    "Change",
    "NodeStats",
    "SavedRun",
    "Spent",
    "StoreError",
    "open_run",
]
