"""Choosing a threshold of confidence at which agreement is certain enough, however few the cases.

This is fixed-sequence testing with exact binomial bounds, known as Learn then Test (Angelopoulos et al.,
2021). The thresholds are tried in an order that is fixed before the sample is looked at, and the first
failure ends the walk. So the chance of a false promise is that of one test, however many are tried.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import betaincinv

from bt_harness.fitted.archive import Array

RISK = 0.05
"""The chance that a promise is false."""

_LEAST_CONFIDENCE = 0.5
"""An answer that is likelier wrong than right is never given, even if the promise has room for it."""
_STEPS = 400


class Certificate(NamedTuple):
    """Of `sampled` random inputs, `handled` reached `threshold`, and `agreed` of those were right."""

    threshold: float
    sampled: int
    handled: int
    agreed: int


def lower_bound(agreed: int, handled: int) -> float:
    """The one-sided Clopper-Pearson bound: the true share is below it only with a chance of `RISK`."""
    return float(betaincinv(agreed, handled - agreed + 1, RISK)) if agreed else 0.0


def upper_bound(agreed: int, handled: int) -> float:
    """As `lower_bound`, from above."""
    return 1 - lower_bound(handled - agreed, handled)


def fewest_handled(agreement: float) -> int:
    """How many inputs must be handled, with none wrong, to certify a share."""
    return math.ceil(math.log(RISK) / math.log(agreement))


def plan(confidence: Array, agrees: Array, agreement: float) -> list[float]:
    """The thresholds to try, from the one that is likeliest to pass down to the loosest.

    A stricter one would leave too few inputs to prove anything, and end the walk at its first step.

    Args:
        confidence: For typical inputs, of which none is in the sample.
        agrees: For each of those, whether it is answered alike, or the chance of that.
        agreement: The share to be promised.
    """
    steps = np.quantile(confidence, np.linspace(0, 1, _STEPS), method="lower")
    # Rounded down, so that inputs with just this confidence still reach it.
    thresholds = np.unique(np.floor(steps * 10_000) / 10_000)
    thresholds = np.append(_LEAST_CONFIDENCE, thresholds[thresholds > _LEAST_CONFIDENCE])

    def evidence(threshold: float) -> float:
        handled = agrees[confidence >= threshold]
        return float((handled - agreement).sum() / math.sqrt(len(handled))) if len(handled) else -math.inf

    first = max(thresholds, key=evidence)
    return [float(threshold) for threshold in thresholds[::-1] if threshold <= first]


def certify(
    thresholds: Sequence[float], confidence: Array, agrees: Array, repeats: Array, agreement: float
) -> Certificate | None:
    """The last of the thresholds to pass before one fails, or None if the first fails.

    Args:
        thresholds: From `plan`.
        confidence: For each distinct input of a random sample, which nothing was fitted on.
        agrees: Whether each is answered alike.
        repeats: How often each was drawn. The bound must hold both with repeats counted, as they are in
            traffic, and without, since copies of a row are no further evidence.
        agreement: The share to be promised.
    """
    certificate = None
    for threshold in thresholds:
        handled = confidence >= threshold
        agreed = handled & agrees
        counts = int(repeats[agreed].sum()), int(repeats[handled].sum())
        if min(lower_bound(*counts), lower_bound(int(agreed.sum()), int(handled.sum()))) < agreement:
            break
        certificate = Certificate(threshold, int(repeats.sum()), handled=counts[1], agreed=counts[0])
    return certificate
