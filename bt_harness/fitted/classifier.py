"""A fitted text classifier, as plain arrays: several scorers, whose weighted sum gives probabilities."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from bt_harness.fitted import archive, files
from bt_harness.fitted.archive import Array
from bt_harness.fitted.embeddings import Encoder, matching_encoder, unit
from bt_harness.fitted.ngrams import MAX_CHARACTERS, NGrams, Vocabulary, ngrams_of

_NEIGHBOR_SHARPNESS = 15
"""How much more a near prototype counts than a far one."""
_ROWS_AT_ONCE = 500
_REMEMBERED_TEXTS = 10_000


class Scores(NamedTuple):
    """What the scorers make of some texts."""

    votes: Array
    """By text, label and scorer: how much speaks for that label."""
    likeness: Array
    """By text and sign: how much the text is like those that were fitted on."""


class Predictions(NamedTuple):
    """One row for each text."""

    probabilities: Array
    """Of each label."""
    confidence: Array
    """The calibrated chance that the likeliest label is right, or 0 for a text that is not familiar."""
    familiar: Array
    """Whether the text is like those that were fitted on."""

    @property
    def best(self) -> Array:
        """The position of the likeliest label."""
        positions: Array = self.probabilities.argmax(axis=1)
        return positions


@dataclass(frozen=True, eq=False)
class NGramScorer:
    """A linear model of n-grams."""

    weights: Array
    """By n-gram and label, as bytes. Times `scale`, they are the model's coefficients."""
    scale: Array
    bias: Array
    support: Array
    """By n-gram and label: how many cases had both, counted up to 3."""

    def score(self, vocabulary: Vocabulary, texts: Sequence[NGrams]) -> Scores:
        """The signs of likeness are the best margin, and how much of the text was met with that label."""
        margins = np.empty((len(texts), len(self.bias)), np.float32)
        likeness = np.empty((len(texts), 2), np.float32)
        for row, text in enumerate(texts):
            positions, values = vocabulary.vector(text)
            margins[row] = values @ self.weights[positions] * self.scale + self.bias
            best = margins[row].argmax()
            support = self.support[positions, best]
            likeness[row] = margins[row, best], values**2 @ (support / (support + 1))
        return Scores(margins[:, :, None], likeness)


@dataclass(frozen=True, eq=False)
class EmbeddingScorer:
    """A linear model of sentence embeddings, and their nearness to each label's prototypes and centroid."""

    weights: Array
    bias: Array
    mean: Array
    whitening: Array
    """Shrinks the directions in which cases with the same label differ."""
    prototypes: Array
    """The directions of small clusters of cases, as bytes, in the order of their labels."""
    starts: Array
    """Where each label's prototypes start."""
    centroids: Array

    def score(self, vectors: Array) -> Scores:
        """The sign of likeness is the similarity to the nearest prototype."""
        votes, likeness = [], []
        for start in range(0, len(vectors), _ROWS_AT_ONCE):
            rows = vectors[start : start + _ROWS_AT_ONCE]
            whitened = unit((rows - self.mean) @ self.whitening)
            similarity = whitened @ self._unit_prototypes.T
            density = np.add.reduceat(np.exp(_NEIGHBOR_SHARPNESS * similarity), self.starts, axis=1)
            nearness = np.log(density) / _NEIGHBOR_SHARPNESS
            votes.append(np.dstack([rows @ self.weights + self.bias, nearness, whitened @ self.centroids.T]))
            likeness.append(similarity.max(axis=1, keepdims=True))
        return Scores(np.concatenate(votes), np.concatenate(likeness))

    @cached_property
    def _unit_prototypes(self) -> Array:
        return unit(self.prototypes.astype(np.float32))


@dataclass(frozen=True, eq=False)
class Scorers:
    """Everything that is fitted to the cases themselves."""

    vocabulary: Vocabulary
    ngrams: NGramScorer
    embeddings: EmbeddingScorer | None

    def score(self, texts: Sequence[NGrams], vectors: Array | None) -> Scores:
        """`vectors` are the embeddings of the same texts, if there is a scorer for them."""
        scores = self.ngrams.score(self.vocabulary, texts)
        if self.embeddings is None or vectors is None:
            return scores
        more = self.embeddings.score(vectors)
        return Scores(np.dstack([scores.votes, more.votes]), np.hstack([scores.likeness, more.likeness]))


