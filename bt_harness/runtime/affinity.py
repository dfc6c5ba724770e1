"""Which event loop a piece of async code needs."""

from __future__ import annotations

import inspect
import sys
from contextlib import suppress
from types import CodeType, ModuleType
from typing import Any

from bt_harness.runtime.loops import LoopName


def names_used_by(function: Any) -> set[str]:
    """The globals and attributes that a function's code names, in nested functions too."""
    codes = [getattr(inspect.unwrap(function), "__code__", None)]
    for code in codes:
        codes += [inner for inner in getattr(code, "co_consts", ()) if isinstance(inner, CodeType)]
    return {name for code in codes if code for name in code.co_names}


def loop_of(function: Any) -> LoopName:
    """The event loop that async code was written for: the one that it names, or else that its module does.

    Code that names neither gets asyncio, as most libraries that it may call expect.
    """
    target = inspect.unwrap(getattr(function, "func", function))
    module = getattr(target, "__globals__", None)
    if not module:  # A class or a callable object.
        module = getattr(sys.modules.get(getattr(target, "__module__", "")), "__dict__", {})
    used = [module.get(name, sys.modules.get(name)) for name in names_used_by(target)]
    for cell in getattr(target, "__closure__", None) or ():
        with suppress(ValueError):
            used.append(cell.cell_contents)
    for things in (used, list(module.values())):
        packages = {_package_of(thing) for thing in things}
        if "trio" in packages:
            return "trio"
        if packages & {"asyncio", "_asyncio"}:
            return "asyncio"
    return "asyncio"


def _package_of(thing: Any) -> str:
    if isinstance(thing, ModuleType):
        return thing.__name__.partition(".")[0]
    owner = thing if inspect.isroutine(thing) or inspect.isclass(thing) else type(thing)
    return str(getattr(owner, "__module__", "")).partition(".")[0]
