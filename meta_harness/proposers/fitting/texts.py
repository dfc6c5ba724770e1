"""Which symbols a fitted leaf should read, and with which encoder."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from bt_harness import ConfigurationError
from bt_harness.fitted import embeddings
from bt_harness.fitted.embeddings import Encoder
from bt_harness.leaves.fitted import text_of

_ROWS_LOOKED_AT = 1000
_MOST_CATEGORIES = 20
"""A column with no more values than this is a category, which rules handle better."""


def text_symbols(names: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Of some symbols, those worth reading, or none if no one of them holds free text.

    One that never varies tells nothing. The longest comes last, since the end of a long text is not read.
    """
    rows = rows[:_ROWS_LOOKED_AT]
    lengths, has_text = {}, False
    for name in names:
        values = [row.get(name) for row in rows]
        if not all(name in row for row in rows) or not all(map(_is_plain, values)):
            continue
        different = {text_of(value) for value in values}
        if len(different) > 1:
            lengths[name] = sum(map(len, different)) / len(different)
        is_words = all(map(_is_words, values))
        has_text |= is_words and len(different) > min(_MOST_CATEGORIES, len(rows) // 2)
    return sorted(lengths, key=lengths.__getitem__) if has_text else []


def texts_in(names: Sequence[str], rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """What a fitted leaf that is given these symbols reads in each row."""
    if len(names) == 1:
        return [text_of(row.get(names[0])) for row in rows]
    return [text_of([row.get(name) for name in names]) for row in rows]


def available_encoder(note: Callable[[str], object]) -> Encoder | None:
    """The encoder to fit with, if there is one. If it is wanted and cannot be had, `note` is told why."""
    if not embeddings.is_wanted():
        return None
    try:
        return embeddings.load_encoder()
    except ConfigurationError as error:
        note(f"Fitted with n-grams alone: {error}.")
        return None


def _is_plain(value: Any) -> bool:
    is_record = hasattr(type(value), "model_fields")
    return value is None or is_record or isinstance(value, str | int | float | list | dict)


def _is_words(value: Any) -> bool:
    if isinstance(value, list):
        return any(map(_is_words, value)) or not value
    if isinstance(value, dict) or hasattr(type(value), "model_fields"):
        return any(isinstance(part, str) for part in dict(value).values())
    return value is None or isinstance(value, str)
