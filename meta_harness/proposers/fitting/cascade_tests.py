"""Telling the threshold of a cascade, which only chooses who answers, from a rule of the user's."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bt_harness.spec import Address, Expr, Node, Spec
from meta_harness.evaluation.syntax import MIRRORED, names_in


class CascadeTest(NamedTuple):
    """A `check` in the entry tree that compares `subject` with the number that is its operand at `side`."""

    address: Address
    node: Node
    subject: Expr
    side: int


def cascade_tests(spec: Spec, asks_a_model: Callable[[Node], bool]) -> Iterator[CascadeTest]:
    """The tests such as `check confidence >= 0.9`, where an action gave the confidence.

    One side of such a test asks a model, and neither side just sets a constant. So `check risk > 0.8` in
    front of `set team = "human"` is none.
    """
    root = spec.entry.root
    for address, node in root.walk():
        expr = node.expr
        if node.kind != "check" or expr is None or expr.op not in MIRRORED:
            continue
        for side, number in enumerate(expr.operands):
            subject = expr.operands[1 - side]
            is_threshold = number.op == "const" and type(number.value) in (int, float)
            if (
                is_threshold
                and _is_worked_out(subject, spec)
                and _is_cascade(_sides(root, address), asks_a_model)
            ):
                yield CascadeTest(address, node, subject, side)


def _is_cascade(sides: tuple[Node, ...], asks_a_model: Callable[[Node], bool]) -> bool:
    """Whether some side asks a model, and no other side sets a constant."""
    any_asks = False
    for side in sides:
        nodes = [node for _, node in side.walk()]
        if any(map(asks_a_model, nodes)):
            any_asks = True
        elif any(map(_sets_a_constant, nodes)):
            return False
    return any_asks


def _is_worked_out(subject: Expr, spec: Spec) -> bool:
    """Whether it is a symbol, or a field of one, that does not simply follow from the inputs."""
    while subject.op == "field":
        subject = subject.operands[0]
    given = {symbol.name for symbol in spec.entry.inputs}
    for _, node in spec.entry.root.walk():
        if node.kind == "set" and given.intersection(names_in(*node.expressions())):
            given.update(node.targets)
    return subject.op == "name" and subject.value not in given


def _sides(root: Node, address: Address) -> tuple[Node, ...]:
    """What the test at an address chooses between."""
    for depth in reversed(range(len(address))):
        holder, position = root.at(address[:depth]), address[depth]
        if holder.kind == "branch" and position == 0:
            return holder.children[1:]
        if holder.kind in ("selector", "optional"):
            return holder.children[position : position + 2]
    return ()


def _sets_a_constant(node: Node) -> bool:
    return node.kind == "set" and node.expr is not None and node.expr.is_literal
