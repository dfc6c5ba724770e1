"""Where the old version of a spec comes from: a file, a folder, or a git revision."""

from __future__ import annotations

import subprocess
from collections.abc import Sequence
from pathlib import Path

from bt_harness import InputError, Spec, parse_bt_spec
from bt_harness.spec import load_spec


def old_spec(against: str, spec: Path, roots: Sequence[Path]) -> Spec | None:
    """None for a spec that is new. `roots` are the paths that the specs were named by."""
    place = Path(against)
    if place.is_dir():
        within = [spec.relative_to(root) for root in roots if root != spec and spec.is_relative_to(root)]
        names = [*within, *[spec] * (not spec.is_absolute()), *[Path(spec.name)] * (not within)]
        return next((load_spec(place / name) for name in names if (place / name).is_file()), None)
    if place.exists():
        return load_spec(place)
    if _git(spec.parent, "rev-parse", "--verify", "--end-of-options", f"{against}^{{commit}}") is None:
        advice = "in CI, fetch it first (`fetch-depth: 0`)"
        raise InputError(f"{against}: there is no such file, folder or git revision; {advice}")
    text = _git(spec.parent, "cat-file", "blob", "--end-of-options", f"{against}:./{spec.name}")
    return None if text is None else parse_bt_spec(text, f"{against}:{spec}")


def _git(folder: Path, *arguments: str) -> str | None:
    try:
        done = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError):
        return None
    return done.stdout.decode(errors="replace")
