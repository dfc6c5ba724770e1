"""Where the cases hold the tree's inputs and its right answers, whatever shape the cases have."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from bt_harness.spec import Tree, Type
from meta_harness.datasets.cases import EXPECTED, STATUS
from meta_harness.datasets.fields import FieldPath, field_at, fields_of, scalars_in
from meta_harness.datasets.guessing import numbers_the_rows
from meta_harness.evaluation.scores import Evaluation

_ANSWER_NAMES = ("expected", "answer", "label", "output", "target")
_CASES_COMPARED = 2000


@dataclass(frozen=True)
class Labels:
    """Paths to the inputs and answers in a case, found by watching the base spec meet some.

    Attributes:
        inputs: For each input that the cases hold as it is, the path to it.
        answers: For each output that the cases seem to answer, the path to the answer.
        guessed: The outputs whose answer has no telling name or type. Rules may be tried on such a guess,
            but it is not quoted as an example.
        has_status: The tree has no outputs, and the cases say whether it should succeed.
        row_numbers: The inputs that only number the rows, and so are nothing to learn from.
        is_whole_table: The cases hold every combination of the inputs, so each is a rule of its own.
    """

    inputs: Mapping[str, FieldPath]
    answers: Mapping[str, FieldPath]
    guessed: frozenset[str] = frozenset()
    has_status: bool = False
    row_numbers: frozenset[str] = frozenset()
    is_whole_table: bool = False

    def __bool__(self) -> bool:
        """Whether the cases have answers."""
        return self.has_status or bool(self.answers.keys() - self.guessed)

    @property
    def wants_support(self) -> bool:
        """Whether the cases are a sample with answers, so that a rule for one case is mere rote."""
        return bool(self) and not self.is_whole_table

    def input_columns(self, cases: Sequence[Any]) -> dict[str, list[Any]]:
        """Each input's value in each of the cases. None is unknown."""
        return {name: [field_at(case, path) for case in cases] for name, path in self.inputs.items()}

    def answer_columns(self, cases: Sequence[Any]) -> dict[str, list[Any]]:
        """Each output's right value in each of the cases. None is unknown."""
        return {name: [field_at(case, path) for case in cases] for name, path in self.answers.items()}

    def constant_share(self, cases: Sequence[Any]) -> float:
        """The share of the cases that the best constant answer would get right."""
        paths = [(STATUS,)] if self.has_status else self.answers.values()
        answers = Counter(repr([field_at(case, path) for path in paths]) for case in cases)
        return max(answers.values()) / len(cases)


def find_labels(
    tree: Tree, cases: Sequence[Any], evaluations: Sequence[Evaluation], scores: Sequence[float]
) -> Labels:
    """Find the labels from the base spec's observed `evaluations` of some cases, and its `scores` on them."""
    all_cases = cases
    cases = cases[:_CASES_COMPARED]
    evaluations = evaluations[:_CASES_COMPARED]
    scores = scores[:_CASES_COMPARED]
    inputs = {}
    for symbol in tree.inputs:
        given = [(evaluation.inputs or {}).get(symbol.name) for evaluation in evaluations]
        if (path := _path_holding(symbol.name, given, cases)) is not None:
            inputs[symbol.name] = path
    answers = {}
    guessed = set()
    for output in tree.outputs:
        wanted = tree.types()[output]
        given = [(evaluation.symbols or {}).get(output) for evaluation in evaluations]
        path = _named(output, cases, set(inputs.values()), is_alone=len(tree.outputs) == 1)
        if path is None or _agreement(given, [field_at(case, path) for case in cases], scores) < 0:
            path = _likeliest(output, wanted, cases, given, scores, set(inputs.values()))
            if not wanted.values:
                guessed.add(output)
        if path is not None:
            answers[output] = path
    has_status = not tree.outputs and isinstance(cases[0], Mapping) and STATUS in cases[0]
    columns = Labels(inputs, answers).input_columns(all_cases)
    numbering = row_number_columns(columns)
    telling = {name: values for name, values in columns.items() if name not in numbering}
    return Labels(inputs, answers, frozenset(guessed), has_status, numbering, is_whole_table(telling, tree))


