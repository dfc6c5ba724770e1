"""Fitting the scorers of a text classifier, with scikit-learn."""

from __future__ import annotations

import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bt_harness.fitted.archive import Array, directions
from bt_harness.fitted.classifier import (
    EmbeddingScorer,
    NGramScorer,
    Scorers,
    Scores,
)
from bt_harness.fitted.embeddings import Encoder, unit
from bt_harness.fitted.ngrams import NGrams, Vocabulary, ngrams_of

_MOST_NGRAMS, _MOST_WEIGHTS = 100_000, 8_000_000
_MOST_PROTOTYPES = 6000
_MOST_CLUSTERED = 2000
"""Of one label's cases. Clustering takes time and memory by the square of this."""
_TEXTS_BETWEEN_CHECKPOINTS = 200

Checkpoint = Callable[[], object]
"""Called between steps. It raises to stop the work."""


@dataclass(frozen=True)
class Texts:
    """Texts as scorers read them. They are read once, however often they are fitted on."""

    ngrams: Sequence[NGrams]
    vectors: Array | None = None
    encoder: Encoder | None = None

    @classmethod
    def read(cls, texts: Sequence[str], encoder: Encoder | None, checkpoint: Checkpoint) -> Texts:
        """Hash the n-grams of one or more texts and, given an encoder, embed them."""
        ngrams: list[NGrams] = []
        vectors = []
        for start in range(0, len(texts), _TEXTS_BETWEEN_CHECKPOINTS):
            checkpoint()
            batch = texts[start : start + _TEXTS_BETWEEN_CHECKPOINTS]
            ngrams.extend(map(ngrams_of, batch))
            if encoder:
                vectors.append(encoder.encode(batch))
        return cls(ngrams, np.concatenate(vectors) if encoder else None, encoder)

    def __len__(self) -> int:
        return len(self.ngrams)

    def __getitem__(self, rows: Array) -> Texts:
        vectors = None if self.vectors is None else self.vectors[rows]
        return Texts([self.ngrams[row] for row in rows], vectors, self.encoder)

    def __add__(self, other: Texts) -> Texts:
        vectors = None
        if self.vectors is not None and other.vectors is not None:
            vectors = np.concatenate([self.vectors, other.vectors])
        return Texts([*self.ngrams, *other.ngrams], vectors, self.encoder)

    def scored_by(self, scorers: Scorers) -> Scores:
        """What some scorers make of these texts."""
        return scorers.score(self.ngrams, self.vectors)


def fit_scorers(texts: Texts, targets: Array, labels: Sequence[Any], checkpoint: Checkpoint) -> Scorers:
    """Fit the scorers. `targets` has, for each text, the position of its answer among two or more labels."""
    # A label's name is one more case of it. That helps where cases are few, and leaves no label without one.
    texts += Texts.read([_words_of(label) for label in labels], texts.encoder, checkpoint)
    targets = np.concatenate([targets, np.arange(len(labels))])

    vocabulary = Vocabulary.of(texts.ngrams, min(_MOST_NGRAMS, _MOST_WEIGHTS // len(labels)))
    ngrams = _fit_ngrams(vocabulary, texts.ngrams, targets, checkpoint)
    embeddings = None
    if texts.vectors is not None:
        checkpoint()
        embeddings = _fit_embeddings(texts.vectors, targets)
    return Scorers(vocabulary, ngrams, embeddings)


def _words_of(label: Any) -> str:
    """`card_arrival` and `CardArrival` as two words."""
    return re.sub(r"_|(?<=[a-z])(?=[A-Z])", " ", str(label))


def _fit_ngrams(
    vocabulary: Vocabulary, texts: Sequence[NGrams], targets: Array, checkpoint: Checkpoint
) -> NGramScorer:
    from scipy import sparse
    from sklearn.svm import LinearSVC

    positions, values = zip(*map(vocabulary.vector, texts), strict=True)
    starts = np.cumsum([0, *map(len, positions)], dtype=np.int32)
    matrix = sparse.csr_array(
        (np.concatenate(values, dtype=float), np.concatenate(positions, dtype=np.int32), starts),
        shape=(len(texts), len(vocabulary.hashes)),
    )
    checkpoint()
    weights, bias = _linear(LinearSVC(dual=True, tol=0.1, random_state=0), matrix, targets)
    scale = np.maximum(np.abs(weights).max(axis=0), 1e-12) / 127

    membership = sparse.csr_array((np.ones(len(targets), np.int32), (np.arange(len(targets)), targets)))
    support = (matrix > 0).T @ membership
    support.data = np.minimum(support.data, 3)
    return NGramScorer(
        np.round(weights / scale).astype(np.int8), scale, bias, support.astype(np.uint8).toarray(order="C")
    )


def _fit_embeddings(vectors: Array, targets: Array) -> EmbeddingScorer:
    from sklearn.linear_model import LogisticRegression

    weights, bias = _linear(LogisticRegression(C=30, max_iter=60), vectors, targets)
    members = [np.flatnonzero(targets == label) for label in range(len(bias))]

    means = np.array([vectors[rows].mean(axis=0) for rows in members])
    deviations = vectors - means[targets]
    variances, axes = np.linalg.eigh(deviations.T @ deviations / len(vectors))
    whitening = (axes / np.sqrt(variances + 2 * variances.mean() + 1e-6)).astype(np.float16)
    mean = vectors.mean(axis=0)
    whitened = unit((vectors - mean) @ whitening)

    share = min(0.5, _MOST_PROTOTYPES / len(vectors))
    clusters = [_cluster_means(whitened[rows], int(share * len(rows))) for rows in members]
    return EmbeddingScorer(
        weights,
        bias,
        mean,
        whitening.astype(np.float32),
        directions(np.concatenate(clusters)),
        np.cumsum([0, *map(len, clusters[:-1])]),
        unit(np.array([whitened[rows].mean(axis=0) for rows in members])),
    )


def _cluster_means(vectors: Array, count: int) -> Array:
    from scipy.cluster.hierarchy import fcluster, ward

    if count <= 1:
        return np.atleast_2d(vectors.mean(axis=0))
    vectors = vectors[:: 1 + len(vectors) // _MOST_CLUSTERED]
    clusters = fcluster(ward(vectors), min(count, len(vectors) // 2), "maxclust")
    return np.array([vectors[clusters == cluster].mean(axis=0) for cluster in np.unique(clusters)])


def _linear(estimator: Any, features: Any, targets: Array) -> tuple[Array, Array]:
    """The coefficients by feature and label, and each label's intercept."""
    from sklearn.exceptions import ConvergenceWarning

    with warnings.catch_warnings():
        # Stopping early is meant, and so are many labels with few cases.
        warnings.simplefilter("ignore", ConvergenceWarning)
        warnings.filterwarnings("ignore", "The number of unique classes")
        estimator.fit(features, targets)
    weights, bias = estimator.coef_.T, estimator.intercept_
    if len(bias) == 1:  # Of two labels, scikit-learn scores only the second.
        weights, bias = np.hstack([-weights, weights]), np.hstack([-bias, bias])
    return np.ascontiguousarray(weights, np.float32), bias.astype(np.float32)
