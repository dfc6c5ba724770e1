"""Dividing cases into those that train, validate and test. Equal rows stay on one side."""

from __future__ import annotations

import random
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from bt_harness.fingerprints import digest
from bt_harness.spec import Tree
from meta_harness.datasets.cases import Case, wanted_columns
from meta_harness.datasets.labels import is_whole_table, row_number_columns

VALIDATION_SHARE = 0.15
MOST_VALIDATION_CASES = 3000
TEST_SHARE = 0.2
MOST_TEST_CASES = 500
FEWEST_CASES = 100
"""With fewer, most rules would have no held-out case to vouch for them, and so would never be promoted."""

Group = list[int]
"""The positions of cases that have equal inputs."""


class Split(NamedTuple):
    """The three sets of cases, and a sentence that says how they came about."""

    train: list[Case]
    validation: list[Case] | None
    test: list[Case] | None
    explanation: str


def hold_out(
    cases: list[Case], tree: Tree, seed: int, *, validation: bool = True, test: bool = True
) -> Split:
    """Set cases aside for validation and for the test, if there are enough.

    Each answer gives its share to each set, and at least one case where it has one to spare.
    """
    inputs = _telling_inputs(tree, cases)
    twins: dict[str, Group] = defaultdict(list)
    for index, case in enumerate(cases):
        twins[_key(case, inputs or case)].append(index)
    if is_whole_table({name: [case.get(name) for case in cases] for name in inputs}, tree):
        why = "they hold every combination of the inputs, so each is a rule of its own"
        return Split(cases, None, None, f"training on all {len(cases):,} cases: {why}")
    if len(twins) < FEWEST_CASES:
        why = f"under {FEWEST_CASES} distinct ones are too few to hold some out, so the score may flatter"
        return Split(cases, None, None, f"training on all {len(cases):,} cases: {why}")
    strata = _strata(cases, tree, list(twins.values()), random.Random(seed))
    tested: set[int] = set()
    validated: set[int] = set()
    held = []
    if test:
        tested = _draw(strata, min(TEST_SHARE, MOST_TEST_CASES / len(cases)), MOST_TEST_CASES)
        held.append(f"{len(tested):,} held out for the test")
    if validation:
        validated = _draw(strata, VALIDATION_SHARE, MOST_VALIDATION_CASES)
        held.insert(0, f"{len(validated):,} held out for validation")
    train = [case for index, case in enumerate(cases) if index not in tested and index not in validated]
    return Split(
        train,
        [cases[index] for index in sorted(validated)] or None,
        [cases[index] for index in sorted(tested)] or None,
        f"training on {len(train):,} cases, with {' and '.join(held)}",
    )


def row_keys(cases: Sequence[Any], tree: Tree) -> list[Hashable]:
    """A key for each case, the same for equal rows. A column that numbers the rows does not count."""
    if cases and all(isinstance(case, Mapping) for case in cases):
        inputs = _telling_inputs(tree, cases)
        answers = wanted_columns(tree)
        if inputs and not answers.keys().isdisjoint(cases[0]):
            return [_key(case, [*inputs, *answers]) for case in cases]
    return [digest(case) for case in cases]


def _telling_inputs(tree: Tree, cases: Sequence[Case]) -> list[str]:
    columns = {symbol.name: [case.get(symbol.name) for case in cases] for symbol in tree.inputs}
    present = {name: values for name, values in columns.items() if any(v is not None for v in values)}
    numbering = row_number_columns(present)
    return [name for name in present if name not in numbering]


def _strata(cases: list[Case], tree: Tree, groups: list[Group], rng: random.Random) -> list[list[Group]]:
    by_answer: dict[str, list[Group]] = defaultdict(list)
    answers = wanted_columns(tree)
    for group in groups:
        by_answer[_key(cases[group[0]], answers)].append(group)
    strata = list(by_answer.values())
    if sum(len(stratum) for stratum in strata if len(stratum) > 3) < len(groups) / 2:
        strata = [groups]  # The answers are quantities or free text, not classes.
    return [rng.sample(stratum, len(stratum)) for stratum in strata]


def _draw(strata: list[list[Group]], share: float, most: float) -> set[int]:
    """Take a share of the groups out of the strata, and give their cases. Each stratum keeps one."""
    sizes = [len(stratum) for stratum in strata]
    # Every stratum gives its first group before any gives a second, and then each in proportion.
    turns = [
        (0 if taken == 0 else (taken + 0.5) / size, index)
        for index, size in enumerate(sizes)
        for taken in range(size - 1)
    ]
    count = max(round(sum(sizes) * share), sum(size > 1 for size in sizes))
    drawn: set[int] = set()
    for _, index in sorted(turns)[:count]:
        if len(drawn) + len(strata[index][-1]) <= most:
            drawn.update(strata[index].pop())
    return drawn


def _key(case: Case, names: Iterable[str]) -> str:
    values = [case.get(name) for name in names]
    return repr([" ".join(value.casefold().split()) if isinstance(value, str) else value for value in values])
