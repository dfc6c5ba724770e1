"""What the proposer's model is shown in one turn: the spec, cases, and what became of earlier proposals."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from difflib import unified_diff
from itertools import chain, takewhile, zip_longest
from statistics import median_high

from bt_harness.spec.messages import shorten
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.reflection.edits import Editor
from meta_harness.proposers.reflection.evidence import Evidence, clipped
from meta_harness.search.candidate import Entry, best_first

CHARACTERS_PER_TOKEN = 3
"""Fewer than prose has, since specs and JSON split into short tokens."""
_TRACED, _NOTES, _OTHER_SPECS = 3, 12, 3
_CASES_COMPARED, _CHARACTERS_COMPARED = 200, 2000

_OUTCOMES = {
    "promoted": "It became the best spec.",
    "smaller": "It was as good as the best spec and smaller, and replaced it.",
    "front": "It is a trade-off: better than the best spec in one objective, and worse in another.",
    "kept": "It did well on some training cases, but has not replaced the best spec.",
    "rejected": "It met the training cases, and was no better.",
    "dropped": "It was behind after a few cases, and was stopped.",
}


def misses(own: Sequence[Entry]) -> int:
    """How many of the latest proposals in a row did not replace the best spec."""
    return len(list(takewhile(lambda entry: entry.status not in ("promoted", "smaller"), reversed(own))))


async def briefing(editor: Editor, evidence: Evidence, own: Sequence[Entry], room: int) -> str:
    """The whole spec, and about `room` characters of cases. `own` has the model's earlier proposals."""
    search, parent = evidence.search, evidence.parent
    tokens = sum(each.tokens or 0 for each in parent.outcomes) / len(parent.outcomes)
    usd = sum(each.usd or 0 for each in parent.outcomes) / len(parent.outcomes)
    scores = f"On {len(parent.outcomes)} training cases: {parent.train.objectives}."
    if tokens and usd:
        scores += f" A case costs {tokens:,.0f} tokens (${usd:.2g})."
    elif tokens:
        scores += f" A case costs {tokens:,.0f} tokens."
    parts = [
        f"The spec, #{parent.id}:\n{editor.listing()}",
        scores,
        *await _cases(evidence, room),
        *_other_specs(evidence, room // 4),
        _notes(search, own, max(_NOTES, room // 1000)),
    ]
    if search.in_flight or misses(own) > 1:
        angles = _angles(evidence)
        why = "Other proposals are under way" if search.in_flight else "The last proposals did not help"
        parts.append(f"{why}, so take this line if it has any promise: {angles[search.turn % len(angles)]}")
    return "\n\n".join(filter(None, parts))


async def _cases(evidence: Evidence, room: int) -> list[str]:
    """Failures by the node that decided them, beside successes of that node; then cases not yet run."""
    groups = evidence.by_deciding_node()
    queues = [_queue(evidence, failures, successes) for _, failures, successes in groups]
    # Nodes that never fail share one turn, however many they are.
    failing = sum(bool(failures) for _, failures, _ in groups)
    order = _in_turn([*queues[:failing], _in_turn(queues[failing:])])
    traced = order[: _worth_tracing(evidence, order) + room // 8000]
    await evidence.trace(traced)

    unrun = [case for case in range(len(evidence.cases)) if case not in evidence.evaluations]
    shown: dict[int, str] = {}
    left = room * 3 // 5 if unrun else room
    for case in order:
        trace = (evidence.parent.spec, evidence.evaluations[case]) if case in traced else None
        shown[case] = evidence.text(case, room // min(len(order), 3 if trace else 5), trace)
        left -= len(shown[case])
        if left <= 0:
            break

    sections = []
    for (name, failures, successes), queue in zip(groups, queues, strict=True):
        heading = f"Decided by {name}: {len(failures)} cases fall short, and {len(successes)} do not."
        if failures or queue[0] in shown:
            sections.append("\n".join([heading, *(shown[case] for case in queue if case in shown)]))
    if unrun:
        lines, left = [f"Some of the {len(unrun)} training cases that it has not met:"], room * 2 // 5
        for case in _most_varied(evidence, unrun, list(shown)):
            lines.append(evidence.text(case, room // min(len(unrun), 5)))
            left -= len(lines[-1])
            if left <= 0:
                break
        sections.append("\n".join(lines))
    return sections


def _queue(evidence: Evidence, failures: list[int], successes: list[int]) -> list[int]:
    """One node's cases, in the order in which they are shown: two failures for each success."""
    rng = evidence.search.rng
    rng.shuffle(failures)
    scores = {case: evidence.score(evidence.evaluations[case]) for case in failures}
    # The worse half comes first, in a new order each turn.
    middle = median_high(scores.values()) if scores else 0
    failures.sort(key=lambda case: scores[case] > middle)

    # A success that is near to a failure shows best what tells the two apart.
    wanted = _words(evidence, failures[0]) if failures else set()
    alike = rng.sample(successes, min(len(successes), _CASES_COMPARED))
    alike.sort(key=lambda case: -len(_words(evidence, case) & wanted))
    alike = alike[: max(2, len(failures) // 2)]
    return [*failures[:2], *alike[:1], *_in_turn([failures[2::2], failures[3::2], alike[1:8]])]


def _worth_tracing(evidence: Evidence, order: Sequence[int]) -> int:
    """Where one built-in leaf does all, and feedback tells what it answered, more traces tell nothing new."""
    root = evidence.parent.spec.entry.root
    has_feedback = all(evidence.evaluations[case].feedback for case in order[:2])
    return 1 if root.name == "llm" and has_feedback else _TRACED


def _most_varied(evidence: Evidence, cases: Sequence[int], shown: Sequence[int]) -> Iterator[int]:
    """Each next case has the most words that are common among the cases, and have not been shown yet."""
    drawn = evidence.search.rng.sample(cases, min(len(cases), _CASES_COMPARED))
    words = {case: _words(evidence, case) for case in drawn}
    others = Counter(word for each in words.values() for word in each)
    others.subtract(list(others))
    seen = {word for case in shown for word in _words(evidence, case)}
    while words:
        case = max(words, key=lambda case: sum(others[word] for word in words[case] - seen))
        seen |= words.pop(case)
        yield case


def _words(evidence: Evidence, case: int) -> set[str]:
    """Numbers are left out, since cases that differ only in those teach the same."""
    return set(re.findall(r"[^\W\d]+", evidence.content(case)[:_CHARACTERS_COMPARED].casefold()))


def _in_turn(lists: Sequence[Sequence[int]]) -> list[int]:
    return [case for case in chain.from_iterable(zip_longest(*lists)) if case is not None]


def _other_specs(evidence: Evidence, room: int) -> list[str]:
    ours, sections = str(evidence.parent.spec).splitlines(), []
    others = [
        other for other in evidence.search.front if other.spec != evidence.parent.spec and other.outcomes
    ]
    for other in sorted(others, key=best_first)[:_OTHER_SPECS]:
        pairs = enumerate(zip(other.outcomes, evidence.parent.outcomes, strict=False))
        wins = [case for case, (theirs, mine) in pairs if evidence.score(theirs) > evidence.score(mine)]
        changes = list(unified_diff(ours, str(other.spec).splitlines(), n=1, lineterm=""))[3:]
        better = f" It does better on cases {wins[:20]}." if wins else ""
        heading = f"Another good spec, #{other.id}: {other.train.objectives}.{better} It differs so:"
        sections.append(heading + "\n" + clipped("\n".join(changes), room))
    return sections


def _notes(search: SearchView, own: Sequence[Entry], count: int) -> str:
    """Offline proposers try thousands of edits, so of theirs only the winners are news."""
    entries = {entry.id: entry for entry in [*own, *(entry for entry in search.history if entry.promoted)]}
    lines = []
    for _, entry in sorted(entries.items())[-count:]:
        outcome = _OUTCOMES.get(entry.status) or f"It was invalid: {shorten(entry.error, 300)}"
        for verb, cases in [("predicted", entry.predicted), ("fixed", entry.fixed), ("broke", entry.broken)]:
            if cases:
                outcome += f" It {verb} {list(cases)}."
        lines.append(f"- #{entry.id}, from #{entry.parents[0]}: {entry.reason}\n  {outcome}")
    if not lines:
        return ""
    return "\n".join(["Earlier proposals, with the cases that they changed:", *lines])


def _angles(evidence: Evidence) -> list[str]:
    search = evidence.search
    failing = [name for name, failures, _ in evidence.by_deciding_node() if failures]
    angles = [
        f"mend the failures that {name} decides, by the smallest general change." for name in failing[:3]
    ]
    if search.edits.structure:
        if any(each.tokens for each in evidence.parent.outcomes):
            angles.append("move work from the model to what costs no tokens.")
        angles.append(
            "change the structure, not the wording: split a step, or add a tool step, check or retry."
        )
    if len(search.front) > 1:
        angles.append("merge what this spec and another good one each do well.")
    return [
        *angles,
        "look at more cases first, and question the approach itself.",
        "make it simpler or cheaper.",
    ]
