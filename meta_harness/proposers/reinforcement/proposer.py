"""The proposer that explores, learns action values, and hands them to the rule learner."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from itertools import product
from typing import TYPE_CHECKING, Any

from bt_harness.spec import Node, literal
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.base import OfflineProposer, Proposal, SearchView
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.mutation.finishing import finished
from meta_harness.proposers.mutation.surgery import in_order
from meta_harness.proposers.reinforcement.explorer import LETTERS, explorer

if TYPE_CHECKING:
    from meta_harness.proposers.reinforcement.experience import DecisionProcess

MOST_STATES = 5000
MOST_EPISODES = 50_000
SMALLEST_BATCH, LARGEST_BATCH = 4, 500
GROWTH = 1.1
"""Of the episodes played, with each batch."""
QUIET_GROWTH = 1.5
"""By which they must have grown since an action was first tried in some state, for exploring to end."""
STANDARD_ERRORS = 2
TOLERANCE = 0.005
"""What an episode may still lose by chance in the values, as a share of the span of the rewards."""


class Reinforcement(OfflineProposer):
    """Learns a policy from the reward of each step, where states recur and actions are few.

    It spends at most half of the budget, and goes first: a slightly better policy could not later show that
    it is better than a rule of thumb, in the few episodes that a promotion takes.
    """

    name = "policy"
    eager = True

    def propose(self, search: SearchView) -> Iterator[Proposal | None]:
        if _is_learnable(search) and (slot := Slot.of(search, search.base)):
            yield from _Learner(search, slot).proposals()
        while True:
            yield None


def _is_learnable(search: SearchView) -> bool:
    tree, outcomes = search.base.spec.entry, search.base.outcomes
    if search.is_paid or not search.edits.structure or not any(outcome.rewards for outcome in outcomes):
        return False
    actions = math.prod(len(tree.types()[output].values) for output in tree.outputs)
    seen = [row for outcome in outcomes for row in (outcome.symbols or {}, *outcome.samples)]
    values = [row.get(symbol.name) for row in seen for symbol in tree.inputs]
    return 1 < actions <= len(LETTERS) and bool(values) and all(map(_is_discrete, values))


def _is_discrete(value: Any) -> bool:
    return value is None or isinstance(value, int | str) or (isinstance(value, float) and value.is_integer())


class _Learner:
    def __init__(self, search: SearchView, slot: Slot) -> None:
        from meta_harness.proposers.reinforcement.experience import Experience

        self.search, self.slot = search, slot
        self.tree = slot.owner.spec.entry
        self.rng = random.Random(search.rng.random())
        self.actions = list(product(*(self.tree.types()[output].values for output in self.tree.outputs)))
        self.experience = Experience(len(self.actions))
        self.episodes = 0

    def proposals(self) -> Iterator[Proposal]:
        from meta_harness.proposers.reinforcement.imitation import imitation

        search = self.search
        model = self._explored()
        if model is None:
            return
        inputs = [symbol.name for symbol in self.tree.inputs]
        room = self.slot.room(search.max_nodes)
        answers = list(map(self._taking, self.actions))
        node = imitation(model, inputs, answers, room, self.rng, search.checkpoint)
        if search.is_admissible(spec := finished(search, self.slot.filled(node))):
            reason = f"a policy learned from {self.episodes:,} episodes"
            yield Proposal(spec, reason, [search.base], meets_every_case=True)

    def _explored(self) -> DecisionProcess | None:
        """Play batches of episodes until more would teach nothing, or half of the budget is spent."""
        from meta_harness.proposers.reinforcement.experience import DecisionProcess

        search = self.search
        model = None
        promising: dict[tuple[Any, ...], list[int]] = {}
        tried = last_news = 0
        half_time = search.seconds_left / 2
        while self.episodes < MOST_EPISODES and search.seconds_left >= half_time:
            batch = min(LARGEST_BATCH, max(SMALLEST_BATCH, int(self.episodes * (GROWTH - 1))))
            # As much again is left for the other proposers, and enough to race what is learned.
            if not search.can_afford(2 * batch + max(self.episodes, 3 * len(search.cases))):
                break
            if not self._play(promising, batch):
                return None
            model = DecisionProcess(self.experience)
            hopes = model.action_values(is_optimistic=True)
            table = model.action_values()
            margins = STANDARD_ERRORS * model.errors(table)
            is_promising = hopes + margins >= (hopes - margins).max(axis=1, keepdims=True) - 1e-9
            rows = zip(model.states, is_promising, strict=True)
            promising = {state: row.nonzero()[0].tolist() for state, row in rows}
            if (count := int((model.tries > 0).sum())) > tried:
                tried, last_news = count, self.episodes
            doubt = model.occupancy(table.argmax(axis=1)) @ margins.max(axis=1)
            if self.episodes >= QUIET_GROWTH * last_news and doubt <= TOLERANCE * model.reward_span:
                break
        return model

    def _play(self, promising: dict[tuple[Any, ...], list[int]], batch: int) -> bool:
        """Play `batch` more episodes, and count their steps. False if they cannot be learned from."""
        search = self.search
        goal = self.episodes + batch
        spec = explorer(self.slot, self.actions, promising, self.rng)
        if not search.is_admissible(spec):
            return False
        while self.episodes < goal:
            cases = self.rng.sample(range(len(search.cases)), min(goal - self.episodes, len(search.cases)))
            evaluations = search.explore(spec, cases, sample=self.episodes + 1)
            self.episodes += len(cases)
            if problem := next(filter(None, map(self._learn_from, evaluations)), ""):
                search.tell(f"No policy is learned from the rewards, since {problem}.")
                return False
        return bool(self.experience.states)

    def _learn_from(self, evaluation: Evaluation) -> str:
        """Count one episode's steps. Returns why they cannot be learned from, or else ""."""
        steps, width = evaluation.steps, len(self.tree.inputs)
        if not evaluation.rewards:
            return ""
        if len(steps) != len(evaluation.rewards):
            return f"an episode had {len(evaluation.rewards)} of them for {len(steps)} passes of the tree"
        states, actions = [tuple(step[:width]) for step in steps], [tuple(step[width:]) for step in steps]
        if not all(_is_discrete(value) for state in states for value in state):
            return "the inputs are not all whole numbers, flags or names"
        if not all(action in self.actions for action in actions):
            return "a pass left an output unset"
        self.experience.add(states, list(map(self.actions.index, actions)), evaluation.rewards)
        return f"there are over {MOST_STATES:,} states" if len(self.experience.states) > MOST_STATES else ""

    def _taking(self, action: tuple[Any, ...]) -> Node:
        """The node that sets the outputs to an action's values."""
        pairs = zip(self.tree.outputs, action, strict=True)
        return in_order(*(Node("set", expr=literal(value), targets=(output,)) for output, value in pairs))
