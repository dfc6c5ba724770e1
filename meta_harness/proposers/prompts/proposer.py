"""Edits to prompts that need no model: examples, sentences dropped, moved or borrowed, other models."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import partial

from bt_harness.spec import Spec
from bt_harness.spec.messages import shorten
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.odds import Odds
from meta_harness.proposers.prompts.examples import MARK, ExampleChooser
from meta_harness.proposers.slots import ArgumentSlot, example_slots, holes, slots_of
from meta_harness.search.candidate import Candidate

_FIRST_EXAMPLES, _MOST_EXAMPLES = 4, 8
_ATTEMPTS = 12
_GAP = re.compile(r"((?<=[.!?]) +)")


_Edit = tuple[Spec, str]
"""The edited spec, and what was done to it."""


class PromptEdits(OfflineProposer):
    """One proposal a turn, since each is paid for in model calls. Kinds that helped come up more often."""

    name = "prompts"
    weight = 8

    def propose(self, search: SearchView) -> Iterator[Proposal]:
        if not (search.edits.prompts and search.once(_takes_prompts)):
            return
        odds: Odds = search.notes.setdefault(PromptEdits, Odds())
        # A spec of rules alone may lead, while the prompts of another still matter.
        other = search.parent(elite=True)
        parents = [search.best_asking, search.best]
        has_begun = odds.has_tried("first examples")
        if has_begun and other.asks_mostly and search.rng.random() < 0.5:
            parents.insert(0, other)
        for parent in parents:
            prompts = _Prompts(search, parent)
            if prompts.slots:
                break
        else:
            return
        kinds: dict[str, tuple[Callable[[], _Edit | None], float]] = {
            "first examples": (prompts.first_examples, 0),
            "add examples": (partial(prompts.add_examples, afresh=False), 4),
            "other examples": (partial(prompts.add_examples, afresh=True), 3),
            "drop an example": (partial(prompts.drop, example=True), 1),
            "drop a sentence": (partial(prompts.drop, example=False), 1),
            "move": (prompts.move, 0.5),
            "borrow": (prompts.borrow, 2),
            "switch": (prompts.switch_model, 2),
        }
        priors = {kind: prior for kind, (_, prior) in kinds.items()}
        # Of all edits to a prompt, examples are the likeliest to help.
        opening = [] if has_begun else ["first examples"]
        for kind in opening + odds.draw(search.rng, priors, _ATTEMPTS):
            make, _ = kinds[kind]
            if not (edit := make()):
                continue
            spec, reason = edit
            if search.is_new(spec) and search.is_admissible(spec):
                yield Proposal(spec, reason, [parent], on_result=odds.learner(kind, parent))
                return


def _takes_prompts(search: SearchView) -> bool:
    return any(parameter.template for leaf in search.leaves for parameter in leaf.parameters)


class _Prompts:
    """The prompts of one candidate. Each method makes a random edit of its kind, or none."""

    def __init__(self, search: SearchView, parent: Candidate) -> None:
        self._search, self._parent, self._spec, self._rng = search, parent, parent.spec, search.rng
        self._arguments = slots_of(parent.spec, parent.spots, search.library)
        self.slots = [slot for slot in self._arguments if slot.is_prompt]

    def first_examples(self) -> _Edit | None:
        """For all nodes at once, since a case may need each of them to be right."""
        spec = self._spec
        for slot in self._example_slots:
            if not (lines := self._examples(slot).drawn(_FIRST_EXAMPLES)):
                continue
            node = slot.written(slot.spot.node, _with_examples(slot, lines))
            # Where there are right answers, sampling gains nothing, and makes each comparison dear.
            if slot.takes_examples and self._search.edits.parameters:
                for other in self._arguments:
                    if other.spot is slot.spot and other.parameter.name == "temperature" and not other.value:
                        node = other.written(node, 0)
            spec = spec.with_root(spec.entry.root.replaced(slot.spot.address, node))
        return (spec, "give worked examples") if spec is not self._spec else None

    def add_examples(self, afresh: bool) -> _Edit | None:
        if not self._example_slots:
            return None
        slot = self._rng.choice(self._example_slots)
        if not (lines := self._examples(slot).drawn(self._rng.randint(1, _MOST_EXAMPLES))):
            return None
        reason = f"give node {slot.spot.start + 1} {len(lines)} {'new' if afresh else 'more'} example(s)"
        return slot.put(self._spec, _with_examples(slot, lines, afresh)), reason

    @property
    def _example_slots(self) -> list[ArgumentSlot]:
        slots = [] if self._search.cases == [None] else example_slots(self.slots)
        return [slot for slot in slots if slot.spot.tree == 0 and slot.spot.node.targets]

    def _examples(self, slot: ArgumentSlot) -> ExampleChooser:
        prompts = [other for other in self.slots if other.spot is slot.spot]
        return ExampleChooser(self._search, self._parent, slot, prompts)

    def _put(self, slot: ArgumentSlot, text: str) -> Spec:
        if not text and not slot.parameter.required:
            return slot.put(self._spec, None)
        return slot.put(self._spec, _laid_out(slot, text))

    def drop(self, example: bool) -> _Edit | None:
        choices = []
        for slot in self.slots:
            parts = _parts(slot)
            for index in range(0, len(parts), 2):
                sentence = parts[index]
                if sentence and _is_example(slot, sentence) == example and not _takes_input(slot, sentence):
                    choices.append((slot, parts, index))
        if not choices:
            return None
        slot, parts, index = self._rng.choice(choices)
        # Of the gaps on its two sides, a line break is the one to keep.
        start = max(index - 1, 0)
        gaps = [*parts[start:index], *parts[index + 1 : index + 2]]
        kept = max(gaps, key=lambda gap: ("\n" in gap, gap), default="")
        text = "".join([*parts[:start], kept, *parts[index + 2 :]]).strip()
        return self._put(slot, text), f"drop {shorten(parts[index], 60)!r} from {_where(slot)}"

    def move(self) -> _Edit | None:
        slot = self._rng.choice(self.slots)
        parts = _parts(slot)
        if len(parts) < 3:
            return None
        first, second = self._rng.sample(range(0, len(parts), 2), 2)
        if _is_example(slot, parts[first]) != _is_example(slot, parts[second]):
            return None
        parts[first], parts[second] = parts[second], parts[first]
        return self._put(slot, "".join(parts)), f"swap two sentences of {_where(slot)}"

    def borrow(self) -> _Edit | None:
        """What the same prompt of another good spec has, and this one lacks."""
        slot = self._rng.choice(self.slots)
        other = self._rng.choice([self._search.best, *self._search.front])
        theirs = [
            sentence
            for match in slots_of(other.spec, other.spots, self._search.library)
            if _role(match) == _role(slot)
            for sentence in _parts(match)[::2]
            if sentence not in slot.text and not holes(sentence)
        ]
        if not theirs:
            return None
        taken = set(self._rng.sample(range(len(theirs)), self._rng.randint(1, len(theirs))))
        text = "\n".join([slot.text.rstrip("\n"), *(theirs[index] for index in sorted(taken))]).strip()
        return self._put(slot, text), f"borrow {len(taken)} sentence(s) of spec {other.id} for {_where(slot)}"

    def switch_model(self) -> _Edit | None:
        asking = {slot.spot.start for slot in self.slots}
        choices = [
            (slot, name)
            for slot in self._arguments
            if slot.parameter.name == "model" and slot.spot.start in asking
            for name in self._search.edits.models
            if name != slot.text
        ]
        if not choices:
            return None
        slot, name = self._rng.choice(choices)
        return slot.put(self._spec, name), f"ask {name} in node {slot.spot.start + 1}"


def _with_examples(slot: ArgumentSlot, lines: list[str], afresh: bool = False) -> str:
    """Examples go before the input, if that is in the same text."""
    own = slot.text.strip("\n").split("\n") if slot.text else []
    own = [line for line in own if not (afresh and _is_example(slot, line))]
    place = next((index for index, line in enumerate(own) if _takes_input(slot, line)), len(own))
    return _laid_out(slot, "\n".join([*own[:place], *lines, *own[place:]]))


def _laid_out(slot: ArgumentSlot, text: str) -> str:
    return f"\n{text.strip()}\n" if slot.takes_examples else text


def _parts(slot: ArgumentSlot) -> list[str]:
    """Sentences, with the gaps between them at the odd places. An example is one sentence."""
    parts: list[str] = []
    for index, line in enumerate(re.split(r"(\s*\n\s*)", slot.text.strip())):
        parts += [line] if index % 2 or _is_example(slot, line) else _GAP.split(line)
    return parts


def _takes_input(slot: ArgumentSlot, part: str) -> bool:
    """It has a hole, or a placeholder that a wrapped agent fills in itself."""
    return bool(holes(part.replace("{{", "{") if slot.of_own_client else part))


def _is_example(slot: ArgumentSlot, part: str) -> bool:
    return slot.takes_examples or part.startswith(MARK)


def _role(slot: ArgumentSlot) -> tuple[object, ...]:
    return slot.spot.tree, slot.spot.node.targets, slot.parameter.name


def _where(slot: ArgumentSlot) -> str:
    return f"`{slot.parameter.name}` of node {slot.spot.start + 1}"
