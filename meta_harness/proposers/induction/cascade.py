"""Rules that answer for nothing: in front of a model, for the plain cases, or in its place."""

from __future__ import annotations

import random
from collections.abc import Iterator
from typing import Any

from bt_harness import Model
from bt_harness.spec import Node
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.induction.answers import constant_answers
from meta_harness.proposers.induction.rules import Answer, Test, learn, mask_of, word_tests
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.labels import Labels
from meta_harness.proposers.reflection.edits import Editor
from meta_harness.search.candidate import Candidate

_SUPPORTS = (8, 4, 2)
"""How many cases a word must decide, boldest last."""
_MOST_RULES, _MOST_TEXTS = 40, 5000


class Cascade:
    """Trying them costs no tokens, since a case that no rule takes makes a call that was already paid for."""

    name = "shortcuts"
    eager = True

    def __init__(self) -> None:
        self._replaced: Candidate | None = None

    def propose(self, search: SearchView) -> Iterator[Proposal | None]:
        asking = {leaf.name for leaf in search.leaves if Model in leaf.needs}
        words = _Words.of(search) if asking else None
        seen: set[Node] = set()
        # Rule learning sees only the cases that have been run.
        if words and search.spare_cases and self._replaced is not search.base:
            self._replaced = search.base
            yield from words.in_place()
        while words:
            parent = search.best_asking
            # Once for each way of asking: the rules of other specs ask no differently.
            calls = {s.node for s in parent.spots if s.node.kind == "action" and s.node.name in asking}
            if calls - seen:
                seen |= calls
                yield from words.in_front(parent, sum(s.bits for s in parent.spots if s.node in calls))
            yield None


class _Words:
    """Which words each training text holds, and which answer is right for it."""

    def __init__(self, editor: Editor, texts: list[Any], answers: list[Any]) -> None:
        self._search, self._count, output = editor.search, len(texts), editor.tree.outputs[0]
        self._tests: list[Test] = word_tests([str(text or "") for text in texts], editor.mentions)
        self._answers: list[Answer] = constant_answers(output, editor.tree.types()[output], answers)

    @classmethod
    def of(cls, search: SearchView) -> _Words | None:
        editor = Editor(search, search.base)
        if "rule" not in editor.ops:
            return None
        labels = Labels.of(search)
        answers = labels.answers[editor.tree.outputs[0]][:_MOST_TEXTS]
        answers = [answer if isinstance(answer, str | int | float) else None for answer in answers]
        words = cls(editor, labels.inputs[editor.texts[0]][:_MOST_TEXTS], answers)
        return words if words._answers else None

    def in_front(self, parent: Candidate, call_bits: int) -> Iterator[Proposal]:
        search, editor = self._search, Editor(self._search, parent)
        telling = [
            (t, answer) for t in self._tests for answer in self._answers if not t.holds & ~answer.right
        ]
        present = {spot.node for spot in parent.spots}
        left = ~mask_of([not (outcome.visits or 0) & call_bits for outcome in parent.outcomes])
        for test in self._tests:
            left &= ~test.holds if test.node in present else -1
        for support in _SUPPORTS:
            if rules := _cover(telling, left, support):
                spec = editor.with_rules([(test.node, answer.node) for test, answer in rules])
                if search.is_admissible(spec):
                    reason = f"answer without the model for {len(rules)} telling word(s)"
                    yield Proposal(spec, reason, [parent])

    def in_place(self) -> Iterator[Proposal]:
        search, learned = self._search, None
        if (slot := Slot.of(search.base)) is None:
            return
        room = search.max_nodes and max(1, search.max_nodes - search.base.size + slot.content.size)
        everything, rng = (1 << self._count) - 1, random.Random(0)
        for node in learn(self._tests, self._answers, everything, max_size=room, rng=rng):
            search.checkpoint()
            learned = node or learned
        if learned and search.is_admissible(spec := slot.filled(learned)):
            yield Proposal(spec, f"rules learned from {self._count:,} cases, with no model", [search.base])


def _cover(telling: list[tuple[Test, Answer]], left: int, support: int) -> list[tuple[Test, Answer]]:
    rules: list[tuple[Test, Answer]] = []
    while telling and len(rules) < _MOST_RULES:
        test, answer = max(telling, key=lambda rule: (rule[0].holds & left).bit_count())
        if (test.holds & left).bit_count() < support:
            break
        rules.append((test, answer))
        left &= ~test.holds
    return rules
