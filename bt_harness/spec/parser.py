"""Text to `Spec`. Any text gives a `Spec` or a `SpecError`."""

from __future__ import annotations

import gc
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

from lark import Lark, UnexpectedToken

from bt_harness.errors import SpecError
from bt_harness.files import cache_directory, read_text, shipped
from bt_harness.spec.functions import make_function
from bt_harness.spec.kinds import check_places, check_shape
from bt_harness.spec.layout import Comments, lay_out
from bt_harness.spec.literals import NOT_TEXT, RESERVED, SURROGATE, constant
from bt_harness.spec.messages import fail, in_file, syntax_error
from bt_harness.spec.model import (
    MAX_BYTES,
    MAX_EXPRESSION_DEPTH,
    Argument,
    Expr,
    Extern,
    Function,
    Node,
    Source,
    Spec,
    Symbol,
    Tree,
)
from bt_harness.spec.scanner import Scanner, Token
from bt_harness.spec.types import ANY, Type, choice, list_of

_LONG_TEXT = 100_000


def parse_bt_spec(text: str, file: str = "<spec>") -> Spec:
    """Read a spec's text, checking its syntax and shape. Names and types need a library: see `check_spec`.

    Args:
        text: The spec, of 2,000,000 characters at most. A BOM and any kind of line end are fine.
        file: What error messages call it. Fitted files are looked for beside it.

    Returns:
        The spec, with its comments.

    Raises:
        SpecError: The text is not a spec. The error has the line and the column.
    """
    with in_file(file):
        if len(text) > MAX_BYTES:
            raise SpecError(f"a spec may be at most {MAX_BYTES:,} characters long")
        text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        if not text.isascii() and (half := re.search(SURROGATE, text)):
            raise SpecError(NOT_TEXT, text.count("\n", 0, half.start()) + 1)
        # Parsing makes no garbage, and searching a large spec's objects for some would double the time.
        pauses_collector = len(text) > _LONG_TEXT and gc.isenabled()
        if pauses_collector:
            gc.disable()
        try:
            return replace(_parse(text), file=file)
        finally:
            if pauses_collector:
                gc.enable()


def load_spec(spec: str | Path | Spec) -> Spec:
    """Get a `Spec` from whatever a caller may hold.

    Args:
        spec: Its text, the `Path` of a UTF-8 file, or a `Spec`, which is returned as it is.

    Returns:
        The parsed spec, which has not been checked against a library.

    Raises:
        SpecError: The text is not a spec, or a path was given as a string.
        InputError: The file cannot be read, or is too large.
    """
    if isinstance(spec, Spec):
        return spec
    if isinstance(spec, Path):
        return parse_bt_spec(read_text(spec, MAX_BYTES), str(spec))
    if not isinstance(spec, str):
        raise SpecError(f"a spec is text, a Path or a Spec, not {type(spec).__name__}")
    if spec.endswith(".bt") and "\n" not in spec:
        raise SpecError(f"a string is read as a spec's text; to read a file, pass Path({spec!r})")
    return parse_bt_spec(spec)


def parse_node(text: str) -> Node:
    """Read one node with its children.

    Args:
        text: The node's lines, as they would stand in a tree.

    Returns:
        The node.

    Raises:
        SpecError: The text is not one node.
    """
    indented = re.sub(r'("""[\s\S]*?""")|\n', lambda found: found[1] or "\n ", text)
    return parse_bt_spec(f"tree fragment\n {indented}").entry.root


def parse_function(text: str) -> Function:
    """Read one `def`, for `Spec.with_function`.

    Args:
        text: The function's Python, as it would stand in a spec.

    Returns:
        The function.

    Raises:
        SpecError: The text is anything else, or uses Python that the sandbox lacks.
    """
    text = text.strip("\r\n")
    margin = text[: len(text) - len(text.lstrip(" \t"))]
    spec = parse_bt_spec(f"{text}\n{margin}tree fragment\n{margin} check true")
    if len(spec.functions) != 1 or len(spec.trees) != 1 or spec.externs:
        raise SpecError("expected one `def`, and nothing else")
    return spec.functions[0]


