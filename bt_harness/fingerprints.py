"""Telling whether cases or code are the same as in an earlier process."""

from __future__ import annotations

import ast
import dis
import hashlib
import inspect
import re
import sys
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from typing import Any

_SCALARS = (str, bytes, int, float, complex, type(None))
_DEEPEST = 12


def digest(value: object) -> str:
    """A short hash of a value's content, which is the same in every process."""
    return hashlib.blake2b(ascii(content_of(value)).encode(), digest_size=8).hexdigest()


def content_of(value: Any, within: tuple[int, ...] = ()) -> Any:
    """A value as plain data that depends on no address, and on no order of hashes.

    `within` has the ids of the containers that hold the value, by which cycles are found.
    """
    if isinstance(value, _SCALARS):
        return value
    if id(value) in within or len(within) > _DEEPEST:
        return "…"
    inner = partial(content_of, within=(*within, id(value)))
    if isinstance(value, Mapping):
        pairs = [(str(inner(key)), inner(part)) for key, part in value.items()]
        return dict(sorted(pairs, key=lambda pair: pair[0]))
    if isinstance(value, list | tuple | deque):
        return list(map(inner, value))
    if isinstance(value, set | frozenset):
        return sorted(map(inner, value), key=ascii)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_names, inner(value.co_consts)]
    if isinstance(value, type | FunctionType | ModuleType):
        return value.__name__
    for method in ("tolist", "to_dict"):
        if callable(getattr(value, method, None)):
            with suppress(Exception):
                return inner(getattr(value, method)())
    slots = [name for kind in type(value).__mro__ for name in vars(kind).get("__slots__", ())]
    # What is private is mostly a cache or a lock.
    names = [name for name in (*getattr(value, "__dict__", ()), *slots) if not name.startswith("_")]
    if names and not isinstance(value, PurePath):
        return inner({name: getattr(value, name, None) for name in names})
    try:
        return re.sub(r" at 0x[0-9a-fA-F]+", "", str(value))
    except Exception:
        return f"<{type(value).__name__}>"


def is_users(module: str | None) -> bool:
    """Whether a module is the user's own: not Python's, not this project's, and not installed."""
    if (module or "").partition(".")[0] in (*sys.stdlib_module_names, "bt_harness", "meta_harness"):
        return False
    file = getattr(sys.modules.get(module or ""), "__file__", None) or ""
    return not {"site-packages", "dist-packages"} & set(PurePath(file).parts)


class Code:
    """The code that a function reaches in the user's modules, and the constants that are written there.

    Of a module's variables it reads the assignments, and not the values, which running may change.
    """

    def __init__(self) -> None:
        self._assignments: dict[str, dict[str, list[str]]] = {}

    def version(self, *things: object) -> str:
        """A hash that changes when the code of these functions, classes or objects does."""
        seen: dict[int, object] = {}
        return digest([part for thing in things for part in self._parts(thing, seen)])

    def _parts(self, thing: Any, seen: dict[int, object]) -> Iterator[object]:
        if _is_constant(thing):
            yield thing
            return
        if id(thing) in seen:
            return
        seen[id(thing)] = thing
        reached: list[object] = []
        if isinstance(thing, partial):
            reached = [thing.func, *thing.args, *thing.keywords.values()]
        elif inspect.ismethod(thing):
            reached = [thing.__func__, thing.__self__]
        elif isinstance(thing, property):
            reached = [thing.fget]
        elif isinstance(thing, FunctionType) and is_users(thing.__globals__.get("__name__")):
            yield thing.__code__
            reached = list(self._named_in(thing))
        elif isinstance(thing, type) and is_users(thing.__module__):
            members = vars(thing).values()
            methods = [
                m for m in members if isinstance(m, FunctionType | staticmethod | classmethod | property)
            ]
            reached = [*thing.__bases__, *methods]
        elif isinstance(thing, type | FunctionType):
            yield thing.__name__
        elif is_users(type(thing).__module__):
            reached = [type(thing)]
        if (wrapped := inspect.getattr_static(thing, "__wrapped__", None)) and not isinstance(thing, type):
            reached.append(thing.__func__ if isinstance(thing, staticmethod | classmethod) else wrapped)
        for other in reached:
            yield from self._parts(other, seen)

    def _named_in(self, function: FunctionType) -> Iterator[object]:
        """A function's defaults, closure and globals, but for the variables that it assigns."""
        steps = [step for code in _nested(function.__code__) for step in dis.get_instructions(code)]
        changed = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
        yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
        for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
            with suppress(ValueError):  # An empty cell.
                yield None if name in changed else cell.cell_contents
        names = list(dict.fromkeys(name for code in _nested(function.__code__) for name in code.co_names))
        modules = [m for m in map(function.__globals__.get, names) if isinstance(m, ModuleType)]
        for space in (function.__globals__, *(vars(m) for m in modules if is_users(m.__name__))):
            module = space.get("__name__", "")
            if module not in self._assignments:
                self._assignments[module] = _assignments_in(module)
            assignments = self._assignments[module]
            for name in names:
                if name not in space or name in changed:
                    continue
                yield from assignments.get(name, ())
                if name not in assignments or not _is_constant(space[name]):
                    yield space[name]


def _assignments_in(module: str) -> dict[str, list[str]]:
    """For each variable of a module, the text of its plain assignments. A notebook has no file, so none."""
    try:
        statements = ast.parse(inspect.getsource(sys.modules[module])).body
    except (KeyError, OSError, TypeError, SyntaxError):
        return {}
    assignments: dict[str, list[str]] = {}
    for statement in statements:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                texts = assignments.setdefault(node.id, [])
                if isinstance(statement, ast.Assign | ast.AnnAssign | ast.AugAssign):
                    texts.append(ast.unparse(statement))
    return assignments


def _is_constant(value: Any) -> bool:
    if type(value) in (tuple, frozenset):
        return all(map(_is_constant, value))
    return isinstance(value, _SCALARS)


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)
