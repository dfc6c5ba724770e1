"""The numbers in a spec, as knobs that can be turned."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

from bt_harness.fitted.files import FITTED_LEAVES
from bt_harness.spec import KINDS, LEAF_KINDS, Argument, Expr, Node, Range, Signature, Type, literal
from bt_harness.spec.types import ANY, FLOAT, INT
from meta_harness.proposers.induction.rules.candidates import is_number, shortest

_UNTOUCHED_OPTIONS = ("delay", "concurrency")


class Knob(NamedTuple):
    """`path` leads to a constant: first among its node's expressions, then among operands."""

    path: tuple[int, ...]
    value: float
    whole: bool
    bounds: Range
    span: float
    """The size of a large change."""

    def turned(self, node: Node, value: float) -> Node:
        return with_expression(node, self.path, literal(value))


def rounded(number: float, precision: float, whole: bool, bounds: Range) -> float:
    """A short decimal within the bounds, moved by no more than a twentieth of `precision` to get there."""
    step = 1 if whole else 10 ** (math.floor(math.log10(precision or 1)) - 1)
    low, high = (
        -math.inf if bounds.low is None else bounds.low,
        math.inf if bounds.high is None else bounds.high,
    )
    number = min(
        max(round(number / step) * step, low + step * bounds.low_excluded), high - step * bounds.high_excluded
    )
    return round(number) if whole else shortest(float(f"{number:.12g}"))


def is_settled(leaf: Signature, name: str, node: Node) -> bool:
    """A model call's argument that is not worth a guess, since each new value pays for every call again."""
    is_steady = name == "temperature" and (given := node.option(name)) is not None and given.value == 0
    return leaf.name in FITTED_LEAVES or (leaf.calls_model and (is_steady or name in ("model", "max_tokens")))


def knobs_of(
    node: Node,
    signatures: Mapping[str, Signature],
    types: Mapping[str, Type],
    spread_of: Callable[[Expr], float | None],
) -> Iterator[Knob]:
    def inside(expr: Expr, path: tuple[int, ...], whole: bool, span: float | None) -> Iterator[Knob]:
        if expr.op == "const" and is_number(expr.value):
            span = span or abs(expr.value) * 2 or 1
            yield Knob(path, expr.value, whole and isinstance(expr.value, int), Range(), span)
        elif expr.op not in ("index", "==", "!=", "in", "not in", "dict"):
            kinds = [types.get(part.value, ANY) for part in expr.walk() if part.op == "name"]
            is_order = expr.op in ("<", "<=", ">", ">=")
            span = spread_of(expr) if is_order else None
            if is_order:
                whole = FLOAT not in kinds and (ANY not in kinds or isinstance(span, int))
            for index, operand in enumerate(expr.operands):
                yield from inside(operand, (*path, index), whole, span)

    if node.expr and node.kind != "case":
        written = types.get(node.targets[0], ANY) if node.kind == "set" else ANY
        yield from () if written.values else inside(node.expr, (0,), written != FLOAT, None)
    signature = signatures.get(node.name or "") if node.kind in LEAF_KINDS else None
    parameters = signature.parameters if signature else KINDS[node.kind].options or ()
    for index, (name, value) in enumerate(node.arguments):
        parameter = next(
            (p for i, p in enumerate(parameters) if p.name == name or (i, name) == (index, None)), None
        )
        if parameter is None or parameter.type.values or (not signature and name in _UNTOUCHED_OPTIONS):
            continue
        if signature and is_settled(signature, parameter.name, node):
            continue
        for knob in inside(value, (index + bool(node.expr),), parameter.type != FLOAT, None):
            bounds = parameter.range if parameter.range and value.op == "const" else Range()
            is_closed = signature and bounds.low is not None and bounds.high is not None
            span = (bounds.high or 0) - (bounds.low or 0) if is_closed else knob.span
            if not signature and parameter.type == INT:
                # A count that grew without bound would make every later evaluation slow.
                bounds = replace(bounds, high=min(bounds.high or math.inf, max(100, knob.value)))
            if span:
                yield knob._replace(bounds=bounds, span=span)


def with_expression(node: Node, path: tuple[int, ...], new: Expr) -> Node:
    def put(expr: Expr, rest: tuple[int, ...]) -> Expr:
        if not rest:
            return new
        operands = list(expr.operands)
        operands[rest[0]] = put(operands[rest[0]], rest[1:])
        return Expr(expr.op, tuple(operands), expr.value)

    index = path[0] - bool(node.expr)
    if node.expr and index < 0:
        return replace(node, expr=put(node.expr, path[1:]))
    arguments = list(node.arguments)
    arguments[index] = Argument(arguments[index].name, put(arguments[index].value, path[1:]))
    return replace(node, arguments=tuple(arguments))
