"""A spec as immutable data. Positions and comments take no part in equality."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from bt_harness.spec.types import ANY, Type

MAX_BYTES = 2_000_000
MAX_NODES = 20_000
MAX_DEPTH = 120
MAX_EXPRESSION_DEPTH = 40
MAX_FUNCTION_LENGTH = 100_000

Address = tuple[int, ...]
"""The child indexes that lead from a root to a node."""


class Source(NamedTuple):
    """Where something was written, and the comments above and beside it."""

    line: int = 1
    column: int = 1
    above: tuple[str, ...] = ()
    beside: str = ""


UNWRITTEN = Source()


@dataclass(frozen=True, slots=True, init=False, repr=False)
class Expr:
    """An expression.

    `op` is an operator (`and`, `not in`, `<=`, `+`, `neg`, …) or one of: `const` (`value` is a JSON
    scalar), `name`, `field` and `call` (`value` is the name), `index`, `list`, and `dict` (keys and
    values alternate). `and` and `or` take two or more operands.
    """

    op: str
    operands: tuple[Expr, ...] = ()
    value: Any = None
    source: Source = field(default=UNWRITTEN, compare=False, repr=False)
    depth: int = field(init=False, compare=False, repr=False)
    size: int = field(init=False, compare=False, repr=False)
    is_literal: bool = field(init=False, compare=False, repr=False)
    # Python holds 1, 1.0 and True equal; specs do not.
    _value_type: type = field(init=False, repr=False)
    _hash: int = field(init=False, compare=False, repr=False)

    def __init__(
        self, op: str, operands: tuple[Expr, ...] = (), value: Any = None, source: Source = UNWRITTEN
    ) -> None:
        depth = 0
        size = len(operands) - 1 if op in ("and", "or") else 0
        is_literal = op in ("const", "list", "dict")
        for operand in operands:
            if operand.depth > depth:
                depth = operand.depth
            size += operand.size
            is_literal = is_literal and operand.is_literal
        # A text may hold a million of these, and a frozen class's generated `__init__` is slow.
        put = object.__setattr__
        put(self, "op", op)
        put(self, "operands", operands)
        put(self, "value", value)
        put(self, "source", source)
        put(self, "depth", depth + 1)
        put(self, "size", size)
        put(self, "is_literal", is_literal)
        put(self, "_value_type", type(value))
        put(self, "_hash", 0)

    def __hash__(self) -> int:
        if not self._hash:
            # Python hashes -1 as it does -2, and a search tells specs apart by their hashes.
            parts = self.op, self.operands, self.value, self.value == -1, self._value_type
            object.__setattr__(self, "_hash", hash(parts))
        return self._hash

    def __repr__(self) -> str:
        # The dataclass's text, without its slow guard against cycles. The heuristic asks for thousands.
        return f"Expr(op={self.op!r}, operands={self.operands!r}, value={self.value!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr, (self.op, self.operands, self.value, self.source)

    def walk(self) -> Iterator[Expr]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    def to_python(self) -> Any:
        """A fresh copy of a literal's value."""
        items = [operand.to_python() for operand in self.operands]
        if self.op == "dict":
            return dict(zip(items[::2], items[1::2], strict=True))
        if self.op == "list":
            return items
        return self.value


def literal(value: Any) -> Expr:
    """The expression that stands for a JSON value."""
    if isinstance(value, list):
        return Expr("list", tuple(map(literal, value)))
    if isinstance(value, dict):
        return Expr("dict", tuple(literal(part) for pair in value.items() for part in pair))
    return Expr("const", value=value)


def variable(name: str) -> Expr:
    """The expression that reads the symbol `name`."""
    return Expr("name", value=name)


class Argument(NamedTuple):
    name: str | None
    value: Expr


