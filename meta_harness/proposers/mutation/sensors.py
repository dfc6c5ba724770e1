"""Actions whose results the base spec has no symbol for.

Edits may read such a result as if its symbol were there. `supplied` then adds the symbol, and the call.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

from bt_harness.spec import Node, Spec, Symbol, Tree, literal
from bt_harness.spec.types import ANY
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.syntax import expressions_under, names_in
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.calls import every_call

MOST_SENSORS = 12
MOST_FROM_ONE_LEAF = 6


class Sensors:
    """The sensors of one search, by the names of their symbols."""

    def __init__(self, search: SearchView) -> None:
        self._search = search
        self._calls: dict[str, Node] = {}
        self._symbols: dict[str, Symbol] = {}
        if not search.edits.structure:
            return
        tree = search.base.spec.entry
        in_use = {node.name for _, node in tree.root.walk() if node.targets}
        for leaf in search.addable:
            if leaf.returns is None or leaf.returns == ANY or leaf.name in in_use or leaf.calls_model:
                continue
            calls = list(islice(every_call(leaf, tree), MOST_FROM_ONE_LEAF))
            for index, arguments in enumerate(calls):
                name = f"{leaf.name}_{index + 1 if len(calls) > 1 else 'result'}"
                if name.isidentifier() and name not in tree.types() and len(self._calls) < MOST_SENSORS:
                    self._calls[name] = Node("action", leaf.name, arguments, targets=(name,))
                    self._symbols[name] = Symbol(name, leaf.returns)

    @classmethod
    def of(cls, search: SearchView) -> Sensors:
        return search.once(cls)

    def __contains__(self, name: str) -> bool:
        return name in self._calls

    def __len__(self) -> int:
        return len(self._calls)

    def extended(self, tree: Tree) -> Tree:
        """The entry tree, with a symbol for each sensor."""
        own = [symbol for symbol in tree.symbols if symbol.name not in self]
        return replace(tree, symbols=(*own, *self._symbols.values())) if self else tree

    @cached_property
    def outcomes(self) -> Sequence[Evaluation]:
        """The base spec's on the training cases, with the sensors read first if that can be afforded."""
        search, base = self._search, self._search.base
        go_on = Node("check", expr=literal(True))
        attempts = [
            Node("try", children=(Node("optional", children=(call,)), go_on)) for call in self._calls.values()
        ]
        spec = self.supplied(base.spec.with_root(_after(attempts, base.spec.entry.root)))
        if self and base.visits and search.can_afford(3 * len(search.cases)) and search.is_admissible(spec):
            return search.observe(spec, range(len(search.cases)))
        return base.outcomes

    def supplied(self, spec: Spec) -> Spec:
        """The spec with the symbols of the sensors that it uses, and a call of each that it only reads."""
        if not self:
            return spec
        tree = spec.entry
        read = set(names_in(*expressions_under(tree.root)))
        written = {target for _, node in tree.root.walk() for target in node.targets}
        own = [symbol for symbol in tree.symbols if symbol.name not in self]
        symbols = (*own, *(symbol for name, symbol in self._symbols.items() if name in read | written))
        calls = [call for name, call in self._calls.items() if name in read - written]
        entry = replace(tree, symbols=symbols, root=_after(calls, tree.root))
        return replace(spec, trees=(entry, *spec.trees[1:]))


def _after(steps: list[Node], root: Node) -> Node:
    if not steps:
        return root
    if root.kind == "sequence" and not root.frozen and not root.arguments:
        return root.with_children((*steps, *root.children))
    return Node("sequence", children=(*steps, root))