@dataclass(frozen=True, eq=False)
class Calibration:
    """How scores become predictions. It is fitted to the scores of cases that the scorers had not seen."""

    vote_weights: Array
    curve: Array
    """The weights of `curve_terms`, which give the log-odds that the likeliest label is right."""
    likeness_weights: Array
    least_likeness: Array

    def predict(self, scores: Scores) -> Predictions:
        """The probabilities are a softmax of the weighted votes."""
        logits = scores.votes @ self.vote_weights
        odds = np.exp(logits - logits.max(axis=1, keepdims=True))
        probabilities = odds / odds.sum(axis=1, keepdims=True)
        chance = 1 / (1 + np.exp(-curve_terms(probabilities) @ self.curve))
        familiar = scores.likeness @ self.likeness_weights >= self.least_likeness
        return Predictions(probabilities, chance * familiar, familiar)


def curve_terms(probabilities: Array) -> Array:
    """The terms of beta calibration. Weights of 1, 1 and 0 leave the highest probability as it is."""
    highest = np.minimum(probabilities.max(axis=1), 1 - 1e-9)
    return np.column_stack([np.log(highest), -np.log1p(-highest), np.ones_like(highest)])


@dataclass(frozen=True, eq=False)
class Classifier:
    """What a `.model` file holds.

    Attributes:
        labels: The answers that it can give.
        encoder: The sentence encoder that it needs, if any.
        promise: For a distilled one, the `agreement` that was certified, and at which `confidence`.
    """

    labels: Sequence[Any]
    scorers: Scorers
    calibration: Calibration
    encoder: Encoder | None = None
    promise: dict[str, float] = field(default_factory=dict)

    def predict(self, texts: Sequence[str]) -> Predictions:
        """The probabilities of the labels for each of one or more texts."""
        vectors = self.encoder.encode(texts) if self.encoder else None
        return self.calibration.predict(self.scorers.score([ngrams_of(text) for text in texts], vectors))

    def predict_one(self, text: str) -> Predictions:
        """`predict` for one text. It is remembered, since searches and gates meet each case many times."""
        return self._remembered(text[:MAX_CHARACTERS])

    @cached_property
    def _remembered(self) -> Callable[[str], Predictions]:
        return lru_cache(maxsize=_REMEMBERED_TEXTS)(lambda text: self.predict([text]))

    def store(self, stem: str) -> str:
        """Write it to the user's cache, and return the file's name, which starts with `stem`."""
        header: dict[str, Any] = {"labels": list(self.labels), "promise": self.promise}
        arrays = {
            **archive.arrays_of(self.scorers.vocabulary, "vocabulary"),
            **archive.arrays_of(self.scorers.ngrams, "ngrams"),
            **archive.arrays_of(self.calibration, "calibration"),
        }
        if self.encoder:
            header["encoder"] = {"source": self.encoder.source, "fingerprint": self.encoder.fingerprint}
            arrays |= archive.arrays_of(self.scorers.embeddings, "embeddings")
        return files.store(stem, ".model", archive.pack(header, arrays))


def load_classifier(path: Path) -> Classifier:
    """The classifier in a `.model` file.

    Raises:
        ConfigurationError: The file is damaged, or needs an embedding model that cannot be had.
    """
    return archive.load(path, ".model", _build)


def _build(header: dict[str, Any], arrays: dict[str, Array]) -> Classifier:
    encoder = matching_encoder(**header["encoder"]) if "encoder" in header else None
    scorers = Scorers(
        archive.part_of(Vocabulary, arrays, "vocabulary"),
        archive.part_of(NGramScorer, arrays, "ngrams"),
        archive.part_of(EmbeddingScorer, arrays, "embeddings") if encoder else None,
    )
    calibration = archive.part_of(Calibration, arrays, "calibration")
    classifier = Classifier(header["labels"], scorers, calibration, encoder, header["promise"])

    # Arrays that do not fit together show now, and not on some later input.
    count, labels = len(scorers.vocabulary.hashes), len(classifier.labels)
    shapes = [
        (scorers.vocabulary.idf.shape, (count + 1,)),
        (scorers.ngrams.weights.shape, (count, labels)),
        (scorers.ngrams.support.shape, (count, labels)),
        (classifier.predict(["a"]).probabilities.shape, (1, labels)),
    ]
    if any(found != wanted for found, wanted in shapes):
        raise ValueError("its arrays do not fit together")
    return classifier
