"""The symbols that a node can see, and the types of expressions over them."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, cast

from bt_harness.spec.messages import fail, shorten, suggest
from bt_harness.spec.model import Expr, Node, Source
from bt_harness.spec.operations import FUNCTIONS
from bt_harness.spec.printer import print_expr
from bt_harness.spec.types import (
    ANY,
    BASIC,
    BOOL,
    DICT,
    FLOAT,
    INT,
    NULL,
    STR,
    Type,
    choice,
    common_type,
    list_of,
)

WITH_OWN_SYMBOLS = ("each", "try", "scope")
"""The kinds of node that set symbols for their last child."""

_SHALLOW = 4
_FEW_OPERANDS = 4
_REMEMBERED_TYPES = 20_000
_ERROR = Type("error")
_ERROR_FIELDS = {"code": STR, "message": STR, "node": STR}
_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}


@dataclass(frozen=True, slots=True, eq=False)
class Scope:
    """The types of the symbols that a node can see, and the fields of the record types, by name."""

    types: dict[str, Type]
    records: dict[str, dict[str, Type]]
    _inner: dict[Any, Scope] = field(default_factory=dict)
    _inferred: dict[Expr, Type] = field(default_factory=dict)

    def of_child(self, node: Node, index: int) -> Scope:
        """The scope of a node's child. It is the same object each time, since caches are keyed by it."""
        if node.kind not in WITH_OWN_SYMBOLS:
            return self
        added = self.added_by(node, index)
        if all(self.types.get(name) == kind for name, kind in added.items()):
            return self
        key = tuple(added.items())
        if key not in self._inner:
            # A view and no copy, since a tree may have thousands of symbols and thousands of scopes.
            types = cast(dict[str, Type], ChainMap(added, self.types))
            self._inner[key] = Scope(types, self.records)
        return self._inner[key]

    def added_by(self, node: Node, index: int) -> dict[str, Type]:
        """The symbols that a node sets for one of its children."""
        if node.kind == "each" and node.expr and node.name:
            return {node.name: self.infer(node.expr).item or ANY}
        if node.kind == "try" and index == 1:
            return {"error": _ERROR}
        if node.kind == "scope":
            passed = scope_arguments(node).items()
            return {name: self.types.get(name) or self._widened(value) for name, value in passed}
        return {}

    def type_of(self, name: str, source: Source) -> Type:
        if name not in self.types:
            if name in _PYTHON_WORDS:
                advice = f"write {_PYTHON_WORDS[name]}"
            else:
                otherwise = f"declare it with `symbol {name}: TYPE`, or quote it if it is text"
                advice = suggest(name, self.types, otherwise)
            fail(source, f"unknown symbol '{name}'; {advice}")
        return self.types[name]

    def check_type(self, declared: Type, source: Source) -> None:
        if declared.item:
            self.check_type(declared.item, source)
        elif declared.is_record and declared.name not in self.records:
            advice = suggest(declared.name, [*BASIC, *self.records], "register a record with `library.type`")
            fail(source, f"unknown type '{declared.name}'; {advice}")

    def expect(self, expr: Expr, wanted: Type, what: str) -> None:
        """Raise `SpecError` unless the value of `expr` may be a `wanted`. `what` names it in the message."""
        if expr.op == "list" and wanted.item:
            for item in _representatives(expr.operands, wanted.item):
                self.expect(item, wanted.item, f"an item of {what}")
            return
        found = self.infer(expr)
        if wanted.accepts(found) or (found == _ERROR and wanted == DICT):
            return
        message = f"{what} must be {shorten(wanted, 200)}, not {_quote(expr)}"
        if expr.op != "const":
            message += f", which is {shorten(found)}"
        elif wanted.choices and isinstance(expr.value, str):
            message += "; " + suggest(expr.value, map(str, wanted.choices), "use one of those")
        fail(expr.source, message)

    def infer(self, expr: Expr) -> Type:
        """The type of an expression. Raises `SpecError` if its parts do not fit together."""
        # Operands are looked at more than once, so large ones are remembered, or each level would double.
        if expr.depth <= _SHALLOW and len(expr.operands) <= _FEW_OPERANDS:
            return self._infer(expr)
        if (found := self._inferred.get(expr)) is None:
            if len(self._inferred) > _REMEMBERED_TYPES:
                self._inferred.clear()
            found = self._inferred[expr] = self._infer(expr)
        return found

    def _infer(self, expr: Expr) -> Type:
        op, operands = expr.op, expr.operands
        if op == "const":
            return choice(expr.value)
        if op == "name":
            return self.type_of(expr.value, expr.source)
        if op == "dict" and expr.is_literal:
            return DICT
        if op == "list":
            return list_of(_common([self.infer(item) for item in _representatives(operands)]))
        types = [self.infer(operand) for operand in operands]
        match op:
            case "not":
                return BOOL
            case "and" | "or":
                return _common(types)
            case "template":
                return STR
            case "dict":
                return DICT
            case "field":
                return self._field(expr, types[0], expr.value)
            case "index":
                return self._index(expr, types[0])
            case "call":
                return self._call(expr, types)
            case "==" | "!=":
                self.expect_comparable(operands[0], operands[1])
                return BOOL
            case "in" | "not in":
                self._check_membership(expr, types)
                return BOOL
        return self._arithmetic(expr, [found.base for found in types])

    def expect_comparable(self, left: Expr, right: Expr) -> None:
        if left.op == "const":
            left, right = right, left
        kind, other = self.infer(left), self.infer(right)
        if left.op != "const" and not other.offers(None) and not other.accepts(kind):
            wanted = FLOAT if kind == INT else kind
            # The message is put together only if it may be needed, since `left` can be long.
            if right.op == "list" or not wanted.accepts(other):
                self.expect(right, wanted, f"what is compared with {_quote(left)}")

    def _widened(self, expr: Expr) -> Type:
        return self.infer(expr).base if expr.op == "const" else self.infer(expr)

    def _field(self, expr: Expr, subject: Type, name: Any) -> Type:
        if subject in (ANY, DICT):
            return ANY
        fields = _ERROR_FIELDS if subject == _ERROR else self.records.get(subject.name, {})
        if name not in fields:
            advice = suggest(str(name), fields, "" if fields else "only records and dicts have fields")
            fail(expr.source, f"{_quote(expr.operands[0])} has no field '{name}'; {advice}")
        return fields[name]

    def _index(self, expr: Expr, subject: Type) -> Type:
        if subject.item or subject.base == STR:
            self.expect(expr.operands[1], INT, "an index")
            return subject.item or STR
        if subject not in (ANY, DICT):
            fail(
                expr.source,
                f"{_quote(expr.operands[0])} is {subject}; only lists, strings and dicts have items",
            )
        return ANY

    def _check_membership(self, expr: Expr, types: list[Type]) -> None:
        item, container = expr.operands
        if container.op == "list":
            for option in _representatives(container.operands, types[0]):
                self.expect_comparable(item, option)
        elif types[1].base == STR:
            self.expect(item, STR, "what is looked for in a string")
        elif not types[1].item and types[1] not in (ANY, DICT):
            fail(container.source, f"`in` looks inside a list, string or dict, not {types[1]}")

    def _call(self, expr: Expr, types: list[Type]) -> Type:
        name = expr.value
        if name not in FUNCTIONS:
            otherwise = f"expressions have {', '.join(FUNCTIONS)}; call a leaf with `condition` or `action`"
            fail(expr.source, f"unknown function '{name}'; {suggest(name, FUNCTIONS, otherwise)}")
        function = FUNCTIONS[name]
        fewest, most = function.arity
        if not fewest <= len(types) <= most:
            wanted = fewest if fewest == most else f"{fewest} to {most}"
            fail(expr.source, f"{name}() takes {wanted} argument(s), not {len(types)}")
        for operand in expr.operands:
            self.expect(operand, function.takes, f"the argument of {name}()")
        if name == "len" and types[0].base in (INT, FLOAT, BOOL):
            fail(expr.source, f"len() takes a string, list or dict, not {types[0].base}")
        if function.returns:
            return function.returns
        if len(types) == 1 and types[0].item:  # As in `max(prices)`.
            return types[0].item
        return _common(types)

    def _arithmetic(self, expr: Expr, types: list[Type]) -> Type:
        ordering = expr.op in ("<", "<=", ">", ">=")
        known = [found for found in types if found != ANY]
        numeric = all(found in (INT, FLOAT, BOOL) for found in known)
        joinable = {found.name for found in known} in ({"str"}, {"list"})
        if not numeric and not (joinable and (ordering or expr.op == "+")):
            operator = "-" if expr.op == "neg" else expr.op
            named = " and ".join(map(str, types))
            fail(expr.source, f"`{operator}` does not work on {named}; convert with str(), int() or float()")
        if ordering:
            return BOOL
        if not numeric or ANY in types:
            return _common(types)
        return FLOAT if expr.op == "/" or FLOAT in types else INT


def scope_arguments(node: Node) -> dict[str, Expr]:
    """What goes into a `scope`: `scope(a, b=EXPR)`."""
    for name, value in node.arguments:
        if name is None and value.op != "name":
            fail(value.source, "a `scope` takes symbols, or `name=EXPR`")
    return {name or value.value: value for name, value in node.arguments}


def _representatives(items: Iterable[Expr], wanted: Type = ANY) -> Iterable[Expr]:
    """The items that must be checked. One constant stands for all of its type, unless their values matter."""
    if wanted.choices:
        return items
    firsts: dict[object, Expr] = {}
    for item in items:
        firsts.setdefault(type(item.value) if item.op == "const" else id(item), item)
    return firsts.values()


def _common(types: list[Type]) -> Type:
    return common_type({found.base for found in types} - {NULL})


def _quote(expr: Expr) -> str:
    return "text" if expr.op == "template" else shorten(print_expr(expr), 60)
