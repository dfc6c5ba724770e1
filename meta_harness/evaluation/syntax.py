"""What can be read off a spec's nodes and expressions, for symbolic execution and for edits."""

from __future__ import annotations

from typing import Any

from bt_harness.spec import Expr, Node, Tree

TEST_KINDS = ("check", "condition")
MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}
"""The comparison that says the same when its operands are swapped."""


def names_in(*expressions: Expr) -> list[Any]:
    """The symbols that some expressions read, once each, in reading order."""
    names = (part.value for expr in expressions for part in expr.walk() if part.op == "name")
    return list(dict.fromkeys(names))


def constants_in(*expressions: Expr) -> list[Any]:
    """The value of each constant in some expressions, in reading order."""
    return [part.value for expr in expressions for part in expr.walk() if part.op == "const"]


def expressions_under(root: Node) -> list[Expr]:
    """The expressions of a node and of all below it, in reading order."""
    return [expr for _, node in root.walk() for expr in node.expressions()]


def call_arguments(call: Node, callee: Tree) -> dict[str, Expr]:
    """What a `call` node passes, by the names of the callee's inputs."""
    return {name or callee.inputs[index].name: value for index, (name, value) in enumerate(call.arguments)}


def starting_values(tree: Tree, always: int) -> dict[str, dict[Expr, int]]:
    """For each symbol with a default, that term, which it holds under the condition `always`."""
    return {symbol.name: {symbol.default: always} for symbol in tree.inputs + tree.symbols if symbol.default}
