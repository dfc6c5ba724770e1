"""Checks the files that a command will write, before it does any work."""

import os
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from bt_harness import InputError


def check_destinations(outputs: Mapping[str, Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that would overwrite an input or another output, or that cannot be written.

    `outputs` maps each flag, such as "--out", to its file. None is skipped, in both arguments. Every imported
    Python file counts as an input, so call this after `--library` and `--evaluate` have been loaded.

    Raises `InputError`.
    """
    given = {flag: path for flag, path in outputs.items() if path is not None}
    read = [path for path in inputs if path is not None]
    if any(os.path.isfile(os.path.realpath(path)) for path in given.values()):
        read += _imported_files()
    written: dict[str, Path] = {}
    for flag, path in given.items():
        if path.exists() and not path.is_file() and not path.is_dir():
            continue  # A device or a pipe, such as /dev/stdout, holds nothing to lose.
        for source in read:
            if _is_same_file(path, source):
                raise InputError(
                    f"{flag} {path} would overwrite {source}, which is an input; name another file"
                )
        for other_flag, other in written.items():
            if _is_same_file(path, other):
                raise InputError(f"{other_flag} and {flag} both name {path}; give each its own file")
        if not _is_writable(path):
            raise InputError(f"{path}: cannot write a file there")
        written[flag] = path


def _imported_files() -> list[Path]:
    names = [getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())]
    return [Path(name) for name in names if isinstance(name, str)]


def _is_same_file(first: Path, second: Path) -> bool:
    """Sees through links, `..` and letter case that the file system ignores."""
    first_target, second_target = os.path.realpath(first), os.path.realpath(second)
    try:
        return os.path.samefile(first_target, second_target)
    except OSError:
        return first_target == second_target


def _is_writable(path: Path) -> bool:
    if path.exists():
        return path.is_file() and os.access(path, os.W_OK)
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    return folder.is_dir() and os.access(folder, os.W_OK)
