"""Choosing worked examples for a node that asks a model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

from bt_harness.leaves.examples import example_line
from bt_harness.spec import literal
from bt_harness.spec.operations import as_json, as_text
from bt_harness.spec.templates import parse_template
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.slots import ArgumentSlot, escaped, holes
from meta_harness.proposers.subjects import words_in
from meta_harness.search.candidate import Candidate

MARK = "Example: "
"""Opens an example that stands among instructions."""

_LONGEST_EXAMPLE, _LONGEST_WORDING = 2000, 200
_MOST_COMPARED = 300

Example = tuple[Mapping[str, Any], Any]
"""The symbols that the node reads, and its answer."""


class _Columns:
    """The inputs and stated answers of `search.cases`, then of `search.spare_cases`. None is unknown."""

    def __init__(self, search: SearchView) -> None:
        cases, labels = [*search.cases, *search.spare_cases], search.labels
        self.inputs = labels.input_columns(cases)
        self.answers = {
            name: column
            for name, column in labels.answer_columns(cases).items()
            if name not in labels.guessed
        }


class ExampleChooser:
    """`slot` is where they go, and `prompts` are all the templates of its node."""

    def __init__(
        self, search: SearchView, parent: Candidate, slot: ArgumentSlot, prompts: Sequence[ArgumentSlot]
    ) -> None:
        self._search, self._parent, self._slot = search, parent, slot
        self._wording = prompts[0].text
        self._read = list(dict.fromkeys(name for prompt in prompts for name in holes(prompt.text)))
        if slot.of_own_client and not self._read:
            # A wrapped agent gets its inputs as arguments, and its prompts have no holes.
            given = [argument.value for argument in slot.spot.node.arguments]
            self._read = [value.value for value in given if value.op == "name"]
        self._target = slot.spot.node.targets[0]
        self._labels = search.once(_Columns)

    def drawn(self, count: int) -> list[str]:
        """Right answers to what goes wrong or, where those are not stated, what the node did well."""
        search, parent, slot = self._search, self._parent, self._slot
        reached = [i for i, outcome in enumerate(parent.outcomes) if (outcome.visits or 0) & slot.spot.bits]
        search.rng.shuffle(reached)
        if not self._read:
            return []
        weak = set(search.weak_cases(parent))
        if self._target in self._labels.answers:
            failing = [case for case in reached if case in weak][: 2 * count]
            if lines := self._lines(self._stated(failing), count):
                return lines
        went_well = (self._observed(case) for case in reached if case not in weak)
        return self._lines(((symbols, symbols.get(self._target)) for symbols in went_well), count)

    def _stated(self, failing: Sequence[int]) -> Iterator[Example]:
        inputs, answers = self._labels.inputs, self._labels.answers[self._target]
        if not set(self._read) <= inputs.keys():
            for case in failing:
                if answers[case] is not None:
                    yield self._observed(case), answers[case]
            return
        for case in self._stand_ins(failing) or failing:
            yield {name: column[case] for name, column in inputs.items()}, answers[case]

    def _stand_ins(self, failing: Sequence[int]) -> list[int]:
        """Spare cases like the failing ones. Those themselves would pass the race by being quoted."""
        search, answers = self._search, self._labels.answers[self._target]
        columns = [self._labels.inputs[name] for name in self._read]
        known = [case for case in range(len(search.cases), len(answers)) if answers[case] is not None]
        spare = search.rng.sample(known, min(len(known), _MOST_COMPARED))
        spare = [case for case in spare if all(column[case] is not None for column in columns)]
        words = {case: set(words_in(as_text([c[case] for c in columns]))) for case in (*failing, *spare)}
        is_category = bool(self._parent.spec.entry.types()[self._target].values)
        chosen = []
        for case in failing[: len(spare)]:
            likeness = {
                other: (
                    is_category and answers[other] == answers[case],
                    len(words[case] & words[other]) / (len(words[case] | words[other]) or 1),
                )
                for other in spare
            }
            chosen.append(max(likeness, key=likeness.__getitem__))
            spare.remove(chosen[-1])
        return chosen

    def _observed(self, case: int) -> dict[str, Any]:
        """The symbols of the parent's run on a case. If they were not kept, the case is run again."""
        outcome = self._parent.outcomes[case]
        if outcome.symbols is None:
            seen: dict[tuple[int, int], Evaluation] = self._search.notes.setdefault(ExampleChooser, {})
            key = self._parent.id, case
            if key not in seen:
                seen[key] = self._search.observe(self._parent.spec, [case])[0]
            outcome = seen[key]
        return (outcome.symbols or {}) | (outcome.inputs or {})

    def _lines(self, examples: Iterator[Example], count: int) -> list[str]:
        """With as many different answers as there are: a model copies the commonest."""
        found: dict[str, list[str]] = {}
        for symbols, answer in islice(examples, 2 * count):
            line = escaped(self._line({name: symbols.get(name) for name in self._read}, answer))
            if answer is not None and len(line) <= _LONGEST_EXAMPLE and line not in self._slot.text:
                found.setdefault(as_json(answer), []).append(line)
        return [lines[turn] for turn in range(count) for lines in found.values() if turn < len(lines)][:count]

    def _line(self, symbols: dict[str, Any], answer: Any) -> str:
        shown = symbols[self._read[0]] if len(symbols) == 1 else symbols
        if not self._slot.takes_examples:
            return f"{MARK}{as_json(shown)} -> {as_json(answer)}"
        # An example should look like the question, unless that would repeat long instructions.
        parts = parse_template(literal(self._wording)).operands
        is_plain = all(part.op != "field" for part in parts) and set(holes(self._wording)) == set(symbols)
        if is_plain and len(self._wording) <= _LONGEST_WORDING:
            shown = "".join(
                as_text(symbols[part.value]) if part.op == "name" else part.value for part in parts
            )
        return example_line(as_text(shown), answer)
