"""`Spec` to canonical text, comments included: `parse(print(spec)) == spec`."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator

from bt_harness.spec.model import Expr, Extern, Node, Source, Spec, Symbol, Tree

_WORD = re.compile(r"[^\W\d]\w*")
_as_json = json.JSONEncoder(ensure_ascii=False).encode
_COMPARISON, _SIGN, _ATOM = 4, 7, 8
_BINDING = {
    "or": 1,
    "and": 2,
    "not": 3,
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">=", "in", "not in"], _COMPARISON),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/", "//", "%"], 6),
    "neg": _SIGN,
}
_CALLERS = ("action", "condition", "call", "composite", "decorator")


def print_spec(spec: Spec, line_of: Callable[[Node], str] | None = None) -> str:
    """Write a spec in the canonical layout, with its comments. `str(spec)` does the same.

    Args:
        spec: The spec.
        line_of: Gives a node's own line, for a caller that remembers the lines of many like specs.

    Returns:
        Text that parses to an equal spec.
    """
    externs = [line for extern in spec.externs for line in _commented(_extern(extern), extern.source, 0)]
    blocks = [
        externs,
        *([*function.source.above, function.text] for function in spec.functions),
        *(list(_tree(tree, line_of or node_line)) for tree in spec.trees),
        list(spec.closing_comments),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"


def print_node(node: Node) -> str:
    return "\n".join(_node(node, 0, node_line))


def node_line(node: Node) -> str:
    """A node's own line, without comments or children."""
    arguments = [
        print_expr(value) if name is None else f"{name}={print_expr(value)}" for name, value in node.arguments
    ]
    if node.frozen:
        arguments.append("frozen=true")
    listed = f"({', '.join(arguments)})" if arguments else ""
    name = "" if node.name is None else f" {_name(node.name)}"
    expr = "" if node.expr is None else print_expr(node.expr)
    if node.kind == "set":
        return f"set {node.targets[0]} = {expr} {listed}".rstrip()
    if node.kind in _CALLERS or not (name or expr):
        return f"{node.kind}{name}{listed}{_targets(node.targets)}"
    if node.kind == "each":
        name += " in"
    words = [node.kind + name, expr, listed]
    return " ".join(filter(None, words)) + _targets(node.targets)


def tree_line(tree: Tree) -> str:
    return f"tree {tree.name}{_ports(tree.inputs)}{_targets(tree.outputs)}"


def print_expr(expr: Expr, binding: int = 0) -> str:
    """An expression's text, in brackets if the surrounding operator's `binding` is tighter than its own."""
    op, operands = expr.op, expr.operands
    if op == "const":
        text = _constant(expr.value)
        if binding > _SIGN and type(expr.value) in (int, float):
            return f"({text})"  # As in `(1).field`.
        return text
    own = _BINDING.get(op, _ATOM)
    match op:
        case "name":
            text = expr.value
        case "field":
            text = f"{print_expr(operands[0], _ATOM)}.{expr.value}"
        case "index":
            text = f"{print_expr(operands[0], _ATOM)}[{print_expr(operands[1])}]"
        case "call":
            text = f"{expr.value}({', '.join(map(print_expr, operands))})"
        case "list":
            text = f"[{', '.join(map(print_expr, operands))}]"
        case "dict":
            pairs = zip(operands[::2], operands[1::2], strict=True)
            text = "{" + ", ".join(f"{print_expr(key)}: {print_expr(value)}" for key, value in pairs) + "}"
        case "not":
            text = f"not {print_expr(operands[0], own)}"
        case "neg":
            text = f"-{print_expr(operands[0], own)}"
        case _:
            # Arithmetic groups to the left, so its first operand needs no brackets at the same level.
            first = print_expr(operands[0], own if own > _COMPARISON else own + 1)
            text = f" {op} ".join([first, *(print_expr(operand, own + 1) for operand in operands[1:])])
    return f"({text})" if own < binding else text


def _constant(value: object) -> str:
    if type(value) is int:
        return str(value)
    if isinstance(value, str) and "\n" in value:
        needs_escapes = '"""' in value or not value.replace("\n", "").isprintable()
        if not needs_escapes:
            return f'"""{value}"""'
    return _as_json(value)


def _name(name: str) -> str:
    return name if _WORD.fullmatch(name) else _as_json(name)


def _targets(names: Iterable[str]) -> str:
    return f" -> {', '.join(names)}" if names else ""


def _port(symbol: Symbol) -> str:
    direction = "" if symbol.direction == "in" else f"{symbol.direction} "
    default = "" if symbol.default is None else f" = {print_expr(symbol.default)}"
    return f"{direction}{symbol.name}: {symbol.type}{default}"


def _ports(symbols: tuple[Symbol, ...]) -> str:
    return f"({', '.join(map(_port, symbols))})" if symbols else ""


def _extern(extern: Extern) -> str:
    returns = "" if extern.returns is None else f" -> {extern.returns}"
    return f"extern {extern.kind} {_name(extern.name)}{_ports(extern.ports)}{returns}"


def _tree(tree: Tree, line_of: Callable[[Node], str]) -> Iterator[str]:
    yield from _commented(tree_line(tree), tree.source, 0)
    for symbol in tree.symbols:
        yield from _commented(f"symbol {_port(symbol)}", symbol.source, 1)
    yield from _node(tree.root, 1, line_of)


def _node(root: Node, depth: int, line_of: Callable[[Node], str]) -> list[str]:
    lines: list[str] = []
    pending = [(root, depth)]
    while pending:
        node, depth = pending.pop()
        if node.source.above or node.source.beside:
            lines += _commented(line_of(node), node.source, depth)
        else:
            lines.append("  " * depth + line_of(node))
        if node.children:
            pending += [(child, depth + 1) for child in reversed(node.children)]
    return lines


def _commented(line: str, source: Source, depth: int) -> Iterator[str]:
    if source.beside:
        line += f"  {source.beside}"
    for text in (*source.above, line):
        yield "  " * depth + text
