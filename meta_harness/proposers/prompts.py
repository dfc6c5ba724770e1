"""Edits to prompts that need no model: examples, sentences dropped, moved or borrowed, other models."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from bt_harness.spec import Spec
from bt_harness.spec.messages import shorten
from meta_harness.candidates import Candidate
from meta_harness.proposers.base import Proposal, SearchView
from meta_harness.proposers.odds import Odds
from meta_harness.proposers.slots import Slot, answer_in, as_json, escaped, holes, instruction_slots, slots_of

if TYPE_CHECKING:
    from meta_harness.evaluators.scores import Outcome

Change = tuple[Spec, str]

_EXAMPLE = "Example: "
_MOST_AT_ONCE, _LONGEST_EXAMPLE = 8, 2000
_ATTEMPTS = 12
_GAP = re.compile(r"((?<=[.!?]) +)")


class PromptEdits:
    """One proposal a turn, since each is paid for in model calls. Kinds that helped come up more often."""

    name = "prompts"
    weight = 8

    def __init__(self) -> None:
        self._odds = Odds()

    def propose(self, search: SearchView) -> Iterator[Proposal]:
        if not (search.edits.prompts and any(p.template for leaf in search.leaves for p in leaf.parameters)):
            return
        # A spec of rules alone may lead on the training cases, while the prompts of another still matter.
        for parent in (
            search.best if search.rng.random() < 0.5 else search.parent(elite=True),
            search.best,
            search.base,
        ):
            if (prompts := _Prompts(search, parent)).slots:
                break
        kinds: dict[str, tuple[Callable[[], Change | None], float]] = {
            "add examples": (prompts.add_examples, 4),
            "drop an example": (partial(prompts.drop, example=True), 1),
            "drop a sentence": (partial(prompts.drop, example=False), 1),
            "move": (prompts.move, 0.5),
            "borrow": (prompts.borrow, 2),
            "switch": (prompts.switch_model, 2),
        }
        priors = {kind: prior for kind, (_, prior) in kinds.items() if prompts.slots}
        for kind in self._odds.draw(search.rng, priors, _ATTEMPTS):
            change = kinds[kind][0]()
            if change and search.is_new(change[0]) and search.is_admissible(change[0]):
                yield Proposal(*change, [parent], on_result=self._odds.learner(kind, parent))
                return


class _Prompts:
    """The prompts of one candidate. Each method makes a random edit of its kind, or none."""

    def __init__(self, search: SearchView, parent: Candidate) -> None:
        self._search, self._parent, self._spec, self._rng = search, parent, parent.spec, search.rng
        self._arguments = slots_of(parent.spec, parent.spots, search.library)
        self.slots = [slot for slot in self._arguments if slot.is_prompt]

    def add_examples(self) -> Change | None:
        """Failing cases with their right answers or, where those are not stated, what the node did well."""
        slots = [s for s in instruction_slots(self.slots) if s.spot.tree == 0 and s.spot.node.targets]
        if not slots or self._search.cases == [None]:
            return None
        slot, outcomes = self._rng.choice(slots), self._parent.outcomes
        target, weak = slot.spot.node.targets[0], set(self._search.weak_cases(self._parent))
        reached = [i for i, outcome in enumerate(outcomes) if (outcome.visits or 0) & slot.spot.bits]
        self._rng.shuffle(reached)
        count = self._rng.randint(1, _MOST_AT_ONCE)
        lines = []
        if target in self._spec.entry.outputs:
            lines = self._examples(slot, [i for i in reached if i in weak], count, stated=True)
        lines = lines or self._examples(slot, [i for i in reached if i not in weak], count, stated=False)
        if not lines:
            return None
        # Examples go before the input, if that is in the same text.
        own = slot.text.split("\n") if slot.text else []
        place = next((index for index, line in enumerate(own) if holes(line)), len(own))
        text = "\n".join([*own[:place], *lines, *own[place:]])
        return slot.put(self._spec, text), f"add {len(lines)} worked example(s) to {_where(slot)}"

    def _examples(self, slot: Slot, cases: Sequence[int], count: int, stated: bool) -> list[str]:
        """With as many different answers as there are: a model copies the commonest."""
        siblings = [other for other in self.slots if other.spot is slot.spot]
        read = list(dict.fromkeys(name for other in siblings for name in holes(other.text)))
        target, cases = slot.spot.node.targets[0], cases[: 2 * count]
        found: dict[str, list[str]] = {}
        # The base spec's outcomes hold every case's inputs. Only other symbols are worth an evaluation.
        is_known = stated and set(read) <= {symbol.name for symbol in self._spec.entry.inputs}
        for index in cases if read else ():
            outcome = self._search.base.outcomes[index] if is_known else self._observed(index)
            inputs, symbols = outcome.inputs or {}, outcome.symbols or {}
            answer = self._stated(index, target, inputs) if stated else symbols.get(target)
            shown = {name: (symbols | inputs).get(name) for name in read}
            line = escaped(
                f"{_EXAMPLE}{as_json(shown[read[0]] if len(read) == 1 else shown)} -> {as_json(answer)}"
            )
            if answer is not None and len(line) <= _LONGEST_EXAMPLE and line not in slot.text:
                found.setdefault(as_json(answer), []).append(line)
        return [lines[turn] for turn in range(count) for lines in found.values() if turn < len(lines)][:count]

    def _observed(self, case: int) -> Outcome:
        outcome = self._parent.outcomes[case]
        seen: dict[int, Outcome] = self._search.notes.setdefault(_Prompts, WeakKeyDictionary()).setdefault(
            self._parent, {}
        )
        if outcome.symbols is None and case not in seen:
            (seen[case],) = self._search.observe(self._spec, [case])
        return seen.get(case, outcome)

    def _stated(self, index: int, output: str, inputs: dict[str, Any]) -> Any:
        return answer_in(self._search.cases[index], output, inputs, alone=len(self._spec.entry.outputs) == 1)

    def drop(self, example: bool) -> Change | None:
        choices = [
            (slot, parts, index)
            for slot in self.slots
            for parts in [_parts(slot.text)]
            for index in range(0, len(parts), 2)
            if parts[index] and parts[index].startswith(_EXAMPLE) == example and not holes(parts[index])
        ]
        if not choices:
            return None
        slot, parts, index = self._rng.choice(choices)
        # Of the gaps on its two sides, a line break is the one to keep.
        gap = max(
            [*parts[max(index - 1, 0) : index], *parts[index + 1 : index + 2], ""],
            key=lambda g: ("\n" in g, g),
        )
        text = "".join([*parts[: max(index - 1, 0)], gap, *parts[index + 2 :]]).strip()
        value = text if text or slot.parameter.required else None
        return slot.put(self._spec, value), f"drop {shorten(parts[index], 60)!r} from {_where(slot)}"

    def move(self) -> Change | None:
        slot = self._rng.choice(self.slots)
        parts = _parts(slot.text)
        if len(parts) < 3:
            return None
        first, second = self._rng.sample(range(0, len(parts), 2), 2)
        if parts[first].startswith(_EXAMPLE) != parts[second].startswith(_EXAMPLE):
            return None
        parts[first], parts[second] = parts[second], parts[first]
        return slot.put(self._spec, "".join(parts)), f"swap two sentences of {_where(slot)}"

    def borrow(self) -> Change | None:
        """What the same prompt of another good spec has, and this one lacks."""
        slot, other = self._rng.choice(self.slots), self._rng.choice([self._search.best, *self._search.front])
        theirs = [
            sentence
            for match in slots_of(other.spec, other.spots, self._search.library)
            if _role(match) == _role(slot)
            for sentence in _parts(match.text)[::2]
            if sentence not in slot.text and not holes(sentence)
        ]
        if not theirs:
            return None
        taken = set(self._rng.sample(range(len(theirs)), self._rng.randint(1, len(theirs))))
        text = "\n".join([slot.text, *(theirs[index] for index in sorted(taken))]).strip()
        return slot.put(
            self._spec, text
        ), f"borrow {len(taken)} sentence(s) of spec {other.id} for {_where(slot)}"

    def switch_model(self) -> Change | None:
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


def _parts(text: str) -> list[str]:
    """Sentences, with the gaps between them at the odd places. An example is one sentence."""
    parts: list[str] = []
    for index, line in enumerate(re.split(r"(\s*\n\s*)", text)):
        parts += [line] if index % 2 or line.startswith(_EXAMPLE) else _GAP.split(line)
    return parts


def _role(slot: Slot) -> tuple[object, ...]:
    return slot.spot.tree, slot.spot.node.targets, slot.parameter.name


def _where(slot: Slot) -> str:
    return f"`{slot.parameter.name}` of node {slot.spot.start + 1}"
