"""Edits that give an `llm` node, for each input, the nearest training cases or the likeliest answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from bt_harness.spec import Argument, Node, Spec, Symbol, Type, variable
from bt_harness.spec.types import ANY, STR, list_of
from meta_harness.evaluation.coverage import Spot
from meta_harness.proposers.fitting.stages import fitted_call


class Retrieval(NamedTuple):
    """How many examples to show, and how many answers to offer. Zero leaves that as it is."""

    examples: int
    answers: int

    def __str__(self) -> str:
        parts = []
        if self.examples:
            parts.append(f"show the {self.examples} training cases that are most like the input")
        if self.answers:
            parts.append(f"offer only the {self.answers} likeliest answers")
        return ", and ".join(parts)


def retrievals_for(kind: Type) -> list[Retrieval]:
    """What is worth trying for answers of a type, the most promising first."""
    if len(kind.values) < 8:
        return [Retrieval(4, 0)]
    return [Retrieval(4, 5), Retrieval(0, 5), Retrieval(8, 0)]


def with_retrieval(
    spec: Spec, spot: Spot, reads: Sequence[str], retrieval: Retrieval, examples: str, classifier: str
) -> Spec:
    """The spec in which fitted leaves prepare the `llm` node at `spot`, from the files of these names."""
    tree, asking = spec.trees[spot.tree], spot.node
    steps, symbols = [], list(tree.symbols)
    for leaf, file, size, parameter, kind in [
        ("similar_examples", examples, retrieval.examples, "examples", STR),
        ("shortlist", classifier, retrieval.answers, "choices", list_of(ANY)),
    ]:
        if size:
            name = _unused(parameter, spec.trees[spot.tree].types())
            symbols.append(Symbol(name, kind))
            steps.append(fitted_call(leaf, reads, file, name, count=size))
            others = [argument for argument in asking.arguments if argument.name != parameter]
            asking = replace(asking, arguments=(*others, Argument(parameter, variable(name))))
    root = tree.root.replaced(spot.address, Node("sequence", children=(*steps, asking)))
    trees = list(spec.trees)
    trees[spot.tree] = replace(tree, symbols=tuple(symbols), root=root)
    return replace(spec, trees=tuple(trees))


def _unused(name: str, taken: dict[str, Type]) -> str:
    if name not in taken:
        return name
    return next(f"{name}{number}" for number in count(2) if f"{name}{number}" not in taken)
