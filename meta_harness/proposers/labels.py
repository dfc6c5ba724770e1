"""The inputs and right answers of all training cases, read from the cases where no run has shown them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import reduce
from typing import Any, NamedTuple

from meta_harness.datasets.cases import EXPECTED
from meta_harness.proposers.base import SearchView, noted
from meta_harness.proposers.induction.answers import stated_answers
from meta_harness.proposers.subjects import fields_of, scalars_in

_ANSWER_NAMES = ("expected", "answer", "label", "output", "target")


class Labels(NamedTuple):
    """Columns over `search.cases` and then `search.spare_cases`. None is unknown."""

    inputs: dict[str, list[Any]]
    answers: dict[str, list[Any]]

    @classmethod
    def of(cls, search: SearchView) -> Labels:
        return noted(search, _read)


def _read(search: SearchView) -> Labels:
    tree = search.base.spec.entry
    runs = [outcome.inputs or {} for outcome in search.base.outcomes]
    inputs = {s.name: _continued(search, [run.get(s.name) for run in runs]) for s in tree.inputs}
    answers = {}
    for output in tree.outputs:
        known = [
            _named(case, output, run, alone=len(tree.outputs) == 1)
            for case, run in zip(search.cases, runs, strict=True)
        ]
        # A field with another name is a guess. It is safe enough where it holds the type's listed values.
        if known.count(None) == len(known) and tree.types()[output].values:
            known = stated_answers(search, tree, range(len(runs))).get(output, known)
        answers[output] = _continued(search, known)
    return Labels(inputs, answers)


def _named(case: Any, output: str, inputs: Mapping[str, Any], alone: bool) -> Any:
    """The right value of an output, if the case states it in one of the usual ways.

    Only an output that is `alone` in its tree may go by a general name, such as `expected`.
    """
    if isinstance(case, tuple | list) and not hasattr(case, "_fields"):
        given = alone and len(case) == 2 and (case[0] == inputs or case[0] in inputs.values())
        return case[1] if given else None
    for name in (EXPECTED + output, output, *_ANSWER_NAMES):
        found = case.get(name) if isinstance(case, Mapping) else getattr(case, name, None)
        if found is not None and name not in inputs:
            if isinstance(found, Mapping) and output in found:
                return found[output]
            if alone or name.endswith(output):
                return found
    return None


def _continued(search: SearchView, known: Sequence[Any]) -> list[Any]:
    """A column of the sample, continued over the spare cases if one field of the cases holds it."""
    met = [(case, value) for case, value in zip(search.cases, known, strict=True) if value is not None]
    for first, _ in met[:1] if search.spare_cases else ():
        for path in [*((key,) for key in fields_of(first)), *dict(scalars_in(first))]:
            if all(_is_same(_at(case, path), value) for case, value in met):
                return [*known, *(_at(case, path) for case in search.spare_cases)]
    return [*known, *[None] * len(search.spare_cases)]


def _at(case: Any, path: Sequence[Any]) -> Any:
    return reduce(lambda part, key: fields_of(part).get(key), path, case)


def _is_same(field: Any, value: Any) -> bool:
    return field is value or (isinstance(field, str | int | float | list | dict) and field == value)
