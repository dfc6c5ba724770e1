"""BehaviorTree.CPP's scripting language. It has no loops or calls, so a script always ends."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import cache, lru_cache
from itertools import pairwise
from typing import Any, NamedTuple

from lark import Lark, Token, Tree, UnexpectedInput

from bt_harness.errors import InputError
from bt_harness.leaves.btcpp.entries import entry, from_text, store
from bt_harness.runtime import NodeContext
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import bounded

MAX_LENGTH = 10_000
MAX_DEPTH = 100
EPSILON = 2.0**-23
"""Numbers this close are equal."""

_GRAMMAR = r"""
start: statement (";"+ statement)* ";"*
?statement: choice | NAME ASSIGN statement          -> assign
?choice: either | either "?" statement ":" choice   -> choose
?either: both | either OR both                      -> binary
?both: comparison | both AND comparison             -> binary
?comparison: bits | bits (COMPARE bits)+            -> compare
?bits: mask | bits BITS mask                        -> binary
?mask: sum | mask MASK sum                          -> binary
?sum: product | sum (ADD | MINUS) product           -> binary
?product: signed | product MULTIPLY signed          -> binary
?signed: atom | (MINUS | NEGATE) signed             -> unary
?atom: (NUMBER | STRING | TRUTH)                    -> constant
    | NAME                                          -> read
    | "(" statement ")"

ASSIGN.3: /[-+*\/:]=|=(?!=)/
COMPARE.2: /[=!<>]=|[<>]/
OR.2: "||"
AND.2: "&&"
BITS: /[|^]/
MASK: "&"
ADD: "+" | ".."
MINUS: "-"
MULTIPLY: /[*\/]/
NEGATE: /[!~]/
TRUTH.2: /(true|false)\b/
NAME: /[A-Za-z_@]\w*/
NUMBER: /0[xX][0-9a-fA-F]{1,16}|[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?/
STRING: /'[^']*'|"[^"]*"/
%ignore /\s+/
"""


class Script(NamedTuple):
    statements: tuple[Any, ...]
    uses: tuple[tuple[str, bool], ...]
    """Each entry that it names, in the order of evaluation, and whether that is a write."""

    def run(self, context: NodeContext) -> Any:
        """The value of the last statement."""
        value = None
        for statement in self.statements:
            value = _evaluate(statement, context)
        return value

    def holds(self, context: NodeContext) -> bool:
        return bool(_number(self.run(context)))


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr")


@lru_cache(maxsize=4096)
def parse_script(code: str) -> Script:
    if len(code) > MAX_LENGTH:
        raise InputError(f"a script may be at most {MAX_LENGTH:,} characters long")
    try:
        tree = _parser().parse(code)
    except UnexpectedInput as error:
        raise InputError(f'the script "{shorten(code)}" is not valid near column {error.column}') from None
    return Script(tuple(tree.children), tuple(_uses(tree, 0)))


def _uses(tree: Tree[Token], depth: int) -> list[tuple[str, bool]]:
    if depth > MAX_DEPTH:
        raise InputError(f"a script may nest at most {MAX_DEPTH} deep")
    first = tree.children[0]
    if tree.data == "read":
        return [(str(first), False)]
    inner = [use for part in tree.children if isinstance(part, Tree) for use in _uses(part, depth + 1)]
    if tree.data == "assign":
        if tree.children[1] != ":=":  # Only `:=` can create an entry.
            inner.append((str(first), False))
        inner.append((str(first), True))
    return inner


def _evaluate(tree: Any, context: NodeContext) -> Any:
    match tree.data, tree.children:
        case "constant", [token]:
            if token.type == "STRING":
                return token[1:-1]
            return int(token, 16) if token[:2].lower() == "0x" else from_text(str(token))
        case "read", [name]:
            return _read(name, context)
        case "assign", [name, sign, right]:
            return _assign(name, sign, _evaluate(right, context), context)
        case "choose", [test, then, otherwise]:
            value = _evaluate(test, context)
            return _evaluate(then if value else otherwise, context)
        case "unary", [sign, operand]:
            return _UNARY[sign](_strictly_a_number(_evaluate(operand, context)))
        case "binary", [left, sign, right]:
            return _binary(sign, _evaluate(left, context), _evaluate(right, context))
    values = (_evaluate(operand, context) for operand in tree.children[::2])
    return all(map(_compare, tree.children[1::2], pairwise(values)))


def _read(name: str, context: NodeContext) -> Any:
    value = entry(context, name).get()
    if value is None:
        raise InputError(f"the script reads '{name}', which has not been set")
    return value


def _assign(name: str, sign: str, value: Any, context: NodeContext) -> Any:
    port = entry(context, name)
    old = port.get() if sign == ":=" else _read(name, context)
    if sign not in (":=", "="):
        value = _binary(sign[0], old, value)
    # An entry keeps the type of its first value.
    if isinstance(old, int | float) and isinstance(value, str):
        value = _number(value)
    if type(old) is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    elif type(old) is float and isinstance(value, int):
        value = float(value)
    store(context, port, value)
    return value


def _number(value: Any) -> float:
    return _strictly_a_number(from_text(value) if isinstance(value, str) else value)


def _strictly_a_number(value: Any) -> float:
    if not isinstance(value, int | float):
        raise InputError(f"the script needs a number, not {shorten(repr(value))}")
    return float(value)


def _whole(number: float) -> int:
    if not number.is_integer():
        raise InputError(f"bit operations take whole numbers, not {number}")
    return int(number)


def _binary(sign: str, left: Any, right: Any) -> Any:
    are_texts = [isinstance(left, str), isinstance(right, str)]
    if (sign == ".." and any(are_texts)) or (sign == "+" and all(are_texts)):
        return bounded("".join(_spelled(part) for part in (left, right)))
    if sign == "..":
        raise InputError("`..` joins texts, and neither side is one")
    return _ARITHMETIC[sign](_strictly_a_number(left), _strictly_a_number(right))


def _spelled(value: Any) -> str:
    return f"{value:f}" if isinstance(value, float | bool) else str(value)


def _compare(sign: str, pair: tuple[Any, Any]) -> bool:
    if all(isinstance(value, str) for value in pair):
        same: bool = pair[0] == pair[1]
    else:
        pair = _number(pair[0]), _number(pair[1])
        same = abs(pair[0] - pair[1]) <= EPSILON
    if sign == "==":
        return same
    if sign == "!=":
        return not same
    return bool(_ORDER[sign](*pair))


_ORDER = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_UNARY: dict[str, Callable[[float], Any]] = {
    "-": operator.neg,
    "!": operator.not_,
    "~": lambda number: float(~_whole(math.modf(number)[1])),
}
_ARITHMETIC: dict[str, Callable[[float, float], Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": lambda left, right: left / right if right else left * math.inf,
    "&": lambda left, right: float(_whole(left) & _whole(right)),
    "|": lambda left, right: float(_whole(left) | _whole(right)),
    "^": lambda left, right: float(_whole(left) ^ _whole(right)),
    "&&": lambda left, right: bool(left and right),
    "||": lambda left, right: bool(left or right),
}
