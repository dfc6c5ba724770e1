"""A small tree that acts as a table of action values says, after VIPER (Bastani et al. 2018).

A state counts by how often it is reached and by what a wrong action loses there. Each tree is played in the
model, at no cost in episodes, and the states in which it goes wrong count for more in the next.
"""

from __future__ import annotations

import random
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from bt_harness.spec import Expr, Node, literal, variable
from meta_harness.proposers.induction.rules import RuleAnswer, Test, flags_of, pair_tests, value_tests
from meta_harness.proposers.induction.rules.annealing import Annealer
from meta_harness.proposers.induction.rules.candidates import MAX_CODES
from meta_harness.proposers.induction.rules.growing import grown
from meta_harness.proposers.induction.rules.terms import (
    Term,
    decision,
    guard,
    invert,
    selector,
    sequence,
    to_node,
)
from meta_harness.proposers.reinforcement.experience import DecisionProcess, Floats
from meta_harness.proposers.subjects import Subject

LARGEST_TREE = 200
"""With no size limit."""
ROUNDS = 12
ROWS = 2000
"""In the table that the rule learner gets. A state has as many as it counts for."""
WORK = 2500
NODE_PRICE = 1e-4
"""What a node must earn, as a share of what is at stake in an episode."""
NOISE_PRICE = 0.02
"""And beside that, as a share of what chance may have added to the values."""
MOST_DIGITS = 4


def imitation(
    model: DecisionProcess,
    inputs: Sequence[str],
    answers: Sequence[Node],
    max_size: int | None,
    rng: random.Random,
    checkpoint: Callable[[], None],
) -> Node:
    """The tree that loses least against the model's best policy, for its size.

    Args:
        model: What has been learned.
        inputs: The name of each part of a state.
        answers: For each action, the node that takes it.
        max_size: The most nodes that the tree may have.
        rng: For the annealing.
        checkpoint: It is called often, and may raise.
    """
    room = max_size or LARGEST_TREE
    table = model.action_values()
    regrets = table.max(axis=1, keepdims=True) - table
    visits = model.occupancy(table.argmax(axis=1))
    is_right = regrets <= 1e-4 * model.reward_span
    stakes = np.where(is_right, np.inf, regrets).min(axis=1)
    stakes[np.isinf(stakes)] = 0
    weights = visits * stakes
    noise = float(visits @ model.errors(table).max(axis=1))
    price = NODE_PRICE * weights.sum() + NOISE_PRICE * noise
    best = answers[int((visits @ regrets).argmin())]
    if not weights.any():  # No action is better than another.
        return best
    tests = _tests(model, inputs)
    lowest = np.inf
    tree = None
    for _ in range(ROUNDS):
        # Every state has a place in the table, so that the tree's action there can be read off.
        extra = np.repeat(np.arange(len(weights)), np.ceil(weights / weights.sum() * ROWS).astype(int))
        rows = np.concatenate([np.arange(len(weights)), extra])
        cases = (1 << len(rows)) - (1 << len(weights))
        everything = (1 << len(rows)) - 1
        guards = {node: guard(Test(node, _mask(holds[rows])), everything) for node, holds in tests.items()}
        decisions = {
            node: decision(RuleAnswer(node, _mask(right[rows])), everything)
            for node, right in zip(answers, is_right.T, strict=True)
        }
        annealer = Annealer(list(guards.values()), list(decisions.values()), cases, room, rng)
        row_price = price / weights.sum() * ROWS
        if tree is None:
            tree = _run(grown(annealer.tests, annealer.answers, cases, row_price, room), checkpoint)
        tree = _run(annealer.anneal(_rebuilt(tree, guards | decisions), row_price, WORK), checkpoint)
        policy = np.zeros(len(weights), np.intp)
        for answer, taken in _decided(tree, (1 << len(weights)) - 1):
            policy[flags_of(taken, len(weights))] = answers.index(answer)
        losses = model.occupancy(policy) * regrets[np.arange(len(policy)), policy]
        if (cost := losses.sum() + price * tree.size) < lowest and tree.size <= room:
            best, lowest = to_node(tree), cost
        # A loop loses far more than the first wrong step does, and must not drown every other state.
        weights = weights + np.minimum(losses, np.maximum(weights, weights.mean()))
    return best


def _run(work: Generator[None, None, Term], checkpoint: Callable[[], None]) -> Term:
    while True:
        checkpoint()
        try:
            next(work)
        except StopIteration as done:
            tree: Term = done.value
            return tree


def _mask(flags: Floats) -> int:
    return int.from_bytes(np.packbits(flags.astype(bool), bitorder="little").tobytes(), "little")


def _rebuilt(term: Term, leaves: dict[Node, Term]) -> Term:
    """The same tree, over another table."""
    if term.node:
        return leaves[term.node]
    parts = [_rebuilt(part, leaves) for part in term.parts]
    if term.kind == "invert":
        return invert(parts[0])
    return sequence(*parts) if term.kind == "sequence" else selector(*parts)


def _decided(term: Term, rows: int) -> Iterator[tuple[Node, int]]:
    """Each answer of a decision, with those of the rows on which it is given."""
    if term.node:
        yield term.node, rows
    elif term.kind == "sequence":
        yield from _decided(term.parts[-1], rows & term.holds)
    else:
        for part in term.parts:
            yield from _decided(part, rows)
            rows &= ~part.holds


def _tests(model: DecisionProcess, inputs: Sequence[str]) -> dict[Node, Any]:
    """Each test, and whether it holds in each state."""
    whole, digits, moves = [], [], model.moves()
    for place, name in enumerate(inputs):
        subject = Subject(variable(name), [state[place] for state in model.states])
        parts = []
        if all(type(value) is int for value in subject.values) and len(set(subject.values)) > MAX_CODES:
            parts = list(_digits(subject, [abs(new[place] - old[place]) for old, new in moves]))
        if parts:
            digits += parts
        else:
            whole.append(subject)
    tests = [test for subject in whole + digits for test in value_tests(*subject)] + pair_tests(whole)
    return {test.node: np.array(flags_of(test.holds, len(model.states))) for test in tests}


def _digits(subject: Subject, changes: Sequence[int]) -> Iterator[Subject]:
    """The parts of a number that packs several, such as a row and a column. Its usual changes show them."""
    strides = {1}
    for change, _ in Counter(filter(None, changes)).most_common():
        if len(strides) < MOST_DIGITS and all(change % s == 0 or s % change == 0 for s in strides):
            strides.add(change)
    # In a number that is only counted up and down, most changes have nothing to do with those strides.
    if len(strides) == 1 or sum(change in strides for change in changes) < 0.8 * sum(map(bool, changes)):
        return
    for low, high in pairwise([*sorted(strides), 0]):
        expr, values = subject
        if low > 1:
            expr, values = Expr("//", (expr, literal(low))), [value // low for value in values]
        if base := high // low:
            expr, values = Expr("%", (expr, literal(base))), [value % base for value in values]
        yield Subject(expr, values)
