"""Simulated annealing over terms, for the most right answers less a price for each node."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Generator, Sequence
from functools import lru_cache
from itertools import compress

from bt_harness.spec.model import Address
from meta_harness.proposers.induction.rules.masks import any_member
from meta_harness.proposers.induction.rules.terms import Term, invert, selector, sequence

HOT, COLD = 1.2, 0.25
"""The first and last temperature, as multiples of a node's price."""
SHORTLIST = 40
"""The most tests that one edit tries."""
PAUSE = 300
"""The work between two chances for the caller to stop. One edit of a small problem is one unit."""

_ALWAYS, _NEVER = Term("test", -1, 1), Term("test", 0, 1)
_HAS_BIT = [bytes(byte >> bit & 1 for byte in range(256)) for bit in range(8)]


class Annealer:
    """Fits trees of `tests` and `answers` to `cases`. The trees know how they do on other cases too."""

    def __init__(
        self, tests: Sequence[Term], answers: Sequence[Term], cases: int, max_size: int, rng: random.Random
    ) -> None:
        self.answers, self.cases, self.max_size, self.rng = answers, cases, max_size, rng
        distinct: dict[int, Term] = {}
        for test in sorted(tests, key=lambda test: test.size + test.doubt):
            if (holds := test.holds & cases) not in (0, cases):
                distinct.setdefault(holds, test)
        self.tests = list(distinct.values())
        # A row of `width` bytes for each test, so that one slice reads all the tests' bits for a case.
        self.width = cases.bit_length() // 8 + 1
        self.table = b"".join(holds.to_bytes(self.width, "little") for holds in distinct)
        self.holding = lru_cache(2048)(self._holding)
        self.constant = max(answers, key=lambda answer: self.worth(answer, 0.01))

    def worth(self, tree: Term, price: float) -> float:
        return (tree.right & self.cases).bit_count() - price * (tree.size + tree.doubt)

    def anneal(self, tree: Term, price: float, work: float, heat: float = 1) -> Generator[None, None, Term]:
        """Returns the best tree met within the size limit, which a rent on nodes steers back to."""
        worth = self.worth
        best = tree
        places = list(tree.walk())
        rent = price
        done = pause = 0.0
        while done < work:
            done += (1 + self.width / 800) * max(1, (30 + len(places)) / 120)
            if done > pause:
                pause += PAUSE
                yield None
            rent = max(price, rent * (1.002 if tree.size > self.max_size else 0.998))
            edited = self._edit(tree, *self.rng.choice(places))
            if edited is None or not edited.total:
                continue
            temperature = rent * COLD * (heat * HOT / COLD) ** (1 - done / work)
            if worth(edited, rent) - worth(tree, rent) >= temperature * math.log(1 - self.rng.random()):
                tree, places = edited, list(edited.walk())
                if tree.size <= self.max_size and worth(tree, price) > worth(best, price):
                    best = tree
        return (yield from self._pruned(best, price))

    def _edit(self, tree: Term, address: Address, term: Term) -> Term | None:
        roll = self.rng.random()
        if roll < 0.15:
            return tree.replaced(address, None)
        if roll < 0.22 and term.decides and term.kind == "sequence":
            return self._merge(tree, address, term)
        if roll < 0.35:
            return self._move(tree, address, term)
        if term.decides:
            if roll < 0.5:
                return self._fill(tree, address, lambda test: sequence(test, term))
            return self._correct(tree, address, term)
        if roll < 0.55:
            return self._fill(tree, address, lambda test: test)
        join = selector if roll < 0.85 else sequence
        return self._fill(tree, address, lambda test: join(term, test))

    def _move(self, tree: Term, address: Address, term: Term) -> Term | None:
        """Moves or copies a rule in front of another, or a guard next to another."""
        rng = self.rng
        rest = tree.replaced(address, None) if rng.random() < 0.8 else tree
        if rest is None:
            return None
        for _ in range(6):
            to: Address = ()
            other = rest
            while other.parts and (not to or rng.random() < 0.6):
                index = rng.randrange(len(other.parts))
                to, other = (*to, index), other.parts[index]
            if term.decides == other.decides:
                join = selector if term.decides or rng.random() < 0.7 else sequence
                return rest.replaced(to, join(term, other))
        return None

    def _merge(self, tree: Term, address: Address, rule: Term) -> Term | None:
        """Lets another rule with the same outcome fire in this one's stead."""
        rest = tree.replaced(address, None) or rule
        outcome = rule.parts[-1]
        twins = [(to, t) for to, t in rest.walk() if t.kind == "sequence" and t.parts[-1] is outcome]
        if not twins:
            return None
        to, twin = self.rng.choice(twins)
        either = selector(sequence(*twin.parts[:-1]), sequence(*rule.parts[:-1]))
        return rest.replaced(to, sequence(either, outcome))

    def _correct(self, tree: Term, address: Address, term: Term) -> Term | None:
        """Brings in the answer to one case that reaches this decision and ends wrong."""
        rng = self.rng
        reached = tree.reaching(address) & self.cases
        wrong = reached & ~tree.right
        if not wrong:
            return None
        case = any_member(wrong, rng)
        answers = [answer for answer in self.answers if answer.right >> case & 1]
        if not answers:
            return None
        answer = rng.choice(answers)
        roll = rng.random()
        if roll < 0.1:
            return tree.replaced(address, answer)
        if roll < 0.2:
            return self._fill(tree, address, lambda test: selector(sequence(test, term), answer))
        if roll < 0.6 or not self.holding(case):
            return self._fill(tree, address, lambda test: selector(sequence(test, answer), term), case)
        # A rule of two tests can pay where neither would alone.
        fixed = wrong & answer.right
        first = max(
            rng.choices(self.holding(case), k=4),
            key=lambda test: (test.holds & fixed).bit_count() / ((test.holds & reached).bit_count() + 5),
        )
        return self._fill(tree, address, lambda test: selector(sequence(first, test, answer), term), case)

    def _fill(
        self, tree: Term, address: Address, shape: Callable[[Term], Term], case: int | None = None
    ) -> Term | None:
        """Puts `shape` at `address`, with the test that does best in its hole.

        Two trials tell which cases gain and which lose if the test holds, so a test costs two bit counts.
        A useful test holds on some case that gains, so only the tests of one such case are tried.
        """
        rng = self.rng
        if_true, if_false = (tree.replaced(address, shape(hole)) or tree for hole in (_ALWAYS, _NEVER))
        differs = (if_true.right ^ if_false.right) & self.cases
        gain, loss = differs & if_true.right, differs & if_false.right
        negated = rng.random() < 0.25
        if negated:
            gain, loss = loss, gain
            case = None
        if not gain:
            return None
        if case is None:
            still_wrong = gain & ~tree.right
            case = any_member(still_wrong if rng.random() < 0.7 and still_wrong else gain, rng)
        tests = self.holding(case)
        if not tests:
            return None
        stride = len(tests) // SHORTLIST + 1
        best = max(
            tests[rng.randrange(stride) :: stride],
            key=lambda t: (
                (t.holds & gain).bit_count() - (t.holds & loss).bit_count() - t.doubt + rng.random()
            ),
        )
        return tree.replaced(address, shape(invert(best) if negated else best))

    def _holding(self, case: int) -> list[Term]:
        """The tests that hold on a case."""
        return list(compress(self.tests, self.table[case >> 3 :: self.width].translate(_HAS_BIT[case & 7])))

    def _pruned(self, tree: Term, price: float) -> Generator[None, None, Term]:
        places, index = list(tree.walk()), 0
        while index < len(places):
            cut = tree.replaced(places[index][0], None)
            if cut and cut.total and self.worth(cut, price) >= self.worth(tree, price):
                tree, places = cut, list(cut.walk())
            else:
                index += 1
            if index % 16 == 0:
                yield None
        return tree
