"""Text as hashed word and character n-grams, weighted by TF-IDF.

Fitted files store these hashes, so any change in how they are made is a new file format.
"""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple
from zlib import crc32

import numpy as np

from bt_harness.fitted.archive import Array

MAX_CHARACTERS = 4000
"""Only this much of a text is read, from its start."""

_WORD = re.compile(r"\w+|[^\w\s]")
_FIRST_UNSPACED_SCRIPT = "\u0e00"
"""From Thai on, a run of letters may be a whole clause, and one or two letters may be a word."""
_LONGEST_CACHED_WORD = 24


class NGrams(NamedTuple):
    """The distinct n-grams of a text. Those of words have odd hashes, and those of characters even ones."""

    hashes: Array
    frequencies: Array
    """One plus the logarithm of each count."""


def ngrams_of(text: str) -> NGrams:
    """Letter case, and the ways in which Unicode can spell one letter, make no difference."""
    text = unicodedata.normalize("NFKC", text[:MAX_CHARACTERS]).casefold()
    words = _WORD.findall(text[:MAX_CHARACTERS])
    found = [_hash(f"{first} {second}") | 1 for first, second in pairwise(words)]
    for word in words:
        found += _cached_hashes(word) if len(word) <= _LONGEST_CACHED_WORD else _hashes(word)
    hashes, counts = np.unique(np.array(found, np.uint32), return_counts=True)
    return NGrams(hashes, 1 + np.log(counts, dtype=np.float32))


@dataclass(frozen=True, eq=False)
class Vocabulary:
    """The n-grams that were met in fitting."""

    hashes: Array
    """In ascending order."""
    idf: Array
    """The inverse document frequency of each, and last that of an n-gram which was never met."""

    @classmethod
    def of(cls, texts: Sequence[NGrams], most: int) -> Vocabulary:
        """The `most` commonest n-grams of some texts."""
        hashes, counts = np.unique(np.concatenate([text.hashes for text in texts]), return_counts=True)
        kept = np.sort(np.argsort(-counts, kind="stable")[:most])
        idf = 1 + np.log((1 + len(texts)) / (1 + np.append(counts[kept], 0)))
        return cls(hashes[kept], idf.astype(np.float32))

    def vector(self, text: NGrams) -> tuple[Array, Array]:
        """The positions of a text's known n-grams, and their weights.

        Words and characters each make up half of a unit vector. Unknown n-grams take their share of it, so
        a text that is mostly unknown has a short vector.
        """
        positions = self.hashes.searchsorted(text.hashes)
        known = positions < len(self.hashes)
        known[known] = self.hashes[positions[known]] == text.hashes[known]
        weights = text.frequencies * self.idf[np.where(known, positions, -1)]
        kinds = text.hashes & 1
        lengths = np.sqrt(2 * np.bincount(kinds, weights * weights, minlength=2), dtype=np.float32)
        return positions[known], (weights / lengths[kinds])[known]


def _hash(text: str) -> int:
    return crc32(text.encode(errors="surrogatepass"))


def _hashes(word: str) -> tuple[int, ...]:
    padded = f" {word} "
    sizes = (3, 4) if max(word) < _FIRST_UNSPACED_SCRIPT else (1, 2, 3)
    pieces = (padded[start : start + size] for size in sizes for start in range(len(padded) - size + 1))
    return (_hash(word) | 1, *(_hash(piece) & ~1 for piece in pieces))


_cached_hashes = lru_cache(maxsize=20_000)(_hashes)
