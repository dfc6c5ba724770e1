"""What an evaluator returns, and what the search keeps of one evaluation."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from bt_harness.spec.messages import shorten

if TYPE_CHECKING:
    from bt_harness import Harness, Trace

Evaluator = Callable[["Harness", Any], Any]
ONE_SCORE = ("score",)
MAX_FEEDBACK = 4000
MOST_DEMONSTRATED_STEPS = 1000
"""Of a longer demonstration, this many are kept, evenly spread."""


@dataclass(frozen=True, slots=True)
class Score:
    """What an evaluator may return in place of a plain number.

    Attributes:
        objectives: One number, or several in a dict or a list. Higher is better, unless `minimize` names one.
        feedback: Why the case scored as it did, for a proposing model and the report.
        reported: A number to show as the score, in place of the first objective.
        rewards: For an episode, the reward that followed each tick. The search learns a policy from them.
        state: For an episode, a dict of the few facts that describe the world at its end, such as
            `{"door": "open", "holding": "key"}`. A plan that reaches new facts is kept and extended.
        demonstration: For an episode, what an expert would do: a dict for each step, with the tree's inputs
            and the right outputs, such as `{"angle": 0.1, "push": "right"}`. The search fits a tree to them.
    """

    objectives: float | Mapping[str, float] | Sequence[float]
    feedback: str = ""
    reported: float | None = None
    rewards: Sequence[float] = ()
    state: Mapping[str, object] | None = None
    demonstration: Sequence[Mapping[str, Any]] = ()


class Evaluation(NamedTuple):
    """One spec on one case."""

    objectives: tuple[float, ...] | None
    """None if the case failed, and then `error` says why."""
    labels: tuple[str, ...] = ()
    """The names of the objectives. Empty when the evaluator gave a list."""
    feedback: str = ""
    error: str = ""
    """What the evaluator or the spec raised. A spec's error is kept even if the evaluator gave a score."""
    malformed: bool = False
    """The evaluator returned something that is no score."""
    reported: float | None = None
    tokens: int | None = 0
    """What the agent alone used, with cached replies at full price. None is unknown. So it is with `usd`."""
    usd: float | None = 0.0
    visits: int | None = None
    """What each node did, as `coverage` reads it. None when the evaluator did not run the harness."""
    inputs: dict[str, Any] | None = None
    """The symbols at the start of the evaluator's first run, if it was observed."""
    symbols: dict[str, Any] | None = None
    """The symbols at the end of that run."""
    traces: Sequence[Trace] = ()
    samples: Sequence[dict[str, Any]] = ()
    """The symbols at some later ticks and runs, if it was observed."""
    unset: Sequence[str] = ()
    """The outputs that a run ended without."""
    given: dict[str, Any] | None = None
    """The outputs of the evaluator's first run, unless the case scored 1."""
    judge_tokens: int = 0
    """What the evaluator used beside the agent, as on a judge. So it is with `judge_usd`."""
    judge_usd: float = 0.0
    simulators: Sequence[str] = ()
    """In a probe, the types of the resources that the evaluator made anew for this case."""
    rewards: Sequence[float] = ()
    """The reward that followed each tick, if it was observed or explored."""
    steps: Sequence[Sequence[Any]] = ()
    """For each pass of the tree, the values of its inputs and then of its outputs, if it was explored."""
    facts: Sequence[str] = ()
    """Each item of the evaluator's `state`, as text, if it was observed or explored."""
    demonstration: Sequence[dict[str, Any]] = ()
    """An expert's steps, if it was observed or explored."""

    @property
    def all_tokens(self) -> int:
        """What this evaluation takes of a budget in tokens."""
        return (self.tokens or 0) + self.judge_tokens

    @property
    def all_usd(self) -> float:
        """What this evaluation takes of a budget in dollars."""
        return (self.usd or 0) + self.judge_usd


def evaluation_of(returned: object) -> Evaluation:
    """Read what an evaluator returned. Anything but finite numbers gives a malformed evaluation."""
    if type(returned) is float and math.isfinite(returned):
        return Evaluation((returned,), ONE_SCORE)
    # A DSPy metric returns Prediction(score=…, feedback=…).
    feedback = getattr(returned, "feedback", "")
    score = returned if isinstance(returned, Score) else Score(returned, feedback)  # type: ignore[arg-type]
    given: Any = score.objectives
    if hasattr(given, "tolist"):
        given = given.tolist()
    labels: tuple[str, ...] = ONE_SCORE
    if isinstance(given, list | tuple):
        labels = ()
        values = tuple(map(_number, given))
    elif isinstance(given, int | float) or not isinstance(given, Mapping):
        values = (_number(given),)
    else:
        labels = tuple(map(str, given))
        values = tuple(map(_number, given.values()))
    reported = None if score.reported is None else _number(score.reported)
    if not values or not all(map(math.isfinite, (*values, reported or 0))):
        wrong = shorten(repr(given if math.isfinite(reported or 0) else score.reported), 80)
        error = f"the evaluator returned {wrong}; a score is a finite number, or a dict or list of them"
        return Evaluation(None, error=error, malformed=True)
    return Evaluation(values, labels, str(score.feedback or "")[:MAX_FEEDBACK], reported=reported)


def with_episode(evaluation: Evaluation, score: Score) -> Evaluation:
    """Add what a score tells of its episode. If a part is of the wrong kind, the evaluation is malformed."""
    try:
        rewards = tuple(map(_number, score.rewards))
    except TypeError:
        rewards = (math.nan,)
    if not all(map(math.isfinite, rewards)):
        error = f"a Score's rewards are a list of finite numbers, not {shorten(repr(score.rewards), 80)}"
        return Evaluation(None, error=error, malformed=True)
    if not isinstance(score.state, Mapping | None):
        error = f"a Score's state is a dict, not {shorten(repr(score.state), 80)}"
        return Evaluation(None, error=error, malformed=True)
    steps = score.demonstration
    if not isinstance(steps, list | tuple) or not all(isinstance(step, Mapping) for step in steps):
        error = f"a Score's demonstration is a list with a dict for each step, not {shorten(repr(steps), 80)}"
        return Evaluation(None, error=error, malformed=True)
    kept = min(len(steps), MOST_DEMONSTRATED_STEPS)
    demonstration = tuple(_plain_step(steps[index * len(steps) // kept]) for index in range(kept))
    facts = tuple(f"{name!r}={value!r}" for name, value in (score.state or {}).items())
    return evaluation._replace(rewards=rewards, facts=facts, demonstration=demonstration)


def _plain_step(step: Mapping[str, Any]) -> dict[str, Any]:
    """A copy with Python's numbers in place of NumPy's."""
    return {name: value.tolist() if hasattr(value, "tolist") else value for name, value in step.items()}


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, str | bytes) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan
