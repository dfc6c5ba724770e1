"""How a candidate came about, edit by edit."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from markupsafe import Markup

from bt_harness.spec.diffing import draw_diff
from bt_harness.spec.messages import shorten
from meta_harness.report.figures import counted
from meta_harness.store import CandidateRow, SavedRun


class Step(NamedTuple):
    """An ancestor. Its diff and its `gains` include the `skipped` edits just before it."""

    row: CandidateRow
    reason: str
    diff: Markup
    gains: list[float]
    skipped: int
    is_largest: bool = False


def steps_of(run: SavedRun, line: Sequence[CandidateRow], most: int) -> list[Step]:
    """`line` runs from the base spec to a candidate. Of a long one, the edits that moved the score most."""
    by_effect = sorted(range(1, len(line) - 1), key=lambda i: -abs(line[i].score - line[i - 1].score))
    kept = sorted({0, len(line) - 1, *by_effect[: most - 1]})
    texts = run.specs(line[index].id for index in kept)
    steps = []
    for start, end in pairwise(kept):
        old, new = line[start], line[end]
        before, after = texts[old.id], texts[new.id]
        # A reason of one word is only the name of an operator.
        reason = new.reason if " " in new.reason.strip() else _in_words(before, after)
        gains = [now - was for now, was in zip(new.objective_scores, old.objective_scores, strict=False)]
        steps.append(Step(new, reason, Markup(draw_diff(before, after, context=1)), gains, end - start - 1))
    sign = run.signs[0]
    heights = [sign * step.gains[0] if step.gains else 0 for step in steps]
    if len(steps) > 1 and max(heights) > 0:
        largest = heights.index(max(heights))
        steps[largest] = steps[largest]._replace(is_largest=True)
    return steps


def _in_words(before: str, after: str) -> str:
    old, new = (Counter(line.strip() for line in text.splitlines()) for text in (before, after))
    removed, added = list((old - new).elements()), list((new - old).elements())
    if len(removed) == len(added) == 1:
        return f"Changed {_named(removed)} to {_named(added)}."
    if removed and added:
        return f"Replaced {_named(removed)} with {_named(added)}."
    if added:
        return f"Added {_named(added)}."
    return f"Removed {_named(removed)}." if removed else "Rearranged the same nodes."


def _named(lines: Sequence[str]) -> str:
    return f"“{shorten(lines[0], 80)}”" if len(lines) == 1 else counted(len(lines), "line")
