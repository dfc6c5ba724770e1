"""The structural heuristic: a score for a spec that there is no way to run.

A part earns credit only if changing what it gives would change what the spec does: its status, its outputs
or the actions that it takes. So two specs that behave alike score alike, however they are padded.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from bt_harness.spec import Catalog, Checker, Node, Spec, node_line
from bt_harness.spec.messages import shorten
from meta_harness.evaluation.conditions import TooIntricate
from meta_harness.evaluation.scores import Score
from meta_harness.evaluation.symbolic_execution import SymbolicExecution, Variation
from meta_harness.evaluation.worlds import EVERY, FEW, exact_coin, sampled_coin

ENOUGH = {"actions": 3, "conditions": 2, "checks": 2}
"""More than this many earn nothing."""

_NODE_VISITS = 40_000
_FEWEST_VARIATIONS = 10
_EXACT_STEPS, _EXACT_STEPS_FOR_A_NODE = 20_000, 10
_REMARKS = 8
_ADVICE = {
    "actions": "add an action that has an effect, or whose result reaches an output",
    "conditions": "add a condition that chooses between different behavior",
    "checks": "add a check that guards an input or an action's result",
}


def structural_score(spec: Spec, catalog: Catalog) -> Score:
    """Objectives from 0 to 1, the overall one first. An invalid spec raises `SpecError`."""
    review = _Review(spec, catalog)
    counts = review.counts()
    parts = {
        "actions": counts["actions"] / ENOUGH["actions"],
        "conditions": counts["conditions"] / ENOUGH["conditions"],
        "symbols": review.symbols(),
        "checks": counts["checks"] / ENOUGH["checks"],
    }
    advice = [
        f"{_ADVICE[name]} ({count} of {ENOUGH[name]})"
        for name, count in counts.items()
        if count < ENOUGH[name]
    ]
    remarks = [*islice(review.waste(), _REMARKS), *review.remarks[:_REMARKS], *advice]
    return Score({"structure": sum(parts.values()) / len(parts), **parts}, "\n".join(remarks))


class _Review:
    """Follows a spec through all worlds or, if it has too many paths for that, through a sample of them."""

    def __init__(self, spec: Spec, catalog: Catalog) -> None:
        self.remarks: list[str] = []
        self._spec, self._checker = spec, Checker(spec, catalog)
        self._facts = self._checker.check()
        self._most_variations = max(_FEWEST_VARIATIONS, _NODE_VISITS // self._facts.size)
        self._in_few_worlds = SymbolicExecution(self._checker, sampled_coin, FEW)
        coin = exact_coin(_EXACT_STEPS + _EXACT_STEPS_FOR_A_NODE * self._facts.size)
        try:
            self._plain = SymbolicExecution(self._checker, coin, EVERY)
            self._is_exact = True
        except (TooIntricate, RecursionError):
            self._plain = self._sampled
            self._is_exact = False

    @cached_property
    def _sampled(self) -> SymbolicExecution:
        return SymbolicExecution(self._checker, sampled_coin, EVERY)

    def counts(self) -> dict[str, int]:
        """How many actions, conditions and checks matter, up to `ENOUGH`."""
        leaves = self._plain.leaves
        variations = {
            "actions": [Variation("value", name) for name in leaves if leaves[name].kind == "action"],
            "conditions": [
                Variation("condition", name) for name in leaves if leaves[name].kind == "condition"
            ],
            "checks": [Variation("checks", name) for name in self._plain.truths.sources],
        }
        return {name: self._count_mattering(variations[name], enough) for name, enough in ENOUGH.items()}

    def symbols(self) -> float:
        """The share of inputs that matter and outputs that are set. Set on some paths only counts half."""
        tree, plain = self._spec.entry, self._plain
        inputs = [Variation("value", symbol.name) for symbol in tree.inputs]
        credit: float = self._count_mattering(inputs, len(inputs))
        for output in tree.outputs:
            unset = plain.unset[output]
            if unset != plain.succeeds:
                credit += 0.5 if unset else 1
            if unset:
                self.remarks.append(f"the tree can succeed without setting '{output}'; set it on every path")
        if not plain.succeeds and self._is_exact:
            self.remarks.append("the tree never succeeds")
        declared = len(tree.inputs) + len(tree.outputs)
        return credit / declared if declared else 1.0

    def waste(self) -> Iterator[str]:
        """A remark for each part that can be removed."""
        if self._is_exact:  # A sample cannot show that something never happens.
            yield from self._idle_parts()
        yield from self._unused_symbols()

    def _idle_parts(self) -> Iterator[str]:
        reached, passed = self._plain.reached, self._plain.passed
        for tree in self._spec.trees:
            if id(tree.root) not in reached:
                yield f"line {tree.source.line}: tree {tree.name} is never called; remove it"
            for _, node in tree.root.walk():
                if id(node) not in reached:
                    continue
                if node.kind == "check" and passed[id(node)] == reached[id(node)]:
                    yield f"{_quote(node)} always passes; remove it"
                for child in node.children:
                    if id(child) not in reached:
                        yield f"{_quote(child)} seems never to run; remove it, or move it up"

    def _unused_symbols(self) -> Iterator[str]:
        entry = self._spec.entry
        used = self._facts.reads.union(self._facts.writes, *(node.targets for _, node in entry.root.walk()))
        for symbol in entry.symbols:
            if symbol.name not in used and symbol.name not in entry.outputs:
                yield f"line {symbol.source.line}: nothing uses '{symbol.name}'; remove it"

    def _count_mattering(self, variations: list[Variation], enough: int) -> int:
        """Try variations until `enough` have mattered, and remark on the others."""
        count = 0
        for variation in variations[: self._most_variations]:
            if count == enough:
                break
            if self._matters(variation):
                count += 1
                continue
            node = self._plain.leaves.get(variation.source)
            subject = _quote(node) if node else f"input '{variation.source}'"
            if variation.what == "checks":
                self.remarks.append(f"{subject} is checked, to no effect")
            else:
                self.remarks.append(f"{subject} changes nothing that the tree does")
        return count

    def _matters(self, variation: Variation) -> bool:
        if variation.what == "value" and variation.source in self._plain.effects:
            return True
        # One world in which it shows is enough, and a few worlds leave most of a large spec unwalked.
        if self._in_few_worlds.is_changed_by(variation):
            return True
        try:
            return self._plain.is_changed_by(variation)
        except (TooIntricate, RecursionError):
            return self._sampled.is_changed_by(variation)


def _quote(node: Node) -> str:
    return f"line {node.source.line}: `{shorten(node_line(node), 60)}`"
