"""Leaves that look at text."""

import re
from functools import lru_cache


def mentions(text: str, word: str) -> bool:
    """True when `text` holds `word` as a whole word or phrase, in any letter case."""
    first, pattern = _phrase(word)
    folded = text.casefold()
    return first in folded and pattern.search(folded) is not None


@lru_cache(maxsize=8192)
def _phrase(word: str) -> tuple[str, re.Pattern[str]]:
    """The first word rules out most texts much faster than the pattern can."""
    parts = word.casefold().split()
    if not parts:
        return "", re.compile(r"(?!)")
    return parts[0], re.compile(r"(?<!\w)" + r"\s+".join(map(re.escape, parts)) + r"(?!\w)")
