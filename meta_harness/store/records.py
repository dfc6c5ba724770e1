"""What the reader of a run gives back. Texts come from users and models: escape them."""

from __future__ import annotations

from typing import Any, NamedTuple


class Spent(NamedTuple):
    """By the whole run so far, over all its resumptions. None is unknown."""

    evaluations: int = 0
    seconds: float = 0
    tokens: int | None = 0
    usd: float | None = 0


class CandidateRow(NamedTuple):
    """The fields of `candidates.Entry`, where they are explained. `SavedRun.spec` has its text.

    `score` and `objective_scores` are on the training cases. `checked` has the objectives that promotion
    compared, on `SavedRun.checked_split`; the base, promoted and front specs have them, and others None.
    `size` is None for a text that is no spec. `spent` is as of its evaluation.
    """

    id: int
    round: int
    parents: list[int]
    proposer: str
    reason: str
    status: str
    error: str
    score: float
    objective_scores: list[float]
    checked: list[float] | None
    size: int | None
    evaluations: int
    spent: Spent


class CaseResult(NamedTuple):
    """`objective_scores` is None if the case failed. `visits` is as `coverage` reads it, or None."""

    position: int
    objective_scores: list[float] | None
    feedback: str
    error: str
    tokens: int | None
    usd: float | None
    visits: int | None
    given: dict[str, Any] | None = None
    """The outputs of its first run, unless it scored 1."""


class Change(NamedTuple):
    """A case whose first objective differs between two specs: it was fixed, or else broken."""

    position: int
    is_fixed: bool
    before: CaseResult
    after: CaseResult


class CaseTrace(NamedTuple):
    """`text` is the trace as it prints, and `spans` as `Trace.to_json` gives it. Long ones are cut."""

    candidate: int
    split: str
    position: int
    text: str
    spans: list[dict[str, Any]]


class NodeStats(NamedTuple):
    """Of the checked cases, how many reached a node, and in how many it failed (known for leaves only).

    `tokens` is its mean over the traced cases, the nodes below it included; None if no case was traced.
    """

    tree: str
    address: tuple[int, ...]
    kind: str
    text: str
    visits: int
    failures: int
    tokens: float | None
