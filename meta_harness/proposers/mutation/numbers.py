"""The numbers in a spec, as knobs that can be turned."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from bt_harness.fitted.files import FITTED_LEAVES
from bt_harness.spec import (
    KINDS,
    LEAF_KINDS,
    Argument,
    Expr,
    Node,
    Parameter,
    Range,
    Signature,
    Type,
    literal,
)
from bt_harness.spec.types import ANY, FLOAT, INT
from meta_harness.evaluation.syntax import MIRRORED, names_in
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
    number = round(number / step) * step
    if bounds.low is not None:
        number = max(number, bounds.low + step if bounds.low_excluded else bounds.low)
    if bounds.high is not None:
        number = min(number, bounds.high - step if bounds.high_excluded else bounds.high)
    return round(number) if whole else shortest(float(f"{number:.12g}"))


def is_settled(leaf: Signature, name: str, node: Node) -> bool:
    """A model call's argument that is not worth a guess, since each new value pays for every call again."""
    if leaf.name in FITTED_LEAVES:
        return True
    given = node.option(name)
    is_steady = name == "temperature" and given is not None and given.value == 0
    return leaf.calls_model and (is_steady or name in ("model", "max_tokens"))


def knobs_of(
    node: Node,
    signatures: Mapping[str, Signature],
    types: Mapping[str, Type],
    spread_of: Callable[[Expr], float | None],
) -> Iterator[Knob]:
    """The numbers of a node that are worth turning. `spread_of` tells how widely a compared symbol varies."""

    def inside(expr: Expr, path: tuple[int, ...], whole: bool, span: float | None) -> Iterator[Knob]:
        if expr.op == "const" and is_number(expr.value):
            span = span or abs(expr.value) * 2 or 1
            yield Knob(path, expr.value, whole and isinstance(expr.value, int), Range(), span)
        elif expr.op not in ("index", "==", "!=", "in", "not in", "dict"):
            span = None
            if expr.op in MIRRORED:  # A threshold is like what it is compared with.
                span = spread_of(expr)
                kinds = [types.get(name, ANY) for name in names_in(expr)]
                whole = FLOAT not in kinds and (ANY not in kinds or isinstance(span, int))
            for index, operand in enumerate(expr.operands):
                yield from inside(operand, (*path, index), whole, span)

    if node.expr and node.kind != "case":
        written = types.get(node.targets[0], ANY) if node.kind == "set" else ANY
        if not written.values:
            yield from inside(node.expr, (0,), written != FLOAT, None)
    signature = signatures.get(node.name or "") if node.kind in LEAF_KINDS else None
    parameters = signature.parameters if signature else KINDS[node.kind].options or ()
    first_argument = 1 if node.expr else 0
    for index, (name, value) in enumerate(node.arguments):
        parameter = _parameter_for(parameters, name, index)
        if parameter is None or parameter.type.values or (not signature and name in _UNTOUCHED_OPTIONS):
            continue
        if signature and is_settled(signature, parameter.name, node):
            continue
        for knob in inside(value, (first_argument + index,), parameter.type != FLOAT, None):
            bounds = parameter.range if parameter.range and value.op == "const" else Range()
            span = knob.span
            if signature and bounds.low is not None and bounds.high is not None:
                span = bounds.high - bounds.low
            if not signature and parameter.type == INT:
                # A count that grew without bound would make every later evaluation slow.
                bounds = replace(bounds, high=min(bounds.high or math.inf, max(100, knob.value)))
            if span:
                yield knob._replace(bounds=bounds, span=span)


def _parameter_for(parameters: Sequence[Parameter], name: str | None, position: int) -> Parameter | None:
    """The parameter that an argument fills, by its name or else by its position."""
    if name is None:
        return parameters[position] if position < len(parameters) else None
    return next((parameter for parameter in parameters if parameter.name == name), None)


def with_expression(node: Node, path: tuple[int, ...], new: Expr) -> Node:
    """The node with `new` at a path, as a `Knob` has it."""

    def put(expr: Expr, rest: tuple[int, ...]) -> Expr:
        if not rest:
            return new
        operands = list(expr.operands)
        operands[rest[0]] = put(operands[rest[0]], rest[1:])
        return Expr(expr.op, tuple(operands), expr.value)

    if node.expr and path[0] == 0:
        return replace(node, expr=put(node.expr, path[1:]))
    index = path[0] - 1 if node.expr else path[0]
    arguments = list(node.arguments)
    arguments[index] = Argument(arguments[index].name, put(arguments[index].value, path[1:]))
    return replace(node, arguments=tuple(arguments))
