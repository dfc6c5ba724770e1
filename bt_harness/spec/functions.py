"""Reading a `def`: where it ends, its signature, and the names that it uses.

The Python is only parsed here. It runs in the sandbox and nowhere else, its annotations included.
"""

from __future__ import annotations

import ast
import re
import symtable
import threading
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, NoReturn

from bt_harness.errors import SpecError
from bt_harness.spec.hints import RefusedHint, read_parameter, read_result
from bt_harness.spec.messages import fail
from bt_harness.spec.model import MAX_FUNCTION_LENGTH, Function, Source
from bt_harness.spec.signatures import Parameter, Signature
from bt_harness.spec.subset import MISSING_SYNTAX, MODULES
from bt_harness.spec.types import BOOL

_PIECE = re.compile(
    r"""(?P<comment>\#.*)
    | (?P<line>\n[ \t]*+(?=(?:tree|def|extern)\b))
    | \"\"\"(?:[^\\]|\\[\s\S])*?\"\"\" | '''(?:[^\\]|\\[\s\S])*?'''
    | "(?:[^"\\\n]|\\[\s\S])*+" | '(?:[^'\\\n]|\\[\s\S])*+'
    | \\[\s\S] | [^\s\#"'\\]++ | \S""",
    re.VERBOSE,
)
_silencing = threading.Lock()


class Definition(NamedTuple):
    """What a function's text says. Positions count from the start of that text."""

    signature: Signature
    """That of a condition if it returns a `bool`. Any function can be an action."""
    uses: dict[str, Source]
    """The names that it reads and does not define: built-ins, other functions and leaves."""
    globals: frozenset[str]
    """The names that it assigns after a `global` statement."""
    fails_with_none: bool


def end_of_function(text: str, start: int, margin: int) -> int:
    """Where the `def` at `start` ends: before the next declaration, and the comments above that."""
    end = start
    for piece in _PIECE.finditer(text, start):
        if piece.lastgroup == "line":
            indent = len(piece[0]) - 1
            if indent <= margin:
                break
        elif piece.lastgroup == "comment":
            indent = piece.start() - text.rfind("\n", 0, piece.start()) - 1
            if indent > margin:
                end = piece.end()
        else:
            end = piece.end()
    return end


def make_function(written: str, source: Source) -> Function:
    """The function whose `def` stands at `source`. Raises `SpecError` for what the sandbox cannot run."""
    if len(written) > MAX_FUNCTION_LENGTH:
        fail(source, f"a function may be at most {MAX_FUNCTION_LENGTH:,} characters long; split it")
    text = re.sub(rf"\n[ \t]{{0,{source.column - 1}}}", "\n", written).rstrip()
    try:
        name = define(text).signature.name
    except SpecError as error:
        fail(within(source, Source(error.line, error.column)), error.message)
    return Function(name, text, source)


def within(function: Source, inner: Source) -> Source:
    """A position in a function's text, as one in the spec."""
    return Source(function.line + inner.line - 1, function.column + inner.column - 1)


@lru_cache(maxsize=1024)
def define(text: str) -> Definition:
    """Read the text of one function. Raises `SpecError`, with a position in that text."""
    module, table = _parse(text)
    function, *others = module.body
    for other in others:
        if isinstance(other, ast.Import | ast.ImportFrom):
            _refuse(other, "an import stands inside the function that needs it; indent it")
        _refuse(other, "this line stands outside any function; indent it, or start a `def` or a `tree`")
    assert isinstance(function, ast.FunctionDef)
    for node in ast.walk(function):
        _check_supported(node)
    symbols = list(_global_symbols(table))
    assigned = {symbol.get_name() for symbol in symbols if symbol.is_assigned()}
    read = {symbol.get_name() for symbol in symbols if not symbol.is_assigned()}
    uses: dict[str, Source] = {}
    for name in sorted(_names_that_run(function.body), key=_position):
        if name.id in read:
            uses.setdefault(name.id, _position(name))
    try:
        signature, fails_with_none = _signature(function)
    except RefusedHint as refusal:
        _refuse(*refusal.args)
    return Definition(signature, uses, frozenset(assigned), fails_with_none)


