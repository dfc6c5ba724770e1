"""The training, validation and test cases of `bth optimize` and `bth audit`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from bt_harness import Library, Spec, check_spec
from meta_harness.datasets.cases import Case, read_cases
from meta_harness.datasets.splitting import hold_out
from meta_harness.evaluation.metrics import needs_answers
from meta_harness.evaluation.scores import Evaluator

TEAM_SEED = 0
"""A team holds out the same cases whatever each one's seed, so that its scores can be compared."""


class Splits(NamedTuple):
    train: list[Case] | None = None
    validation: list[Case] | None = None
    test: list[Case] | None = None

    @property
    def all_cases(self) -> list[Case]:
        return [case for cases in self if cases for case in cases]


def read_splits(
    spec: Spec | None,
    library: Library,
    evaluate: Evaluator | None,
    files: Sequence[Path | None],
    seed: int,
    run_dir: Path | None = None,
) -> Splits:
    """Read the three `files`, and hold out of the first what the others do not give.

    A run that `run_dir` holds keeps the split that it began with.
    """
    if spec is None:
        return Splits()
    if any(files):
        check_spec(spec, library)
    train, validation, test = (
        read_cases(file, spec, library, complete=needs_answers(evaluate)) if file else None for file in files
    )
    given = Splits(train, validation, test)
    if train is None or (validation and test):
        return given
    if run_dir and (stored := _stored_splits(run_dir, given)):
        print("keeping the split that the run began with", file=sys.stderr)
        return stored
    split = hold_out(train, spec.entry, seed, validation=not validation, test=not test)
    print(split.explanation, file=sys.stderr)
    return Splits(split.train, validation or split.validation, test or split.test)


def _stored_splits(run_dir: Path, given: Splits) -> Splits | None:
    """None if there is no run yet, or it is of other cases, which the search then refuses by name."""
    from meta_harness.store import StoreError, open_run
    from meta_harness.store.identity import stored_split

    try:
        with open_run(run_dir) as run:
            stored = stored_split(run, given)
    except StoreError:
        return None
    return Splits(*stored) if stored else None
