"""Where the old version of a spec comes from: a file, a folder, or a git revision."""

from __future__ import annotations

import subprocess
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from bt_harness import ConfigurationError, InputError, Spec, SpecError, parse_bt_spec
from bt_harness.fitted import adopt, names_in
from bt_harness.spec import load_spec
from meta_harness.datasets.cases import cases_among, cases_beside


class Baseline(NamedTuple):
    """With neither a `spec` nor a `problem`, the spec is new."""

    place: str
    """What `--against` said."""
    spec: Spec | None = None
    cases: str | None = None
    """The name of the cases file that stood beside it."""
    problem: str = ""
    """Why the spec can neither be compared nor be taken for new."""
    files: Sequence[Path] = ()
    """The old spec and its cases, where they are files."""


def find_baseline(against: str, spec: Path, roots: Sequence[Path]) -> Baseline:
    """The old version of `spec`. `roots` are the paths that the specs were named by.

    Raises `InputError` if `against` holds no old versions at all, or holds this very file.
    """
    if not against.strip():
        raise InputError("--against is empty; it takes a spec, a folder or a git revision")
    place = Path(against)
    try:
        if not place.exists():
            return _in_revision(against, spec)
        if place.is_dir():
            return _in_folder(against, spec, roots)
        return _in_file(against, place, spec)
    except SpecError as error:
        return Baseline(against, problem=f"cannot be compared, as the old spec is invalid: {error}")


def _in_file(against: str, old: Path, spec: Path) -> Baseline:
    if old.samefile(spec):
        advice = f"name an older copy; for a git branch, write refs/heads/{against}"
        raise InputError(f"--against {against} would compare {spec} with itself; {advice}")
    cases = cases_beside(old)
    if cases is None:
        return Baseline(against, load_spec(old), files=[old])
    return Baseline(against, load_spec(old), cases.name, files=[old, cases])


def _in_folder(against: str, spec: Path, roots: Sequence[Path]) -> Baseline:
    place, here = Path(against), spec.absolute()
    # The old folder may be a copy of one that was named, of the current one, or of the spec's own.
    named = [root.absolute() for root in roots if root.absolute() in here.parents]
    twins = [folder for folder in (*named, Path.cwd()) if folder in here.parents]
    if not named:
        twins.append(here.parent)
    for twin in twins:
        if (old := place / here.relative_to(twin)).is_file():
            return _in_file(against, old, spec)
    olds = [path for path in sorted(place.rglob("*")) if path.suffix.lower() == ".bt" and path.is_file()]
    if not olds:
        raise InputError(f"--against {against} holds no old version of {spec}: there is no .bt file in it")
    gone = [old for old in olds if not any((twin / old.relative_to(place)).is_file() for twin in twins)]
    if moved := _former_self(spec, gone, load_spec):
        return _in_file(against, moved, spec)
    if len(gone) == len(olds):
        return Baseline(against, problem=f"{against} holds no old version of it, or of any spec beside it")
    return Baseline(against)


def _in_revision(against: str, spec: Path) -> Baseline:
    spec_file = spec.resolve()
    found = _git(
        spec_file.parent,
        "rev-parse",
        "--show-toplevel",
        "--verify",
        "--end-of-options",
        f"{against}^{{commit}}",
    )
    if not found:
        advice = "in CI, fetch it first (`fetch-depth: 0`)"
        raise InputError(f"{against}: there is no such file, folder or git revision; {advice}")
    top, commit = found.removesuffix("\n").rsplit("\n", 1)
    root = Path(top).resolve()

    def read(*arguments: str) -> str:
        text = _git(root, *arguments)
        if text is None:
            raise InputError(f"{against}: git cannot read this revision; in CI, fetch all of it first")
        return text

    def load(path: Path, shown: Path | None = None) -> Spec:
        text = read("cat-file", "blob", f"{commit}:{path.as_posix()}")
        return parse_bt_spec(text.removeprefix("\ufeff"), f"{against}:{shown or path}")

    def beside(path: Path) -> list[str]:
        listing = read("ls-tree", "--name-only", "-z", commit, "--", f"./{path.parent.as_posix()}/")
        return [Path(name).name for name in listing.split("\0") if name]

    def baseline(path: Path, shown: Path | None = None) -> Baseline:
        old, names = load(path, shown), beside(path)
        for name in set(names_in(old)) & set(names):
            _keep_fitted_file(root, commit, path.with_name(name))
        return Baseline(against, old, cases_among(names, path.stem))

    path = spec_file.relative_to(root)
    if path.name in beside(path):
        return baseline(path, spec)
    moves = read("diff", "--find-renames", "--diff-filter=R", "--name-status", "-z", commit).split("\0")
    sources = {Path(to): Path(source) for source, to in zip(moves[1::3], moves[2::3], strict=False)}
    deleted = read("diff", "--no-renames", "--diff-filter=D", "--name-only", "-z", commit).split("\0")
    gone = [Path(name) for name in deleted if name.lower().endswith(".bt")]
    if moved := sources.get(path) or _former_self(spec, gone, load):
        return baseline(moved)
    if _git(root, "check-ignore", "--", str(path)):
        return Baseline(against, problem=f"cannot be compared with {against}, as git ignores this file")
    return Baseline(against)


def _keep_fitted_file(root: Path, commit: str, path: Path) -> None:
    """Puts it in the cache, where the old spec finds it. If that fails, scoring names the missing file."""
    command = ["git", "cat-file", "--filters", f"{commit}:{path.as_posix()}"]
    with TemporaryDirectory() as folder, suppress(ConfigurationError):
        copy = Path(folder, path.name)
        copy.write_bytes(subprocess.run(command, cwd=root, capture_output=True, check=False).stdout)
        adopt(copy)


def _former_self(spec: Path, gone: Iterable[Path], load: Callable[[Path], Spec]) -> Path | None:
    """Of the specs that are gone, the one most like this in its names, inputs and outputs."""
    try:
        tree = load_spec(spec).entry
    except (SpecError, InputError):
        return None  # The gate says what is wrong with it.
    likeness = {}
    for path in gone:
        try:
            old = load(path).entry
        except SpecError:
            likeness[path] = False, path.name == spec.name, False
            continue
        same_inputs = [symbol.name for symbol in old.inputs] == [symbol.name for symbol in tree.inputs]
        same_ports = same_inputs and old.outputs == tree.outputs
        likeness[path] = old.name == tree.name, path.name == spec.name, same_ports
    alike = [path for path in likeness if any(likeness[path])]
    return max(alike, key=lambda path: (sum(likeness[path]), likeness[path]), default=None)


def _git(folder: Path, *arguments: str) -> str | None:
    """What git prints, or None if it fails."""
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace")
