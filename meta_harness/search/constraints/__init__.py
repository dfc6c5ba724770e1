"""The rules that every candidate must keep, whoever proposed it."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from bt_harness import Harness, Origin, Spec
from bt_harness.spec import LEAF_KINDS, Node, Signature, node_line
from bt_harness.spec.messages import fail, in_file
from meta_harness.config import Edits
from meta_harness.evaluation.conditions import Conditions, TooIntricate
from meta_harness.evaluation.coverage import Spot, spots_of
from meta_harness.search.candidate import Candidate
from meta_harness.search.constraints.actions import Actions
from meta_harness.search.constraints.edits import EditLimits
from meta_harness.search.constraints.effects import (
    PathComparison,
    check_confinement,
    could_be_noticed,
    dropped_actions,
)
from meta_harness.search.constraints.frozen import Frozen, check_reads
from meta_harness.search.constraints.guards import Guards
from meta_harness.search.constraints.paths import Paths
from meta_harness.search.population import Population


class Constraints:
    """`admit` refuses what must not run. `review` refuses what ran, and must not be kept."""

    guards: Guards | None = None
    """Set once the base spec has met cases that have answers."""
    is_strict_at_once = False
    """Where cases are paid for, all that can be refused without running is refused by `admit`."""

    def __init__(
        self,
        harness: Harness,
        known: list[Signature],
        actions: Actions,
        edits: Edits,
        max_nodes: int | None = None,
        origin: Origin | None = None,
    ) -> None:
        self.actions, self.edits = actions, edits
        self._harness = harness
        self._last_admitted = harness
        self._base, self._library, self._origin = harness.spec, harness.library, origin
        self._signatures = {leaf.name: leaf for leaf in known}
        self._forbidden = self._signatures.keys() - actions.permitted
        self._asking = {leaf.name for leaf in known if leaf.calls_model}
        self._limits = EditLimits(harness.spec, harness.library, edits, max_nodes)
        self._frozen = Frozen(harness.spec)
        in_use = [self._signatures[name] for name in harness.leaves if name in self._signatures]
        self._has_confined_actions = any(map(actions.is_confined, in_use))
        self._effects = {leaf.name for leaf in in_use if actions.has_effects(leaf)}
        self._lock = threading.Lock()  # Async proposers ask from their own threads.

    def learn_from(self, population: Population, exception_support: int) -> None:
        """Take from the base spec's evaluations which of its rules must stay."""
        self.is_strict_at_once = population.is_paid and self.edits.structure
        if population.labels and population.base.visits is not None:
            self.guards = Guards(population, self._asks_a_model, exception_support)

    def _asks_a_model(self, node: Node) -> bool:
        leaf = self._signatures.get(str(node.name))
        return node.kind == "action" and leaf is not None and self.actions.asks_a_model(leaf)

    def admit(self, spec: Spec) -> Harness:
        """A harness for the spec. Raises `SpecError`, saying why, if it is invalid or breaks a rule."""
        with self._lock, _explained(spec):
            if spec is not self._last_admitted.spec:
                self._limits.check_size(spec)
                harness = self._harness.edited(spec)
                self._check(harness, spots_of(spec))
                self._last_admitted = harness
            return self._last_admitted

    def review(self, candidate: Candidate, parent: Candidate) -> None:
        """Raise `SpecError` if a candidate changed what its evaluations give it no right to."""
        spec = candidate.spec
        with _explained(spec):
            if self._effects:
                self._check_dropped(candidate, parent)
            if self.guards or self.is_strict_at_once:
                self._check_paths(spec, self._compare(self._base, spec), candidate)

    def held_in(self, candidate: Candidate) -> list[Spot]:
        """The nodes of a candidate that are frozen, have side effects, or are the user's rules."""
        trees = candidate.spec.trees
        held = [
            spot
            for spot in candidate.spots
            if spot.node.frozen
            or trees[spot.tree].name in self._frozen.called
            or (spot.node.name in self._effects and not spot.node.targets)
        ]
        return held + (self.guards.held_in(candidate) if self.guards else [])

    def _check(self, harness: Harness, spots: list[Spot]) -> None:
        spec = harness.spec
        if forbidden := self._forbidden & harness.leaves:
            name = min(forbidden)
            callers = [spot.node for spot in spots if spot.node.kind in LEAF_KINDS and spot.node.name == name]
            source = callers[0].source if callers else spec.entry.source
            fail(source, f"'{name}' may not be called: {self.actions.why_not(self._signatures[name])}")
        self._limits.check(spec, spots, calls_models=bool(self._asking & harness.leaves))
        if self._origin and (objection := self._origin.objection(spec)):
            fail(spec.entry.source, objection)
        if self.guards:
            self.guards.check_presence(spec)
        if self._frozen:
            self._frozen.check_places(spec, spots)
            check_reads(spec, self._compare(self._base, spec, exact=True))
        if self._has_confined_actions or self.is_strict_at_once:
            compared = self._compare(self._base, spec)
            check_confinement(compared, self.actions, self._signatures)
            if self.is_strict_at_once:
                self._check_paths(spec, compared)

    def _check_paths(self, spec: Spec, compared: PathComparison, candidate: Candidate | None = None) -> None:
        """Raise `SpecError` if a kept rule could lose inputs, or a symbol could be unset where it was set."""
        conditions, before, after = compared
        if self.guards:
            self.guards.check_inputs(spec, compared, candidate)
        excused = conditions.either(before.raises, before.reads_unset)
        if conditions.is_possible(conditions.without(after.reads_unset, excused)):
            fail(spec.entry.source, "on some input it would read a symbol that is not set")
        for name in spec.entry.outputs:
            gap = conditions.without(after.without_output(name), before.without_output(name))
            if conditions.is_possible(conditions.without(gap, excused)):
                fail(spec.entry.source, f"on some input it would leave '{name}' unset; give it a default")

    def _check_dropped(self, candidate: Candidate, parent: Candidate) -> None:
        """Raise `SpecError` if an action with side effects is skipped, and no gain is due to that."""
        compared = self._compare(parent.spec, candidate.spec)
        for node in dropped_actions(compared, self.actions, self._signatures):
            if node.name in self._asking:  # Saving a model call's price is a gain too.
                is_gain = candidate.train.dominates(parent.train)
            else:
                is_gain = candidate.train.means()[0] > parent.train.means()[0]
            if not (is_gain and could_be_noticed(node, parent.spec, compared)):
                message = f"`{node_line(node)}` may have side effects, and no score shows that it should go"
                fail(candidate.spec.entry.source, message)

    def _compare(self, before: Spec, after: Spec, *, exact: bool = False) -> PathComparison:
        conditions = Conditions()
        return PathComparison(
            conditions,
            Paths(before, self._library, self.actions, conditions, exact=exact),
            Paths(after, self._library, self.actions, conditions, exact=exact),
        )


@contextmanager
def _explained(spec: Spec) -> Iterator[None]:
    with in_file(spec.file):
        try:
            yield
        except (TooIntricate, RecursionError):
            fail(spec.entry.source, "it has too many paths to show that it keeps the base spec's rules")
