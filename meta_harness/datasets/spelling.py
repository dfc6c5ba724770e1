"""When two spellings of a name or a label are the same."""

import re
import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

_LEAST_LIKENESS = 0.7


def loosely(text: str) -> str:
    """Without what a reader overlooks: letter case, outer spaces, full width, how accents are stored."""
    return unicodedata.normalize("NFKC", text).strip().casefold()


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """`Order ID`, `order-id` and `orderId` are one column."""
    return re.sub(r"[\W_]+", "", loosely(name))


def misspelled_keys(given: Any, kept: Any) -> Iterator[tuple[str, str]]:
    """Pairs of a key that `given` has and `kept` lacks, and a like one that only `kept` has, at any depth."""
    if isinstance(given, list) and isinstance(kept, list):
        for given_item, kept_item in zip(given, kept, strict=False):
            yield from misspelled_keys(given_item, kept_item)
    elif isinstance(given, dict) and isinstance(kept, dict):
        for key, value in given.items():
            if key in kept:
                yield from misspelled_keys(value, kept[key])
                continue
            # A field that has this very value has lost nothing.
            unset = tuple(field for field in kept if field not in given and kept[field] != value)
            if field := _likest(str(key), unset):
                yield str(key), field


@lru_cache(maxsize=1024)
def _likest(key: str, fields: tuple[str, ...]) -> str | None:
    from difflib import get_close_matches

    spellings = {folded(str(field)): field for field in fields}
    close = get_close_matches(folded(key), spellings, n=1, cutoff=_LEAST_LIKENESS)
    return spellings[close[0]] if close else None
