"""A spec's expressions as BehaviorTree.CPP scripts."""

from __future__ import annotations

from collections.abc import Callable

from bt_harness.leaves.btcpp.entries import to_text
from bt_harness.spec import Expr, Node, print_expr, variable
from bt_harness.spec.scope import Scope
from bt_harness.spec.types import ANY, FLOAT, INT, STR

_SAME_SIGN = ("==", "!=", "<", "<=", ">", ">=", "+", "-", "*", "/")
_JOINS = {"and": " && ", "or": " || "}


class NotCarried(Exception):
    """Its text says what XML has no form for."""


class ScriptWriter:
    def __init__(self, scope: Scope, key_of: Callable[[str], str], root: Node) -> None:
        self.scope, self.key_of = scope, key_of
        self._fractional = {name for name, kind in scope.types.items() if kind.base == FLOAT}
        for _, node in root.walk():
            # A symbol of no type may hold a fraction too.
            if node.kind == "set" and node.expr and any(map(_makes_fraction, node.expr.walk())):
                self._fractional.update(name for name in node.targets if scope.types.get(name) == ANY)

    def assignment(self, symbol: str, expr: Expr) -> str:
        """An entry keeps the type of its first value, so one that may hold a fraction gets no integer."""
        text = self.value(expr)
        if symbol in self._fractional and expr.op in ("const", "name") and self.scope.infer(expr).base == INT:
            text += ".0" if expr.op == "const" else " * 1.0"
        return f"{self.value(variable(symbol))} := {text}"

    def test(self, expr: Expr) -> str:
        """A script takes no text as true or false."""
        if expr.op in _JOINS:
            return _JOINS[expr.op].join(_grouped(part, self.test(part)) for part in expr.operands)
        if self.scope.infer(expr).base == STR:
            return f"({self._operand(expr)} != '')"
        return self.value(expr)

    def value(self, expr: Expr) -> str:
        op, operands = expr.op, expr.operands
        if op == "name":
            key = self.key_of(expr.value)
            if key.removeprefix("@").isidentifier() and key.isascii():
                return key
        if op == "const" and isinstance(expr.value, int | float):
            return to_text(expr.value)
        if op == "const" and isinstance(expr.value, str) and "'" not in expr.value:
            return f"'{expr.value}'"
        if op in _SAME_SIGN:
            return f" {op} ".join(map(self._operand, operands))
        if op in _JOINS and self.scope.infer(expr).name == "bool":
            return self.test(expr)
        if op == "not":
            return "!" + _grouped(operands[0], self.test(operands[0]))
        if op == "neg":
            return "-" + self._operand(operands[0])
        if op in ("in", "not in") and operands[1].op == "list" and operands[1].operands:
            sign, join = ("==", " || ") if op == "in" else ("!=", " && ")
            return join.join(self.value(Expr(sign, (operands[0], item))) for item in operands[1].operands)
        raise NotCarried(f"scripts have no form for `{print_expr(expr)}`")

    def _operand(self, expr: Expr) -> str:
        return _grouped(expr, self.value(expr))


def _makes_fraction(expr: Expr) -> bool:
    return expr.op == "/" or (expr.op == "const" and isinstance(expr.value, float))


def _grouped(expr: Expr, text: str) -> str:
    return f"({text})" if expr.operands else text
