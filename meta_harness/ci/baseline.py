"""Where the old version of a spec comes from: a file, a folder, or a git revision."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from bt_harness import InputError, Spec, parse_bt_spec
from bt_harness.spec import load_spec
from meta_harness.datasets.cases import cases_among, cases_beside


class Baseline(NamedTuple):
    spec: Spec
    cases: str | None
    """The name of the cases file that stood beside it."""


def find_baseline(against: str, spec: Path, roots: Sequence[Path]) -> Baseline | None:
    """None for a spec that is new. `roots` are the paths that the specs were named by."""
    if not against.strip():
        raise InputError("--against is empty; it takes a spec, a folder or a git revision")
    place = Path(against)
    if not place.exists():
        return _in_revision(against, spec)
    candidates = [place]
    if place.is_dir():
        within = [spec.relative_to(root) for root in roots if root != spec and spec.is_relative_to(root)]
        names = [*within, *[spec] * (not spec.is_absolute()), *[Path(spec.name)] * (not within)]
        candidates = [place / name for name in names if (place / name).is_file()]
    if not candidates:
        return None
    if candidates[0].resolve() == spec.resolve():
        advice = f"name an older copy; for a git branch, write refs/heads/{against}"
        raise InputError(f"--against {against} would compare {spec} with itself; {advice}")
    cases = cases_beside(candidates[0]) if place.is_dir() else None
    return Baseline(load_spec(candidates[0]), cases.name if cases else None)


def _in_revision(against: str, spec: Path) -> Baseline | None:
    def git(*arguments: str) -> str | None:
        try:
            done = subprocess.run(["git", *arguments], cwd=spec.parent, capture_output=True, check=True)
        except (OSError, subprocess.CalledProcessError):
            return None
        return done.stdout.decode(errors="replace")

    if not (
        found := git("rev-parse", "--show-prefix", "--verify", "--end-of-options", f"{against}^{{commit}}")
    ):
        advice = "in CI, fetch it first (`fetch-depth: 0`)"
        raise InputError(f"{against}: there is no such file, folder or git revision; {advice}")
    folder, commit = found.removesuffix("\n").rsplit("\n", 1)
    path, shown = folder + spec.name, str(spec)
    if (text := git("cat-file", "blob", f"{commit}:{path}")) is None:
        moves = git(
            "diff", "--find-renames", "--diff-filter=R", "--name-status", "--no-relative", "-z", commit
        )
        fields = (moves or "").split("\0")
        path = shown = dict(zip(fields[2::3], fields[1::3], strict=False)).get(path, "")
        if not path or (text := git("cat-file", "blob", f"{commit}:{path}")) is None:
            return None
    beside = git("ls-tree", "--full-tree", "--name-only", "-z", f"{commit}:{path.rpartition('/')[0]}") or ""
    cases = cases_among(beside.split("\0"), PurePosixPath(path).stem)
    return Baseline(parse_bt_spec(text, f"{against}:{shown}"), cases)
