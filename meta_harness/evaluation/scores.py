"""What an evaluator returns, and what the search keeps of one evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from bt_harness.spec.messages import shorten

if TYPE_CHECKING:
    from bt_harness import Harness, Trace

Evaluator = Callable[["Harness", Any], Any]
ONE_SCORE = ("score",)
MAX_FEEDBACK = 4000


@dataclass(frozen=True, slots=True)
class Score:
    """`feedback` tells proposers why. `reported` is shown as the score in place of the first objective."""

    objectives: float | Mapping[str, float] | Sequence[float]
    feedback: str = ""
    reported: float | None = None


@dataclass(slots=True)
class Evaluation:
    """One spec on one case. `objectives` is None when the case failed, and then `error` says why."""

    objectives: tuple[float, ...] | None
    labels: tuple[str, ...] = ()
    """Empty when the evaluator gave a list."""
    feedback: str = ""
    error: str = ""
    malformed: bool = False
    """The evaluator returned something that is no score."""
    reported: float | None = None
    tokens: int | None = 0
    usd: float | None = 0.0
    visits: int | None = None
    """What each node did, as `coverage` reads it. None when the evaluator did not run the harness."""
    inputs: dict[str, Any] | None = None
    symbols: dict[str, Any] | None = None
    """The symbols at the start and at the end of the evaluator's first run, if it was observed."""
    traces: Sequence[Trace] = ()
    samples: Sequence[dict[str, Any]] = ()
    """The symbols at some later ticks and runs, if it was observed."""


def outcome_of(returned: object) -> Evaluation:
    if type(returned) is float and math.isfinite(returned):
        return Evaluation((returned,), ONE_SCORE)
    score = returned if isinstance(returned, Score) else Score(returned)  # type: ignore[arg-type]
    given: Any = score.objectives
    if hasattr(given, "tolist"):
        given = given.tolist()
    labels: tuple[str, ...] = ONE_SCORE
    if isinstance(given, list | tuple):
        labels, values = (), tuple(map(_number, given))
    elif isinstance(given, int | float) or not isinstance(given, Mapping):
        values = (_number(given),)
    else:
        labels, values = tuple(map(str, given)), tuple(map(_number, given.values()))
    reported = None if score.reported is None else _number(score.reported)
    if not values or not all(map(math.isfinite, (*values, reported or 0))):
        wrong = shorten(repr(given if math.isfinite(reported or 0) else score.reported), 80)
        error = f"the evaluator returned {wrong}; a score is a finite number, or a dict or list of them"
        return Evaluation(None, error=error, malformed=True)
    return Evaluation(values, labels, str(score.feedback or "")[:MAX_FEEDBACK], reported=reported)


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
