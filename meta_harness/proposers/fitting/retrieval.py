"""Edits that give an `llm` node, for each input, the nearest training cases or the likeliest answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from bt_harness.errors import SpecError
from bt_harness.spec import Argument, Node, Spec, Symbol, Type, variable
from bt_harness.spec.types import ANY, STR, list_of
from meta_harness.evaluation.coverage import Spot
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.fitting.fitter import Fitter
from meta_harness.proposers.fitting.lessons import training_lesson
from meta_harness.proposers.fitting.stages import fitted_call


class Retrieval(NamedTuple):
    """How many examples to show, and how many answers to offer. Zero leaves that as it is."""

    examples: int
    answers: int
    exact: bool = True
    """Whether a training case may be its own example."""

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


def with_similar_examples(search: SearchView, spec: Spec, spot: Spot, count: int) -> Spec:
    """The spec in which the `llm` node at `spot` is shown the `count` training cases most like its input.

    No case is its own example, so the spec can be judged on the training cases. The first call embeds them.

    Raises:
        SpecError: That node cannot take such examples. The message says why.
    """
    node = spot.node
    if not asks_for_an_output(spec, spot):
        raise SpecError("similar examples go with an llm node of the first tree that writes an output")
    if has_similar_examples(spec, node):
        raise SpecError("this llm node already gets similar examples")
    if not search.edits.fitted:
        raise SpecError("this search may add no fitted leaves")
    lesson = training_lesson(search, node.targets[0])
    file = search.once(Fitter).examples(search, lesson) if lesson else None
    if lesson is None or file is None:
        raise SpecError(f"too few training cases have a short text and an answer for '{node.targets[0]}'")
    return with_retrieval(spec, spot, lesson.reads, Retrieval(count, 0, exact=False), file, "")


def asks_for_an_output(spec: Spec, spot: Spot) -> bool:
    """Whether a node is an `llm` that writes an output of the whole spec, and may be edited."""
    node = spot.node
    is_editable = node.name == "llm" and spot.tree == 0 and not spot.frozen
    return is_editable and bool(node.targets) and node.targets[0] in spec.entry.outputs


def has_similar_examples(spec: Spec, node: Node) -> bool:
    """Whether a node of the entry tree gets its `examples` from `similar_examples`."""
    examples = node.option("examples")
    if examples is None or examples.op != "name":
        return False
    nodes = (other for _, other in spec.entry.root.walk())
    return any(other.name == "similar_examples" and examples.value in other.targets for other in nodes)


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
            options = {} if retrieval.exact or leaf == "shortlist" else {"exact": False}
            steps.append(fitted_call(leaf, reads, file, name, count=size, **options))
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
