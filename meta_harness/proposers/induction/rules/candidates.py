"""Tests worth trying, made from the texts and values seen in cases."""

from __future__ import annotations

import math
import operator
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from itertools import combinations, islice, pairwise
from typing import Any

from bt_harness.leaves.text import WORD
from bt_harness.spec.model import Expr, Node, literal
from meta_harness.proposers.induction.rules.masks import mask_of
from meta_harness.proposers.induction.rules.terms import Test

Column = tuple[Expr, Sequence[Any]]
"""An expression and its value on each case."""

MAX_PHRASES = 4000
MAX_THRESHOLDS = 128
MAX_CATEGORIES = 256
MAX_CODES = 12
"""A column with no more integers than this may be a category."""
MAX_PAIRS = 256
FEW_CASES = 200
"""Up to this many texts, a word that was seen once is a candidate."""

CHARACTERS_COUNTED = 4_000_000
"""Of more text than this, a sample shows which words are common."""
LONG_TEXT = 2000
"""In a longer text only single words are looked for."""

_WORD = re.compile(f"({WORD})")
_JOINTS = frozenset(["", *" -'\N{RIGHT SINGLE QUOTATION MARK}"])


def word_tests(
    texts: Sequence[str], make: Callable[[str], Node], checkpoint: Callable[[], object] = lambda: None
) -> list[Test]:
    """A test for each common word or phrase of up to three words, as `mentions` would find it.

    `checkpoint` is called often, and may raise.
    """
    counts: Counter[str] = Counter()
    characters = sum(map(len, texts))
    for text in texts[:: characters // CHARACTERS_COUNTED + 1]:
        checkpoint()
        counts.update(_phrases(text).keys())
    least = 1 if len(texts) <= FEW_CASES else 2
    common = [p for p, count in counts.most_common() if count >= (least if p.isalnum() else least + 1)]
    found = {
        phrase: bytearray(len(texts) // 8 + 1) for phrase in sorted(common[:MAX_PHRASES], key=_plainness)
    }
    for case, text in enumerate(texts):
        checkpoint()
        for phrase in found.keys() & _phrases(text).keys():
            found[phrase][case >> 3] |= 1 << (case & 7)
    return [Test(make(phrase), int.from_bytes(bits, "little")) for phrase, bits in found.items()]


def _plainness(phrase: str) -> tuple[int, int]:
    """Of tests that hold on the same cases the learner keeps the first: a single word, and a long one."""
    return len(_WORD.findall(phrase)), -len(phrase)


def _phrases(text: str) -> dict[str, None]:
    if len(text) > LONG_TEXT:
        return dict.fromkeys(_WORD.findall(" ".join(dict.fromkeys(text.casefold().split()))))
    pieces = _WORD.split(" ".join(text.casefold().split()))  # Words stand at the odd places.
    phrases: dict[str, None] = {}
    for start in range(1, len(pieces), 2):
        for end in range(start + 1, min(start + 6, len(pieces)), 2):
            phrases["".join(pieces[start:end])] = None
            if pieces[end] not in _JOINTS:
                break
    return phrases


def value_tests(subject: Expr, values: Sequence[Any]) -> list[Test]:
    """Checks on one column of bools, numbers or categories. None and NaN may stand for missing values."""
    if all(isinstance(value, bool) for value in values):
        return [_check(subject, mask_of(values))]
    numeric = all(value is None or isinstance(value, int | float) for value in values)
    counts = Counter(value for value in values if value is None or isinstance(value, str | int))
    if numeric and len(counts) > MAX_CODES:
        counts = Counter([None] if None in counts else [])
    categories = [value for value, _ in counts.most_common(MAX_CATEGORIES)]
    if numeric and None not in counts:
        categories.sort(reverse=True)  # `x == 1` reads better than `x != 0`.
    tests = [
        _check(Expr("==", (subject, literal(category))), mask_of([value == category for value in values]))
        for category in categories
    ]
    if not numeric:
        return tests
    guards = [Expr("!=", (subject, literal(None)))] if None in counts else []
    if any(value != value for value in values):  # NaN
        guards.append(Expr("==", (subject, subject)))
    for threshold in thresholds(filter(is_number, values)):
        above = Expr(">", (subject, literal(threshold)))
        holds = mask_of([value is not None and value > threshold for value in values])
        tests.append(_check(Expr("and", (*guards, above)) if guards else above, holds))
    return tests


def pair_tests(columns: Sequence[Column]) -> list[Test]:
    """Comparisons between numeric columns whose ranges overlap. Other columns are passed over."""
    measures = [(expr, values) for expr, values in columns if is_measure(values)]
    lows = [min(values) for _, values in measures]
    highs = [max(values) for _, values in measures]
    overlapping = (
        (measures[a], measures[b])
        for a, b in combinations(range(len(measures)), 2)
        if lows[a] <= highs[b] and lows[b] <= highs[a]
    )
    tests = []
    for (left, lefts), (right, rights) in islice(overlapping, MAX_PAIRS):
        above, equal = mask_of(map(operator.gt, lefts, rights)), mask_of(map(operator.eq, lefts, rights))
        tests.append(_check(Expr(">", (left, right)), above))
        if equal:
            tests.append(_check(Expr(">=", (left, right)), above | equal))
            tests.append(_check(Expr("==", (left, right)), equal))
    return tests


def is_number(value: object) -> bool:
    """One that can be squared and summed without overflow."""
    return isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 1e100


def is_measure(values: Sequence[object]) -> bool:
    """Whether they are numbers, and more than the two of a flag."""
    return all(map(is_number, values)) and len(set(values)) > 2


def _check(expr: Expr, holds: int) -> Test:
    return Test(Node("check", expr=expr), holds)


def thresholds(numbers: Iterable[float]) -> list[float]:
    """One between each two neighbors or, in a big column, between each two quantiles."""
    ordered = sorted(numbers)
    steps = sorted(set(ordered))
    if len(steps) > MAX_THRESHOLDS:
        steps = sorted({ordered[i * (len(ordered) - 1) // MAX_THRESHOLDS] for i in range(MAX_THRESHOLDS + 1)})
    return [roundest(low, high) for low, high in pairwise(steps)]


def roundest(low: float, high: float) -> float:
    """The shortest decimal that `high` is above and `low` is not."""
    whole = isinstance(low, int) and isinstance(high, int)
    middle = (low + high) // 2 if whole else (low + high) / 2
    first = -math.ceil(math.log10(high - low or 1)) - 1
    rounded = (round(middle, digits) for digits in range(first, first + 4))
    # Among whole numbers a limit is often one of them: `amount > 400`, rather than 402.
    return shortest(next((v for v in rounded if low < v < high or (whole and v == low)), low))


def shortest(number: float) -> float:
    """A whole number as an int, which prints without `.0`."""
    return int(number) if number == int(number) and abs(number) < 1e15 else number
