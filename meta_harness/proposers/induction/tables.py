"""From a table of values and right answers to subtrees: formulas, lines and rules."""

from __future__ import annotations

import random
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

from bt_harness.spec import Expr, Node
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, Type
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.induction.answers import constant_answers
from meta_harness.proposers.induction.numeric import linear_fit, numeric_tests
from meta_harness.proposers.induction.rules import RuleAnswer, Test, formulas, learn
from meta_harness.proposers.induction.rules.candidates import is_number
from meta_harness.proposers.subjects import Subject

MOST_LEVELS = 30
"""Numbers that take more values than this may be a measure, rather than codes."""
QUICK_FORMULA_STEPS = 3


@dataclass
class Table:
    """What a learned subtree may read, row by row. Its methods give subtrees, the later ones mostly better.

    In each method, `room` is the most nodes that a subtree may have, and `effort` scales the work. Formulas
    and lines are left out above an effort of 1, since they would be found again.

    Attributes:
        search: The search that it serves.
        types: The type of each symbol of the tree.
        rows: How many there are.
        subjects: The columns.
        tests: Gives the tests worth trying, for the answers to choose among.
        rng: For the annealing.
        supporting: If any rows are given, as bits, no test is kept that only one of them supports.
    """

    search: SearchView
    types: Mapping[str, Type]
    rows: int
    subjects: Sequence[Subject]
    tests: Callable[[list[RuleAnswer]], list[Test]]
    rng: random.Random
    supporting: int = 0

    def setting_all(
        self, columns: Mapping[str, Sequence[Any]], room: int | None, effort: float
    ) -> Iterator[Node]:
        """Subtrees that give each output the values in its column. Each output is learned by itself."""
        *others, (last, values) = columns.items()
        for_the_sequence = 1 if others else 0
        share = room and (room - for_the_sequence) // len(columns)
        done: list[Node] = []
        for name, wanted in others:
            done += list(self.setting(name, wanted, share, effort))[-1:]
        left = room
        if room and done:
            left = room - for_the_sequence - sum(node.size for node in done)
        for node in self.setting(last, values, left, effort):
            yield Node("sequence", children=(*done, node)) if done else node

    def setting(self, output: str, values: Sequence[Any], room: int | None, effort: float) -> Iterator[Node]:
        """Subtrees that give one output these values."""
        wanted = self.types[output]
        found: Iterator[Expr | None] = iter(())
        if effort <= 1 and wanted.base in (ANY, BOOL, INT, FLOAT):
            columns = [s for s in self.subjects if all(isinstance(value, int | float) for value in s.values)]
            found = formulas(columns, values)
        # Most formulas that exist are found at once, and the search for the others takes seconds.
        is_solved = yield from self._computing(output, islice(found, QUICK_FORMULA_STEPS), room)
        is_varied = not wanted.values and len(set(values)) > min(len(values) / 2, MOST_LEVELS)
        is_measure = is_varied and all(map(is_number, values))
        if effort <= 1 and is_measure and not is_solved and (line := linear_fit(self.subjects, values)):
            expr = Expr("call", (line,), "round") if wanted == INT else line
            yield Node("set", expr=expr, targets=(output,))
        is_continuous = is_measure and wanted != INT and len(set(values)) > len(values) / 2
        if not is_solved and not is_continuous:
            yield from self.choosing(constant_answers(output, wanted, values), room, effort)
        if effort >= 1 or is_solved:
            yield from self._computing(output, found, room)

    def choosing(self, answers: list[RuleAnswer], room: int | None, effort: float) -> Iterator[Node]:
        """Subtrees that choose one of the answers."""
        if len(answers) < 2:
            yield from (answer.node for answer in answers)
            return
        tests = [*self.tests(answers), *numeric_tests(self.subjects, answers)]
        everything = (1 << self.rows) - 1
        for node in learn(
            tests, answers, everything, max_size=room, rng=self.rng, effort=effort, supporting=self.supporting
        ):
            self.search.checkpoint()
            if node:
                yield node

    def _computing(
        self, output: str, found: Iterable[Expr | None], room: int | None
    ) -> Generator[Node, None, bool]:
        """A `set` for each formula that has room. Returns whether there was any."""
        has_any = False
        for formula in found:
            self.search.checkpoint()
            if formula and formula.size < (room or 100):
                has_any = True
                yield Node("set", expr=formula, targets=(output,))
        return has_any
