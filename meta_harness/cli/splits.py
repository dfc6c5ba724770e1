"""The training, validation and test cases of `bth optimize` and `bth audit`."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from pathlib import Path

from bt_harness import Library, Spec, check_spec
from meta_harness.datasets.cases import Case, read_cases
from meta_harness.datasets.splitting import hold_out
from meta_harness.evaluation.metrics import needs_answers
from meta_harness.evaluation.scores import Evaluator

TEAM_SEED = 0
"""A team holds out the same cases whatever each one's seed, so that its scores can be compared."""

Splits = list[list[Case] | None]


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
        return [None, None, None]
    if any(files):
        check_spec(spec, library)
    train, validation, test = (
        read_cases(file, spec, library, complete=needs_answers(evaluate)) if file else None for file in files
    )
    if train is None or (validation and test):
        return [train, validation, test]
    if stored := _stored_splits(run_dir, [train, validation, test]):
        print("keeping the split that the run began with", file=sys.stderr)
        return stored
    split = hold_out(train, spec.entry, seed, validation=not validation, test=not test)
    print(split.explanation, file=sys.stderr)
    return [split.train, validation or split.validation, test or split.test]


def _stored_splits(run_dir: Path | None, given: Splits) -> Splits | None:
    """None if there is no run yet, or it is of other cases, which the search then refuses by name."""
    from meta_harness.store import StoreError, open_run
    from meta_harness.store.identity import stored_split

    if run_dir is None:
        return None
    try:
        with open_run(run_dir) as run:
            return stored_split(run, given)
    except StoreError:
        return None