def _parse(text: str) -> tuple[ast.Module, symtable.SymbolTable]:
    # Python warns of "\d", which the sandbox takes as models mean it.
    with _silencing, warnings.catch_warnings(action="ignore"):
        try:
            module = ast.parse(text)
            compile(module, "<def>", "exec", dont_inherit=True)  # It finds a stray `break`, and the like.
            return module, symtable.symtable(text, "<def>", "exec")
        except SyntaxError as error:
            # Its own line numbers would count from the `def`.
            message = re.sub(r" \(detected at line \d+\)| on line \d+", "", error.msg)
            fail(Source(error.lineno or 1, max(error.offset or 1, 1)), f"this is not valid Python: {message}")
        except ValueError as error:
            fail(Source(), f"this is not valid Python: {error}")
        except (RecursionError, MemoryError):
            fail(Source(), "this function nests too deeply; split it")


def _check_supported(node: ast.AST) -> None:
    if advice := MISSING_SYNTAX.get(type(node).__name__):
        _refuse(node, f"the sandbox has no {advice}")
    match node:
        case ast.Import(names):
            modules = [alias.name for alias in names]
        case ast.ImportFrom(module, _, level):
            modules = ["." * level + (module or "")]
        case ast.Call(ast.Name("next"), [ast.GeneratorExp(), *_]):
            _refuse(node, "in the sandbox a generator expression is a list; write `next(iter([…]), default)`")
        case _:
            return
    for name in modules:
        if name not in MODULES:
            allowed = ", ".join(MODULES)
            _refuse(node, f"'{name}' cannot be imported; a function may import {allowed}")


def _global_symbols(table: symtable.SymbolTable) -> Iterator[symtable.Symbol]:
    for inner in table.get_children():
        for symbol in inner.get_symbols():
            # `symtable` takes a function named "top" for the module, and its locals for globals.
            if symbol.is_global() and not (symbol.is_parameter() or symbol.is_imported()):
                yield symbol
        yield from _global_symbols(inner)


def _names_that_run(body: list[ast.stmt]) -> Iterator[ast.Name]:
    """The names in a function's body, leaving out annotations, which the sandbox never evaluates."""
    pending: list[object] = [*body]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Name):
            yield node
        elif isinstance(node, list):
            pending += node
        elif isinstance(node, ast.AST):
            pending += [part for name, part in ast.iter_fields(node) if name not in ("annotation", "returns")]


def _signature(function: ast.FunctionDef) -> tuple[Signature, bool]:
    """The function's signature, and whether it fails by returning None."""
    name = function.name
    parameters = tuple(_parameters(function))
    if function.returns is None:
        _refuse(function, f"{name} needs a return annotation, such as `-> str`")
    returns, fails_with_none = read_result(function.returns)
    is_test = returns == BOOL and not fails_with_none
    signature = Signature(
        "condition" if is_test else "action",
        name,
        parameters,
        returns,
        ast.get_docstring(function) or "",
        can_fail=is_test or fails_with_none,
        pure=True,
    )
    return signature, fails_with_none


def _parameters(function: ast.FunctionDef) -> Iterator[Parameter]:
    listed = function.args
    for unnamed in filter(None, [*listed.posonlyargs, listed.vararg, listed.kwarg]):
        _refuse(unnamed, "a node passes arguments by name, so a function takes no `/`, `*args` or `**kwargs`")
    required = [None] * (len(listed.args) - len(listed.defaults))
    defaults = [*required, *listed.defaults, *listed.kw_defaults]
    for written, default in zip(listed.args + listed.kwonlyargs, defaults, strict=True):
        if written.arg == "frozen":
            _refuse(written, "specs reserve the name 'frozen'; rename this parameter")
        if written.annotation is None:
            _refuse(written, f"'{written.arg}' needs a type annotation, such as `{written.arg}: str`")
        yield read_parameter(written.arg, written.annotation, default)


def _position(node: ast.AST) -> Source:
    return Source(getattr(node, "lineno", 1), getattr(node, "col_offset", 0) + 1)


def _refuse(node: ast.AST, message: str) -> NoReturn:
    fail(_position(node), message)
