"""Reading a run directory, finished or live. Nothing here writes."""

from __future__ import annotations

import math
import sqlite3
import threading
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, Self

import orjson

from bt_harness.runtime.fusion import FAILED
from bt_harness.spec import load_spec, node_line
from meta_harness.evaluation.coverage import spots_of
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.serialization import digest_of, unpacked
from meta_harness.store.records import CandidateRow, CaseResult, CaseTrace, Change, NodeStats, Spent
from meta_harness.store.schema import (
    DATABASE,
    SPLITS,
    StoreError,
    connect_to_read,
    explained,
    has_tables,
    is_locked,
)


def open_run(directory: str | Path) -> SavedRun:
    """Raises `StoreError` if there is no run there, with the code `no_run` if there may yet be one."""
    return SavedRun(Path(directory))


class SavedRun:
    """Each call reads the latest that was saved; a live run saves about twice a second.

    Until the base spec has been scored there are settings and cases, but no labels or candidates.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory.parent if directory.name == DATABASE else directory
        self._lock = threading.RLock()
        with explained(directory):
            self._database = self._connect()

    def _connect(self) -> sqlite3.Connection:
        if (self.directory / DATABASE).is_file():
            with ExitStack() as exits:
                database = exits.enter_context(closing(connect_to_read(self.directory / DATABASE)))
                settings = "SELECT 1 FROM facts WHERE name = 'settings'"
                if has_tables(database, self.directory) and database.execute(settings).fetchall():
                    exits.pop_all()
                    return database
        raise StoreError(f"{self.directory}: there is no run here; `bth optimize` makes one", code="no_run")

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @contextmanager
    def snapshot(self) -> Iterator[Self]:
        """Reads in this block all see the same moment of a live run."""
        with self._lock:
            self.rows("BEGIN")
            try:
                yield self
            finally:
                self.rows("COMMIT")

    @property
    def settings(self) -> dict[str, Any]:
        """`task`, `seed`, `budget`, `target`, `max_nodes`, `minimize`, `limits`, `edits`, `trials`, `model`,
        `proposer_model`, `evaluator` (None for the heuristic), `leaves`, `workers`, `cases` (how many in each
        split), `release` and `started` (ISO 8601)."""
        return dict(self.fact("settings"))

    @property
    def labels(self) -> list[str]:
        return list(self.fact("objectives", {}))

    @property
    def signs(self) -> list[int]:
        """For each label: 1 if more is better, and -1 if less is."""
        return list(self.fact("objectives", {}).values())

    @property
    def state(self) -> str:
        """`running`, `finished` (see the summary's `stopReason`), or `interrupted`."""
        return "running" if is_locked(self.directory) else "finished" if self.summary else "interrupted"

    @property
    def spent(self) -> Spent:
        return Spent(*self.fact("spent", ()))

    @property
    def best_id(self) -> int:
        """The base spec's id is 0."""
        return int(self.fact("standings", {}).get("best", 0))

    @property
    def front_ids(self) -> list[int]:
        """The best spec is among them."""
        return list(self.fact("standings", {}).get("front", ()))

    @property
    def summary(self) -> dict[str, Any] | None:
        """`Optimized.to_json()` without its history, and with `text`, the summary in words."""
        summary: dict[str, Any] | None = self.fact("summary")
        return summary

    @property
    def test(self) -> dict[str, Any] | None:
        """`score`, `low`, `high`, `cases` and `objectiveScores`."""
        return (self.summary or {}).get("test")

    @property
    def verdict(self) -> str:
        """`better`, `worse`, `unclear` or `untested`, as in `Optimized.verdict`."""
        return str((self.summary or {}).get("verdict", "untested"))

    @property
    def picks(self) -> dict[str, dict[str, Any]]:
        """`best`, and `top` and `value` where there is a trade-off, each as `Point.to_json()` gives it.

        A run that has not finished, or is of format 1, has none.
        """
        return dict((self.summary or {}).get("picks", {}))

    @property
    def ending(self) -> tuple[str, str]:
        """The summary's `stopReason` and the error behind it, if any. The reason is `error` if the search
        raised, and empty while it runs or after a kill."""
        if summary := self.summary:
            return summary["stopReason"], summary.get("error") or ""
        error = self.fact("error") or ""
        return "error" if error else "", error

    @property
    def checked_split(self) -> str:
        """The cases on which specs were compared for promotion."""
        return "validation" if self.settings["cases"]["validation"] else "train"

    def status_counts(self) -> dict[str, int]:
        return dict(self.rows("SELECT status, count(*) FROM candidates GROUP BY status"))

    def candidates(
        self, statuses: Sequence[str] = (), *, after: int = -1, limit: int = -1
    ) -> list[CandidateRow]:
        """By id. Those with any of the `statuses`, or all."""
        among = "AND status IN (SELECT value FROM json_each(?3))" if statuses else "AND ?3 IS NOT NULL"
        return self._candidates(f"id > ?1 {among} ORDER BY id LIMIT ?2", after, limit, _array(statuses))

    def candidate(self, id: int) -> CandidateRow:
        if found := self._candidates("id = ?", id):
            return found[0]
        raise StoreError(f"{self.directory}: there is no candidate {id}", code="no_candidate")

    def lineage(self, id: int) -> list[CandidateRow]:
        """From the base spec to this one, by first parents."""
        line = [self.candidate(id)]
        while line[-1].parents and all(row.id != line[-1].parents[0] for row in line):
            line.append(self.candidate(line[-1].parents[0]))
        return line[::-1]

    def spec(self, id: int) -> str:
        return self.specs([self.candidate(id).id])[id]

    def specs(self, ids: Iterable[int]) -> dict[int, str]:
        query = "SELECT candidate, text FROM specs WHERE candidate IN (SELECT value FROM json_each(?))"
        return dict(self.rows(query, _array(ids)))

    def cases(self, split: str | None = None) -> list[str]:
        """Their texts, mostly JSON, with long fields cut short. `split` is by default the checked one."""
        query = "SELECT text FROM cases WHERE split = ? ORDER BY position"
        return [text for (text,) in self.rows(query, split or self.checked_split)]

    def results(self, id: int, split: str | None = None) -> list[CaseResult]:
        """Every case, for the base, promoted and front specs; `test` for the base and the picks.

        For other specs, the cases that they met, with the objectives as the evaluator gave them.
        """
        split = split or self.checked_split
        kept = self.outcomes(id, split)
        # Test cases that were also among the others were left out.
        positions = self.fact("tested") if split == "test" else None
        outcomes = dict(zip(positions or range(len(kept)), kept, strict=False)) or self._met(id, split)
        return [
            CaseResult(
                case,
                list(o.objectives or ()) or None,
                o.feedback,
                o.error,
                o.tokens,
                o.usd,
                o.visits,
                o.given,
            )
            for case, o in sorted(outcomes.items())
        ]

    def changes(self, before: int = 0, after: int | None = None) -> list[Change]:
        """The checked cases that were fixed or broken; by default, between the base spec and the best."""
        old = {result.position: result for result in self.results(before)}
        signs = self.signs

        def height(result: CaseResult) -> float:
            return result.objective_scores[0] * signs[0] if result.objective_scores else float("-inf")

        return [
            Change(new.position, height(new) > height(old[new.position]), old[new.position], new)
            for new in self.results(self.best_id if after is None else after)
            if new.position in old and height(new) != height(old[new.position])
        ]

    def traces(self, id: int | None = None) -> list[CaseTrace]:
        """A finished run has those of a few fixed and broken cases, under the base spec and the best."""
        query = "SELECT * FROM traces WHERE ?1 IS NULL OR candidate = ?1 ORDER BY position, candidate"
        return [CaseTrace._make((*row[:4], self.parsed(row[4]))) for row in self.rows(query, id)]

    def nodes(self, id: int | None = None) -> list[NodeStats]:
        """A valid spec's nodes in reading order; by default, the best spec's."""
        id = self.best_id if id is None else id
        spec, traces = load_spec(self.spec(id)), self.traces(id)
        paths = Counter(result.visits or 0 for result in self.results(id))
        tokens: Counter[tuple[str, tuple[int, ...]]] = Counter()
        spans = [span for trace in traces for span in trace.spans]
        calls = {tuple(span["address"]) for span in spans if span["kind"] == "call"}
        for span in spans:
            # A span's address runs on through calls; a node's starts at its own tree's root.
            address = tuple(span["address"])
            start = max((n + 1 for n in range(len(address)) if address[:n] in calls), default=0)
            tokens[span["tree"], address[start:]] += span["usage"]["tokens"] or 0
        stats = []
        for spot in spots_of(spec):
            tree, node = spec.trees[spot.tree].name, spot.node
            visits, failures = (
                sum(count for path, count in paths.items() if path & bits)
                for bits in (spot.bits, spot.bit(FAILED))
            )
            mean = tokens[tree, spot.address] / len(traces) if traces else None
            stats.append(NodeStats(tree, spot.address, node.kind, node_line(node), visits, failures, mean))
        return stats

    def fact(self, name: str, default: Any = None) -> Any:
        found = self.rows("SELECT value FROM facts WHERE name = ?", name)
        return self.parsed(found[0][0]) if found else default

    def outcomes(self, id: int, split: str) -> list[Evaluation]:
        found = self.rows("SELECT outcomes FROM results WHERE candidate = ? AND split = ?", id, split)
        return [unpacked(row, {}) for (rows,) in found for row in self.parsed(rows)]

    def rows(self, query: str, *values: object) -> list[Any]:
        """Any query on the tables in `schema`."""
        with self._lock, explained(self.directory):
            return self._database.execute(query, values).fetchall()

    def parsed(self, text: str | bytes) -> Any:
        try:
            return orjson.loads(text)
        except orjson.JSONDecodeError:
            with explained(self.directory):
                raise

    def evaluations_of(self, digest: int, last_row: float = math.inf) -> list[Any]:
        """One spec's, oldest first: each has a case's number, a sample, what was observed, and an outcome."""
        query = "SELECT lines FROM evaluations WHERE digest = ? AND id <= ? ORDER BY id"
        found = self.rows(query, digest, last_row)
        return [self.parsed(line) for (lines,) in found for line in lines.split(b"\n")]

    def _candidates(self, condition: str, *values: object) -> list[CandidateRow]:
        read = self.parsed
        return [
            CandidateRow._make(
                (*r[:2], read(r[2]), *r[3:8], read(r[8]), read(r[9]), *r[10:12], Spent._make(r[12:]))
            )
            for r in self.rows(f"SELECT * FROM candidates WHERE {condition}", *values)
        ]

    def _met(self, id: int, split: str) -> dict[int, Evaluation]:
        counts = self.settings["cases"]
        first = sum(counts[earlier] for earlier in SPLITS[: SPLITS.index(split)])
        met: dict[int, Evaluation] = {}
        for case, _, _, row in self.evaluations_of(digest_of(self.spec(id))):
            if row and 0 <= case - first < counts[split]:
                met.setdefault(case - first, unpacked(row, {}))
        return met


def _array(items: Iterable[object]) -> str:
    return orjson.dumps(list(items)).decode()
