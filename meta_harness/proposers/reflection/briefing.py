"""The evidence that a model is shown, within a token limit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from difflib import unified_diff
from typing import Any

from bt_harness.spec import node_line, print_expr, print_spec, tree_line
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.base import SearchView
from meta_harness.search.candidate import Candidate

CHARACTERS_PER_TOKEN = 3
"""Fewer than prose has, since specs and JSON split into short tokens."""

_TRIED, _OTHERS = 10, 3
_SMALLEST_CASE = 400


@dataclass(frozen=True, slots=True)
class Evidence:
    """A training case, and what a spec made of it."""

    index: int
    case: Any
    outcome: Evaluation

    @property
    def verdict(self) -> str:
        return "\n".join(filter(None, [self.outcome.error, self.outcome.feedback]))

    def text(self, room: int) -> str:
        outcome = self.outcome
        scores = ", ".join(f"{value:.4g}" for value in outcome.objectives or ()) or "none"
        lines = [] if self.case is None else [f"Case: {clipped(as_text(self.case), room // 4)}"]
        lines.append(f"Score: {scores}")
        if self.verdict:
            lines.append(f"Feedback: {clipped(self.verdict, room // 3 if outcome.traces else room // 2)}")
        if outcome.traces:
            left = room - sum(map(len, lines)) - 10
            lines.append(clipped("\n".join(map(str, outcome.traces)), left))
        return "\n".join(lines)


def gather(search: SearchView, parent: Candidate, count: int) -> list[Evidence]:
    """A sample of the cases that `parent` does worst on, traced. It blocks."""
    pool = search.weak_cases(parent)
    chosen = search.rng.sample(pool, min(count, len(pool)))
    # An evaluator that runs the spec elsewhere would be paid again, and show nothing new.
    unseen = parent.visits is None
    outcomes = (
        [parent.outcomes[i] for i in chosen] if unseen else search.observe(parent.spec, chosen, trace=True)
    )
    return [Evidence(i, search.cases[i], outcome) for i, outcome in zip(chosen, outcomes, strict=True)]


def briefing(
    search: SearchView, parent: Candidate, evidence: Sequence[Evidence], offered: Sequence[str], room: int
) -> str:
    """At most `room` characters. Cases come last, and get all that the other parts leave."""
    parts = [
        f"The spec ({parent.train.objectives}):\n{clipped(listing(parent), room // 2)}",
        _section("Other good specs, as changes to this one:", _front(search, parent), room // 8),
        _section("Tried already:", _tried(search, offered), room // 8),
    ]
    left = room - sum(map(len, parts)) - 100
    shown = evidence[: max(1, left // _SMALLEST_CASE)]
    cases = [item.text(left // len(shown) - 2) for item in shown]
    return "\n\n".join([*filter(None, parts), "Where it does worst:", *cases])


def listing(candidate: Candidate) -> str:
    """The spec, with a number on each node."""
    spec, lines = candidate.spec, []
    if spec.externs:
        lines += [line for line in print_spec(spec).splitlines() if line.startswith("extern ")]
    for spot in candidate.spots:
        node = spot.node
        if not spot.address:
            tree = spec.trees[spot.tree]
            lines.append(tree_line(tree))
            lines += [
                f"  symbol {s.name}: {s.type}" + (f" = {print_expr(s.default)}" if s.default else "")
                for s in tree.symbols
            ]
        comment = " ".join([*node.source.above, node.source.beside]).strip()
        lines.append(f"{spot.start + 1}| {'  ' * len(spot.address)}{node_line(node)}  {comment}".rstrip())
    return "\n".join(lines)


def clipped(text: str, room: int) -> str:
    """Keeps both ends: how a run ended matters as much as how it began."""
    if len(text) <= room:
        return text
    half = max(0, room - 3) // 2
    return f"{text[:half]}\n…\n{text[len(text) - half :]}"


def _section(heading: str, items: Sequence[str], room: int) -> str:
    """As many of the first items as fit."""
    kept: list[str] = []
    for item in items:
        room -= len(item) + 1
        if room > len(heading):
            kept.append(item)
    return "\n".join([heading, *kept]) if kept else ""


def _tried(search: SearchView, offered: Sequence[str]) -> list[str]:
    """The latest first. Offline proposers try thousands, so of theirs only the winners are news.

    `offered` has the reasons of the model's own proposals, some of which still wait for their round to end.
    """
    own = set(offered)
    entries = [entry for entry in reversed(search.history) if entry.reason in own or entry.promoted]
    scored = {entry.reason for entry in entries}
    waiting = [
        f"- {shorten(reason, 200)}: not scored yet" for reason in offered[::-1] if reason not in scored
    ]
    return waiting + [
        f"- {shorten(entry.reason, 200)}: "
        + (f"{entry.status}, {entry.score:.4g}" if entry.valid else f"invalid, {shorten(entry.error, 120)}")
        for entry in entries[:_TRIED]
    ]


def _front(search: SearchView, parent: Candidate) -> list[str]:
    others = [other for other in search.front if other.spec != parent.spec]
    ours, described = str(parent.spec).splitlines(), []
    for other in sorted(others, key=lambda other: other.train.rank, reverse=True)[:_OTHERS]:
        changes = list(unified_diff(ours, str(other.spec).splitlines(), n=0, lineterm=""))[2:]
        diff = "\n".join(line for line in changes if not line.startswith("@@"))
        described.append(f"({other.train.objectives})\n{clipped(diff, 600)}")
    return described
