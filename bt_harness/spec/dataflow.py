"""Which symbols each node reads and writes, and whether every read can have been preceded by a write."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from bt_harness.spec.messages import fail
from bt_harness.spec.model import MAX_NODES, Expr, Node, Tree

_NOTHING: frozenset[str] = frozenset()
_OWN_SYMBOLS = ("each", "scope")
_MAX_REVISITS = 10 * MAX_NODES


@dataclass(slots=True, eq=False)
class Facts:
    """What the checker learned of a node. `size`, `depth` and `leaves` count called trees too.

    `leaves` names the library's, and not the spec's own functions.
    """

    node: Node
    size: int
    depth: int = 1
    leaves: frozenset[str] = _NOTHING
    children: list[Facts] = field(default_factory=list)
    reads: frozenset[str] = _NOTHING
    """By the node and all below it. `writes` likewise, but only those that outlive the node."""
    writes: frozenset[str] = _NOTHING
    own_reads: list[tuple[Expr, bool]] = field(default_factory=list)
    """Each name that the node itself reads, and whether it does so only after its child has run."""
    own_writes: frozenset[str] = _NOTHING
    provides: frozenset[str] = _NOTHING
    """What the node sets for its last child."""
    collected: str = ""
    has_scope: bool = False

    def read(self, expr: Expr, late: bool = False) -> None:
        """Note what the node itself reads. `sum_up_reads` adds it to `reads`."""
        if expr.op == "name":
            self.own_reads.append((expr, late))
        elif not expr.is_literal:
            for operand in expr.operands:
                self.read(operand, late)

    def sum_up_reads(self) -> None:
        if self.own_reads:
            self.reads = self.reads.union([name.value for name, _ in self.own_reads])

    def write(self, names: Iterable[str]) -> None:
        """Note what the node itself writes."""
        self.own_writes = self.own_writes.union(names)
        self.writes = _union(self.writes, [self.own_writes])

    def include(self, called: Facts) -> None:
        """For a `call`: count the tree that it calls."""
        self.size += called.size
        self.depth = called.depth + 1
        self.leaves = called.leaves

    def adopt(self, children: list[Facts], provided: Iterable[str]) -> None:
        """Add what was learned of the children. `provided` is what the node sets for the last of them."""
        self.children = children
        self.provides = frozenset(provided)
        self.size += sum([child.size - child.node.size for child in children])
        self.depth = 1 + max([child.depth for child in children])
        self.leaves = _union(self.leaves, [child.leaves for child in children])
        self.reads = _union(self.reads, [child.reads for child in children])
        self.has_scope = self.node.kind == "scope" or any(child.has_scope for child in children)
        if self.node.kind not in _OWN_SYMBOLS:
            self.writes = _union(self.writes, [child.writes for child in children])


def _union(own: frozenset[str], others: list[frozenset[str]]) -> frozenset[str]:
    return own.union(*others) or _NOTHING


def check_reads(root: Facts, tree: Tree) -> None:
    """Refuse a read of a symbol that nothing can have set.

    Symbols outlive a tick and a loop's pass, so a later write counts too, unless no run can reach it without
    passing the read.
    """
    defaults = {symbol.name for symbol in tree.symbols if symbol.default is not None}
    flow = _Flow(defaults)
    flow.settle(root, defaults | {symbol.name for symbol in tree.inputs})
    if flow.unset:
        name = flow.unset[0]
        advice = "write it first, or give it a starting value"
        fail(name.source, f"nothing can have set '{name.value}' before this read; {advice}")


class _Flow:
    """Walks a tree with the set of symbols that may be set, and collects the reads of others in `unset`."""

    def __init__(self, defaults: set[str]) -> None:
        self.defaults = defaults
        self.unset: list[Expr] = []
        self.revisits = 0

    def settle(self, facts: Facts, known: set[str]) -> None:
        """Visit until no more symbols can be set; only the last visit's findings stand.

        A contrived spec can need visits without end. Past a limit, its reads are checked as it runs.
        """
        start = len(self.unset)
        while self.revisits <= _MAX_REVISITS:
            count = len(known)
            self._visit(facts, known)
            if len(self.unset) == start or len(known) == count:
                return
            del self.unset[start:]
            self.revisits += facts.node.size
        known |= facts.writes

    def _visit(self, facts: Facts, known: set[str]) -> bool:
        """Whether a run can get past this node."""
        if facts.reads <= known and not facts.has_scope:
            known |= facts.writes
            return True
        if not self._reads(facts, known, late=False):
            return False
        kind = facts.node.kind
        inner = known
        passes = True
        if kind in _OWN_SYMBOLS:
            visible = self.defaults if kind == "scope" else known
            inner = (visible & facts.reads) | facts.provides
            self.settle(facts.children[0], inner)
        elif kind == "try":
            self._visit(facts.children[0], known)
            only_in_handler = facts.provides - known
            known |= only_in_handler
            self._visit(facts.children[1], known)
            known -= only_in_handler
        else:
            for index, child in enumerate(facts.children):
                if not self._visit(child, known) and kind in ("sequence", "selector", "branch"):
                    passes = index > 0
                    if kind != "branch" or not passes:
                        break
        known |= facts.own_writes
        return self._reads(facts, inner, late=True) and passes

    def _reads(self, facts: Facts, known: set[str], late: bool) -> bool:
        """Whether all that the node itself reads may be set, before its child runs or, if `late`, after."""
        unset = [name for name, is_late in facts.own_reads if is_late == late and name.value not in known]
        self.unset += unset
        return not unset
