"""Rules that answer for nothing: in front of a model, for the plain cases, or in its place."""

from __future__ import annotations

import random
from collections.abc import Iterator
from functools import partial

from bt_harness.spec import Node, variable
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.induction.answers import constant_answers
from meta_harness.proposers.induction.questions import has_mentions, mentioning
from meta_harness.proposers.induction.rules import RuleAnswer, Test, learn, mask_of, word_tests
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.mutation.surgery import copy_of, group
from meta_harness.search.candidate import Candidate

_SUPPORTS = (8, 4, 2)
"""How many cases a word must decide, boldest last."""
_MOST_RULES, _MOST_TEXTS = 40, 5000


class Cascade(OfflineProposer):
    """Trying such rules costs no tokens: a case that none takes makes a call that is already paid for."""

    name = "shortcuts"
    eager = True

    def propose(self, search: SearchView) -> Iterator[Proposal | None]:
        asking = {leaf.name for leaf in search.leaves if leaf.calls_model}
        words = _Words.of(search) if search.is_paid else None
        if words is None:
            return
        seen: set[Node] = set()
        # Rule learning sees only the cases that have been run.
        if search.spare_cases and len(search.cases) <= search.config.first_sample:
            yield from words.in_place()
        while True:
            parent = search.best_asking
            # Once for each way of asking: the rules of other specs ask no differently.
            calls = {s.node for s in parent.spots if s.node.kind == "action" and s.node.name in asking}
            if calls - seen:
                seen |= calls
                yield from words.in_front(parent, sum(s.bits for s in parent.spots if s.node in calls))
            yield None


class _Words:
    """Which words each training text holds, and which answer is right for it."""

    def __init__(self, search: SearchView, text: str, output: str) -> None:
        cases = [*search.cases, *search.spare_cases][:_MOST_TEXTS]
        texts = [str(value or "") for value in search.labels.input_columns(cases)[text]]
        answers = search.labels.answer_columns(cases)[output]
        answers = [answer if isinstance(answer, str | int | float) else None for answer in answers]
        firsts: dict[str, int] = {}
        self._search, self._count = search, len(cases)
        self._distinct = mask_of([firsts.setdefault(text, case) == case for case, text in enumerate(texts)])
        self._tests = word_tests(texts, partial(mentioning, variable(text)), search.checkpoint)
        self._answers = constant_answers(output, search.base.spec.entry.types()[output], answers)

    @classmethod
    def of(cls, search: SearchView) -> _Words | None:
        """None unless the tree has a text input and one output with listed values."""
        tree, labels = search.base.spec.entry, search.labels
        texts = [s.name for s in tree.inputs if s.type.name == "str" and s.name in labels.inputs]
        outputs = [name for name in tree.outputs if name in labels.answers and tree.types()[name].values]
        if texts and outputs and len(tree.outputs) == 1 and search.edits.structure and has_mentions(search):
            return cls(search, texts[0], outputs[0])
        return None

    def in_front(self, parent: Candidate, call_bits: int) -> Iterator[Proposal]:
        """Rules for words that always mean one answer, ahead of the model calls that have `call_bits`."""
        search = self._search
        slot = Slot.of(search, parent)
        if slot is None or slot.content is None:
            return
        telling = [
            (t, answer) for t in self._tests for answer in self._answers if not t.holds & ~answer.right
        ]
        present = {spot.node for spot in parent.spots}
        left = self._distinct & ~mask_of([not (each.visits or 0) & call_bits for each in parent.outcomes])
        for test in self._tests:
            if test.node in present:
                left &= ~test.holds
        for support in _SUPPORTS:
            rules = [
                group("sequence", test.node, copy_of(answer.node))
                for test, answer in _cover(telling, left, support)
            ]
            if rules and search.is_admissible(spec := slot.filled(group("selector", *rules, slot.content))):
                yield Proposal(spec, f"answer without the model for {len(rules)} telling word(s)", [parent])

    def in_place(self) -> Iterator[Proposal]:
        """Rules learned from all the cases, in place of the model."""
        search = self._search
        slot = Slot.of(search, search.base)
        if slot is None or slot.content is None:
            return
        room = search.max_nodes and max(1, search.max_nodes - search.base.size + slot.content.size)
        everything = (1 << self._count) - 1
        rng = random.Random(0)
        learned = None
        for node in learn(
            self._tests, self._answers, everything, max_size=room, rng=rng, supporting=self._distinct
        ):
            search.checkpoint()
            learned = node or learned
        if learned and search.is_admissible(spec := slot.filled(learned)):
            yield Proposal(spec, f"rules learned from {self._count:,} cases, with no model", [search.base])


def _cover(telling: list[tuple[Test, RuleAnswer]], left: int, support: int) -> list[tuple[Test, RuleAnswer]]:
    """Take the rule that decides most of the cases `left`, again and again, while it decides `support`."""
    rules: list[tuple[Test, RuleAnswer]] = []
    while telling and len(rules) < _MOST_RULES:
        test, answer = max(telling, key=lambda rule: (rule[0].holds & left).bit_count())
        if (test.holds & left).bit_count() < support:
            break
        rules.append((test, answer))
        left &= ~test.holds
    return rules
