"""Putting nodes into a tree and taking them out, leaving no needless nesting."""

from __future__ import annotations

from collections.abc import Sequence

from bt_harness.spec import KINDS, Address, Node


def group(kind: str, *nodes: Node) -> Node:
    """A sequence or selector of the nodes. A plain group of the same kind gives way to its children."""
    children: list[Node] = []
    for node in nodes:
        children += node.children if node.kind == kind and _dissolves(node) else [node]
    return Node(kind, children=tuple(children))


def in_order(*steps: Node) -> Node:
    """A node that takes one or more steps."""
    return steps[0] if len(steps) == 1 else group("sequence", *steps)


def put(root: Node, address: Address, new: Node | None) -> Node | None:
    """The tree with `new` at `address`. None removes that node, and a parent that cannot do without it."""
    if not address:
        return new
    index, children = address[0], root.children
    child = put(children[index], address[1:], new)
    if child is None and root.kind == "branch" and index < 2:
        return children[1] if index == 0 else None
    if child is None and root.kind == "try":
        return children[0] if index else None
    rest = [*children[:index], *filter(None, [child]), *children[index + 1 :]]
    return regrouped(root, rest) if len(rest) >= KINDS[root.kind].children[0] else None


def regrouped(node: Node, children: Sequence[Node]) -> Node:
    """The node with new children. A plain group of one, or in a group of its own kind, gives way to them."""
    if len(children) == 1 and _dissolves(node):
        return children[0]
    if node.kind in ("sequence", "selector") and not node.arguments:
        children = group(node.kind, *children).children
    return node.with_children(tuple(children))


def _dissolves(node: Node) -> bool:
    """It is a plain group, and nobody has named it, remarked on it or frozen anything in it."""
    if node.kind not in ("sequence", "selector") or node.name or node.arguments:
        return False
    return not (node.source.above or node.source.beside or _holds_frozen(node))


def _holds_frozen(node: Node) -> bool:
    return node.frozen or any(map(_holds_frozen, node.children))


def copy_of(node: Node) -> Node:
    """Runs tell nodes apart by identity, so one object must not stand in two places."""
    children = tuple(map(copy_of, node.children))
    return Node(node.kind, node.name, node.arguments, node.expr, node.targets, children)
