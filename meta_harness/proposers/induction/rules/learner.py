"""Chooses how much a node must earn, and which trees are worth an evaluation."""

from __future__ import annotations

import math
import random
from collections.abc import Generator, Iterator, Sequence
from functools import reduce

from bt_harness.spec.model import Node
from meta_harness.proposers.induction.rules.annealing import Annealer
from meta_harness.proposers.induction.rules.growing import grown
from meta_harness.proposers.induction.rules.masks import members
from meta_harness.proposers.induction.rules.terms import (
    RuleAnswer,
    Term,
    Test,
    decision,
    guard,
    to_node,
    without_lone_tests,
)

READABLE_SIZE = 150
"""With no size limit, how large a tree may be."""
FIRST_WORK = 1500
SMALL_SIZE = 50
FOLDS = 5
ENOUGH_HELD_OUT = 1000
LOWEST_PRICE = 0.2
CLEARLY = 1.0
"""The standard errors by which a lower price must win."""


def learn(
    tests: Sequence[Test],
    answers: Sequence[RuleAnswer],
    cases: int,
    *,
    max_size: int | None,
    rng: random.Random,
    effort: float = 1,
    supporting: int = 0,
) -> Iterator[Node | None]:
    """A few trees that always succeed, each right on more of `cases` than the last, or else smaller.

    None comes between them, so that the caller can keep a deadline. `effort` scales the work.
    If `supporting` cases are given, no test is kept that tells only one of them from the others.
    """
    answers = [a for a in answers if a.right & cases and (max_size is None or a.node.size <= max_size)]
    if not answers:
        return
    last = (-1, 0)
    for tree in _Learner(tests, answers, cases, max_size, rng).trees(effort):
        if tree is None:
            yield None
            continue
        if supporting:
            tree = without_lone_tests(tree, supporting & cases)
        node = to_node(tree)
        worth = tree.right.bit_count(), -node.size
        if worth > last:
            last = worth
            yield node
        else:
            yield None


def node_price(cases: int) -> float:
    """What a node must earn. Luck alone lets the best of many tests gain about the root of the cases."""
    return math.sqrt(cases) / 8


class _Learner:
    def __init__(
        self,
        tests: Sequence[Test],
        answers: Sequence[RuleAnswer],
        cases: int,
        max_size: int | None,
        rng: random.Random,
    ) -> None:
        self.tests, self.cases, self.rng = tests, cases, rng
        largest = max(answer.node.size for answer in answers)
        self.max_size = max_size or max(READABLE_SIZE, 5 * len(answers)) + largest
        self.answerable = reduce(int.__or__, (answer.right for answer in answers)) & cases
        self.guards = [guard(test, cases) for test in tests]
        self.decisions = [decision(answer, cases) for answer in answers]

    def trees(self, effort: float) -> Iterator[Term | None]:
        """The best tree so far after each stage of the work, and None wherever the caller may stop."""
        count = self.cases.bit_count()
        price = node_price(count)
        work = effort * min(10_000 + 150 * count, 170_000 + 20 * count)
        annealer = self._annealer(self.cases)
        best = annealer.constant
        first = yield from grown(annealer.tests, self.decisions, self.cases, price, self.max_size)
        starts = [first, best] if first.size <= self.max_size else [best]
        for start in starts:
            found = yield from annealer.anneal(start, price, FIRST_WORK)
            best = max(best, found, key=lambda tree: annealer.worth(tree, price))
        yield best
        if best.right != self.answerable:
            first = best
            best = yield from annealer.anneal(first, price, work / 20)
            # A small first tree that this could not better is most likely the right one.
            if annealer.worth(best, price) < annealer.worth(first, price) + price:
                work *= min(1, max(0.2, (best.size / SMALL_SIZE) ** 2))
            yield best
        if best.right != self.answerable:
            price = yield from self._held_out_price(price, work / 4)
        # Two fresh starts, and then a long run from the best tree, unless neither could better it.
        fruitless = 0
        for is_fresh, share in [(True, 0.1), (True, 0.1), (False, 0.5)]:
            if best.right == self.answerable or fruitless == 2:
                break
            start = annealer.constant if is_fresh else best
            found = yield from annealer.anneal(start, price, work * share, heat=2)
            if annealer.worth(found, price) <= annealer.worth(best, price):
                fruitless += 1
            best = max(best, found, key=lambda tree: annealer.worth(tree, price))
            yield best
        if best.right == self.answerable and 4 < best.size <= self.max_size:
            yield (yield from annealer.anneal(best, min(price, 0.5), work / 10))

    def _annealer(self, cases: int) -> Annealer:
        return Annealer(self.guards, self.decisions, cases, self.max_size, self.rng)

    def _held_out_price(self, price: float, work: float) -> Generator[None, None, float]:
        """Halves the price for as long as the trees that it buys do clearly better on unseen cases."""
        order = list(members(self.cases))
        self.rng.shuffle(order)
        folds = min(FOLDS, len(order), math.ceil(ENOUGH_HELD_OUT * FOLDS / len(order)))
        held_out = [sum(1 << case for case in order[fold::FOLDS]) for fold in range(folds)]
        annealers = []
        for held in held_out:
            annealers.append(self._annealer(self.cases ^ held))
            yield None
        trees = [annealer.constant for annealer in annealers]
        best_price, best_right = price, 0
        while price >= LOWEST_PRICE and price >= best_price / 4:
            for fold, annealer in enumerate(annealers):
                trees[fold] = yield from annealer.anneal(trees[fold], price, work / folds / 4)
            right = sum(tree.right & held for tree, held in zip(trees, held_out, strict=True))
            gain = right.bit_count() - best_right.bit_count()
            disputed = (right ^ best_right).bit_count()
            if gain > CLEARLY * math.sqrt(disputed):
                best_price, best_right = price, right
            price /= 2
        return best_price
