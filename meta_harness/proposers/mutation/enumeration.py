"""Trying the shortest controllers one after another, which random edits may take long to stumble on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, permutations, product
from statistics import pstdev

from bt_harness.spec import Argument, Expr, Node, literal
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.induction.rules.candidates import is_measure, shortest
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.mutation.finishing import finished, is_sensible
from meta_harness.proposers.mutation.skills import Skills
from meta_harness.proposers.mutation.surgery import copy_of
from meta_harness.proposers.subjects import subjects_of

LARGEST_REPLACED = 8
"""Somebody wrote a larger tree, and no shorter program is likely to do its job."""
MOST_PROGRAMS = 1000
MOST_LISTED = 20 * MOST_PROGRAMS
LOOP_BOUNDS = (2, 4, 8, 16)
MOST_READINGS = 12
MOST_SAMPLES = 1000


class Enumeration(OfflineProposer):
    """Proposes each short program for a tree that controls something, the simplest first.

    A tree with skills gets an `if` or a `while` around a skill, alone or with one more skill. A tree with
    one output chooses between two of its values, by the sign of an input or of the sum of two.
    """

    name = "enumerate"
    weight = 4

    def propose(self, search: SearchView) -> Iterator[Proposal]:
        return search.once(_proposals)


def _proposals(search: SearchView) -> Iterator[Proposal]:
    if search.is_paid or search.labels or not search.edits.structure or search.base.visits is None:
        return
    slot = Slot.of(search, search.base)
    if slot is None or slot.content is None or slot.content.size > LARGEST_REPLACED:
        return
    if search.base.spec.entry.outputs:
        tiers = _switches(search)
    else:
        tiers = _routines(search.once(Skills), slot.content)
    for program in islice(_shuffled(search, tiers), MOST_PROGRAMS):
        spec = finished(search, slot.filled(copy_of(program)))
        if search.is_new(spec) and is_sensible(search, spec):
            yield Proposal(spec, "a short program", [search.front[0]])


def _shuffled(search: SearchView, tiers: Sequence[Iterator[Node]]) -> Iterator[Node]:
    """The order in which leaves were registered says nothing, so it must not decide what comes first."""
    for tier in tiers:
        programs = list(islice(tier, MOST_LISTED))
        search.rng.shuffle(programs)
        yield from sorted(programs, key=lambda program: program.size)


def _routines(skills: Skills, current: Node) -> list[Iterator[Node]]:
    """One statement, with or without what the tree does now; then a statement and any action."""
    statements = list(islice(_statements(skills), MOST_LISTED))

    def beside(actions: Sequence[Node]) -> Iterator[Node]:
        for pair in product(statements, actions):
            yield Node("sequence", children=pair)
            yield Node("sequence", children=pair[::-1])

    return [iter(statements), beside([current]), beside(skills.actions)]


def _statements(skills: Skills) -> Iterator[Node]:
    for condition in skills.conditions:
        for then, otherwise in permutations(skills.actions, 2):
            yield Node("branch", children=(condition, then, otherwise))
        for test, action in product((condition, Node("invert", children=(condition,))), skills.actions):
            unless = Node("selector", children=(test, action))
            yield unless
            for bound in LOOP_BOUNDS:
                yield Node("loop", arguments=(Argument("max", literal(bound)),), children=(unless,))


def _switches(search: SearchView) -> list[Iterator[Node]]:
    """Bang-bang controllers. The inputs in a sum are scaled so that both count alike."""
    tree = search.base.spec.entry
    if len(tree.outputs) > 1:
        return []
    values = tree.types()[tree.outputs[0]].values
    writes = [Node("set", expr=literal(value), targets=tree.outputs) for value in values]
    samples = [sample for outcome in search.base.outcomes for sample in outcome.samples][:MOST_SAMPLES]
    others = tree.types().keys() - {symbol.name for symbol in tree.inputs}
    readings = [
        subject
        for subject in subjects_of(samples, passed_over=others)
        if is_measure(subject.values) and min(subject.values) < 0 < max(subject.values)
    ][:MOST_READINGS]
    sums = []
    for first, second in combinations(readings, 2):
        weight = shortest(float(f"{pstdev(first.values) / pstdev(second.values):.1g}"))
        term = second.expr if weight == 1 else Expr("*", (literal(weight), second.expr))
        sums += [Expr(operator, (first.expr, term)) for operator in "+-"]

    def by_the_sign_of(signals: Sequence[Expr]) -> Iterator[Node]:
        for signal, (above, below) in product(signals, permutations(writes, 2)):
            is_above = Node("check", expr=Expr(">", (signal, literal(0))))
            yield Node("branch", children=(is_above, above, below))

    return [by_the_sign_of([reading.expr for reading in readings]), by_the_sign_of(sums)]
