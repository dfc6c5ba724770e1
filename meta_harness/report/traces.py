"""The nodes that ran for one case, cut down to those that decided its answer."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from bt_harness.runtime.drawing import note_of
from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import node_line
from bt_harness.spec.messages import shorten
from meta_harness.evaluation.coverage import Spot
from meta_harness.store import CaseTrace

MOST_LINES = 20


class TraceLine(NamedTuple):
    """The `status` of a line that stands for several that are left out is `gap`."""

    depth: int
    status: str
    text: str
    note: str = ""


def traced(trace: CaseTrace) -> Iterator[TraceLine]:
    for span in trace.spans:
        remarks = [*span["notes"], span["reason"]]
        if tokens := span["usage"]["tokens"]:
            remarks.append(f"{tokens:,} tokens")
        note = note_of(span["writes"], remarks)
        yield TraceLine(len(span["address"]), span["status"], shorten(span["text"], 200), note)


def reached(spots: Sequence[Spot], visits: int) -> Iterator[TraceLine]:
    """With no trace, what is known of every case: the nodes that ran, and how the leaves ended."""
    position = 0
    while position < len(spots):
        spot = spots[position]
        if not visits & spot.bits:
            position = spot.stop
            continue
        position += 1
        succeeded, failed = bool(visits & spot.bit(SUCCEEDED)), bool(visits & spot.bit(FAILED))
        status = ""
        if succeeded != failed:
            status = "success" if succeeded else "failure"
        yield TraceLine(len(spot.address), status, shorten(node_line(spot.node), 200))


def deciding_path(lines: Sequence[TraceLine]) -> list[TraceLine]:
    """About `MOST_LINES`: the last leaf, then what wrote, then what did not fail, each with its ancestors.

    The branches that were tried in vain come first in a trace, and so are the first to go.
    """
    if len(lines) <= MOST_LINES:
        return list(lines)
    parents = _parents(lines)
    leaves = sorted(set(range(len(lines))) - set(parents), reverse=True)
    telling = [index for index in leaves if lines[index].status != "failure"]
    telling.sort(key=lambda index: not lines[index].note)
    kept: set[int] = set()
    for leaf in [leaves[0], *telling, *leaves[:3]]:
        if len(kept) >= MOST_LINES:
            break
        index: int | None = leaf
        while index is not None and index not in kept:
            kept.add(index)
            index = parents[index]
    path = []
    previous = -1
    for index in sorted(kept):
        if left_out := index - previous - 1:
            path.append(TraceLine(lines[index].depth, "gap", f"{left_out:,} more"))
        path.append(lines[index])
        previous = index
    return path


def _parents(lines: Sequence[TraceLine]) -> list[int | None]:
    parents: list[int | None] = []
    open_lines: list[int] = []
    for index, line in enumerate(lines):
        while open_lines and lines[open_lines[-1]].depth >= line.depth:
            open_lines.pop()
        parents.append(open_lines[-1] if open_lines else None)
        open_lines.append(index)
    return parents
