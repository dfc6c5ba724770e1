"""The proposer that gathers tests and answers, and hands them to the rule learner."""

from __future__ import annotations

import random
from collections.abc import Callable, Generator, Iterator, Sequence
from functools import partial, reduce
from operator import or_

from bt_harness.spec import Node
from meta_harness.evaluation.fitness import Fitness
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.induction.answers import possible_answers, stated_answers, tried_answers
from meta_harness.proposers.induction.questions import subjects_on, surveyed, worked_out, worth_asking
from meta_harness.proposers.induction.repair import LARGE, is_mending
from meta_harness.proposers.induction.rules import RuleAnswer, Test, mask_of
from meta_harness.proposers.induction.rules.terms import inverted
from meta_harness.proposers.induction.slot import NO, YES, Slot
from meta_harness.proposers.induction.tables import Table
from meta_harness.proposers.mutation.finishing import finished
from meta_harness.proposers.mutation.sensors import Sensors
from meta_harness.proposers.mutation.surgery import group, in_order

FEWEST_CASES = 4
PASSES_FOR_MENDING = 20
NEARLY_RIGHT = 0.01
"""A large spec that is wrong on a smaller share of the cases is not worth learning anew."""
LATER_EFFORTS = (2, 4, 8)
PASSES_BETWEEN_LESSONS = 5
"""Between lessons, other proposers get this many times the cases in evaluations, for each unit of effort."""

Teacher = Callable[[int], Iterator[Node]]


class Induction(OfflineProposer):
    """Learns a subtree for the part of the spec that decides, from which answer is right on each case."""

    name = "rules"
    eager = True

    def propose(self, search: SearchView) -> Iterator[Proposal | None]:
        # Somebody wrote a large spec, and would rather have it mended than replaced.
        due = search.evaluations + PASSES_FOR_MENDING * len(search.cases)
        while is_mending(search) and search.evaluations < due and search.can_afford(search.evaluations):
            yield None
        owner = search.best if search.base.size > LARGE else search.base
        slot = Slot.of(search, owner) if search.edits.structure and owner.visits else None
        is_mended = owner.size > LARGE and len(search.weak_cases(owner)) < len(search.cases) * NEARLY_RIGHT
        if slot and not is_mended and len(cases := slot.cases()) >= FEWEST_CASES:
            yield from _Lessons(search, slot, cases).proposals()
        while True:
            yield None


