"""Which answer is right on each case: read from the cases where they say so, and otherwise tried out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from bt_harness.spec import Node, Tree, Type, literal
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.calls import every_call
from meta_harness.proposers.induction.rules import Answer, mask_of
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.mutation.surgery import copy_of, holds_frozen
from meta_harness.proposers.subjects import scalars_in

MOST_ANSWERS = 300
MOST_PROBES = 32
YES, NO = (Node("check", expr=literal(value)) for value in (True, False))


def stated_answers(search: SearchView, tree: Tree, cases: Sequence[int]) -> dict[str, list[Any]]:
    """For each output, the field of the cases that best explains the base spec's scores."""
    outcomes = [search.base.outcomes[case] for case in cases]
    rows = [dict(scalars_in(search.cases[case])) for case in cases]
    fields = {path: [row[path] for row in rows] for path in rows[0] if all(path in row for row in rows)}
    given = [[value for _, value in scalars_in(outcome.inputs)] for outcome in outcomes[:200]]
    inputs = [list(column) for column in zip(*given, strict=False)]
    scores = [first_score(search, outcome) for outcome in outcomes]
    stated = {}
    for output in tree.outputs:
        answers = [(outcome.symbols or {}).get(output) for outcome in outcomes]
        merits = {
            path: (_agreement(answers, values, scores), output in str(path[-1:]), values[:200] not in inputs)
            for path, values in fields.items()
            if _fits(tree.types()[output], values)
        }
        best = max(merits, key=lambda path: (sum(merits[path]), merits[path][1]), default=None)
        if best is not None and merits[best][0] >= 0 and sum(merits[best]) >= 1:
            is_flag = tree.types()[output].name == "bool"
            stated[output] = [bool(value) if is_flag else value for value in fields[best]]
    return stated


def first_score(search: SearchView, outcome: Evaluation) -> float:
    return search.base.train.scale.oriented(outcome.objectives)[0]


def _fits(wanted: Type, values: Sequence[Any]) -> bool:
    if wanted.values:
        return sum(value in wanted.values for value in values) > len(values) / 2
    return all(wanted.accepts(Type(kind.__name__)) for kind in set(map(type, values)))


def _agreement(answers: Sequence[Any], values: Sequence[Any], scores: Sequence[float]) -> float:
    """1 if giving the field's value always scores more than giving another, and -1 if never."""
    hits = [score for answer, value, score in zip(answers, values, scores, strict=True) if answer == value]
    misses = [score for answer, value, score in zip(answers, values, scores, strict=True) if answer != value]
    if not hits or not misses:
        return 0
    return (sum(hits) / len(hits) - sum(misses) / len(misses)) / (max(scores) - min(scores) or 1)


def constant_answers(output: str, wanted: Type, values: Sequence[Any]) -> list[Answer]:
    distinct = [value for value in dict.fromkeys(values) if not wanted.values or value in wanted.values]
    if len(distinct) > MOST_ANSWERS:
        return []
    return [
        Answer(
            Node("set", expr=literal(answer), targets=(output,)),
            mask_of([value == answer for value in values]),
        )
        for answer in distinct
    ]


def possible_answers(search: SearchView, slot: Slot, stated: dict[str, list[Any]]) -> list[Node]:
    """What the slot does now, and every single step that could be done in its place."""
    tree = slot.owner.spec.entry
    nodes = [] if holds_frozen(slot.content) else [copy_of(slot.content)]
    for output in tree.outputs:
        values = tree.types()[output].values or list(dict.fromkeys(stated.get(output, ())))
        nodes += [Node("set", expr=literal(value), targets=(output,)) for value in values[:MOST_PROBES]]
    for leaf in search.leaves:
        if leaf.kind == "action" and not any(parameter.template for parameter in leaf.parameters):
            outputs = [
                (name,) for name in tree.outputs if leaf.returns and tree.types()[name].accepts(leaf.returns)
            ]
            if outputs or not tree.outputs:
                nodes += [
                    Node("action", leaf.name, given, targets=outputs[0] if outputs else ())
                    for given in every_call(leaf, tree)
                ]
    if not tree.outputs and not any(node.kind == "action" for node in nodes):
        return [YES, NO]
    return list(dict.fromkeys(nodes))[:MOST_PROBES]


def tried_answers(
    search: SearchView, slot: Slot, nodes: Sequence[Node], cases: Sequence[int]
) -> list[Answer]:
    """An answer is right on a case if no other scores more there, and cheapest in the other objectives."""
    nodes = [node for node in nodes if search.is_admissible(slot.filled(node))]
    scale, scores = search.base.train.scale, []
    for node in nodes:
        is_known = node == slot.content
        outcomes = (
            [slot.owner.outcomes[c] for c in cases] if is_known else search.observe(slot.filled(node), cases)
        )
        scores.append([tuple(scale.oriented(outcome.objectives)) for outcome in outcomes])
    highest = [max(column) for column in zip(*scores, strict=True)]
    return [
        Answer(node, mask_of([score == top for score, top in zip(row, highest, strict=True)]))
        for node, row in zip(nodes, scores, strict=True)
    ]
