"""Which answer is right on each case: read from the cases where they say so, and otherwise tried out."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

from bt_harness.spec import Node, Type, literal
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.calls import every_call
from meta_harness.proposers.induction.rules import RuleAnswer, mask_of
from meta_harness.proposers.induction.slot import NO, YES, Slot
from meta_harness.proposers.mutation.surgery import copy_of

MOST_ANSWERS = 300
MOST_PROBES = 32


def stated_answers(search: SearchView, cases: Sequence[int]) -> dict[str, list[Any]]:
    """For each output that the cases seem to answer with a plain value, that value in each of them."""
    types, stated = search.base.spec.entry.types(), {}
    for output, values in search.labels.answer_columns([search.cases[case] for case in cases]).items():
        if all(isinstance(value, str | int | float) for value in values):
            stated[output] = [bool(value) for value in values] if types[output].name == "bool" else values
    return stated


def constant_answers(output: str, wanted: Type, values: Sequence[Any]) -> list[RuleAnswer]:
    """A `set` for each value that more than one case has, or that the type lists."""
    counts = Counter(values)
    del counts[None]
    if wanted.values:
        distinct = [value for value in counts if value in wanted.values]
    else:
        distinct = [value for value in counts if counts[value] > 1]
    if len(distinct) > MOST_ANSWERS:
        return []
    return [
        RuleAnswer(
            Node("set", expr=literal(answer), targets=(output,)),
            mask_of([value == answer for value in values]),
        )
        for answer in distinct
    ]


def possible_answers(search: SearchView, slot: Slot, stated: dict[str, list[Any]]) -> list[Node]:
    """What the slot does now, and every single step that could be done in its place."""
    tree = slot.owner.spec.entry
    nodes = [copy_of(slot.content)] if slot.content else []
    for output in tree.outputs:
        recurring = [value for value, count in Counter(stated.get(output, ())).items() if count > 1]
        values = tree.types()[output].values or recurring
        nodes += [Node("set", expr=literal(value), targets=(output,)) for value in values[:MOST_PROBES]]
    for leaf in search.addable:
        if leaf.kind != "action" or any(parameter.template for parameter in leaf.parameters):
            continue
        outputs = [name for name in tree.outputs if leaf.returns and tree.types()[name].accepts(leaf.returns)]
        if outputs or not tree.outputs:
            targets = tuple(outputs[:1])
            nodes += [Node("action", leaf.name, given, targets=targets) for given in every_call(leaf, tree)]
    if not tree.outputs and not any(node.kind == "action" for node in nodes):
        return [YES, NO]
    return list(dict.fromkeys(nodes))[:MOST_PROBES]


def tried_answers(
    search: SearchView, slot: Slot, nodes: Sequence[Node], cases: Sequence[int]
) -> list[RuleAnswer]:
    """An answer is right on a case if no other scores more there, and cheapest in the other objectives."""
    nodes = [node for node in nodes if search.is_admissible(slot.filled(node))]
    scale, scores = search.base.train.scale, []
    for node in nodes:
        if node == slot.content:
            outcomes = [slot.owner.outcomes[case] for case in cases]
        else:
            outcomes = search.observe(slot.filled(node), cases)
        scores.append([tuple(scale.oriented(outcome.objectives)) for outcome in outcomes])
    highest = [max(column) for column in zip(*scores, strict=True)]
    return [
        RuleAnswer(node, mask_of([score == top for score, top in zip(row, highest, strict=True)]))
        for node, row in zip(nodes, scores, strict=True)
    ]
