"""Boolean functions that no single test hints at: parities, votes and full truth tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import reduce

from bt_harness.spec.model import Argument, Expr, Node, literal
from meta_harness.proposers.induction.rules.masks import members
from meta_harness.proposers.induction.rules.terms import Test, inverted, joined

MAX_INPUTS = 64
MAX_TABLE_INPUTS = 12
EVIDENCE = 10
"""A parity must predict this many cases more than it took to find it."""


def gates(tests: Sequence[Test], wanted: int, cases: int, parallel: bool = False) -> Iterator[Test]:
    """Tests built from `tests` that hold on the `wanted` cases or on the others; a vote, only on most."""
    inputs: dict[int, Test] = {}
    for test in tests:
        holds = test.holds & cases
        if holds and holds != cases and holds ^ cases not in inputs:
            inputs.setdefault(holds, Test(test.node, holds))
        if len(inputs) > MAX_INPUTS:
            return
    if len(inputs) < 2 or wanted in (0, cases):
        return
    tests = list(inputs.values())
    found = _parity(tests, wanted, cases), _vote(tests, wanted, cases, parallel), _table(tests, wanted, cases)
    yield from filter(None, found)


def _count(nodes: Sequence[Node]) -> Expr | None:
    if any(node.kind != "check" for node in nodes):
        return None
    return Expr("call", (Expr("list", tuple(node.expressions()[0] for node in nodes)),), "sum")


def _parity(tests: list[Test], wanted: int, cases: int) -> Test | None:
    """Gaussian elimination over GF(2). A row is a set of cases, and the tests whose parity it is."""
    basis = [(cases, 0)]

    def reduced(holds: int, used: int) -> tuple[int, int]:
        for row, row_used in basis:
            if holds ^ row < holds:
                holds, used = holds ^ row, used ^ row_used
        return holds, used

    for index, test in enumerate(tests):
        if (row := reduced(test.holds, 1 << index))[0]:
            basis.append(row)
    rest, used = reduced(wanted, 0)
    if rest or used.bit_count() < 2 or cases.bit_count() < min(len(basis) + EVIDENCE, 2 ** len(tests)):
        return None
    nodes = [tests[index].node for index in members(used)]
    holds = reduce(int.__xor__, (tests[index].holds for index in members(used)))
    if count := _count(nodes):
        return Test(Node("check", expr=Expr("==", (Expr("%", (count, literal(2))), literal(1)))), holds)
    return Test(reduce(lambda odd, node: Node("branch", children=(odd, inverted(node), node)), nodes), holds)


def _vote(tests: list[Test], wanted: int, cases: int, parallel: bool) -> Test | None:
    """The best "at least k of these", where each voter is the test that helps the count most."""
    others = cases ^ wanted

    def best_need(at_least: list[int]) -> tuple[int, int]:
        return min(((holds ^ wanted).bit_count(), need) for need, holds in enumerate(at_least))

    def with_voter(at_least: list[int], holds: int) -> list[int]:
        return [
            cases,
            *(more | fewer & holds for fewer, more in zip(at_least, [*at_least[1:], 0], strict=True)),
        ]

    def leaning(test: Test) -> float:
        return (test.holds & wanted).bit_count() / wanted.bit_count() - (
            test.holds & others
        ).bit_count() / others.bit_count()

    ranked = sorted(tests, key=lambda test: -abs(leaning(test)))[:16]
    voters = [t if leaning(t) > 0 else Test(inverted(t.node), t.holds ^ cases) for t in ranked]
    tallies = [[cases]]
    for voter in voters:
        tallies.append(with_voter(tallies[-1], voter.holds))
    tally = min(tallies, key=lambda at_least: best_need(at_least)[0])
    errors, need = best_need(tally)
    nodes = [voter.node for voter in voters[: len(tally) - 1]]
    # An expression counts as one node however much it says, so size alone would not curb a lucky vote.
    if (
        not 1 < need < len(nodes)
        or 3 * errors + 3 * len(nodes) > min(wanted.bit_count(), others.bit_count()) + 6
    ):
        return None
    if count := _count(nodes):
        return Test(Node("check", expr=Expr(">=", (count, literal(need)))), tally[need])
    if not parallel:
        return None
    return Test(
        Node("parallel", None, (Argument("need", literal(need)),), children=tuple(nodes)), tally[need]
    )


def _table(tests: list[Test], wanted: int, cases: int) -> Test | None:
    """An exact test when the cases show every combination of inputs, so that nothing is left to guess."""
    if len(tests) > MAX_TABLE_INPUTS:
        return None
    rows = [cases]
    for test in tests:
        rows = [row & ~test.holds for row in rows] + [row & test.holds for row in rows]
        if not all(rows):
            return None
    if any(row & wanted not in (0, row) for row in rows):
        return None
    table = _TruthTable([test.node for test in tests])
    return Test(table.expand(sum(1 << index for index, row in enumerate(rows) if row & wanted)), wanted)


class _TruthTable:
    """A function is an int with a bit for each row, and input i is true in the rows that have bit i."""

    def __init__(self, inputs: list[Node]) -> None:
        self.inputs, self.true = inputs, (1 << (1 << len(inputs))) - 1
        self.false_rows = [self.true // ((1 << (1 << index)) + 1) for index in range(len(inputs))]
        self.known: dict[int, Node] = {}

    def fixed(self, function: int, index: int) -> tuple[int, int]:
        """What is left of a function when one input is true, and when it is false."""
        shift, rows = 1 << index, self.false_rows[index]
        high, low = function >> shift & rows, function & rows
        return high | high << shift, low | low << shift

    def needs(self, function: int) -> list[int]:
        return [i for i, rows in enumerate(self.false_rows) if (function ^ function >> (1 << i)) & rows]

    def expand(self, function: int) -> Node:
        """Splits on the input that leaves the fewest others to ask about."""
        if function not in self.known:
            index = min(
                self.needs(function), key=lambda i: sum(len(self.needs(f)) for f in self.fixed(function, i))
            )
            self.known[function] = self._split(self.inputs[index], *self.fixed(function, index))
        return self.known[function]

    def _split(self, test: Node, high: int, low: int) -> Node:
        if high in (0, self.true):
            test, high, low = inverted(test), low, high
        if high in (0, self.true):
            return test if high else inverted(test)
        if low:
            if low == self.true:
                return joined("selector", [inverted(test), self.expand(high)])
            return Node("branch", children=(test, self.expand(high), self.expand(low)))
        return joined("sequence", [test, self.expand(high)])
