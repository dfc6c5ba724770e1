"""Rules in front of a model: they answer the plain cases for nothing, and leave it the rest."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from bt_harness import Model
from bt_harness.spec import Node
from meta_harness.candidates import Candidate
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.induction.answers import stated_answers
from meta_harness.proposers.llm.edits import Editor
from meta_harness.proposers.rules import mask_of, word_tests

_SUPPORTS = (8, 4, 2)
"""How many cases a word must decide, boldest last."""
_MOST_RULES = 40


class Shortcuts:
    """Trying them costs no tokens, since a case that no rule takes makes a call that was already paid for."""

    name = "shortcuts"
    eager = True

    def propose(self, search: SearchView) -> Iterator[Proposal | None]:
        asking = {leaf.name for leaf in search.leaves if Model in leaf.needs}
        seen: set[Node] = set()
        while asking:
            parent = search.best
            # Once for each way of asking: the rules of other specs ask no differently.
            calls = {s.node for s in parent.spots if s.node.kind == "action" and s.node.name in asking}
            if calls - seen:
                seen |= calls
                yield from _shortcuts(search, parent, sum(s.bits for s in parent.spots if s.node in calls))
            yield None


def _shortcuts(search: SearchView, parent: Candidate, call_bits: int) -> Iterator[Proposal]:
    editor, cases = Editor(search, parent), range(len(search.cases))
    if "rule" not in editor.ops:
        return
    answers = stated_answers(search, editor.tree, cases).get(editor.tree.outputs[0])
    texts = [str((outcome.inputs or {}).get(editor.texts[0], "")) for outcome in search.base.outcomes]
    if answers is None:
        return
    holders = {answer: mask_of([given == answer for given in answers]) for answer in dict.fromkeys(answers)}
    telling = [
        (test.node.name, answer, test.holds)
        for test in word_tests(texts, lambda phrase: Node("phrase", phrase))
        for answer in [answers[test.holds.bit_length() - 1]]
        if not test.holds & ~holders[answer]
    ]
    asked = mask_of([bool((outcome.visits or 0) & call_bits) for outcome in parent.outcomes])
    for support in _SUPPORTS:
        if edits := _cover(telling, asked, support):
            spec = editor.apply(edits)
            if search.is_admissible(spec):
                yield Proposal(spec, f"answer without the model for {len(edits)} telling word(s)", [parent])


def _cover(telling: list[tuple[Any, Any, int]], left: int, support: int) -> list[dict[str, Any]]:
    edits: list[dict[str, Any]] = []
    while telling and len(edits) < _MOST_RULES:
        word, answer, holds = max(telling, key=lambda rule: (rule[2] & left).bit_count())
        if (holds & left).bit_count() < support:
            break
        edits.append({"op": "rule", "word": word, "answer": answer})
        left &= ~holds
    return edits
