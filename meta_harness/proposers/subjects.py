"""The values that runs and cases have shown, for edits to take their constants from."""

from __future__ import annotations

import re
from collections.abc import Container, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from bt_harness.leaves.text import WORD
from bt_harness.spec import Expr, Node, literal, variable
from meta_harness.datasets.fields import MOST_ITEMS, fields_of
from meta_harness.evaluation.syntax import constants_in

_LONGEST_PHRASE = 4


class Subject(NamedTuple):
    """A symbol, or a field or item of one, and its value on each case."""

    expr: Expr
    values: Sequence[Any]


def subjects_of(rows: Sequence[Mapping[str, Any]], passed_over: Container[str] = ()) -> list[Subject]:
    """Every scalar or list that can be read from each of the rows of symbols."""
    subjects: list[Subject] = []
    for name in _shared_keys(rows):
        if name not in passed_over:
            subjects += _parts(variable(name), [row[name] for row in rows], depth=3)
    return subjects


def varying(subjects: Sequence[Subject]) -> list[Subject]:
    """Those that do not have the same value on every case."""
    return [subject for subject in subjects if any(value != subject.values[0] for value in subject.values)]


def _shared_keys(rows: Sequence[Mapping[Any, Any]]) -> list[Any]:
    if not rows:
        return []
    return [key for key in rows[0] if all(key in row for row in rows)]


def _parts(expr: Expr, values: list[Any], depth: int) -> Iterator[Subject]:
    values = [value.tolist() if hasattr(value, "tolist") else value for value in values]
    if all(value is None or isinstance(value, str | int | float) for value in values):
        yield Subject(expr, values)
    elif depth and all(isinstance(value, list | tuple) for value in values):
        yield Subject(expr, values)
        lengths = [len(value) for value in values]
        if min(lengths) != max(lengths):
            yield Subject(Expr("call", (expr,), "len"), lengths)
        for index in range(min(*lengths, MOST_ITEMS)):
            item = Expr("index", (expr, literal(index)))
            yield from _parts(item, [value[index] for value in values], depth - 1)
    elif depth:
        records = [fields_of(value) if _has_readable_fields(value) else {} for value in values]
        for name in _shared_keys(records):
            is_word = isinstance(name, str) and name.isidentifier() and name.isascii() and name[0] != "_"
            if isinstance(name, str | int):
                part = Expr("field", (expr,), name) if is_word else Expr("index", (expr, literal(name)))
                yield from _parts(part, [record[name] for record in records], depth - 1)


def _has_readable_fields(value: Any) -> bool:
    return isinstance(value, dict) or hasattr(type(value), "model_fields")


def quotes_a_text(test: Node) -> bool:
    """Whether a test holds a sentence. That is some case's text, and no rule for others."""
    return any(isinstance(value, str) and is_sentence(value) for value in constants_in(*test.expressions()))


def is_sentence(text: str) -> bool:
    return len(text.split(maxsplit=_LONGEST_PHRASE)) > _LONGEST_PHRASE or len(text) > 80


def words_in(text: str) -> list[str]:
    return re.findall(WORD, text[:2000].casefold())
