"""Worked examples, and finding those that are most like an input."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from bt_harness.fitted import archive, files
from bt_harness.fitted.archive import Array
from bt_harness.fitted.embeddings import Encoder, matching_encoder, unit
from bt_harness.fitted.ngrams import Vocabulary, ngrams_of

_MOST_NGRAMS = 200_000


class Examples:
    """What an `.examples` file holds: the texts and answers of cases, and perhaps their embeddings."""

    def __init__(
        self,
        texts: Sequence[str],
        answers: Sequence[Any],
        encoder: Encoder | None = None,
        vectors: Array | None = None,
    ) -> None:
        """`vectors` are the embeddings that `encoder` gave for the texts, at any scale."""
        self._pairs = list(zip(texts, answers, strict=True))
        self._encoder = encoder
        self._vectors = None if vectors is None else unit(vectors.astype(np.float32))

        # An inverted index: for each n-gram, the examples that have it, and its weight there.
        ngrams = [ngrams_of(text) for text in texts]
        self._vocabulary = Vocabulary.of(ngrams, _MOST_NGRAMS)
        positions, weights = zip(*map(self._vocabulary.vector, ngrams), strict=True)
        columns = np.concatenate(positions)
        order = np.argsort(columns, kind="stable")
        self._rows = np.repeat(np.arange(len(texts), dtype=np.int32), list(map(len, positions)))[order]
        self._weights = np.concatenate(weights)[order]
        self._starts = columns[order].searchsorted(np.arange(len(self._vocabulary.hashes) + 1))

    def nearest(self, text: str, count: int) -> list[tuple[str, Any]]:
        """The `count` examples that are most like a text, nearest first."""
        similarity = np.zeros(len(self._pairs), np.float32)
        for position, weight in zip(*self._vocabulary.vector(ngrams_of(text)), strict=True):
            having = slice(self._starts[position], self._starts[position + 1])
            similarity[self._rows[having]] += weight * self._weights[having]
        if self._encoder and self._vectors is not None:
            similarity += 2 * (self._vectors @ self._encoder.encode([text])[0])
        return [self._pairs[row] for row in np.argsort(-similarity, kind="stable")[:count]]


def store_examples(stem: str, texts: Sequence[str], answers: Sequence[Any], encoder: Encoder | None) -> str:
    """Write an `.examples` file to the user's cache, and return its name, which starts with `stem`."""
    header: dict[str, Any] = {"texts": list(texts), "answers": list(answers)}
    arrays = {}
    if encoder:
        header["encoder"] = {"source": encoder.source, "fingerprint": encoder.fingerprint}
        arrays["vectors"] = archive.directions(encoder.encode(texts))
    return files.store(stem, ".examples", archive.pack(header, arrays))


def load_examples(path: Path) -> Examples:
    """The examples in an `.examples` file.

    Raises:
        ConfigurationError: The file is damaged, or needs an embedding model that cannot be had.
    """
    return archive.load(path, ".examples", _build)


def _build(header: dict[str, Any], arrays: dict[str, Array]) -> Examples:
    encoder = matching_encoder(**header["encoder"]) if "encoder" in header else None
    examples = Examples(header["texts"], header["answers"], encoder, arrays.get("vectors"))
    examples.nearest("a", 1)  # Arrays that do not fit together show now.
    return examples
