"""Saving a search as it goes, and resuming it.

There is one way to resume. The search runs again from its start, and finds its evaluations and its models'
replies in the store, so it pays for nothing and decides as it did. When the store has no more to give, it
takes up any stored leader that it has not found again, as after a change of release or of proposers.
"""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bt_harness import Spec
from bt_harness.errors import ConfigurationError, HarnessError, SearchError, SpecError
from bt_harness.fitted import adopt, copy_files, names_in
from bt_harness.spec import load_spec
from meta_harness.evaluation.budget import Meter
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.serialization import digest_of, storable
from meta_harness.problem import Problem
from meta_harness.result import Optimized
from meta_harness.search.candidate import Candidate, Entry, Validated
from meta_harness.search.engine import Search
from meta_harness.search.evidence import gather_traces
from meta_harness.search.population import RECENT_ENTRIES
from meta_harness.store import events
from meta_harness.store.cache import StoredEvaluations
from meta_harness.store.history import entries_of, saved_result
from meta_harness.store.identity import claim, settings_of
from meta_harness.store.schema import CALLS, StoreError
from meta_harness.store.writer import RunWriter

if TYPE_CHECKING:
    from meta_harness.search.state import Leaderboard, State

SAVE_SECONDS = 0.5
STEPS_OF_GRACE = 2
"""After the first evaluation that the store lacks, it may still hold some that other lanes ask for."""
_NOTABLE = ("base", "promoted", "smaller", "front")


def search_in(directory: str | Path, problem: Problem) -> Optimized:
    """Run a search that is kept in a directory, or resume the one that is there."""
    if not (directory and isinstance(directory, str | Path)):
        raise ConfigurationError(f"run_dir must be the path of a folder, not {directory!r:.60}")
    with RunWriter(Path(directory).expanduser().absolute()) as store:
        earlier = store.fact("settings")
        claim(store, problem)
        if store.summary and _has_finished(store.summary["stopReason"], earlier, settings_of(problem)):
            store.save(events.facts(settings=earlier))
            return saved_result(store, RECENT_ENTRIES)
        store.save(events.facts(summary=None, error=None))
        if problem.base is None and store.labels:
            problem = replace(problem, base=store.spec(0))
        calls = store.directory / CALLS
        agent, proposer = (
            model and model.cached(path=calls) for model in (problem.model, problem.proposer_model)
        )
        problem = replace(problem, model=agent, proposer_model=proposer)
        checkpoint = Checkpoint(store, problem)
        try:
            return checkpoint.conclude(Search(problem, checkpoint).run())
        except BaseException as error:
            with suppress(StoreError):
                checkpoint.note_failure(error)
            if isinstance(error, KeyboardInterrupt) and store.labels:
                return saved_result(store, RECENT_ENTRIES)
            raise


def _has_finished(reason: str, before: Mapping[str, Any], now: Mapping[str, Any]) -> bool:
    """Whether what ended the run under its earlier settings would end it under these."""
    if reason in before["budget"]:
        old, new = (settings["budget"][reason] for settings in (before, now))
        return old is not None and new is not None and new <= old
    if reason == "target":
        return bool(before["target"] == now["target"])
    deciding = ("budget", "target", "task", "proposer_model", "proposers")
    return reason in ("stalled", "exhausted", "solved") and all(
        before[name] == now[name] for name in deciding
    )


