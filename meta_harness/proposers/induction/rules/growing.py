"""A first tree, grown from the top as decision trees are, except that a split may join several tests.

Annealing seldom changes which answer is the default, and a wrong one takes odd rules to undo. Here the
default is whatever no telling test accounts for.
"""

from __future__ import annotations

import math
from collections.abc import Generator, Sequence
from heapq import nlargest
from itertools import chain

from meta_harness.proposers.induction.rules.terms import Term, invert, selector, sequence

STARTS, SHORTLIST = 10, 60
"""How many of the best tests may begin a split, and join one."""
COMMONEST_ANSWERS = 12


def grown(
    tests: Sequence[Term], answers: Sequence[Term], cases: int, price: float, room: int
) -> Generator[None, None, Term]:
    """Returns a tree of at most `room` nodes, or else one answer. It yields wherever the caller may stop."""
    common = nlargest(COMMONEST_ANSWERS, answers, key=lambda answer: (answer.right & cases).bit_count())
    counts = [(right, right.bit_count()) for answer in common if (right := answer.right & cases)]
    total = cases.bit_count()
    unsplit = sum(count * count for _, count in counts) / total

    def worth(test: Term) -> float:
        """By how many cases the split lowers Gini's impurity, less the price of its nodes."""
        size = (test.holds & cases).bit_count()
        if size in (0, total):
            return -math.inf
        inside = outside = 0
        for right, count in counts:
            held = (right & test.holds).bit_count()
            inside += held * held
            outside += (count - held) ** 2
        return inside / size + outside / (total - size) - unsplit - price * (test.size + test.doubt + 1)

    def joined(split: Term) -> Term:
        """A rare answer may take three tests, of which no one pays alone."""
        wider = (selector(split, test) for test in shortlist)
        narrower = (sequence(split, side) for test in shortlist[:STARTS] for side in (test, invert(test)))
        longer = max(chain(wider, narrower), key=worth)
        return joined(longer) if longer.size <= room_for_tests and worth(longer) > worth(split) else split

    yield None
    leaf = common[0]
    room_for_tests = room - 2 * leaf.size - 2
    ranked = sorted(tests, key=worth) if room_for_tests > 0 and unsplit < total else []
    shortlist = nlargest(SHORTLIST, {_family(test): test for test in ranked}.values(), key=worth)
    split = max(map(joined, shortlist[:STARTS]), key=worth, default=None)
    if split is None or split.size > room_for_tests or worth(split) <= 0:
        return leaf
    room -= split.size + 2
    inside = cases & split.holds
    share = max(leaf.size, min(room - leaf.size, room * inside.bit_count() // total))
    then = yield from grown(tests, answers, inside, price, share)
    otherwise = yield from grown(tests, answers, cases ^ inside, price, room - then.size)
    return then if then is otherwise else selector(sequence(split, then), otherwise)


def _family(test: Term) -> object:
    """The thresholds on one number are so alike that they would crowd out every other test."""
    expr = test.node and test.node.expr
    return expr.operands[0] if expr and expr.op == ">" else id(test)
