"""Deciding which spec is the best, on evaluations that are fresh and complete."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from meta_harness.evaluation.measuring import first_real
from meta_harness.evaluation.scores import Evaluation
from meta_harness.pool import Pool
from meta_harness.search.archive import best_first
from meta_harness.search.candidate import Candidate, Entry
from meta_harness.search.racing import Heat, race
from meta_harness.search.significance import AGREEING_REPEATS, MOST_REPEATS, Referee

FIRST_LOOK = 8


class Standings:
    def __init__(self, pool: Pool, validation: Sequence[Any]) -> None:
        self.front = pool.proven
        self.improvements = 0
        self.gains = 0
        """How often the best spec or the front has changed."""
        self.notable: dict[int, Entry] = {0: pool.base.entry}
        self._pool, self._validation = pool, validation
        self._cases = validation or pool.cases
        self.referee = Referee(pool.scale, self._repeat)
        self._excused: set[int] = set()
        self._check(base := pool.base)
        first_real(base.checked_outcomes, "the base spec's validation")
        self._excused = {case for case, outcome in enumerate(base.checked_outcomes) if outcome.malformed}
        self.front.add(base)

    @property
    def cost_of_a_check(self) -> int:
        """In evaluations, for a steady evaluator."""
        repeats = AGREEING_REPEATS if not self.referee.is_proven_steady else 0
        return len(self._validation) + repeats + min(MOST_REPEATS, len(self._cases)) - bool(repeats)

    def contenders(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """Best first: those that lead on the training cases, and children of the best spec that match it."""
        pool = self._pool
        if pool.is_sampled:  # So few cases can show a gain on a parent, and cannot rank specs.
            return sorted(filter(self._gains_on_its_parent, candidates), key=best_first)
        children = [
            c for c in candidates if pool.best.id in c.entry.parents and c.train.covers(pool.best.train)
        ]
        rivals = {*pool.front, *children}
        return sorted((rival for rival in rivals if rival.checked is None), key=best_first)

    def _gains_on_its_parent(self, candidate: Candidate) -> bool:
        pool = self._pool
        parent = next((c for c in pool.followed if c.id in candidate.entry.parents[:1]), pool.best)
        is_trimmer = candidate.train.rank == parent.train.rank and pool.is_trimmer(candidate.spec, parent)
        return is_trimmer or not parent.train.covers(candidate.train)

    def compare(self, contender: Candidate, leader: Candidate) -> Candidate:
        """The better of the two. A contender that is neither better nor worse joins the front."""
        pool = self._pool
        is_promising = pool.is_sampled or self.front.has_room_for(
            contender.train, contender.size, on_training_cases=True
        )
        asks = pool.has_model and contender.asks_mostly
        if not is_promising or not self._check(contender, pool.best_asking if asks else leader):
            return leader
        standing = contender.standing
        if asks and standing.rank > pool.best_asking.standing.rank:
            pool.best_asking = contender
        is_trimmer = standing.rank == leader.standing.rank and pool.is_trimmer(contender.spec, leader)
        if standing.dominates(leader.standing) or is_trimmer:
            is_confirmed = self.referee.confirms(contender, leader)
            if self.referee.is_noisy:
                self._forget_luck(contender, leader)
            if is_confirmed:
                self.front.remove(leader)
                self._join_front(contender)
                return contender
        elif not leader.standing.covers(standing):
            self._join_front(contender)
        return leader

    def promote(self, winner: Candidate) -> None:
        is_better = winner.standing.rank != self._pool.best.standing.rank
        winner.entry.status = "promoted" if is_better else "smaller"
        self.improvements += is_better
        self.notable[winner.id] = winner.entry
        self._pool.best = winner

    def _join_front(self, candidate: Candidate) -> None:
        if self.front.add(candidate):
            candidate.entry.status = "front"
            self.gains += 1

    def _check(self, candidate: Candidate, rival: Candidate | None = None) -> bool:
        """Whether it has met every case that it is compared on, and is still valid."""
        pool = self._pool
        if rival and pool.is_sampled:
            if not (outcomes := self._race(candidate, rival)):
                return False
        elif self._validation:
            outcomes = self._repeat(candidate, range(len(self._cases)), 0)
        else:
            outcomes = list(candidate.outcomes)
            for case, fresh in zip(
                candidate.assumed, self._repeat(candidate, candidate.assumed, 0), strict=True
            ):
                pool.trusts_runs &= fresh.objectives == outcomes[case].objectives
                outcomes[case] = fresh
        candidate.checked_outcomes, candidate.checked = outcomes, pool.scale.fitness(outcomes)
        if candidate.assumed and not self._validation:
            candidate.outcomes, candidate.assumed = outcomes, ()
            self._refile(candidate)
        bad = [o for case, o in enumerate(outcomes) if o.malformed and case not in self._excused]
        if (bad or candidate.checked.failed == 1) and candidate is not pool.base:
            entry = candidate.entry
            entry.status, entry.error, entry.score = "invalid", (bad or outcomes)[0].error, 0
            pool.archive.remove(candidate)
            return False
        return True

    def _race(self, candidate: Candidate, rival: Candidate) -> list[Evaluation]:
        """Its outcomes on validation, or none if it fell behind. Only a promotion needs every case."""
        pool, count = self._pool, len(self._cases)
        known = [outcome.objectives for outcome in rival.checked_outcomes]
        stride = max(FIRST_LOOK, pool.runner.concurrency)
        heat = Heat(pool.rng.sample(range(count), count), (), known, False, (), stride)
        finish = race(heat, pool.scale, lambda cases: self._repeat(candidate, cases, 0))
        return [finish.outcomes[case] for case in range(count)] if finish.gain is None else []

    def _repeat(self, candidate: Candidate, cases: Sequence[int], sample: int) -> list[Evaluation]:
        if not cases:
            return []
        pool = self._pool
        return pool.run(pool.sitting(pool.runnable(candidate), sample), [self._cases[case] for case in cases])

    def _forget_luck(self, *candidates: Candidate) -> None:
        self._pool.trusts_runs = False
        for candidate in () if self._validation else candidates:
            self._refile(candidate)

    def _refile(self, candidate: Candidate) -> None:
        if candidate.train.rank != candidate.standing.rank:
            self._pool.archive.remove(candidate)
            candidate.train = candidate.standing
            self._pool.archive.add(candidate)
