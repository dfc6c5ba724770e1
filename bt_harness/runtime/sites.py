"""A node in its place: what it calls, what it sees, and how its errors read."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from bt_harness.errors import HarnessError, InputError, NodeError, is_outage
from bt_harness.runtime.registry import Leaf, Registry
from bt_harness.runtime.state import StackFrame
from bt_harness.runtime.values import Converter, Header, converter
from bt_harness.spec import LEAF_KINDS, Checker, Node, Tree, node_line
from bt_harness.spec.messages import shorten
from bt_harness.spec.scope import Scope

_WRONG_LOOP = ("no running event loop", "must be called from async context", "Task got bad yield")


@dataclass(frozen=True, eq=False)
class Place:
    """The tree that a node stands in, and the symbols that it sees there."""

    library: Registry
    checker: Checker
    tree: str
    scope: Scope
    headers: dict[int, Header] = field(default_factory=dict)
    """By the id of a checked tree. All places of a program share it."""

    def header(self, tree: Tree) -> Header:
        if id(tree) not in self.headers:
            self.headers[id(tree)] = Header(tree, self.library.models)
        return self.headers[id(tree)]

    def converter(self, symbol: str) -> Converter:
        return converter(self.scope.types[symbol], self.library.models, f"'{symbol}'")


class Site:
    """A node, and the place where it stands."""

    def __init__(self, node: Node, place: Place) -> None:
        self.node, self.place = node, place

    @cached_property
    def leaf(self) -> Leaf:
        return self.place.library.leaves[str(self.node.name)]

    @cached_property
    def is_condition(self) -> bool:
        """Whether the library has the leaf as a condition. The node's kind may be an `extern`'s guess."""
        return self.leaf.signature.kind == "condition"

    @cached_property
    def convert_result(self) -> Converter:
        return self.place.converter(self.node.targets[0])

    def error(self, message: str, kind: type[NodeError] = NodeError, **details: Any) -> NodeError:
        """An error whose message and context say where this node stands."""
        node, file = self.node, self.place.checker.spec.file
        line = shorten(node_line(node).partition("\n")[0], 60)
        context = details.pop("context", {}) | {
            "file": file,
            "line": node.source.line,
            "tree": self.place.tree,
            "node": node.name or node.kind,
        }
        where = f"{file}:{node.source.line}:{node.source.column}"
        return kind(f"{where}: in tree {self.place.tree}, `{line}`: {message}", context=context, **details)

    def blame(self, cause: Exception, frame: StackFrame) -> NodeError:
        """This node's error for an exception raised under it, which stays attached as the cause."""
        read = self.place.checker.facts(self.node, self.place.scope).own_reads
        key = cause.args[0] if type(cause) is KeyError and cause.args else None
        if any(name.value == key for name, _ in read) and key not in frame.symbols:
            error = self.error(f"'{key}' has not been set", code="unset_symbol")
        elif isinstance(cause, HarnessError):
            code = "invalid_value" if isinstance(cause, InputError) else cause.code
            error = self.error(str(cause), code=code, retryable=cause.retryable, context=cause.context)
        else:
            is_leaf = self.node.kind in LEAF_KINDS
            message = shorten(f"{type(cause).__name__}: {cause}".removesuffix(": "), 2000)
            if isinstance(cause, RuntimeError) and any(clue in message for clue in _WRONG_LOOP):
                message += '; say which loop it needs, with @library.action(loop="trio") or loop="asyncio"'
            code = "leaf_error" if is_leaf else "expression_error"
            error = self.error(message, code=code, retryable=is_outage(cause))
        error.__cause__ = cause
        return error
