"""Mending one leaf of a large spec, where the cases that go wrong part from those that go right."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from heapq import nlargest
from itertools import islice
from typing import NamedTuple

from bt_harness.runtime.fusion import SUCCEEDED
from bt_harness.spec import Expr, Node, literal, node_line
from meta_harness.evaluation.coverage import Spot
from meta_harness.evaluation.syntax import MIRRORED, TEST_KINDS, expressions_under, names_in
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.calls import every_call
from meta_harness.proposers.induction.answers import constant_answers, stated_answers
from meta_harness.proposers.induction.questions import subjects_on, worked_out
from meta_harness.proposers.induction.rules import RuleAnswer, Test, mask_of, members
from meta_harness.proposers.induction.rules.learner import node_price
from meta_harness.proposers.induction.rules.terms import inverted, joined
from meta_harness.proposers.mutation.finishing import finished
from meta_harness.proposers.mutation.surgery import copy_of, put
from meta_harness.search.candidate import Candidate

LARGE = 20
"""A spec with no more nodes than this is better learned anew."""
MOST_MENDS, MENDS_AT_A_TIME = 32, 8
MENDS_OF_A_KIND = 2
MOST_ALTERNATIVES = 12
CASES_AIMED_AT = 3


class _Mend(NamedTuple):
    hope: float
    """The cases that it may fix, less those that it may break and a price for what it changes."""
    fixes: int
    node: Node


class Repair(OfflineProposer):
    """Tables tell which cases a changed leaf would send another way, so only likely changes are evaluated."""

    name = "repair"
    eager = True

    def propose(self, search: SearchView) -> list[Proposal]:
        if not (search.base.visits and search.edits.structure):
            return []
        if search.base.size > LARGE or search.once(_has_rules_to_mend):
            proposals = search.once(_Mender).next_proposals()
            search.notes[Repair] = bool(proposals)
            return proposals
        return []


def is_mending(search: SearchView) -> bool:
    """Whether `Repair` is at work on a large base spec."""
    return search.base.size > LARGE and bool(search.notes.get(Repair))


def _has_rules_to_mend(search: SearchView) -> bool:
    """Rule learning leaves the user's own rules alone, so their exceptions are found here."""
    has_rules = bool(search.labels) and any(not spot.frozen for spot in search.held_in(search.base))
    return has_rules and not search.spare_cases


