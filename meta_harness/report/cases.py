"""A run's cases as fields, and the cases that a spec still gets wrong."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from pydantic_core import from_json

from bt_harness.spec import Tree
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text
from meta_harness.datasets.cases import wanted_columns
from meta_harness.store import CaseResult, SavedRun

MOST_FAILURES = 20_000
MOST_CHARACTERS = 2_000_000
"""Of the inputs of all the failures of one spec."""
MOST_GROUPS = 30
_LONGEST_LABEL = 60
_VARYING = re.compile(r'"(?:[^"\\]|\\.)*"|(?<!\w)\'[^\']*\'|-?\d+(?:\.\d+)?')


class Failure(NamedTuple):
    """`expected` and `given` are None where unknown. `group` is its place among the largest groups."""

    split: str
    result: CaseResult
    inputs: list[tuple[str, str]]
    expected: str | None
    given: str | None
    group: int | None = None


class Group(NamedTuple):
    """Failures with the same confusion, or else with the same `cause`."""

    expected: str | None
    given: str | None
    cause: str


class CaseBook:
    """The cases of a run, each read once and only when it is shown."""

    def __init__(self, run: SavedRun) -> None:
        self._run = run
        self._texts: dict[str, list[str]] = {}

    def fields(self, split: str, position: int) -> dict[str, Any]:
        if split not in self._texts:
            self._texts[split] = self._run.cases(split)
        text = self._texts[split][position]
        try:
            # Older runs cut a long case short, wherever that fell.
            case = from_json(text.encode(errors="replace"), allow_partial="trailing-strings")
        except ValueError:
            case = text
        return case if isinstance(case, dict) and case else {"case": case}


class Failures:
    """The cases that raised or scored under 1; on a scale other than 0 to 1, those under the best."""

    def __init__(self, results: Mapping[str, Sequence[CaseResult]], sign: int) -> None:
        scores = [r.objective_scores[0] for each in results.values() for r in each if r.objective_scores]
        self.is_a_share = sign > 0 and all(0 <= score <= 1 for score in scores)
        perfect = 1 if self.is_a_share else max((sign * score for score in scores), default=0)

        def height(result: CaseResult) -> float:
            return sign * result.objective_scores[0] if result.objective_scores else float("-inf")

        self.totals = {split: len(each) for split, each in results.items() if each}
        self.by_split = {
            split: sorted((r for r in results[split] if r.error or height(r) < perfect - 1e-9), key=height)
            for split in self.totals
        }
        self.count = sum(map(len, self.by_split.values()))

    def listed(self, book: CaseBook, tree: Tree) -> tuple[list[Failure], list[tuple[Group, int]]]:
        """The failures, worst first in each split, and their largest groups with the size of each."""
        pairs = [(split, result) for split, each in self.by_split.items() for result in each][:MOST_FAILURES]
        room = MOST_CHARACTERS // max(1, len(pairs))
        columns = dict(zip(wanted_columns(tree), tree.outputs, strict=False))
        failures = [
            _failure(split, result, book.fields(split, result.position), columns, room)
            for split, result in pairs
        ]
        groups = _grouped(failures)
        largest = Counter(groups).most_common(MOST_GROUPS)
        places = {group: place for place, (group, _) in enumerate(largest)}
        placed = zip(failures, groups, strict=True)
        return [failure._replace(group=places.get(group)) for failure, group in placed], largest


def as_texts(fields: Mapping[str, Any]) -> list[tuple[str, str]]:
    return [(name, as_text(value)) for name, value in fields.items()]


def _failure(
    split: str, result: CaseResult, fields: Mapping[str, Any], columns: Mapping[str, str], room: int
) -> Failure:
    """`columns` has the output that each column of answers is for."""
    expected = {output: fields[column] for column, output in columns.items() if column in fields}
    given = result.given
    if given is not None and expected:
        given = {name: given.get(name, "(not set)") for name in expected}
    inputs = as_texts({name: value for name, value in fields.items() if name not in columns})
    each = max(20, room // max(1, len(inputs)))
    inputs = [(name, shorten(text, each)) for name, text in inputs]
    return Failure(split, result, inputs, _answer(expected), None if result.error else _answer(given))


def _answer(outputs: Mapping[str, Any] | None) -> str | None:
    if not outputs:
        return None
    texts = as_texts(outputs)
    if len(texts) == 1:
        return shorten(texts[0][1], 1000)
    return shorten(", ".join(f"{name}: {text}" for name, text in texts), 1000)


def _grouped(failures: Sequence[Failure]) -> list[Group]:
    """By confusion if the answers are labels, which repeat. Else by the message, less what varies."""
    expected = [failure.expected for failure in failures if failure.expected is not None]
    are_short = all(len(answer) <= _LONGEST_LABEL for answer in expected)
    are_labels = are_short and len(set(expected)) <= max(MOST_GROUPS, len(expected) / 2)
    groups = []
    for failure in failures:
        if are_labels and failure.expected is not None and failure.given is not None:
            groups.append(Group(failure.expected, shorten(failure.given, _LONGEST_LABEL), ""))
        elif failure.result.error:
            groups.append(Group(None, None, shorten(failure.result.error.partition("\n")[0], 160)))
        else:
            first_line = failure.result.feedback.partition("\n")[0]
            groups.append(Group(None, None, shorten(_VARYING.sub("…", first_line), 160) or "no feedback"))
    return groups