@dataclass(frozen=True, slots=True)
class Node:
    """One node of a tree, with all below it. It is immutable, so an edit makes a copy.

    Two nodes are equal if they read the same, whatever their positions and comments.

    Attributes:
        kind: The word that starts its line, such as `sequence` or `action`.
        name: The leaf or tree that it calls, the variable of an `each`, or else a label.
        arguments: What stands in its brackets, as pairs of a name, or None, and an expression.
        expr: The expression of a `check`, `set`, `switch`, `case` or `each`.
        targets: The symbols after `->`, or the one that a `set` writes.
        children: The nodes that are indented under it.
        frozen: Whether it has `frozen=true`, which keeps a search from changing it.
        source: Its line and column, and the comments above and beside it.
        size: The number of nodes here and below, plus one for each `and` or `or`.
    """

    kind: str
    name: str | None = None
    arguments: tuple[Argument, ...] = ()
    expr: Expr | None = None
    targets: tuple[str, ...] = ()
    children: tuple[Node, ...] = ()
    frozen: bool = False
    source: Source = field(default=UNWRITTEN, compare=False, repr=False)
    size: int = field(init=False, compare=False, repr=False)
    _hash: int = field(init=False, compare=False, repr=False)

    def __post_init__(self) -> None:
        size = 1 if self.expr is None else 1 + self.expr.size
        for argument in self.arguments:
            size += argument.value.size
        for child in self.children:
            size += child.size
        object.__setattr__(self, "size", size)
        object.__setattr__(self, "_hash", hash(self._fields()))

    def _fields(self) -> tuple[Any, ...]:
        return self.kind, self.name, self.arguments, self.expr, self.targets, self.children, self.frozen

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        # String hashes differ between processes, so the stored one must not travel.
        return Node, (*self._fields(), self.source)

    def option(self, name: str) -> Expr | None:
        """Look up an argument that was given by name.

        Args:
            name: The argument's name.

        Returns:
            Its expression, or None if the node does not name it.
        """
        return next((argument.value for argument in self.arguments if argument.name == name), None)

    def expressions(self) -> list[Expr]:
        """The node's own expressions: `expr` if it has one, and then each argument's."""
        values = [argument.value for argument in self.arguments]
        return values if self.expr is None else [self.expr, *values]

    def walk(self) -> Iterator[tuple[Address, Node]]:
        """Go through this node and all below it, in reading order.

        Yields:
            Each node's address, which is the child indexes that lead to it from here, and the node.
        """
        stack: list[tuple[Address, Node]] = [((), self)]
        while stack:
            address, node = stack.pop()
            yield address, node
            for index in range(len(node.children) - 1, -1, -1):
                stack.append(((*address, index), node.children[index]))

    def at(self, address: Address) -> Node:
        """Find a node below this one.

        Args:
            address: The child indexes that lead to it. `()` is this node.

        Returns:
            That node.

        Raises:
            IndexError: There is none at that address.
        """
        node = self
        for index in address:
            node = node.children[index]
        return node

    def with_children(self, children: tuple[Node, ...]) -> Node:
        """Copy this node with other children.

        Args:
            children: The new children. Their number is not checked until the spec is.

        Returns:
            The copy.
        """
        return Node(
            self.kind, self.name, self.arguments, self.expr, self.targets, children, self.frozen, self.source
        )

    def replaced(self, address: Address, new: Node) -> Node:
        """Copy this node with one subtree replaced.

        Args:
            address: The child indexes that lead to the subtree.
            new: What is to stand there.

        Returns:
            The copy, which shares every untouched subtree with this node.

        Raises:
            IndexError: There is no node at that address.
        """
        if not address:
            return new
        index, children = address[0], self.children
        child = children[index].replaced(address[1:], new)
        return self.with_children((*children[:index], child, *children[index + 1 :]))


