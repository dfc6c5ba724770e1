"""What the reader of a run gives back. Texts come from users and models: escape them."""

from __future__ import annotations

from typing import Any, NamedTuple


class Spent(NamedTuple):
    """What a run has spent so far, over all its resumptions.

    Attributes:
        evaluations: Calls of the evaluator.
        seconds: Time by the wall clock.
        tokens: Tokens of all models, or None if that is unknown.
        usd: Dollars, or None if that is unknown.
    """

    evaluations: int = 0
    seconds: float = 0
    tokens: int | None = 0
    usd: float | None = 0


class CandidateRow(NamedTuple):
    """A candidate of a saved run. `SavedRun.spec` gives its text.

    Attributes:
        id: Its number. The base spec's is 0.
        round: The round in which it was proposed.
        parents: The ids of the specs that it was made from.
        proposer: The proposer's name.
        reason: The proposer's own words for the edit.
        status: What became of it, as in `Entry`.
        error: What is invalid about it, or "".
        score: Its score on the training cases.
        objective_scores: All its objectives there.
        checked: Its objectives on `SavedRun.checked_split`, which promotion compared. Only the base, promoted
            and front specs have them.
        size: Its number of nodes, or None for a text that is no spec.
        evaluations: How many training cases it met.
        spent: What the run had spent when it was evaluated.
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
    """How one spec did on one case.

    Attributes:
        position: The case's index in its split.
        objective_scores: Its objectives, or None if the case failed.
        feedback: The evaluator's words on it.
        error: What the evaluator or the spec raised, or "".
        tokens: What the agent used, or None if that is unknown.
        usd: The same in dollars.
        visits: Which nodes ran, as bits that `SavedRun.nodes` adds up. None if the evaluator did not run the
            harness.
    """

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
    """A case whose first objective differs between two specs.

    Attributes:
        position: The case's index in the checked split.
        is_fixed: True if the later spec does better on it, and False if worse.
        before: The earlier spec's result.
        after: The later spec's result.
    """

    position: int
    is_fixed: bool
    before: CaseResult
    after: CaseResult


class CaseTrace(NamedTuple):
    """The trace of one spec on one case. A long one is cut.

    Attributes:
        candidate: The spec's id.
        split: `train`, `validation` or `test`.
        position: The case's index in that split.
        text: The trace as it prints.
        spans: The trace as `Trace.to_json` gives it.
    """

    candidate: int
    split: str
    position: int
    text: str
    spans: list[dict[str, Any]]


class NodeStats(NamedTuple):
    """What one node of a spec did on the checked cases.

    Attributes:
        tree: The name of its tree.
        address: The indexes of the children that lead to it from that tree's root.
        kind: Its kind, such as `action`.
        text: Its line in the spec.
        visits: How many cases reached it.
        failures: In how many it failed. This is known only for leaves.
        tokens: Its mean over the traced cases, the nodes below it included. None if no case was traced.
    """

    tree: str
    address: tuple[int, ...]
    kind: str
    text: str
    visits: int
    failures: int
    tokens: float | None