def is_whole_table(columns: Mapping[str, Sequence[Any]], tree: Tree) -> bool:
    """Whether the columns of some of a tree's inputs hold every combination of their values."""
    texts = [list(map(repr, values)) for values in columns.values()]
    counts = [len(set(values)) for values in texts]
    is_finite = all(tree.types()[name].values for name in columns)
    is_grid = sum(count > 1 for count in counts) > 1
    rows = set(zip(*texts, strict=True))
    return bool(columns) and (is_finite or is_grid) and math.prod(counts) == len(rows)


def row_number_columns(columns: Mapping[str, Sequence[Any]]) -> frozenset[str]:
    """Those of some columns that only tell the rows apart. A lone column is what the rows hold."""
    if len(columns) < 2:
        return frozenset()
    rows = list(zip(*(values[:_CASES_COMPARED] for values in columns.values()), strict=True))
    distinct = len(set(map(repr, rows)))
    return frozenset(
        name for name in columns if numbers_the_rows(name, columns[name][:_CASES_COMPARED], distinct)
    )


def _path_holding(name: str, given: Sequence[Any], cases: Sequence[Any]) -> FieldPath | None:
    met = [(case, value) for case, value in zip(cases, given, strict=True) if value is not None]
    if not met:
        return None
    first = met[0][0]
    for path in [(name,), *((key,) for key in fields_of(first)), *dict(scalars_in(first))]:
        if all(_is_same(field_at(case, path), value) for case, value in met):
            return path
    return None


def _is_same(field: Any, value: Any) -> bool:
    return field is value or (isinstance(field, str | int | float | list | dict) and field == value)


def _named(output: str, cases: Sequence[Any], inputs: set[FieldPath], is_alone: bool) -> FieldPath | None:
    """The field whose name says that it answers `output`.

    Only an output that is alone in its tree may go by a general name, or be the second of a pair.
    """
    first = cases[0]
    if isinstance(first, tuple | list) and not hasattr(first, "_fields"):
        is_pair = len(first) == 2 and bool(inputs) and all(path[:1] == (0,) for path in inputs)
        return (1,) if is_alone and is_pair else None
    for name in (EXPECTED + output, output, *_ANSWER_NAMES):
        found = next((value for case in cases if (value := field_at(case, (name,))) is not None), None)
        if found is None or (name,) in inputs:
            continue
        if isinstance(found, Mapping) and output in found:
            return name, output
        if is_alone or name.endswith(output):
            return (name,)
    return None


def _likeliest(
    output: str,
    wanted: Type,
    cases: Sequence[Any],
    given: Sequence[Any],
    scores: Sequence[float],
    inputs: set[FieldPath],
) -> FieldPath | None:
    """The field that best explains the scores, or else has the output's name or is no input."""
    rows = [dict(scalars_in(case)) for case in cases]
    clues = []
    for path in rows[0]:
        values = [row.get(path) for row in rows]
        if None in values or not _fits(wanted, values):
            continue
        evidence = agreement = _agreement(given, values, scores)
        has_its_name = output in str(path[-1:])
        if has_its_name:
            evidence += 1
        if path not in inputs:
            evidence += 1
        clues.append(_Clues(path, evidence, agreement, has_its_name))
    best = max(clues, key=lambda each: (each.evidence, each.has_its_name), default=None)
    if best is None or best.agreement < 0 or best.evidence < 1:
        return None
    return best.path


class _Clues(NamedTuple):
    """What speaks for one field holding an output's answer."""

    path: FieldPath
    evidence: float
    agreement: float
    has_its_name: bool


def _fits(wanted: Type, values: Sequence[Any]) -> bool:
    if wanted.values:
        return sum(value in wanted.values for value in values) > len(values) / 2
    return all(wanted.accepts(Type(kind.__name__)) for kind in set(map(type, values)))


def _agreement(given: Sequence[Any], values: Sequence[Any], scores: Sequence[float]) -> float:
    """1 if giving the field's value always scores more than giving another, and -1 if never."""
    hits: list[float] = []
    misses: list[float] = []
    for answer, value, score in zip(given, values, scores, strict=True):
        (hits if _is_same(value, answer) else misses).append(score)
    if not hits or not misses:
        return 0
    return (sum(hits) / len(hits) - sum(misses) / len(misses)) / (max(scores) - min(scores) or 1)