@dataclass(frozen=True, slots=True)
class Symbol:
    """A typed name: a tree's input or symbol, or a port of an `extern`."""

    name: str
    type: Type = ANY
    default: Expr | None = None
    direction: Literal["in", "out", "inout"] = "in"
    source: Source = field(default=UNWRITTEN, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Tree:
    """One `tree` of a spec.

    Attributes:
        name: Its name.
        inputs: Its inputs, each with a `name`, a `type` and maybe a `default`.
        outputs: The names after `->`.
        symbols: What its `symbol` lines declare.
        root: Its one top node.
        source: Its line and column, and the comments above and beside it.
    """

    name: str
    inputs: tuple[Symbol, ...]
    outputs: tuple[str, ...]
    symbols: tuple[Symbol, ...]
    root: Node
    source: Source = field(default=UNWRITTEN, compare=False, repr=False)

    def types(self) -> dict[str, Type]:
        """The type of every symbol. An output with no `symbol` line holds anything."""
        return dict.fromkeys(self.outputs, ANY) | {s.name: s.type for s in self.inputs + self.symbols}


@dataclass(frozen=True, slots=True)
class Extern:
    """A leaf, composite or decorator that the host will supply."""

    kind: str
    name: str
    ports: tuple[Symbol, ...] = ()
    returns: Type | None = None
    source: Source = field(default=UNWRITTEN, compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Function:
    """A `def`. `text` is its Python as it was written, from the left margin; `parse_function` makes one."""

    name: str
    text: str
    source: Source = field(default=UNWRITTEN, compare=False, repr=False)

    @property
    def size(self) -> int:
        """The number of its lines, leaving out blank ones and comments."""
        lines = (line.strip() for line in self.text.split("\n"))
        return sum(1 for line in lines if line and not line.startswith("#"))


@dataclass(frozen=True, slots=True)
class Spec:
    """A parsed spec: trees, with the functions and externs that they call. It is immutable.

    `parse_bt_spec` makes one, and `str(spec)` gives its canonical text. Two specs are equal if they read the
    same, whatever their files, layout and comments.

    Attributes:
        trees: Its trees. The first is the entry.
        externs: The leaves that it declares, for a host to supply.
        file: The file that it was read from, or `<spec>`.
        closing_comments: The comments after its last line.
        functions: Its `def`s, which run in the sandbox.
    """

    trees: tuple[Tree, ...]
    externs: tuple[Extern, ...] = ()
    file: str = field(default="<spec>", compare=False)
    closing_comments: tuple[str, ...] = field(default=(), compare=False, repr=False)
    functions: tuple[Function, ...] = ()
    _digest: str = field(default="", init=False, compare=False, repr=False)

    @property
    def entry(self) -> Tree:
        """The first tree, which is the one that a run starts."""
        return self.trees[0]

    @property
    def size(self) -> int:
        """The number of nodes, plus one for each `and` or `or`, and for each line of a function."""
        size = sum(tree.root.size for tree in self.trees)
        for function in self.functions:
            size += function.size
        return size

    @property
    def has_code(self) -> bool:
        """Whether it defines any function, so that running it may run Python in the sandbox."""
        return bool(self.functions)

    @property
    def digest(self) -> str:
        """Names this version of the spec in run logs and spans: the start of the SHA-256 of its text."""
        if not self._digest:
            from hashlib import sha256

            object.__setattr__(self, "_digest", sha256(str(self).encode(errors="replace")).hexdigest()[:12])
        return self._digest

    def with_root(self, root: Node, tree: int = 0) -> Spec:
        """Copy this spec with another root in one tree.

        Args:
            root: The new root.
            tree: The tree's index in `trees`. By default, the entry.

        Returns:
            The copy, which has not been checked.
        """
        trees = (*self.trees[:tree], replace(self.trees[tree], root=root), *self.trees[tree + 1 :])
        return Spec(trees, self.externs, self.file, self.closing_comments, self.functions)

    def with_function(self, function: Function) -> Spec:
        """Copy this spec with one more function.

        Args:
            function: As `parse_function` gives it. It takes the place of one of the same name, or else goes
                last.

        Returns:
            The copy, which has not been checked.
        """
        functions = {each.name: each for each in (*self.functions, function)}
        return replace(self, functions=tuple(functions.values()))

    def without_functions(self, *names: str) -> Spec:
        """Copy this spec without some of its functions.

        Args:
            *names: The functions' names. Nodes that call them are left as they are.

        Returns:
            The copy, which has not been checked.
        """
        return replace(self, functions=tuple(each for each in self.functions if each.name not in names))

    def __str__(self) -> str:
        from bt_harness.spec.printer import print_spec

        return print_spec(self)

    def _repr_html_(self) -> str:
        from bt_harness.spec.drawing import draw, styled

        return styled(draw(self))
