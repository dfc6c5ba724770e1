"""Which cases `bth optimize` keeps from the proposers, to judge their candidates by."""

from __future__ import annotations

import math
import random
import sys
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from bt_harness import Library, Spec, check_spec
from bt_harness.spec import Tree
from meta_harness.datasets.cases import Case, read_cases, wanted_columns

TEAM_SEED = 0
"""A team holds out the same cases whatever each one's seed, so that its scores can be compared."""
SHARE = 0.15
FEWEST_CASES = 100
"""With fewer, most rules would have no held-out case to vouch for them, and so would never be promoted."""
_RARE_ANSWER = 4


class Split(NamedTuple):
    train: list[Case]
    validation: list[Case] | None
    explanation: str


def read_splits(
    spec: Spec | None, library: Library, evaluate: str | None, files: Sequence[Path | None], seed: int
) -> list[list[Case] | None]:
    """The training, validation and test cases."""
    train, held, unseen = (_read(file, spec, library, evaluate) for file in files)
    if spec and train and not held:
        train, held, explanation = hold_out(train, spec.entry, seed)
        print(explanation, file=sys.stderr)
    return [train, held, unseen]


def _read(file: Path | None, spec: Spec | None, library: Library, evaluate: str | None) -> list[Case] | None:
    if file is None or spec is None:
        return None
    check_spec(spec, library)
    return read_cases(file, spec, library, complete=evaluate is None)


def hold_out(cases: list[Case], tree: Tree, seed: int) -> Split:
    """Each answer gives its share. Cases with equal inputs stay together, or validation would test memory."""
    inputs = [symbol.name for symbol in tree.inputs if any(symbol.name in case for case in cases)]
    twins: dict[str, list[int]] = defaultdict(list)
    for index, case in enumerate(cases):
        twins[_key(case, inputs or case)].append(index)
    if _is_whole_table(cases, tree, inputs, len(twins)):
        why = "they hold every combination of the inputs, so each is a rule of its own"
        return Split(cases, None, f"training on all {len(cases):,} cases: {why}")
    if len(twins) < FEWEST_CASES:
        why = f"under {FEWEST_CASES} distinct ones are too few to hold some out, so the score may flatter"
        return Split(cases, None, f"training on all {len(cases):,} cases: {why}")
    answers = wanted_columns(tree)
    strata: dict[str, list[list[int]]] = defaultdict(list)
    for group in twins.values():
        strata[_key(cases[group[0]], answers)].append(group)
    common = [groups for groups in strata.values() if len(groups) >= _RARE_ANSWER]
    if sum(map(len, common)) < len(twins) / 2:  # The answers are quantities or free text, not classes.
        common = [list(twins.values())]
    shuffle = random.Random(seed).sample
    ordered = [group for groups in common for group in shuffle(groups, len(groups))]
    picks = (int((step + 0.5) / SHARE) for step in range(round(len(ordered) * SHARE - 0.01)))
    held = {index for pick in picks for index in ordered[pick]}
    train = [case for index, case in enumerate(cases) if index not in held]
    validation = [cases[index] for index in sorted(held)]
    return Split(
        train, validation, f"training on {len(train):,} cases, with {len(held):,} held out for validation"
    )


def _is_whole_table(cases: list[Case], tree: Tree, inputs: list[str], distinct: int) -> bool:
    counts = [len({_key(case, [name]) for case in cases}) for name in inputs]
    is_finite = all(tree.types()[name].values for name in inputs)
    is_grid = sum(count > 1 for count in counts) > 1
    return bool(inputs) and (is_finite or is_grid) and math.prod(counts) == distinct


def _key(case: Case, names: Iterable[str]) -> str:
    return repr([case.get(name) for name in names])
