"""For a cascade, the share of the cases that each stage answers."""

from __future__ import annotations

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

from bt_harness.spec import Node, node_line
from bt_harness.spec.messages import shorten
from meta_harness.evaluation.coverage import Spot, children_of
from meta_harness.store import CaseResult

_MODEL_LEAVES = ("classify", "llm", "vote", "agent")


class Stage(NamedTuple):
    """`score` and `tokens` are means over the cases that ended here, or None if none did."""

    text: str
    cases: int
    share: float
    score: float | None
    tokens: float | None


def stages_of(spots: list[Spot], results: Sequence[CaseResult]) -> list[Stage]:
    """Empty unless a selector has a fitted or a language model, and something to fall back on after it."""
    for spot in spots:
        if spot.node.kind == "selector" and any(map(_model_leaf, spot.node.children[:-1])):
            return _stages(children_of(spot, spots), results)
    return []


def _stages(children: list[Spot], results: Sequence[CaseResult]) -> list[Stage]:
    # Neighbors without a model are rules, and count as one stage.
    runs: list[list[Spot]] = []
    for child in children:
        if runs and not _model_leaf(child.node) and not _model_leaf(runs[-1][0].node):
            runs[-1].append(child)
        else:
            runs.append([child])
    masks = [sum(child.bits for child in run) for run in runs]
    ended: list[list[CaseResult]] = [[] for _ in runs]
    for result in results:
        if tried := [index for index, mask in enumerate(masks) if (result.visits or 0) & mask]:
            ended[tried[-1]].append(result)
    if not any(ended):
        return []
    stages = []
    for run, cases in zip(runs, ended, strict=True):
        scores = [case.objective_scores[0] if case.objective_scores else 0 for case in cases]
        tokens = [case.tokens for case in cases if case.tokens is not None]
        means = [fmean(values) if values else None for values in (scores, tokens)]
        stages.append(Stage(_name(run), len(cases), len(cases) / len(results), *means))
    return stages


def _name(run: Sequence[Spot]) -> str:
    if len(run) > 1:
        return f"{len(run):,} rules"
    node = run[0].node
    first_leaf = next(each for _, each in node.walk() if not each.children)
    return shorten(node_line(_model_leaf(node) or first_leaf), 100)


def _model_leaf(node: Node) -> Node | None:
    leaves = (each for _, each in node.walk() if each.kind == "action" and each.name in _MODEL_LEAVES)
    return next(leaves, None)
