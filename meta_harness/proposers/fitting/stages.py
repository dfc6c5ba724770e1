"""The places in a spec where a classifier can answer first, and the edits that put one there.

A classifier goes right in front of the node that it stands in for. So it is behind all the tests that guard
that node or come before it, and no other action is skipped.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from bt_harness.fitted.files import file_name
from bt_harness.spec import Address, Argument, Catalog, Checker, Expr, Node, Spec, Type, literal, variable
from bt_harness.spec.dataflow import Facts
from bt_harness.spec.types import ANY
from meta_harness.proposers.fitting.answers import can_classify

ASKING_LEAVES = ("llm", "vote")
"""They call a model and do nothing else."""

_PLAIN_COMPOSITES = ("sequence", "selector", "try", "retry", "timeout")
_REPEATING = ("each", "loop")


@dataclass(frozen=True)
class Stage:
    """A node whose only lasting work is to write one category.

    Attributes:
        spec: The spec that it is in.
        tree: The position of its tree there.
        address: Its place in that tree.
        target: The symbol that it writes.
        kind: That symbol's type.
        reads: The symbols that it reads, and does not write itself.
    """

    spec: Spec
    tree: int
    address: Address
    target: str
    kind: Type
    reads: tuple[str, ...]

    @property
    def node(self) -> Node:
        return self._root.at(self.address)

    @property
    def ancestors(self) -> list[Node]:
        """From the root of its tree down to its parent."""
        return [self._root.at(self.address[:depth]) for depth in range(len(self.address))]

    @property
    def repeats(self) -> bool:
        """Whether it is in a loop."""
        return any(node.kind in _REPEATING for node in self.ancestors)

    @property
    def is_output(self) -> bool:
        """Whether it writes an output of the whole spec."""
        is_private = any(node.kind in ("each", "scope") for node in self.ancestors)
        return self.tree == 0 and self.target in self.spec.entry.outputs and not is_private

    @property
    def earlier_classifier(self) -> Node | None:
        """The `classify` node that already stands in front of it."""
        if not self._is_alternative or self.address[-1] == 0:
            return None
        before = self.ancestors[-1].children[self.address[-1] - 1]
        is_classifier = before.name == "classify" and file_name(before) and not before.frozen
        return before if is_classifier and before.targets == (self.target,) else None

    def holds(self, tree: int, address: Address) -> bool:
        """Whether the node at an address, in the tree at that position, is its node or lies inside it."""
        return tree == self.tree and address[: len(self.address)] == self.address

    def classifier(self, reads: Sequence[str], file: str, confidence: float) -> Node:
        """A `classify` node that writes its target."""
        return fitted_call("classify", reads, file, self.target, confidence=confidence)

    def replaced(self, node: Node) -> Spec:
        """The spec with another node in its place."""
        return self.spec.with_root(self._root.replaced(self.address, node), self.tree)

    def behind(self, first: Node) -> Spec:
        """The spec in which it runs only if `first` fails. That takes the place of an earlier classifier."""
        if not self._is_alternative:
            return self.replaced(Node("selector", children=(first, self.node)))
        parent, position = self.ancestors[-1], self.address[-1]
        kept = position - 1 if self.earlier_classifier else position
        parent = parent.with_children((*parent.children[:kept], first, *parent.children[position:]))
        return self.spec.with_root(self._root.replaced(self.address[:-1], parent), self.tree)

    @property
    def _root(self) -> Node:
        return self.spec.trees[self.tree].root

    @property
    def _is_alternative(self) -> bool:
        return bool(self.address) and self.ancestors[-1].kind == "selector"


def fitted_call(leaf: str, reads: Sequence[str], file: str, target: str, **options: float) -> Node:
    """A node that calls a fitted leaf on one symbol, or on a list of several."""
    text = variable(reads[0]) if len(reads) == 1 else Expr("list", tuple(map(variable, reads)))
    named = [Argument(name, literal(value)) for name, value in {"using": file, **options}.items()]
    return Node("action", leaf, (Argument(None, text), *named), targets=(target,))


def stages_of(spec: Spec, library: Catalog, is_wanted: Callable[[Node], bool]) -> list[Stage]:
    """A stage for each wanted node that may write a category and is not frozen, in reading order.

    A stage takes in the model calls that only serve that node, such as one that reasons first.
    """
    checker = Checker(spec, library)
    checker.check()
    stages = []
    for index, tree in enumerate(spec.trees):
        root = checker.facts(tree.root, checker.scopes[tree.name])
        for address, path in _paths(root):
            node = path[-1].node
            if len(node.targets) != 1 or not is_wanted(node) or any(facts.node.frozen for facts in path):
                continue
            target = node.targets[0]
            kind = tree.types().get(target, ANY)
            if not can_classify(kind) or not _writes_only(target, path[-1], root, tree.outputs):
                continue
            stage = Stage(spec, index, address, target, kind, _outside_reads(path[-1]))
            for depth in reversed(range(len(address))):
                wider = path[depth]
                if not _only_asks(wider, target) or not _writes_only(target, wider, root, tree.outputs):
                    break
                stage = replace(stage, address=address[:depth], reads=_outside_reads(wider))
            stages.append(stage)
    # A model call that was taken in is no stage of its own.
    return [stage for stage in dict.fromkeys(stages) if not any(_is_inside(stage, other) for other in stages)]


def _paths(
    facts: Facts, address: Address = (), above: Sequence[Facts] = ()
) -> Iterator[tuple[Address, list[Facts]]]:
    """Each node's address, and the facts of the nodes from the root down to it."""
    path = [*above, facts]
    yield address, path
    for position, child in enumerate(facts.children):
        yield from _paths(child, (*address, position), path)


def _is_inside(stage: Stage, other: Stage) -> bool:
    return stage.address != other.address and other.holds(stage.tree, stage.address)


def _outside_reads(facts: Facts) -> tuple[str, ...]:
    lent = {name for _, path in _paths(facts) for name in path[-1].provides}
    return tuple(sorted(facts.reads - facts.writes - lent))


def _writes_only(target: str, part: Facts, root: Facts, outputs: Sequence[str]) -> bool:
    """Whether nothing but `target` would be missed if this part of a tree were skipped."""
    outside = (path[-1] for _, path in _paths(root) if part not in path)
    used = {name.value for facts in outside for name, _ in facts.own_reads}.union(outputs)
    return not (part.writes - {target}) & used


def _only_asks(part: Facts, target: str) -> bool:
    """Whether it holds nothing but model calls, and tests of how those went. A test of an input is a rule."""
    for _, path in _paths(part):
        facts, node = path[-1], path[-1].node
        if node.kind == "check":
            is_plain = facts.reads <= part.writes - {target}
        elif node.kind == "action":
            is_plain = node.name in ASKING_LEAVES
        else:
            is_plain = node.kind in _PLAIN_COMPOSITES
        if node.frozen or not is_plain:
            return False
    return True
