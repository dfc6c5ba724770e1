"""A search that is saved as it goes, and resumes by replaying its rounds over the stored evaluations.

A replay pays for nothing. If it goes another way, as under another release, the search takes up the stored
best spec and front instead, and goes on from there: that point is the `origin` of later replays.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from bt_harness import Spec
from bt_harness.errors import ConfigurationError, SearchError
from meta_harness.pool import RECENT_ENTRIES
from meta_harness.problem import Problem
from meta_harness.restoring import has_finished, merit_from, restore
from meta_harness.result import Optimized
from meta_harness.screening import Trial
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.search.engine import Search
from meta_harness.store.evidence import gather_traces
from meta_harness.store.history import put_entries, put_results, put_verdicts, saved_result
from meta_harness.store.identity import claim, settings_of
from meta_harness.store.ledger import RunLedger
from meta_harness.store.outcomes import storable
from meta_harness.store.schema import CALLS, StoreError
from meta_harness.store.writer import RunWriter, as_json

SAVE_SECONDS = 0.5


class Diverged(Exception):
    """The replay is not the run that was saved."""


def search_in(directory: str | Path, problem: Problem, run: Callable[[Search], Optimized]) -> Optimized:
    if not (directory and isinstance(directory, str | Path)):
        raise ConfigurationError(f"run_dir must be the path of a folder, not {directory!r:.60}")
    with RunWriter(Path(directory).expanduser().absolute()) as store:
        earlier = store.fact("settings")
        claim(store, problem)
        if store.summary and has_finished(store.summary["stopReason"], earlier, settings_of(problem)):
            with store.saving():
                store.set_facts(settings=earlier)
            return saved_result(store, RECENT_ENTRIES)
        with store.saving():
            store.set_facts(summary=None)
        if problem.base is None and store.labels:
            problem = replace(problem, base=store.spec(0))
        with suppress(Diverged):
            return KeptSearch(problem, store).conduct(run)
        with store.saving():
            ((count, round),) = store.rows("SELECT max(id), max(round) FROM candidates")
            round = max(round, (store.fact("checkpoint") or [0])[0])
            reached = {"count": count, "round": round, "spent": store.evaluations}
            store.set_facts(origin=store.fact("standings") | reached, checkpoint=None)
        return KeptSearch(problem, store).conduct(run)


class KeptSearch(Search):
    def __init__(self, problem: Problem, store: RunWriter) -> None:
        calls = store.directory / CALLS
        agent, proposer = (m and m.cached(path=calls) for m in (problem.model, problem.proposer_model))
        super().__init__(replace(problem, model=agent, proposer_model=proposer), self._record)
        self._store = store
        self.runner.ledger = self._ledger = RunLedger(store, self.meter, problem)
        self._ledger.on_miss = self._refuse_in_replay
        self._origin: dict[str, Any] = store.fact("origin") or {"round": 0, "spent": 0}
        self._checkpoint: list[Any] | None = store.fact("checkpoint")
        self._replays_until: int = self._checkpoint[0] if self._checkpoint else self._origin["round"]
        """The last round that was saved whole. The next may have been cut short, and is then done again."""
        query = "SELECT id FROM candidates WHERE round > ?"
        self._unmatched = store.specs(id for (id,) in store.rows(query, self._replays_until))
        self._is_behind = bool(self._checkpoint or self._unmatched)
        self._saved_terms = {
            round: store.parsed(terms) for round, terms in store.rows("SELECT * FROM rounds")
        }
        self._terms: dict[str, Any] = {}
        self._new_terms: list[tuple[int, str]] = []
        self._readings: list[int] = []
        self._entries: list[tuple[Entry, str, tuple[Any, ...]]] = []
        self._compared: dict[int, Candidate] = {}
        self._save_due = 0.0
        if agent or proposer:
            self.meter.read_tokens = self._read_tokens

    def conduct(self, run: Callable[[Search], Optimized]) -> Optimized:
        try:
            result = run(self)
        except BaseException as error:
            with suppress(StoreError):
                self._save(discarding=isinstance(error, SearchError) and error.code == "every_case_failed")
            if not (isinstance(error, KeyboardInterrupt) and self._store.labels):
                raise
            return saved_result(self._store, RECENT_ENTRIES)
        if self._is_behind:
            self._save()
            return saved_result(self._store, RECENT_ENTRIES)
        self._save(result)
        return result

    def begin(self) -> None:
        super().begin()
        self._proposals = self.problem.proposals
        if self._store.labels:
            self._entries.clear()
        if "count" in self._origin:
            restore(self, self._store, self._origin)
        self.stop_reason = "target" if self._is_on_target() and not self._is_behind else ""
        if not self._store.labels:
            self._compared[0] = self.pool.base
            self._save()

    def propose(self) -> list[Trial]:
        """What else a round depends on is saved with it: the budget that proposers saw, and its size."""
        round = self.round + 1
        is_repeated = self._is_behind and (round <= self._replays_until or bool(self._unmatched))
        if is_repeated and (round in self._saved_terms or self._terms):
            self._terms = self._saved_terms.get(round, self._terms)
        else:
            whole = self.problem.budget.evaluations
            budget = whole and max(1, whole - self._origin["spent"])
            self._terms = {"budget": budget, "proposals": self._proposals}
        self.meter.announced, self.problem.proposals = self._terms["budget"], self._terms["proposals"]
        self._readings = []
        self.races.may_run_ahead = not self._is_behind
        trials = super().propose()
        self.races.may_run_ahead = not self._is_replaying
        if self._is_behind and not self._is_replaying:
            texts = {entry.id: text for entry, text, _ in self._entries}
            texts |= {trial.entry.id: self._ledger.text_of(trial.harness.spec) for trial in trials}
            if not self._unmatched.items() <= texts.items():
                raise Diverged
        return trials

    def on_contender(self, candidate: Candidate, leader: Candidate) -> None:
        self._compared |= {candidate.id: candidate, leader.id: leader}

    def end_round(self) -> bool:
        was_cut_short = bool(self.stop_reason)
        is_over = super().end_round()
        self._ledger.forget_texts()
        if self._is_replaying:
            if was_cut_short or (self.round == self._replays_until and self._state() != self._checkpoint):
                raise Diverged
            self.stop_reason, self._compared = "", {}
            return False
        if self._is_behind:
            saved = next(p for p in self._store.fact("standings")["points"] if p[0] == self._store.best_id)
            best = self.pool.best
            if best.id != saved[0] and not best.standing.covers(merit_from(self.pool.scale, *saved[1:])):
                raise Diverged
            self._is_behind = False
        self.meter.start_clock()
        self._note_terms()
        if not is_over:
            self._checkpoint = self._state()
        if self._readings or time.monotonic() > self._save_due:
            self._save()
        return is_over

    def score_on_test(self) -> None:
        self._save()
        super().score_on_test()
        if self.stop_reason not in ("cancelled", "outage") and self.problem.evaluate:
            store, problem = self._store, self.problem
            traces = gather_traces(self.pool, store.checked_split, problem.validation or problem.train)
            with store.saving():
                store.rows("DELETE FROM traces")
                store.put("traces", [(*trace[:4], as_json(trace.spans)) for trace in traces])
                if self.test_outcomes:
                    put_results(store, self.pool.best.id, "test", self.test_outcomes)

    @property
    def _is_replaying(self) -> bool:
        return self._is_behind and self.round <= self._replays_until

    def _refuse_in_replay(self) -> None:
        if self._is_replaying and self.round > self._origin["round"]:
            raise Diverged

    def _read_tokens(self) -> int:
        """Proposers' shares follow from what they spent, and a replay spends nothing."""
        saved, place = self._terms.get("tokens", ()) if self._is_replaying else (), len(self._readings)
        self._readings.append(saved[place] if place < len(saved) else self.meter.ceiling.spent.tokens or 0)
        return self._readings[-1]

    def _note_terms(self) -> None:
        terms = as_json(self._terms | {"tokens": self._readings})
        if not self._new_terms or self._new_terms[-1][1] != terms:
            self._new_terms.append((self.round, terms))

    def _state(self) -> list[Any]:
        pool, front = self.pool, [member.id for member in self.standings.front.members]
        chance = hash(pool.rng.getstate()[1])
        return [self.round, self.intake.count, self.meter.evaluations, pool.best.id, front, chance]

    def _record(self, entry: Entry) -> None:
        if not self._is_replaying:
            source, meter, spent = entry.source, self.meter, self.meter.ceiling.spent
            text = self._ledger.text_of(source) if isinstance(source, Spec) else storable(str(source))
            self._entries.append((entry, text, (meter.paid, meter.seconds, spent.tokens, spent.usd)))

    def _save(self, result: Optimized | None = None, *, discarding: bool = False) -> None:
        store, spent = self._store, self.meter.ceiling.spent
        with store.saving():
            if (
                discarding and not store.labels
            ):  # Whatever was broken, these must not be replayed once it is mended.
                store.rows("DELETE FROM evaluations")
                store.set_spent(0, *store.spent[1:])
            store.set_spent(store.evaluations, self.meter.seconds, spent.tokens, spent.usd)
            if self.has_begun and not self._is_behind:
                self._put_progress()
            if result:
                summary = replace(result, history=[]).to_json() | {"text": result.summary()}
                summary |= {"text": storable(summary["text"]), "notes": list(map(storable, result.notes))}
                store.set_facts(summary={name: value for name, value in summary.items() if name != "history"})
        self._entries, self._compared, self._new_terms = [], {}, []
        self._save_due = time.monotonic() + SAVE_SECONDS

    def _put_progress(self) -> None:
        store, pool, members = self._store, self.pool, self.standings.front.members
        put_entries(store, self._entries)
        put_verdicts(store, self._compared.values(), bool(self.problem.validation), pool.is_sampled)
        if self._terms:  # Ctrl-C may have cut a round short.
            self._note_terms()
        store.put("rounds", self._new_terms)
        front: Sequence[Candidate] = members if pool.best in members else [pool.best, *members]
        points = [[c.id, c.standing.score, c.standing.objectives] for c in dict.fromkeys([pool.base, *front])]
        store.set_facts(
            objectives=dict(zip(pool.scale.labels, pool.scale.signs, strict=True)),
            standings={"best": pool.best.id, "front": [member.id for member in front], "points": points},
            checkpoint=self._checkpoint,
        )
