"""The cases that a caller passes, as a list."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from bt_harness.errors import InputError


def cases_from(name: str, cases: Iterable[Any] | None) -> Sequence[Any]:
    """The cases that were given as the argument `name`, as a list."""
    if cases is None:
        return ()
    if isinstance(cases, str | bytes | Path | Mapping) or not isinstance(cases, Iterable):
        raise InputError(
            f"{name} must be a list of cases, not {type(cases).__name__}; read_cases reads a file"
        )
    if hasattr(cases, "to_dict") and hasattr(cases, "iloc"):  # A DataFrame would give its column names.
        cases = cases.to_dict("records")
    if not (listed := list(cases)):
        raise InputError(f"{name} has no cases")
    return listed
