"""The proposer that turns an expert's steps into a small tree, as DAgger does (Ross et al. 2011)."""

from __future__ import annotations

import random
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from bt_harness.spec import Spec
from meta_harness.evaluation.fitness import Fitness
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.induction.questions import worked_out
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.induction.tables import Table
from meta_harness.proposers.mutation.finishing import finished
from meta_harness.proposers.subjects import subjects_of, varying

MOST_ROUNDS = 12
FRUITLESS_ROUNDS = 4
EPISODES_IN_A_ROUND = 20
FIRST_ROWS, LATER_ROWS = 1500, 300
"""The most steps that the first round and each later one add to the table."""
EFFORT = 0.1

Step = Mapping[str, Any]


class Demonstrations(OfflineProposer):
    """Fits a tree to the steps in `Score(demonstration=…)`, plays it, and fits again with the new steps.

    An expert that says what it would have done in each state thus teaches the tree to mend its own mistakes.
    """

    name = "imitate"
    eager = True

    def propose(self, search: SearchView) -> Iterator[Proposal | None]:
        is_shown = any(outcome.demonstration for outcome in search.base.outcomes)
        if is_shown and search.edits.structure and (slot := Slot.of(search, search.base)):
            yield from _Imitator(search, slot).proposals()
        while True:
            yield None


class _Imitator:
    def __init__(self, search: SearchView, slot: Slot) -> None:
        self._search, self._slot = search, slot
        self._tree = slot.owner.spec.entry
        self._rng = random.Random(search.rng.random())
        self._steps: dict[str, Step] = {}
        """By their text, since a state that recurs teaches nothing more."""

    def proposals(self) -> Iterator[Proposal]:
        search = self._search
        evaluations = search.base.outcomes
        record = search.base.train.rank
        fruitless = 0
        for round in range(1, MOST_ROUNDS + 1):
            if not self._add_steps(evaluations, FIRST_ROWS if round == 1 else LATER_ROWS):
                return
            if problem := self._problem():
                search.tell(f"No tree is learned from the demonstrations, since {problem}.")
                return
            specs = []
            ranks: dict[Spec, tuple[float, ...]] = {}
            for spec in self._fitted():
                specs.append(spec)
                reason = f"a tree fitted to {len(self._steps):,} demonstrated steps"
                # An eager proposer is not asked again until its proposal has been judged.
                yield Proposal(spec, reason, [search.base], on_result=partial(_note_rank, ranks, spec))
            highest = max(ranks.values(), default=record)
            fruitless = 0 if highest > record else fruitless + 1
            record = max(record, highest)
            cases = self._rng.sample(range(len(search.cases)), min(len(search.cases), EPISODES_IN_A_ROUND))
            if not specs or fruitless == FRUITLESS_ROUNDS or not search.can_afford(3 * len(search.cases)):
                return
            evaluations = search.explore(specs[-1], cases, sample=round)

    def _add_steps(self, evaluations: Sequence[Evaluation], room: int) -> bool:
        """Take in some of the steps that are new. False if none is."""
        shown = {repr(step): step for evaluation in evaluations for step in evaluation.demonstration}
        news = [text for text in shown if text not in self._steps]
        for text in self._rng.sample(news, min(room, len(news))):
            self._steps[text] = shown[text]
        return bool(news)

    def _problem(self) -> str:
        """Why the steps cannot be learned from, if they cannot."""
        tree, types = self._tree, self._tree.types()
        if not tree.outputs:
            return "the tree has no outputs; give a demonstrated plan as the spec to start from"
        for step in self._steps.values():
            if not any(symbol.name in step for symbol in tree.inputs):
                return f"the step {step!r:.80} has none of the tree's inputs"
            for output in tree.outputs:
                value, choices = step.get(output), types[output].values
                if not isinstance(value, str | int | float):
                    return f"the step {step!r:.80} has no number, flag or name for the output '{output}'"
                if choices and value not in choices:
                    return f"{value!r:.40} is not a value of the output '{output}'"
        return ""

    def _fitted(self) -> Iterator[Spec]:
        search, tree, steps = self._search, self._tree, list(self._steps.values())
        inputs = [symbol.name for symbol in tree.inputs if symbol.name not in tree.outputs]
        rows = [{name: step[name] for name in inputs if name in step} for step in steps]
        subjects = varying(subjects_of(rows))
        table = Table(
            search, tree.types(), len(steps), subjects, lambda _: worked_out(search, subjects), self._rng
        )
        columns = {}
        for output in tree.outputs:
            is_flag = tree.types()[output].name == "bool"
            columns[output] = [bool(step[output]) if is_flag else step[output] for step in steps]
        for node in table.setting_all(columns, self._slot.room(search.max_nodes), EFFORT):
            if search.is_admissible(spec := finished(search, self._slot.filled(node))):
                yield spec


def _note_rank(ranks: dict[Spec, tuple[float, ...]], spec: Spec, fitness: Fitness | None) -> None:
    if fitness:
        ranks[spec] = fitness.rank
