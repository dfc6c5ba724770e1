"""Finding a user's library or function from `FILE.py:name` or `module:name`."""

from __future__ import annotations

import importlib
import importlib.util
import sys
import traceback
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from pathlib import Path
from types import ModuleType
from typing import Any

from bt_harness import ConfigurationError, Library
from bt_harness.library import plugins_of
from bt_harness.runtime import Registry
from bt_harness.spec.messages import suggest


def load_library(reference: str | None, plugins: Sequence[str] | None = None) -> Library:
    """The built-in leaves alone, when there is no reference."""
    library = Library()
    if reference is not None:
        library = _load(reference, "library", "Library", lambda found: isinstance(found, Registry))
    if names := [name for listed in plugins or () for name in listed.replace(",", " ").split()]:
        with redirect_stdout(sys.stderr):
            library.use(*names)
    return library


def load_function(reference: str, library: Registry | None = None) -> Callable[..., Any]:
    """An evaluator of one of the library's plugins goes by its name alone."""
    with redirect_stdout(sys.stderr):
        offered = plugins_of(library).evaluators()
    if reference in offered:
        return offered[reference]
    is_bare = reference.replace("-", "_").isidentifier()
    if offered and is_bare and not (Path(f"{reference}.py").exists() or importlib.util.find_spec(reference)):
        raise ConfigurationError(f"there is no evaluator named '{reference}'; {suggest(reference, offered)}")
    function: Callable[..., Any] = _load(reference, "evaluate", "function", callable)
    return function


def _load(reference: str, default_name: str, kind: str, fits: Callable[[Any], bool]) -> Any:
    place, _, name = reference.rpartition(":")
    if not (place and name.isidentifier()):
        place, name = reference, default_name
    members = vars(_import(place))
    if not fits(members.get(name)):
        others = [key for key, value in members.items() if not key.startswith("_") and fits(value)]
        advice = suggest(name, others) if others else "define one there"
        raise ConfigurationError(f"{place} has no {kind} named '{name}'; {advice}")
    return members[name]


def _import(place: str) -> ModuleType:
    is_file = place.endswith(".py") or "/" in place or "\\" in place
    if is_file and not Path(place).is_file():
        raise ConfigurationError(f"{place}: there is no such file")
    folder = str(Path(place).resolve().parent if is_file else Path.cwd())
    # Last, so that a user's `random.py` cannot stand in for a module that is imported later.
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        with redirect_stdout(sys.stderr):
            return _import_file(Path(place).resolve()) if is_file else importlib.import_module(place)
    except (Exception, SystemExit) as error:
        frames = [
            frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename.startswith(folder)
        ]
        own = [frame for frame in frames if frame.name == "<module>"]
        where = f"{own[-1].filename}:{own[-1].lineno}" if own else place
        raise ConfigurationError(f"{where}: importing it raised {type(error).__name__}: {error}") from error


def _import_file(path: Path) -> ModuleType:
    """Once, and under its own name if that is free, so that its neighbors and worker processes share it."""
    name = path.stem
    while True:
        if name in sys.modules:
            origin = getattr(sys.modules[name], "__file__", None)
        else:
            found = importlib.util.find_spec(name) if name.isidentifier() else None
            origin = found.origin if found else str(path)
        if origin and Path(origin).resolve() == path:
            break
        name += "_"
    if name not in sys.modules:
        spec = importlib.util.spec_from_file_location(name, path)
        if spec is None or spec.loader is None:
            raise ImportError("it is not a .py file")
        sys.modules[name] = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(sys.modules[name])
        except BaseException:
            del sys.modules[name]
            raise
    return sys.modules[name]