def _parse(text: str) -> Spec:
    lark, scanner = _grammar()
    parser = lark.parse_interactive("")
    feed: Callable[[Any], None] = parser.parser_state.feed_token
    # With a break before it, the first line is like any other.
    for token in lay_out(scanner.scan(f"\n{text}\n#", parser)):
        try:
            feed(token)
        except UnexpectedToken as error:
            raise syntax_error(token, error.expected, text) from None
    return cast(Spec, parser.feed_eof())  # type: ignore[no-untyped-call]


@cache
def _grammar() -> tuple[Lark, Scanner]:
    tables: str | bool = False
    with suppress(OSError):
        cache_directory().mkdir(parents=True, exist_ok=True)
        tables = str(cache_directory() / "grammar.cache")
    grammar = shipped("grammars/bt.lark").read_text(encoding="utf-8")
    lark = Lark(grammar, parser="lalr", lexer="basic", transformer=_Rules(), cache=tables)
    return lark, Scanner(lark.terminals)


class _Rules:
    """Hands a rule's parts to the builder as arguments, in a third of the time that Lark's `v_args` takes."""

    def __getattr__(self, rule: str) -> Callable[[list[Any]], Any]:
        build = getattr(_Builder(), rule)
        return lambda parts: build(*parts)


class _Label(NamedTuple):
    text: str


class _Arguments(NamedTuple):
    items: tuple[Argument, ...]


class _Targets(NamedTuple):
    names: tuple[str, ...]


def _source(token: Token, line_end: Token | None = None) -> Source:
    if line_end is None:
        return Source(token.line, token.column)
    comments: Comments = line_end.value
    return Source(token.line, token.column, comments.above, comments.beside)


def _expr(op: str, operands: tuple[Expr, ...], source: Source, value: Any = None) -> Expr:
    expr = Expr(op, operands, value, source)
    if expr.depth > MAX_EXPRESSION_DEPTH:
        fail(source, f"an expression may nest at most {MAX_EXPRESSION_DEPTH} deep; split it with `set`")
    return expr


def _value(token: Token) -> Any:
    return constant(token.value, _source(token)).value


def _operands(parts: tuple[Expr | Token, ...]) -> tuple[Expr, ...]:
    """The items of a list, or the keys and values of a dict. A token is a row of plain ones."""
    operands: list[Expr] = []
    for part in parts:
        if isinstance(part, Expr):
            operands.append(part)
        else:
            operands += part.value
    return tuple(operands)


def _symbol_name(token: Token) -> str:
    name: str = token.value
    if name in RESERVED:
        fail(_source(token), f"'{name}' is a reserved word; choose another name")
    return name


