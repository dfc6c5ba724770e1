"""Leaves that look at text."""

import re
from functools import lru_cache

# Thai, Lao, Myanmar, Khmer, kana and Han put no spaces between words, so each of their signs counts as one.
_UNSPACED = r"\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff"
WORD = rf"[^\W{_UNSPACED}]+|[{_UNSPACED}]"


def mentions(text: str, word: str) -> bool:
    """True when `text` holds `word` as a whole word or phrase, in any letter case."""
    first, pattern = _phrase(word)
    folded = text.casefold()
    if first not in folded:
        return False
    for match in pattern.finditer(folded):
        start, end = match.span(1)
        before, after = folded[start - 1 : start], folded[end : end + 1]
        if not (_runs_on(before, folded[start]) or _runs_on(after, folded[end - 1])):
            return True
    return False


@lru_cache(maxsize=8192)
def _phrase(word: str) -> tuple[str, re.Pattern[str]]:
    """The first word rules out most texts much faster than the pattern can. Its matches may overlap."""
    parts = word.casefold().split()
    if not parts:
        return "", re.compile(r"(?!)")
    return parts[0], re.compile("(?=(" + r"\s+".join(map(re.escape, parts)) + "))")


@lru_cache(maxsize=8192)
def _runs_on(outer: str, inner: str) -> bool:
    """Whether the sign beside a match makes it part of a longer word."""
    pair = outer + inner
    return bool(re.match(r"\w", outer)) and (pair.isascii() or not re.search(f"[{_UNSPACED}]", pair))
