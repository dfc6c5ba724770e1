"""Running a plan once on one case, to see how far it gets and what is true afterward."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

from bt_harness.runtime.fusion import SUCCEEDED
from bt_harness.spec import Node, Signature, Spec, Symbol, literal, variable
from bt_harness.spec.types import BOOL
from meta_harness.evaluation.coverage import spots_of
from meta_harness.evaluation.scores import Evaluation
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.calls import every_call
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.mutation.surgery import copy_of, group

Plan = tuple[Node, ...]

MOST_CALLS_OF_A_LEAF = 8
MOST_QUESTIONS = 24
_HAS_RUN = "plan_has_run"


class Seen(NamedTuple):
    """What a plan did on one case."""

    plan: Plan
    done: int
    """How many of its steps succeeded."""
    score: float
    holding: Sequence[Node]
    """The conditions that held afterward."""
    facts: Sequence[Hashable]
    """The steps taken, the last two in order, each condition's answer, and the evaluator's `state`."""

    @property
    def has_succeeded(self) -> bool:
        return self.done == len(self.plan)


class Prober:
    """Runs plans in the part of the base spec that a search may replace.

    Attributes:
        steps: The calls that a plan is made of.
        evaluations: How many it has spent.
        has_seen_effects: A step has failed, or the evaluator has told a state.
    """

    def __init__(self, search: SearchView, slot: Slot, actions: Sequence[Signature]) -> None:
        self._search, self._slot = search, slot
        self.steps, self.evaluations = list(_calls(search, actions)), 0
        self.has_seen_effects = False
        # A condition that needs no resource knows nothing of the world.
        conditions = [leaf for leaf in search.addable if leaf.kind == "condition" and leaf.needs]
        self._questions = list(islice(_calls(search, conditions), MOST_QUESTIONS))

    @classmethod
    def of(cls, search: SearchView) -> Prober | None:
        """None unless actions can be seen to do something: some can fail, or the evaluator tells a state."""
        base = search.base
        if search.is_paid or not search.edits.structure or base.spec.entry.outputs or base.visits is None:
            return None
        actions = [leaf for leaf in search.addable if leaf.kind == "action"]
        actions = [leaf for leaf in actions if not (leaf.pure or leaf.calls_model)]
        if not (any(leaf.can_fail for leaf in actions) or any(outcome.facts for outcome in base.outcomes)):
            return None
        slot = Slot.of(search, base)
        return cls(search, slot, actions) if slot and actions else None

    def steps_after(self, plan: Plan) -> list[Node]:
        """A plan may also begin with what the base spec does."""
        content = self._slot.content
        return [content, *self.steps] if content and not plan and content not in self.steps else self.steps

    def spec_of(self, plan: Plan) -> Spec:
        """The base spec, with the plan in its slot."""
        steps = list(map(copy_of, plan))
        return self._slot.filled(steps[0] if len(steps) == 1 else group("sequence", *steps) or steps[0])

    def score_of(self, evaluation: Evaluation) -> float:
        return self._search.base.train.scale.first(evaluation)

    def run(self, plan: Plan, case: int, since: int = 0) -> Seen | None:
        """None if it may not run, or raised an error. The steps before `since` are not among its facts."""
        search = self._search
        steps, questions = list(map(copy_of, plan)), list(map(copy_of, self._questions))
        end = Node("check", expr=literal(True))
        spec = self._once([*steps, end, *(Node("optional", children=(node,)) for node in questions)])
        if search.max_nodes and spec.size > search.max_nodes:
            questions, spec = [], self._once([*steps, end])
        if not search.can_afford(2 * len(search.cases)) or not search.is_admissible(spec):
            return None
        (evaluation,) = search.explore(spec, [case])
        self.evaluations += 1
        if evaluation.error:
            return None
        visits, spots = evaluation.visits or 0, {id(spot.node): spot for spot in spots_of(spec)}
        done = sum(bool(visits & spots[id(node)].bits) for node in [*steps, end][1:])
        self.has_seen_effects |= done < len(plan) or bool(evaluation.facts)
        answers = [(node, bool(visits & spots[id(node)].bit(SUCCEEDED))) for node in questions]
        facts = [*dict.fromkeys(plan[since:]), *enumerate(plan[:-3:-1]), *answers, *evaluation.facts]
        holding = [node for node, holds in answers if holds]
        return Seen(plan, done, self.score_of(evaluation), holding, facts)

    def _once(self, nodes: Sequence[Node]) -> Spec:
        """A finished tree starts over, so this one stays idle instead: the episode ends as the plan did."""
        begin = Node("set", expr=literal(True), targets=(_HAS_RUN,))
        children = Node("check", expr=variable(_HAS_RUN)), Node("sequence", children=(begin, *nodes))
        spec = self._slot.filled(Node("selector", children=children))
        tree = replace(spec.entry, symbols=(*spec.entry.symbols, Symbol(_HAS_RUN, BOOL, literal(False))))
        return replace(spec, trees=(tree, *spec.trees[1:]))


def _calls(search: SearchView, leaves: Sequence[Signature]) -> Iterator[Node]:
    for leaf in leaves:
        for arguments in islice(every_call(leaf, search.base.spec.entry), MOST_CALLS_OF_A_LEAF):
            yield Node(leaf.kind, leaf.name, arguments)
