"""Sweeping a threshold exactly, from what each case gives on either side of it."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from bt_harness.fitted.archive import Array


class Cut(NamedTuple):
    """A threshold, the share of cases that reach it, and the mean of each objective that follows."""

    threshold: float
    share: float
    objectives: tuple[float, ...]


def sweep(values: Array, above: Array, below: Array, most: int) -> list[Cut]:
    """The thresholds that no other one dominates, from the one that most cases reach to the strictest.

    Args:
        values: For each case, the number that is compared with the threshold.
        above: By case and objective, what the case gives if its value reaches the threshold. Higher is
            better in every objective.
        below: Likewise, if it does not.
        most: Where there are more trade-offs than this, those that add least are left out.

    Returns:
        Cuts whose thresholds lie strictly between two values, so that `>` and `>=` agree. The thresholds
        that every case and that no case reaches are `-inf` and `inf`.
    """
    order = np.argsort(-values, kind="stable")
    bounds = np.concatenate([[math.inf], values[order], [-math.inf]])
    gains = np.cumsum(above[order] - below[order], axis=0)
    means = (np.vstack([np.zeros(gains.shape[1]), gains]) + below.sum(axis=0)) / len(values)

    # Cases with equal values cross together.
    counts = np.flatnonzero(bounds[:-1] > bounds[1:])
    counts = counts[_undominated(means[counts].round(12))]
    counts = counts[_thinned(means[counts], most)]
    return [
        Cut(_plainest_between(bounds[count + 1], bounds[count]), count / len(values), tuple(means[count]))
        for count in counts[::-1]
    ]


def _undominated(points: Array) -> Array:
    """The positions, in ascending order, of the rows that no other row dominates or earlier row equals."""
    kept: list[int] = []
    # In this order, a row comes after all that dominate it.
    for row in np.lexsort(-points.T[::-1]):
        if not (points[kept] >= points[row]).all(axis=1).any():
            kept.append(row)
    return np.sort(kept)


def _thinned(points: Array, most: int) -> Array:
    """The best row in each objective, and then whichever is farthest from those already taken."""
    if len(points) <= most:
        return np.arange(len(points))
    scaled = points / np.maximum(np.ptp(points, axis=0), 1e-300)
    kept = list(dict.fromkeys(scaled.argmax(axis=0)))
    while len(kept) < most:
        distances = np.linalg.norm(scaled[:, None] - scaled[kept], axis=2).min(axis=1)
        kept.append(distances.argmax())
    return np.sort(kept)


def _plainest_between(low: float, high: float) -> float:
    """The number with the fewest digits in the middle half of a gap."""
    if math.isinf(low) or math.isinf(high):
        return float(low if math.isinf(low) else high)
    middle = float(low + high) / 2
    for digits in range(17):
        if abs(round(middle, digits) - middle) <= (high - low) / 4:
            return round(middle, digits)
    return middle