class _Builder:
    """One method for each rule of the grammar."""

    def start(self, *items: Any) -> Spec:
        trees = tuple(item for item in items if isinstance(item, Tree))
        if not trees:
            raise SpecError("there is no tree; start with a line such as `tree main(text: str) -> label`")
        externs = tuple(item for item in items if isinstance(item, Extern))
        functions = tuple(item for item in items if isinstance(item, Function))
        return Spec(trees, externs, closing_comments=items[-1].value.above, functions=functions)

    def function(self, written: Token, line_end: Token) -> Function:
        return make_function(written.value, _source(written, line_end))

    def extern(
        self, word: Token, kind: Token, name: _Label, ports: tuple[Symbol, ...] | None, *rest: Any
    ) -> Extern:
        returns, line_end = rest
        return Extern(kind.value, name.text, ports or (), returns, _source(word, line_end))

    def tree(self, word: Token, name: Token, inputs: tuple[Symbol, ...] | None, *rest: Any) -> Tree:
        outputs, line_end, body = rest
        inputs = inputs or ()
        body = body or ()
        symbols = tuple(item for item in body if isinstance(item, Symbol))
        roots = [item for item in body if isinstance(item, Node)]
        if not roots:
            fail(_source(word), f"tree {name.value} has no node; indent one under it")
        if len(roots) > 1:
            fail(roots[1].source, "a tree has one root node; put these under a `sequence` or a `selector`")
        check_places(roots)
        for symbol in inputs + symbols:
            if symbol.direction != "in":
                fail(symbol.source, f"only an extern has '{symbol.direction}' ports; list outputs after `->`")
        names = outputs.names if outputs else ()
        return Tree(name.value, inputs, names, symbols, roots[0], _source(word, line_end))

    def body(self, *items: Any) -> tuple[Any, ...]:
        return items

    ports = body

    def symbol(self, word: Token, port: Symbol, line_end: Token) -> Symbol:
        return replace(port, source=_source(word, line_end))

    def port(self, word: Token | None, name: Token, type_: Type | None, default: Expr | None) -> Symbol:
        direction: Any = word.value if word else "in"
        if direction not in ("in", "out", "inout"):
            fail(_source(name), f"expected ':' or ',' after '{direction}'; a typed name reads `name: type`")
        if default is not None and not default.is_literal:
            fail(default.source, "a starting value must be a literal; compute others with `set`")
        return Symbol(_symbol_name(name), type_ or ANY, default, direction, _source(name))

    def targets(self, *names: Token) -> _Targets:
        return _Targets(tuple(map(_symbol_name, names)))

    written = targets

    def named_type(self, name: Token) -> Type:
        return list_of(ANY) if name.value == "list" else Type(name.value)

    def list_type(self, name: Token, item: Type) -> Type:
        if name.value != "list":
            fail(_source(name), f"only `list` takes an item type; write just `{name.value}`")
        return list_of(item)

    def choice_type(self, *values: Any) -> Type:
        return choice(*values)

    def scalar(self, minus: Token | None, token: Token) -> Any:
        if minus and token.type != "NUMBER":
            fail(_source(minus), "only a number can be negative")
        return -_value(token) if minus else _value(token)

    def node(self, word: Token, *parts: Any) -> Node:
        fields: dict[str, Any] = {}
        arguments: list[Argument] = []
        children: list[Node] = []
        for part in parts:
            match part:
                case Node():
                    children.append(part)
                case _Arguments(items):
                    arguments += items
                case _Label(text):
                    fields["name"] = text
                case _Targets(names):
                    fields["targets"] = names
                case Expr():
                    fields["expr"] = part
                case _:
                    fields["source"] = _source(word, part)
        for name, value in arguments:
            if name == "frozen":
                if not isinstance(value.value, bool):
                    fail(value.source, "`frozen` is true or false")
                fields["frozen"] = value.value
        kept = tuple(argument for argument in arguments if argument.name != "frozen")
        node = Node(word.value, arguments=kept, children=tuple(children), **fields)
        check_shape(node)
        return node

    def name(self, token: Token) -> _Label:
        return _Label(_value(token) if token.type == "STRING" else token.value)

    def arguments(self, *items: Argument) -> _Arguments:
        return _Arguments(items)

    def argument(self, name: Token | None, value: Expr) -> Argument:
        return Argument(name.value if name else None, value)

    def any_of(self, *operands: Expr) -> Expr:
        return _expr("or", operands, operands[0].source)

    def all_of(self, *operands: Expr) -> Expr:
        return _expr("and", operands, operands[0].source)

    def negated(self, word: Token, operand: Expr) -> Expr:
        return _expr("not", (operand,), _source(word))

    def binary(self, left: Expr, operator: Token, right: Expr) -> Expr:
        return _expr(operator.value, (left, right), left.source)

    def membership(self, left: Expr, negated: Token | None, right: Expr) -> Expr:
        return _expr("not in" if negated else "in", (left, right), left.source)

    def minus(self, sign: Token, operand: Expr) -> Expr:
        if type(operand.value) in (int, float):
            return Expr("const", value=-operand.value, source=_source(sign))
        return _expr("neg", (operand,), _source(sign))

    def field(self, subject: Expr, name: Token) -> Expr:
        return _expr("field", (subject,), subject.source, name.value)

    def index(self, subject: Expr, key: Expr) -> Expr:
        return _expr("index", (subject, key), subject.source)

    def constant(self, token: Token) -> Expr:
        return constant(token.value, Source(token.line, token.column))

    def variable(self, name: Token) -> Expr:
        return Expr("name", (), _symbol_name(name), Source(name.line, name.column))

    def builtin(self, name: Token, *operands: Expr) -> Expr:
        return _expr("call", operands, _source(name), name.value)

    def list_of(self, bracket: Token, *items: Expr | Token) -> Expr:
        return _expr("list", _operands(items), _source(bracket))

    def dict_of(self, bracket: Token, *items: Expr | Token) -> Expr:
        return _expr("dict", _operands(items), _source(bracket))
