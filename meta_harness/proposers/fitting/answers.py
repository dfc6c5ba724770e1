"""Which answers a classifier can be fitted to give."""

from __future__ import annotations

import math
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from bt_harness.fitted.archive import Array
from bt_harness.spec import Type

MOST_LABELS = 1000
_LONGEST_LABEL = 200


class Targets(NamedTuple):
    """The cases that can be fitted on, and the position of each one's answer among `labels`."""

    rows: Array
    positions: Array
    labels: list[Any]


def can_classify(kind: Type) -> bool:
    """Whether a symbol of this type may hold categories."""
    return bool(kind.values) or kind.name in ("str", "int", "any")


def targets_of(texts: Sequence[str], answers: Sequence[Any], kind: Type) -> Targets | None:
    """The answers as categories, or None if they are not: too few different ones, or most are unique.

    An answer of None is unknown. One that the type does not list must be given to two different texts,
    since it could otherwise be a piece of one case's text, which no classifier's file may hold.
    """
    keys = [key_of(answer) for answer in answers]
    listed = set(map(key_of, kind.values))
    given_to: dict[tuple[bool, Any], set[str]] = {}
    for text, key in zip(texts, keys, strict=True):
        if key is not None and (not kind.values or key in listed):
            given_to.setdefault(key, set()).add(text)

    common = [key for key, its_texts in given_to.items() if kind.values or len(its_texts) > 1]
    common.sort(key=lambda key: -len(given_to[key]))
    positions = {key: position for position, key in enumerate(sorted(common[:MOST_LABELS], key=repr))}
    usable = {row: positions[key] for row, key in enumerate(keys) if key in positions}
    answered = sum(answer is not None for answer in answers)
    if len(positions) < 2 or 2 * len(usable) < answered:
        return None
    labels = [label for _, label in positions]
    return Targets(np.array(list(usable)), np.array(list(usable.values())), labels)


def key_of(answer: Any) -> tuple[bool, Any] | None:
    """Equal for equal answers, where `true` is not `1`. None for what cannot be a label."""
    if isinstance(answer, Enum):
        answer = answer.value
    if isinstance(answer, np.generic):
        answer = answer.item()
    if isinstance(answer, str):
        return (False, answer) if len(answer) <= _LONGEST_LABEL else None
    if isinstance(answer, int) or (isinstance(answer, float) and math.isfinite(answer)):
        return isinstance(answer, bool), answer
    return None
