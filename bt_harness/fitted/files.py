"""Naming, finding and copying fitted files. A name holds a hash of the content, so it means one thing."""

from __future__ import annotations

import hashlib
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from bt_harness.errors import ConfigurationError
from bt_harness.files import cache_directory, write_file
from bt_harness.spec import Node, Spec, load_spec

FITTED_LEAVES = ("classify", "shortlist", "similar_examples")
"""The built-in leaves whose second parameter, `using`, names a fitted file."""

MAX_FILE_BYTES = 256_000_000

_NAME = re.compile(r"\w{1,60}-(?P<digest>[0-9a-f]{6,64})\.(?:model|examples)", re.ASCII)
_DIGEST_LENGTH = 12
_FOLDER = "fitted"


def file_name(node: Node) -> str | None:
    """The fitted file that a node names, or None if it names none."""
    if node.kind != "action" or node.name not in FITTED_LEAVES:
        return None
    positional = [argument.value for argument in node.arguments if argument.name is None]
    using = positional[1] if len(positional) > 1 else node.option("using")
    # A user's own leaf may have taken the name, and means something else by its arguments.
    if using is None or using.op != "const" or not _NAME.fullmatch(str(using.value)):
        return None
    return str(using.value)


def always_answers(node: Node) -> bool:
    """Whether a node is a `classify` with `confidence=0`, which cannot fail."""
    confidence = node.option("confidence") if node.name == "classify" and file_name(node) else None
    return confidence is not None and confidence.op == "const" and confidence.value == 0


def names_in(spec: str | Path | Spec) -> list[str]:
    """The names of the fitted files that a spec uses, each once. Most specs use none."""
    nodes = (node for tree in load_spec(spec).trees for _, node in tree.root.walk())
    return list(dict.fromkeys(filter(None, map(file_name, nodes))))


def files_of(spec: str | Path | Spec) -> dict[str, Path]:
    """Where each of a spec's fitted files is, by name.

    Raises:
        ConfigurationError: A file is neither beside the spec nor in the user's cache.
    """
    spec = load_spec(spec)
    return {name: find(name, spec.file) for name in names_in(spec)}


def copy_files(spec: str | Path | Spec, folder: str | Path) -> list[Path]:
    """Copy a spec's fitted files into a folder, so that the spec runs from there. Returns the copies.

    Raises:
        ConfigurationError: A file is missing or damaged.
        InputError: The folder cannot be written to.
    """
    copies = []
    for name, path in files_of(spec).items():
        copies.append(Path(folder, name))
        write_file(copies[-1], read(path))
    return copies


def adopt(path: Path) -> Path:
    """Copy a fitted file into the user's cache, where any spec that names it finds it. Returns the copy.

    Raises:
        ConfigurationError: The file is missing or damaged.
    """
    return _write_to_cache(path.name, read(path))


def store(stem: str, suffix: str, content: bytes) -> str:
    """Put a new fitted file in the user's cache, and return the name that a spec calls it by."""
    stem = re.sub(r"\W", "_", stem, flags=re.ASCII)[:60]
    name = f"{stem}-{hashlib.sha256(content).hexdigest()[:_DIGEST_LENGTH]}{suffix}"
    _write_to_cache(name, content)
    return name


def find(name: str, spec_file: str) -> Path:
    """The file of this name beside the spec or, failing that, in the user's cache."""
    beside, cached = _places(name, spec_file, cache_directory())
    if beside.is_file():
        return beside
    if cached.is_file():
        return cached
    raise ConfigurationError(
        f"the fitted file {name} is missing: it is not in {beside.parent.absolute()} or in {cached.parent}. "
        "Copy it beside the spec; `result.save(path)` and `--out` write a spec together with its files",
        code="missing_file",
    )


def read(path: Path) -> bytes:
    """A fitted file's content, checked against its name."""
    try:
        with path.open("rb") as file:
            content = file.read(min(path.stat().st_size, MAX_FILE_BYTES) + 1)
    except OSError as error:
        raise ConfigurationError(f"{path}: {error.strerror}", code="missing_file") from error
    if len(content) > MAX_FILE_BYTES:
        raise damaged(path, f"it is over the limit of {MAX_FILE_BYTES:,} bytes")
    if content.startswith(b"version https://git-lfs"):
        raise damaged(path, "it is a Git LFS pointer; run `git lfs pull`")
    if not hashlib.sha256(content).hexdigest().startswith(_digest_in(path.name)):
        raise damaged(path, "its content does not match its name; copy it again, as a binary file")
    return content


def damaged(path: Path, cause: str) -> ConfigurationError:
    """The error for a fitted file that cannot be used."""
    return ConfigurationError(f"{path}: cannot use this fitted file: {cause}", code="damaged_file")


def _digest_in(name: str) -> str:
    """Since a name is never a path, a spec from a stranger can read nothing but fitted files."""
    found = _NAME.fullmatch(name)
    if found is None:
        raise ConfigurationError(
            f"{name!r:.100} is not the name of a fitted file; "
            'keep the name that the search gave it, such as "triage-3f9a1c.model", with no folder'
        )
    return found["digest"]


@lru_cache(maxsize=256)
def _places(name: str, spec_file: str, cache: Path) -> tuple[Path, Path]:
    """They are remembered, since making them would take a fifth of a leaf's time."""
    _digest_in(name)
    return Path(spec_file).parent / name, cache / _FOLDER / name


def _cache() -> Path:
    return cache_directory() / _FOLDER


def _write_to_cache(name: str, content: bytes) -> Path:
    """The folder is the user's alone, since a file of examples holds the texts of cases."""
    with suppress(OSError):  # Writing the file then says why.
        _cache().mkdir(mode=0o700, parents=True, exist_ok=True)
    write_file(_cache() / name, content)
    return _cache() / name