class Checkpoint:
    """Turns what the engine does into events for the store, and gives it back what the store holds."""

    def __init__(self, store: RunWriter, problem: Problem) -> None:
        self.meter = Meter(problem.budget)
        self.cache = StoredEvaluations(store, self.meter, problem.library.models)
        self.has_caught_up = not store.labels
        self._store, self._has_validation = store, bool(problem.validation)
        self._stored_standings = store.fact("standings")
        self._stored_notable = {row.id for row in store.candidates(_NOTABLE)}
        self._unclaimed: dict[int, list[int]] = defaultdict(list)
        self._taken = {0}
        for id, text in store.rows("SELECT * FROM specs WHERE candidate > 0 ORDER BY candidate DESC"):
            self._unclaimed[digest_of(text)].append(id)
            self._taken.add(id)
        self._next_id, self._save_due = 1, 0.0
        self._first_miss: int | None = None
        self._has_diverged = False

    def id_for(self, spec: Spec | str) -> int:
        """The id that a proposal has in the store, or else the lowest that is free."""
        if self._unclaimed and (ids := self._unclaimed.get(digest_of(self.cache.text_of(spec)))):
            return ids.pop()
        while self._next_id in self._taken:
            self._next_id += 1
        self._next_id += 1
        return self._next_id - 1

    def note_base(self, board: Leaderboard, is_sampled: bool) -> None:
        scale = board.base.fitness.scale
        self.note_verdict(board.base.candidate.entry, board.base, is_sampled)
        self.note_standings(board)
        self._store.save(events.facts(objectives=dict(zip(scale.labels, scale.signs, strict=True))))

    def note_candidate(self, entry: Entry) -> None:
        if entry.id not in self._taken or not (entry.id or self._stored_notable):
            self._store.append(events.candidate(entry, self.cache.text_of(entry.source), self._spent()))

    def note_verdict(self, entry: Entry, validated: Validated | None, is_sampled: bool) -> None:
        """Save what became of a contender. A leader's evaluations are kept, to report and to resume."""
        if entry.id in self._stored_notable:
            return
        leader = validated if entry.status in _NOTABLE else None
        self._store.append(events.verdict(entry, leader.fitness.objectives if leader else None))
        if leader:
            copy_files(leader.candidate.spec, self._store.directory)
        if leader and self._has_validation:
            self._store.append(events.results(entry.id, "validation", leader.evaluations))
        if leader and not is_sampled:  # A sample's evaluations are read from the cache.
            train = leader.candidate.outcomes if self._has_validation else leader.evaluations
            self._store.append(events.results(entry.id, "train", train))

    def note_standings(self, board: Leaderboard) -> None:
        if self.has_caught_up:
            members = {member.id: member.fitness for member in (board.base, *board.members)}
            points = [[id, fitness.score, fitness.objectives] for id, fitness in members.items()]
            front = [member.id for member in board.members]
            self._store.append(
                events.facts(standings={"best": board.best.id, "front": front, "points": points})
            )

    def note_evidence(self, state: State, tests: Mapping[int, Sequence[Evaluation]]) -> None:
        """Save the picks' evaluations on the test cases, and some traces for the report."""
        first = len(state.problem.train) + len(state.problem.validation)
        self._store.append(events.facts(tested=[number - first for number in state.test_numbers]))
        self._store.append(events.Event("untested", None))
        for id, evaluations in tests.items():
            if evaluations:
                self._store.append(events.results(id, "test", evaluations))
        if state.problem.evaluate:
            self._store.append(events.traces(gather_traces(state, self._store.checked_split)))

    def note_failure(self, error: BaseException) -> None:
        """Save why the search raised."""
        if isinstance(error, SearchError) and error.code == "every_case_failed" and not self._store.labels:
            # Whatever was broken, these must not be replayed once it is mended.
            self._store.append(events.Event("discarded", None))
        self.cache.note_spent()
        self._store.save(events.facts(error=storable(str(error) or type(error).__name__)))

    def save_if_due(self) -> None:
        if time.monotonic() > self._save_due:
            self.cache.note_spent()
            self._store.save()
            self._save_due = time.monotonic() + SAVE_SECONDS

    def conclude(self, result: Optimized) -> Optimized:
        """Save the result, and give it with whatever history only the store has."""
        self.cache.note_spent()
        self._store.save()
        if self._has_diverged:
            whole = saved_result(self._store, RECENT_ENTRIES)
            result = replace(
                result, history=whole.history, proposals=whole.proposals, improvements=whole.improvements
            )
        for pick in result.picks.values():
            copy_files(pick.spec, self._store.directory)
        self._store.save(events.summary(result))
        return result

    def is_due_to_catch_up(self, step: int) -> bool:
        """Whether the store has given all that it can to a resumed search."""
        if self.has_caught_up or not self.cache.has_missed:
            return False
        if self._first_miss is None:
            self._first_miss = step
        return step >= self._first_miss + STEPS_OF_GRACE

    def missing_leaders(self, state: State) -> Iterator[tuple[Validated, bool]]:
        """The stored leaders that this search has not judged, each with whether it was the best."""
        self.has_caught_up = True
        missing = [
            point
            for point in self._stored_standings["points"]
            if point[0] and point[0] not in state.board.judged
        ]
        if any(self._unclaimed.values()) or missing:
            self._has_diverged = True
            self._next_id = max(self._next_id, *self._taken)
            # Plans must not count on evaluations that will not be asked for.
            self.meter.reuse(self.meter.unused)
        for id, score, objectives in missing:
            # An earlier release may have promoted what this one refuses.
            with suppress(SpecError):
                yield self._leader(state, id, score, objectives), id == self._stored_standings["best"]

    def _leader(self, state: State, id: int, score: float, objectives: Sequence[float]) -> Validated:
        store, population = self._store, state.population
        (entry,) = entries_of(store, [store.candidate(id)])
        entry.source = spec = load_spec(entry.source)
        for name in names_in(spec):
            adopt(store.directory / name)
        harness = state.constraints.admit(spec)
        train = store.outcomes(id, "train")
        if population.is_sampled:
            train = []
            if entry.evaluations:
                # Without scores in training it can still be the best spec, though no parent.
                with suppress(HarnessError):
                    train = state.evaluate_now(state.request(harness), population.numbers)
        training_fitness = population.scale.fitness(train) if train else population.base.train
        candidate = Candidate(entry, spec, train, training_fitness)
        state.constraints.review(candidate, population.base)
        evaluations = store.outcomes(id, store.checked_split)
        fitness = population.scale.fitness(evaluations)
        if fitness.objectives != objectives:  # A duel has found truer ones.
            fitness = population.scale.stored(score, objectives)
        return Validated(candidate, evaluations, fitness)

    def _spent(self) -> tuple[Any, ...]:
        spent = self.meter.ceiling.spent
        return self.meter.paid, self.meter.seconds, spent.tokens, spent.usd