class _Mender:
    """Lists the likeliest mends of the leading spec, and starts anew when another one leads."""

    def __init__(self, search: SearchView) -> None:
        self._search = search
        self._cases = range(len(search.cases))
        tree = search.base.spec.entry
        everything = (1 << len(search.cases)) - 1
        tests = worked_out(search, subjects_on(search, self._cases, set(tree.outputs)))
        tests += [Test(inverted(test.node), test.holds ^ everything) for test in tests]
        # Of those that do as well, the first is taken: the roundest number, or the shortest word.
        self._tests = sorted(tests, key=lambda test: (test.node.size, len(node_line(test.node))))
        self._names = [_names_in(test.node) for test in self._tests]
        self._stated = {
            (output,): constant_answers(output, tree.types()[output], values)
            for output, values in stated_answers(search, self._cases).items()
        }
        self._price = node_price(len(search.cases))
        self._rank: tuple[float, ...] = ()
        self._waiting: Iterator[Proposal] = iter(())

    def next_proposals(self) -> list[Proposal]:
        leader = self._search.front[0]
        if leader.train.rank > self._rank:
            self._rank = leader.train.rank
            self._waiting = self._proposals(leader)
        return list(islice(self._waiting, MENDS_AT_A_TIME))

    def _proposals(self, leader: Candidate) -> Iterator[Proposal]:
        search = self._search
        for spot, mend in self._likeliest(leader):
            root = put(leader.spec.trees[spot.tree].root, spot.address, copy_of(mend.node))
            spec = root and finished(search, leader.spec.with_root(root, spot.tree))
            if spec and search.is_new(spec) and search.is_admissible(spec):
                aimed = list(islice(members(mend.fixes), CASES_AIMED_AT))
                yield Proposal(spec, f"mend `{node_line(spot.node)}`", [leader], cases=aimed)

    def _likeliest(self, leader: Candidate) -> list[tuple[Spot, _Mend]]:
        weak = set(self._search.weak_cases(leader))
        if len(weak) == len(self._cases):
            return []
        wrong = mask_of([case in weak for case in self._cases])
        visits = [outcome.visits or 0 for outcome in leader.outcomes]

        def cases_with(bits: int) -> int:
            return mask_of([run & bits for run in visits])

        own = {spot.node for spot in self._search.base.spots}
        found = []
        for spot in leader.spots:
            if self._search.base.size <= LARGE and spot.node not in own:
                continue  # Learned rules are the learner's to better.
            if spot.node.children or spot.frozen or not (reached := cases_with(spot.bits)) & wrong:
                continue
            self._search.checkpoint()
            if spot.node.kind in TEST_KINDS:
                mends = self._of_a_test(spot.node, reached, cases_with(spot.bit(SUCCEEDED)), wrong)
            else:
                mends = self._of_a_step(spot.node, self._alternatives(leader, spot, wrong), reached, wrong)
            found += [(spot, mend) for mend in mends if mend.hope > 0]
        return nlargest(MOST_MENDS, found, key=lambda pair: pair[1].hope)

    def _of_a_test(self, node: Node, reached: int, held: int, wrong: int) -> Iterator[_Mend]:
        """It is turned round, or replaced by another test of the same symbols, or narrowed, or widened."""
        fixes, breaks = reached & wrong, reached & ~wrong
        names = _names_in(node)
        yield _Mend(fixes.bit_count() - breaks.bit_count() + 0.5, fixes, _turned(node))
        akin = [test for test, theirs in zip(self._tests, self._names, strict=True) if theirs == names]
        yield from self._best(akin, held, fixes, breaks, 0.2)
        for kind, among in (("sequence", held), ("selector", ~held)):
            for mend in self._best(self._tests, held, fixes & among, breaks & among, 1.5):
                yield mend._replace(node=joined(kind, [node, mend.node]))

    def _of_a_step(
        self, node: Node, others: Sequence[RuleAnswer], reached: int, wrong: int
    ) -> Iterator[_Mend]:
        """Another step is taken in its place: always, or if a test holds."""
        for other, right in others:
            fixes, breaks = reached & wrong & right, reached & ~wrong
            if fixes and other != node:
                yield _Mend(fixes.bit_count() - breaks.bit_count(), fixes, other)
                for mend in self._best(self._tests, 0, fixes, breaks, 3):
                    yield mend._replace(node=Node("branch", children=(mend.node, other, node)))

    def _best(self, tests: Sequence[Test], held: int, fixes: int, breaks: int, nodes: float) -> list[_Mend]:
        """The tests that differ from `held` on most of the `fixes`, and on fewest of the `breaks`."""
        if fixes.bit_count() <= (price := self._price * nodes):
            return []

        def gain(test: Test) -> int:
            differs = test.holds ^ held
            return (differs & fixes).bit_count() - (differs & breaks).bit_count()

        best = nlargest(MENDS_OF_A_KIND, tests, key=gain)
        return [_Mend(gain(test) - price, (test.holds ^ held) & fixes, test.node) for test in best]

    def _alternatives(self, leader: Candidate, spot: Spot, wrong: int) -> Sequence[RuleAnswer]:
        """Where the cases do not state the answer, any other may be the right one."""
        node, tree = spot.node, leader.spec.trees[spot.tree]
        if node.kind == "set" and node.targets in self._stated:
            return self._stated[node.targets]
        leaf = self._search.library.signatures.get(node.name or "")
        is_addable_action = node.kind == "action" and leaf in self._search.addable
        others = []
        if node.kind == "set":
            values = tree.types()[node.targets[0]].values if node.targets[0] in tree.types() else ()
            others = [Node("set", expr=literal(value), targets=node.targets) for value in values]
        elif leaf and is_addable_action and not any(parameter.template for parameter in leaf.parameters):
            calls = every_call(leaf, tree)
            others = [Node("action", leaf.name, given, targets=node.targets) for given in calls]
        return [RuleAnswer(other, wrong) for other in others[:MOST_ALTERNATIVES]]


def _turned(test: Node) -> Node:
    if test.expr and test.expr.op in MIRRORED:
        return Node("check", expr=Expr(MIRRORED[test.expr.op], test.expr.operands))
    return inverted(test)


def _names_in(test: Node) -> set[str]:
    return set(names_in(*expressions_under(test)))
