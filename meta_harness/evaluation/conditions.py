"""Conditions under which a run takes a path, as binary decision diagrams.

A condition is an int. Equal conditions are equal ints, however they were put together.
"""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterable
from typing import Any, NamedTuple

NEVER, ALWAYS = 0, 1
_MOST_TRIES = 20_000


class TooIntricate(Exception):
    """A spec has more paths than can be followed in a moment."""


class Below(NamedTuple):
    """The question whether a term is less than a number or, if `inclusive`, at most that."""

    term: Hashable
    number: float
    inclusive: bool


class Equal(NamedTuple):
    """The question whether a term is a constant."""

    term: Hashable
    constant: Any


class Conditions:
    """Conditions that can be compared with each other. After `most_steps` it raises `TooIntricate`."""

    def __init__(self, most_steps: int = 400_000) -> None:
        self._most_steps = most_steps
        self._questions: list[Hashable] = []
        self._levels: dict[Hashable, int] = {}
        # Each is the level of its question, and what holds if the answer is yes, and if it is no.
        self._nodes: list[tuple[int, int, int]] = [(-1, NEVER, NEVER), (-1, ALWAYS, ALWAYS)]
        self._known_nodes: dict[tuple[int, int, int], int] = {}
        self._known_choices: dict[tuple[int, int, int], int] = {}

    def asked(self, question: Hashable) -> int:
        """The condition that an open question has the answer yes."""
        if question not in self._levels:
            self._levels[question] = len(self._questions)
            self._questions.append(question)
        return self._node(self._levels[question], ALWAYS, NEVER)

    def both(self, first: int, second: int) -> int:
        return self.choice(first, second, NEVER)

    def either(self, first: int, second: int) -> int:
        return self.choice(first, ALWAYS, second)

    def without(self, kept: int, excluded: int) -> int:
        return self.choice(excluded, NEVER, kept)

    def any_of(self, conditions: Iterable[int]) -> int:
        union = NEVER
        for condition in conditions:
            union = self.either(union, condition)
        return union

    def choice(self, test: int, yes: int, no: int) -> int:
        """The condition that is `yes` where `test` holds, and `no` elsewhere."""
        if test == ALWAYS or yes == no:
            return yes
        if test == NEVER:
            return no
        if yes in (ALWAYS, test) and no in (NEVER, test):
            return test
        key = test, yes, no
        if key not in self._known_choices:
            if len(self._known_choices) > self._most_steps:
                raise TooIntricate
            # The latest question comes first, so that adding one to a long path takes one step.
            level = max(self._nodes[test][0], self._nodes[yes][0], self._nodes[no][0])
            if_yes, if_no = zip(
                self._halves(test, level), self._halves(yes, level), self._halves(no, level), strict=True
            )
            self._known_choices[key] = self._node(level, self.choice(*if_yes), self.choice(*if_no))
        return self._known_choices[key]

    def is_possible(self, condition: int) -> bool:
        """Whether some run may meet it. Nothing is both above 5 and below 3. In doubt, it is possible."""
        paths: list[tuple[int, tuple[tuple[Any, bool], ...]]] = [(condition, ())]
        for _ in range(_MOST_TRIES):
            if not paths:
                return False
            condition, answers = paths.pop()
            if condition == ALWAYS:
                return True
            if condition == NEVER:
                continue
            level, *halves = self._nodes[condition]
            question = self._questions[level]
            for answer, rest in zip((True, False), halves, strict=True):
                if not isinstance(question, Below | Equal):
                    paths.append((rest, answers))
                elif _are_consistent(question.term, extended := (*answers, (question, answer))):
                    paths.append((rest, extended))
        return True

    def _halves(self, condition: int, level: int) -> tuple[int, int]:
        """What is left of a condition if the question at `level` is answered yes, and if it is no."""
        own_level, yes, no = self._nodes[condition]
        return (yes, no) if own_level == level else (condition, condition)

    def _node(self, level: int, yes: int, no: int) -> int:
        if yes == no:
            return yes
        key = level, yes, no
        if key not in self._known_nodes:
            self._known_nodes[key] = len(self._nodes)
            self._nodes.append(key)
        return self._known_nodes[key]


def _are_consistent(term: Hashable, answers: Iterable[tuple[Below | Equal, bool]]) -> bool:
    """Whether the term can have a value that fits all the answers about it."""
    # A bound lies just before its number (False), or just after it (True).
    lowest, highest = (-math.inf, False), (math.inf, True)
    constants = set()
    for question, answer in answers:
        if question.term != term:
            continue
        if isinstance(question, Equal):
            if answer:
                constants.add(question.constant)
        elif answer:
            highest = min(highest, (question.number, question.inclusive))
        else:
            lowest = max(lowest, (question.number, question.inclusive))
    for constant in constants:
        if isinstance(constant, int | float):
            lowest, highest = max(lowest, (constant, False)), min(highest, (constant, True))
    return len(constants) < 2 and lowest < highest