class _Lessons:
    """The rule learner's runs for one slot. Each is a lesson, and later ones take more effort."""

    def __init__(self, search: SearchView, slot: Slot, cases: list[int]) -> None:
        self.search, self.slot, self.cases = search, slot, cases
        self.tree = slot.owner.spec.entry
        self.rng = random.Random(search.rng.random())
        decided = {target for _, node in (slot.content or YES).walk() for target in node.targets}
        self.subjects = subjects_on(search, cases, {*decided, *self.tree.outputs})
        self.stated = stated_answers(search, cases)
        sensors = len(Sensors.of(search))
        for_sensors = 1 + min(sensors, 3) if sensors else 0  # Their calls, and a sequence around them.
        self.room = slot.room(search.max_nodes, for_sensors)
        self._tests: list[Test] | None = None
        supporting = 0
        if search.labels.wants_support:
            supporting = mask_of([not search.is_repeat[case] for case in cases])
        self.table = Table(
            search, self.tree.types(), len(cases), self.subjects, self._tests_for, self.rng, supporting
        )
        self._trees = 0
        """The most that one lesson has given."""

    def proposals(self) -> Iterator[Proposal | None]:
        search = self.search
        teacher: Teacher | None = None
        is_sure = False
        if self.stated:
            teacher = self._from_stated
            has_gained = yield from self._lesson(teacher, 1)
            is_sure = has_gained or search.is_paid
        # Reading the answers may have been a guess, and knows nothing of what the library's actions can do.
        nodes = possible_answers(search, self.slot, self.stated)
        is_worth_trying = not is_sure or any(node.kind == "action" for node in nodes[1:])
        if is_worth_trying and len(nodes) > 1 and search.can_afford(2 * (len(nodes) + 2) * len(self.cases)):
            from_tried = partial(self._from_tried, tried_answers(search, self.slot, nodes, self.cases))
            if (yield from self._lesson(from_tried, 1)):
                teacher = from_tried
        # A learner that could not better its own first tree would not with more effort.
        if teacher is None or self._trees <= 1:
            return
        for effort in LATER_EFFORTS:
            due = search.evaluations + PASSES_BETWEEN_LESSONS * effort * len(search.cases)
            while search.evaluations < due:
                yield None
            if not (yield from self._lesson(teacher, effort)):
                return

    def _lesson(self, teacher: Teacher, effort: int) -> Generator[Proposal | None, None, bool]:
        """Propose each tree that the teacher gives. Returns whether any of them beat the leader."""
        search = self.search
        fitnesses: list[Fitness | None] = []
        before = search.front[0].train
        for node in teacher(effort):
            if search.is_admissible(spec := finished(search, self.slot.filled(node))):
                # An eager proposer is not asked again until its proposal has been judged.
                yield Proposal(
                    spec,
                    "rules learned from the cases",
                    [self.slot.owner],
                    on_result=fitnesses.append,
                    meets_every_case=not search.is_paid,
                )
        self._trees = max(self._trees, len(fitnesses))
        return any(fitness and not before.covers(fitness) for fitness in fitnesses)

    def _from_stated(self, effort: int) -> Iterator[Node]:
        return self.table.setting_all(self.stated, self.room, effort)

    def _from_tried(self, answers: list[RuleAnswer], effort: int) -> Iterator[Node]:
        nodes = [answer.node for answer in answers]
        everything = (1 << len(self.cases)) - 1
        is_constant = all(node.kind == "set" and node.expressions()[0].is_literal for node in nodes)
        masks = [answer.right for answer in answers]
        has_one_right = sum(masks) == reduce(or_, masks, 0) == everything
        if is_constant and has_one_right and len({node.targets for node in nodes}) == 1:
            # The trials have shown each case's answer, which is as good as stated.
            values = [
                next(answer.node.expressions()[0].value for answer in answers if answer.right >> case & 1)
                for case in range(len(self.cases))
            ]
            yield from self.table.setting(nodes[0].targets[0], values, self.room, effort)
            return
        if nodes != [YES, NO]:
            yield from self.table.choosing(answers, self.room, effort)
            return
        # The tree's own status is the answer. The learner wants steps, so two stand in until it is done.
        steps = [RuleAnswer(_STAND_INS[index], answer.right) for index, answer in enumerate(answers)]
        for node in self.table.choosing(steps, self.room and self.room + 3, effort):
            yield _succeeds_with(node, _STAND_INS[:1])

    def _tests_for(self, answers: list[RuleAnswer]) -> list[Test]:
        """They are found once, since that may take evaluations."""
        search = self.search
        if self._tests is None:
            questions = worth_asking(search, self.tree, self.subjects, answers, self.cases)
            self._tests = worked_out(search, self.subjects)
            self._tests += surveyed(search, self.slot, questions, self.cases)
        return self._tests


_STAND_INS = (Node("action", "yes"), Node("action", "no"))


def _succeeds_with(node: Node, wanted: Sequence[Node]) -> Node:
    """A tree of tests that succeeds when the learned tree would reach one of the `wanted` stand-ins."""
    if node in _STAND_INS:
        return YES if node in wanted else NO
    if node.kind == "sequence":
        return _if(node.children[:-1], _succeeds_with(node.children[-1], wanted), NO)
    if node.kind == "branch":
        test, then, otherwise = node.children
        return _if([test], _succeeds_with(then, wanted), _succeeds_with(otherwise, wanted))
    if node.kind != "selector":
        return node.with_children(tuple(_succeeds_with(child, wanted) for child in node.children))
    result = _succeeds_with(node.children[-1], wanted)
    for rule in reversed(node.children[:-1]):
        reached = [part in wanted for _, part in rule.walk() if part in _STAND_INS]
        if all(reached):
            then = YES
        elif any(reached):
            then = _succeeds_with(rule, wanted)
        else:
            then = NO
        result = _if([_succeeds_with(rule, _STAND_INS)], then, result)
    return result


def _if(tests: Sequence[Node], then: Node, otherwise: Node) -> Node:
    """The smallest node that does `then` if all the tests hold, and `otherwise` if not."""
    test = in_order(*tests)
    if then == otherwise or test == YES:
        return then
    if otherwise == NO:
        return test if then == YES else group("sequence", test, then)
    if then == YES:
        return group("selector", test, otherwise)
    if then == NO:
        return _if([inverted(test)], otherwise, NO)
    return Node("branch", children=(test, then, otherwise))
