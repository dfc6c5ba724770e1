"""Calibrating a classifier by cross-validation, which also tells how it does on cases it has not seen."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bt_harness.fitted.archive import Array
from bt_harness.fitted.classifier import Calibration, Classifier, Predictions, Scores, curve_terms
from meta_harness.proposers.fitting.training import Checkpoint, Texts, fit_scorers

_FEWEST_FOLDS = 5
_ENOUGH_HELD_OUT = 1200
"""Once so many cases have been held out, further folds would add time and little else."""

_USUAL_WEIGHTS = {1: [4.0], 4: [1.4, 0.6, 10.0, 0.0]}
"""By the number of scorers: where their weights start, and stay unless the cases say otherwise."""
_STRAIGHT_CURVE = np.array([1.0, 1.0, 0.0])
_UNFAMILIAR_SHARE = {1: 0.075, 4: 0.04}
"""By the number of scorers: the share of ordinary inputs that is given up to catch other subjects.
N-grams alone tell them apart less well."""
_FEW_LABELS, _MANY_LABELS = 10, 40
"""Between these, that share falls in proportion. A subject that the cases lack is likely to be about as
common as one that they have, so the more they have, the less it is worth to catch one."""


@dataclass(frozen=True)
class Fit:
    """A classifier, and what one like it predicted for cases that it was not fitted on.

    Attributes:
        rows: The cases that were held out.
        scores: What the scorers made of those.
        right: Whether each of those was answered right or, where its answer is a guess, the chance of that.
        passes: How many times the work was that of fitting once on all the cases.
    """

    classifier: Classifier
    rows: Array
    scores: Scores
    right: Array
    passes: float

    @property
    def held_out(self) -> Predictions:
        """The predictions for `rows`."""
        return self.classifier.calibration.predict(self.scores)


def fit_classifier(
    texts: Texts,
    targets: Array,
    labels: Sequence[Any],
    checkpoint: Checkpoint,
    *,
    trust: Array | None = None,
    is_draft: bool = False,
) -> Fit:
    """Fit and calibrate a classifier.

    Args:
        texts: At least two different texts.
        targets: For each text, the position of its answer in `labels`.
        labels: At least two answers.
        checkpoint: Called between steps.
        trust: For each text, the chance that its answer is right, if some answers are only guesses.
        is_draft: It will be fitted again before it is used. So if there are so many texts that one fold
            calibrates it, the texts of that fold are not fitted on, which halves the time.
    """
    assigned = _assign_folds(texts, targets)
    held: list[Array] = []
    parts: list[Scores] = []
    rows_fitted = 0
    for fold in np.unique(assigned):
        inside, outside = np.flatnonzero(assigned != fold), np.flatnonzero(assigned == fold)
        scorers = fit_scorers(texts[inside], targets[inside], labels, checkpoint)
        rows_fitted += len(inside)
        held.append(outside)
        parts.append(texts[outside].scored_by(scorers))
        if sum(map(len, held)) >= _ENOUGH_HELD_OUT:
            break
    rows = np.concatenate(held)
    scores = Scores(*map(np.concatenate, zip(*parts, strict=True)))

    calibration = replace(usual_calibration(scores), vote_weights=_vote_weights(scores.votes, targets[rows]))
    predictions = calibration.predict(scores)
    right = predictions.best == targets[rows]
    if trust is not None:
        right = right * trust[rows]
    calibration = replace(calibration, curve=_curve(predictions.probabilities, right))
    if len(held) > 1 or not is_draft:
        scorers = fit_scorers(texts, targets, labels, checkpoint)
        rows_fitted += len(texts)
    classifier = Classifier(labels, scorers, calibration, texts.encoder)
    return Fit(classifier, rows, scores, right, rows_fitted / len(texts))


def usual_calibration(ordinary: Scores) -> Calibration:
    """A calibration that takes no answers. It ranks texts well, but its probabilities are rough.

    `ordinary` are the scores of typical inputs that were not fitted on.
    """
    _, labels, scorers = ordinary.votes.shape
    share = _UNFAMILIAR_SHARE[scorers] * _FEW_LABELS / np.clip(labels, _FEW_LABELS, _MANY_LABELS)
    weights = 1 / np.maximum(ordinary.likeness.std(axis=0), 0.01)
    # The margin keeps rounding from turning away texts that tie with the least familiar one.
    least = np.quantile(ordinary.likeness @ weights, share, method="lower") - 1e-3
    return Calibration(np.array(_USUAL_WEIGHTS[scorers]), _STRAIGHT_CURVE, weights, np.asarray(least))


def _assign_folds(texts: Texts, targets: Array) -> Array:
    """Each label is spread evenly over the folds, and equal texts share one."""
    shuffled = np.random.default_rng(0).permutation(len(texts))
    groups = np.empty(len(texts), int)
    seen: dict[bytes, int] = {}
    for row in shuffled[np.argsort(targets[shuffled], kind="stable")]:
        groups[row] = seen.setdefault(texts.ngrams[row].hashes.tobytes(), len(seen))
    return groups % max(_FEWEST_FOLDS, len(seen) // _ENOUGH_HELD_OUT)


def _vote_weights(votes: Array, targets: Array) -> Array:
    """The weights under which the right answers are likeliest."""
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    count, labels, scorers = votes.shape
    usual = np.array(_USUAL_WEIGHTS[scorers])
    spread = np.maximum(usual, 2.0)
    # As in Platt scaling, n right answers are taken to show a chance of (n + 1) / (n + 2), not certainty.
    wanted = np.full((count, labels), 1 / (count + 2) / (labels - 1))
    wanted[np.arange(count), targets] = (count + 1) / (count + 2)

    def loss(weights: Array) -> tuple[float, Array]:
        logarithms = log_softmax(votes @ weights, axis=1)
        departure = (weights - usual) / spread
        value = -(wanted * logarithms).sum() + departure @ departure / 2
        gradient = np.tensordot(np.exp(logarithms) - wanted, votes, 2) + departure / spread
        return value, gradient

    weights: Array = minimize(loss, usual, jac=True, method="L-BFGS-B").x
    return weights


def _curve(probabilities: Array, right: Array) -> Array:
    """The rising curve that best turns the highest probability into the chance of being right."""
    from scipy.optimize import minimize
    from scipy.special import expit

    terms = curve_terms(probabilities)
    wanted = (right * len(right) + 1) / (len(right) + 2)

    def loss(curve: Array) -> tuple[float, Array]:
        logits, departure = terms @ curve, curve - _STRAIGHT_CURVE
        value = (np.logaddexp(0, logits) - wanted * logits).sum() + departure @ departure / 2
        return value, (expit(logits) - wanted) @ terms + departure

    bounds = [(0.05, 10), (0.05, 10), (-10, 10)]
    curve: Array = minimize(loss, _STRAIGHT_CURVE, jac=True, method="L-BFGS-B", bounds=bounds).x
    return curve
