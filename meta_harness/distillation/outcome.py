"""What a distillation hands back, in the form of a search's result."""

from __future__ import annotations

from collections.abc import Sequence

from bt_harness.spec import Spec
from meta_harness.distillation.learning import Student
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.fitness import Objectives
from meta_harness.proposers.fitting.certificate import RISK
from meta_harness.result import Optimized, Point
from meta_harness.search.candidate import Entry

_OBJECTIVES = ("agreement", "passed_on")


def left_alone(base: Spec, meter: Meter, stop_reason: str, notes: Sequence[str]) -> Optimized:
    """The result whose best spec is the agent as it was."""
    return _result([_base_entry(base)], [base], meter, stop_reason, notes)


def distilled(
    base: Spec, best: Spec, target: str, student: Student, meter: Meter, notes: Sequence[str]
) -> Optimized:
    """The result whose best spec has a certified stage. Its scores are those of the certificate's sample."""
    threshold, sampled, handled, agreed = student.certificate
    scores = [1 - (handled - agreed) / sampled, 1 - handled / sampled]
    reason = f"give '{target}' by a classifier, and ask the agent below a confidence of {threshold:g}"
    entry = Entry(1, 1, best, "distill", reason, (0,), "promoted", scores[0], scores, sampled)
    promised = student.classifier.promise["agreement"]
    certified = (
        f"A classifier, fitted on {student.fitted_on:,} answers, handled {handled:,} of {sampled:,} other "
        f"inputs, drawn at random, and agreed on {agreed:,} ({agreed / handled:.1%}). With {1 - RISK:.0%} "
        f"confidence, it agrees on at least {100 * promised:g}% of what it handles."
    )
    return _result([_base_entry(base), entry], [base, best], meter, "certified", [certified, *notes])


def _base_entry(base: Spec) -> Entry:
    return Entry(0, 0, base, "base", "", (), "base", 1.0, [1.0, 1.0])


def _result(
    history: list[Entry], specs: list[Spec], meter: Meter, stop_reason: str, notes: Sequence[str]
) -> Optimized:
    front = [
        Point(entry.id, entry.spec, entry.score, Objectives(entry.objective_scores, _OBJECTIVES), spec.size)
        for entry, spec in zip(history, specs, strict=True)
    ]
    return Optimized(
        best=front[-1],
        base=front[0],
        front=front,
        history=history,
        improvements=len(front) - 1,
        proposals=len(front) - 1,
        evaluations=meter.evaluations,
        seconds=meter.seconds,
        tokens=meter.ceiling.spent.tokens,
        usd=meter.ceiling.spent.usd,
        stop_reason=stop_reason,
        executed=True,
        minimized=("passed_on",),
        notes=list(notes),
        picks={"best": front[-1]},
        distilled=True,
    )
