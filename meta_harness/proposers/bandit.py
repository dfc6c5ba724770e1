"""Sharing the budget among proposers, by what each has gained for what it has cost."""

from __future__ import annotations

import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from meta_harness.proposers.base import Proposal, Proposer

TOKENS_PER_EVALUATION = 10
"""Costs are counted in evaluations, not seconds, so that a seed fixes the run."""
MEMORY = 0.99
LOWEST_SHARE, HIGHEST_SHARE = 0.25, 4.0
LONGEST_REST = 64
TURNS_PER_PROPOSAL = 12


@dataclass(eq=False)
class Arm:
    proposer: Proposer
    weight: float
    """Its share of the cost, beside the others', until it has shown what it gains."""
    gained: float = 0
    cost: float = 0
    turns: float = 0
    misses: int = 0
    rests_until: int = 0
    waiting: Iterator[Proposal | None] | None = None
    paid_for: list[Proposal] = field(default_factory=list)

    def begin_turn(self) -> None:
        self.gained, self.cost, self.turns = self.gained * MEMORY, self.cost * MEMORY, self.turns * MEMORY + 1

    def end_turn(self, round: int, had_something: bool) -> None:
        self.misses = 0 if had_something else self.misses + 1
        if self.misses > 2:
            self.rests_until = round + min(LONGEST_REST, 2 ** min(self.misses - 3, 10))


class Bandit:
    """A proposer may have a `weight` (by default 1). One that is `eager` is asked in every round."""

    def __init__(self, proposers: Sequence[Proposer], rng: random.Random) -> None:
        self.arms = [Arm(proposer, getattr(proposer, "weight", 1)) for proposer in proposers]
        self._rng = rng

    def turns(self, round: int, proposals: int) -> list[Arm]:
        """The arms to ask in one round, in order: more than it has room for, since some will pass."""
        count = proposals * TURNS_PER_PROPOSAL
        eager = [arm for arm in self.arms if getattr(arm.proposer, "eager", False)]
        others = [arm for arm in self.arms if arm not in eager]
        awake = [arm for arm in others if arm.rests_until <= round] or others
        due = [arm for arm in awake if arm.paid_for or (not arm.turns and arm.weight > 1)]
        # Where proposals come singly each is dear, and too dear to give every proposer a first try.
        due += [arm for arm in awake if not arm.turns and arm not in due and proposals > 1]
        if not awake:
            return eager * count
        usual_gain = (sum(arm.gained for arm in awake) + 1) / (sum(arm.cost for arm in awake) + 1)
        usual_cost = (sum(arm.cost for arm in awake) + 1) / (sum(arm.turns for arm in awake) + 1)
        chances = []
        for arm in awake:
            payoff = (arm.gained + 1) / (arm.cost * usual_gain + 1)
            share = arm.weight * min(max(payoff, LOWEST_SHARE), HIGHEST_SHARE)
            chances.append(share / max(1, arm.cost / arm.turns if arm.turns else usual_cost))
        return [*eager, *due, *self._rng.choices(awake, chances, k=count)]
