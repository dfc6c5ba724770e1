"""Running a plan once, to see how far it gets and what is true afterward."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import NamedTuple

from bt_harness.runtime.fusion import FAILED, SUCCEEDED
from bt_harness.spec import Argument, Node, Spec, Symbol, literal, variable
from bt_harness.spec.types import BOOL
from meta_harness.evaluation.coverage import spots_of
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.induction.slot import Slot
from meta_harness.proposers.mutation.finishing import is_sensible
from meta_harness.proposers.mutation.skills import Skills
from meta_harness.proposers.mutation.surgery import copy_of, in_order

Plan = tuple[Node, ...]

ATTEMPTS = 4
"""That a `retry` in a plan makes."""
_HAS_RUN = "plan_has_run"


class Rollout(NamedTuple):
    """What a plan did on one case.

    Attributes:
        plan: The steps that were to be taken.
        case: The index of the training case.
        done: How many of the steps succeeded.
        has_failed: The next step failed. A plan may also stop short because the episode ends.
        had_a_setback: The last step failed at least once.
        score: The first objective, with higher being better.
        answers: Each of the library's conditions, and whether it held afterward.
        state: The items of the evaluator's `state`.
    """

    plan: Plan
    case: int
    done: int
    has_failed: bool
    had_a_setback: bool
    score: float
    answers: Sequence[tuple[Node, bool]]
    state: Sequence[str]

    @property
    def steps_left(self) -> int:
        return len(self.plan) - self.done

    @property
    def holding(self) -> list[Node]:
        """The conditions that held afterward."""
        return [condition for condition, holds in self.answers if holds]

    def facts(self, since: int) -> list[Hashable]:
        """The steps taken after the first `since`, the last two in order, and what was true at the end."""
        steps = [without_retry(step) for step in self.plan[since:]]
        last_two = enumerate(reversed(steps[-2:]))
        return [*dict.fromkeys(steps), *last_two, *self.answers, *self.state]


def with_retry(node: Node) -> Node:
    options = Argument("times", literal(ATTEMPTS)), Argument("delay", literal(0))
    return Node("retry", arguments=options, children=(node,))


def without_retry(node: Node) -> Node:
    return node.children[0] if node.kind == "retry" else node


class Prober:
    """Runs plans in the part of a spec that a search may replace.

    Attributes:
        steps: The calls that a plan is made of.
        evaluations: How many it has spent.
        has_seen_effects: A step has failed, or the evaluator has told a state.
    """

    def __init__(self, search: SearchView, slot: Slot) -> None:
        self._search, self._slot = search, slot
        self._skills = search.once(Skills)
        self.steps = self._skills.actions
        self.evaluations = 0
        self.has_seen_effects = False

    def spec_of(self, plan: Plan) -> Spec:
        """The spec, with the plan in its slot."""
        return self._slot.filled(in_order(*map(copy_of, plan)))

    def extend(self, plan: Plan, step: Node, case: int) -> Rollout | None:
        """Run a plan with one more step. If only a later attempt at that step works, it keeps its `retry`."""
        if not self._search.library.signatures[step.name or ""].can_fail:
            return self.run((*plan, step), case)
        rollout = self.run((*plan, with_retry(step)), case)
        if rollout is None:
            return self.run((*plan, step), case)
        if rollout.had_a_setback and not rollout.has_failed:
            return rollout
        return rollout._replace(plan=(*plan, step))

    def run(self, plan: Plan, case: int) -> Rollout | None:
        """None if the plan may not run, or raised an error."""
        rollouts = self.run_all(plan, [case])
        return rollouts[0] if rollouts else None

    def run_all(self, plan: Plan, cases: Sequence[int]) -> list[Rollout]:
        """A rollout for each case on which the plan raised no error. There are none if it may not run."""
        search = self._search
        steps = [copy_of(step) for step in plan]
        questions = [copy_of(condition) for condition in self._skills.conditions]
        end, failure = Node("check", expr=literal(True)), Node("check", expr=literal(False))
        asking = [Node("optional", children=(question,)) for question in questions]
        spec = self._run_once([*steps, end, *asking], failure)
        if search.max_nodes and spec.size > search.max_nodes:
            questions = []
            spec = self._run_once([*steps, end], failure)
        if not search.can_afford(len(cases) + 2 * len(search.cases)) or not is_sensible(search, spec):
            return []

        spots = {id(spot.node): spot for spot in spots_of(spec)}
        setback = spots[id(without_retry(steps[-1]))].bit(FAILED) if steps else 0
        rollouts = []
        for case, evaluation in zip(cases, search.explore(spec, cases), strict=True):
            self.evaluations += 1
            if evaluation.error:
                continue
            visits = evaluation.visits or 0
            rollout = Rollout(
                plan,
                case,
                done=sum(bool(visits & spots[id(node)].bits) for node in [*steps, end][1:]),
                has_failed=bool(visits & spots[id(failure)].bits),
                had_a_setback=bool(visits & setback),
                score=search.base.train.scale.first(evaluation),
                answers=[(node, bool(visits & spots[id(node)].bit(SUCCEEDED))) for node in questions],
                state=evaluation.facts,
            )
            self.has_seen_effects |= rollout.has_failed or bool(rollout.state)
            rollouts.append(rollout)
        return rollouts

    def _run_once(self, nodes: Sequence[Node], on_failure: Node) -> Spec:
        """A finished tree starts over, so this one stays idle instead: the episode ends as the plan did."""
        has_run = Node("check", expr=variable(_HAS_RUN))
        begin = Node("set", expr=literal(True), targets=(_HAS_RUN,))
        attempt = Node("sequence", children=(begin, *nodes))
        spec = self._slot.filled(Node("selector", children=(has_run, attempt, on_failure)))
        tree = replace(spec.entry, symbols=(*spec.entry.symbols, Symbol(_HAS_RUN, BOOL, literal(False))))
        return replace(spec, trees=(tree, *spec.trees[1:]))
