"""The structural heuristic: a score for a spec that there is no way to run.

A part earns credit only if changing what it gives would change what the spec does: its status, its outputs
or the actions that it takes. So two specs that behave alike score alike, however they are padded.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from itertools import islice

from bt_harness.spec import Catalog, Checker, Node, Spec, node_line
from bt_harness.spec.messages import shorten
from meta_harness.evaluation.scores import Score
from meta_harness.evaluation.symbolic_execution import Change, SymbolicExecution

ENOUGH = {"actions": 3, "conditions": 2, "checks": 2}
"""More than this many earn nothing."""

_NODE_VISITS = 40_000
_FEWEST_REHEARSALS = 10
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
    def __init__(self, spec: Spec, catalog: Catalog) -> None:
        self._spec, self._checker = spec, Checker(spec, catalog)
        self._facts = self._checker.check()
        self._plain = SymbolicExecution(self._checker, Change())
        self._rehearsals = max(_FEWEST_REHEARSALS, _NODE_VISITS // self._facts.size)
        self.remarks: list[str] = []

    def counts(self) -> dict[str, int]:
        plain = self._plain
        leaves = plain.leaves.items()
        changes = {
            "actions": (Change("value", source) for source, node in leaves if node.kind == "action"),
            "conditions": (
                Change("condition", source) for source, node in leaves if node.kind == "condition"
            ),
            "checks": (Change("checks", source) for source in plain.tests.sources),
        }
        return {
            name: len(list(islice(self._that_matter(changes[name]), most))) for name, most in ENOUGH.items()
        }

    def symbols(self) -> float:
        """The share of inputs that matter and outputs that are set. Set on some paths only counts half."""
        tree, plain = self._spec.entry, self._plain
        credit: float = len(list(self._that_matter(Change("value", symbol.name) for symbol in tree.inputs)))
        for output in tree.outputs:
            unset = plain.unset(output)
            if unset != plain.succeeds:
                credit += 0.5 if unset else 1
            if unset:
                self.remarks.append(f"the tree can succeed without setting '{output}'; set it on every path")
        if not plain.succeeds:
            self.remarks.append("the tree never succeeds")
        declared = len(tree.inputs) + len(tree.outputs)
        return credit / declared if declared else 1.0

    def waste(self) -> Iterator[str]:
        reached, passed, entry = self._plain.reached, self._plain.passed, self._spec.entry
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
        used = self._facts.reads.union(self._facts.writes, *(node.targets for _, node in entry.root.walk()))
        for symbol in entry.symbols:
            if symbol.name not in used and symbol.name not in entry.outputs:
                yield f"line {symbol.source.line}: nothing uses '{symbol.name}'; remove it"

    def _that_matter(self, changes: Iterable[Change]) -> Iterator[Change]:
        plain = self._plain
        for change in islice(changes, self._rehearsals):
            is_effect = change.what == "value" and change.source in plain.effects
            if is_effect or SymbolicExecution(self._checker, change).behavior != plain.behavior:
                yield change
                continue
            node = plain.leaves.get(change.source)
            subject = _quote(node) if node else f"input '{change.source}'"
            if change.what == "checks":
                self.remarks.append(f"{subject} is checked, to no effect")
            else:
                self.remarks.append(f"{subject} changes nothing that the tree does")


def _quote(node: Node) -> str:
    return f"line {node.source.line}: `{shorten(node_line(node), 60)}`"
