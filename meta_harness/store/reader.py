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
from bt_harness.spec.messages import suggest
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
    """Open a saved run for reading, even while its search goes on.

    Args:
        directory: The `run_dir` of the search.

    Returns:
        The run. Close it, or use it in a `with` block.

    Raises:
        StoreError: There is no run there (the code `no_run`), or it is damaged or of a newer format.
    """
    return SavedRun(Path(directory))


class SavedRun:
    """A run on disk, as `open_run` gives it.

    Each call reads the latest that was saved, and raises `StoreError` if it cannot; a live run saves about
    twice a second. Until the base spec has been scored there are settings and cases, but no labels or
    candidates. Texts come from users and models, so escape them before you put them in a page.

    Attributes:
        directory: The run's folder.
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
        """Close the database."""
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
        """How the search was set up.

        The keys are `task`, `seed`, `budget`, `target`, `max_nodes`, `minimize`, `limits`, `edits`, `trials`,
        `model`, `proposer_model`, `evaluator` (None if there was none), `leaves`, `workers`, `cases` (how
        many in each split), `release` and `started` (ISO 8601).
        """
        return dict(self.fact("settings"))

    @property
    def labels(self) -> list[str]:
        """The names of the objectives."""
        return list(self.fact("objectives", {}))

    @property
    def signs(self) -> list[int]:
        """For each label: 1 if more is better, and -1 if less is."""
        return list(self.fact("objectives", {}).values())

    @property
    def state(self) -> str:
        """`running`, `finished` (see the summary's `stopReason`), or `interrupted`."""
        if is_locked(self.directory):
            return "running"
        return "finished" if self.summary else "interrupted"

    @property
    def spent(self) -> Spent:
        """What the run has spent so far."""
        return Spent(*self.fact("spent", ()))

    @property
    def best_id(self) -> int:
        """The id of the best spec so far. The base spec's is 0."""
        return int(self.fact("standings", {}).get("best", 0))

    @property
    def front_ids(self) -> list[int]:
        """The ids of the trade-offs, among which is the best spec."""
        return list(self.fact("standings", {}).get("front", ()))

    @property
    def summary(self) -> dict[str, Any] | None:
        """`Optimized.to_json()` with no history, but with the summary's `text`. None until the run ends."""
        summary: dict[str, Any] | None = self.fact("summary")
        return summary

    @property
    def test(self) -> dict[str, Any] | None:
        """The best spec on the test cases, as `HeldOut.to_json()` gives it, or None."""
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
        """Why the run stopped, and the error behind that, if any.

        The reason is the summary's `stopReason`, or `error` if the search raised. It is empty while the
        search runs, and after a kill.
        """
        if summary := self.summary:
            return summary["stopReason"], summary.get("error") or ""
        error = self.fact("error") or ""
        return "error" if error else "", error

    @property
    def checked_split(self) -> str:
        """The cases on which specs were compared for promotion: `validation`, or else `train`."""
        return "validation" if self.settings["cases"]["validation"] else "train"

    def status_counts(self) -> dict[str, int]:
        """How many candidates have each status."""
        return dict(self.rows("SELECT status, count(*) FROM candidates GROUP BY status"))

    def candidates(
        self, statuses: Sequence[str] = (), *, after: int = -1, limit: int = -1
    ) -> list[CandidateRow]:
        """List candidates.

        Args:
            statuses: Only those with one of these statuses. By default all.
            after: Only those with a higher id.
            limit: The most to list, or -1 for no limit.

        Returns:
            The candidates, in the order of their ids.
        """
        if isinstance(statuses, str):
            statuses = [statuses]
        among = "AND status IN (SELECT value FROM json_each(?3))" if statuses else "AND ?3 IS NOT NULL"
        return self._candidates(f"id > ?1 {among} ORDER BY id LIMIT ?2", after, limit, _array(statuses))

    def candidate(self, id: int) -> CandidateRow:
        """The candidate with this `id`. If there is none, `StoreError` has the code `no_candidate`."""
        if found := self._candidates("id = ?", id):
            return found[0]
        raise StoreError(f"{self.directory}: there is no candidate {id}", code="no_candidate")

    def lineage(self, id: int) -> list[CandidateRow]:
        """The candidates that lead from the base spec to `id`, each the first parent of the next."""
        line = [self.candidate(id)]
        while line[-1].parents and all(row.id != line[-1].parents[0] for row in line):
            line.append(self.candidate(line[-1].parents[0]))
        return line[::-1]

    def spec(self, id: int) -> str:
        """The text of the candidate `id`."""
        return self.specs([self.candidate(id).id])[id]

    def specs(self, ids: Iterable[int]) -> dict[int, str]:
        """The texts of those of `ids` that exist, by id."""
        query = "SELECT candidate, text FROM specs WHERE candidate IN (SELECT value FROM json_each(?))"
        return dict(self.rows(query, _array(ids)))

    def cases(self, split: str | None = None) -> list[str]:
        """The cases of `split`, by default the checked one, as texts: mostly JSON, with long fields cut."""
        query = "SELECT text FROM cases WHERE split = ? ORDER BY position"
        return [text for (text,) in self.rows(query, self._split(split))]

    def results(self, id: int, split: str | None = None) -> list[CaseResult]:
        """Read how a spec did on each case.

        Args:
            id: The candidate.
            split: `train`, `validation` or `test`. By default the checked one.

        Returns:
            Every case for the base, promoted and front specs, of which only the base and the picks meet the
                test. For another spec, the cases that it met, with the objectives as the evaluator gave them.
        """
        split = self._split(split)
        kept = self.outcomes(id, split)
        # Test cases that were also among the others were left out.
        positions = self.fact("tested") if split == "test" else None
        outcomes = dict(zip(positions or range(len(kept)), kept, strict=False)) or self._met(id, split)
        return [
            CaseResult(
                position=case,
                objective_scores=list(outcome.objectives or ()) or None,
                feedback=outcome.feedback,
                error=outcome.error,
                tokens=outcome.tokens,
                usd=outcome.usd,
                visits=outcome.visits,
                given=outcome.given,
            )
            for case, outcome in sorted(outcomes.items())
        ]

    def changes(self, before: int = 0, after: int | None = None) -> list[Change]:
        """Compare two specs on the checked cases.

        Args:
            before: The id of the earlier spec. By default the base spec.
            after: The id of the later one. By default the best spec.

        Returns:
            The cases that were fixed or broken.
        """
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
        """The saved traces of the candidate `id`, or of all. A finished run has some of its base and best."""
        query = "SELECT * FROM traces WHERE ?1 IS NULL OR candidate = ?1 ORDER BY position, candidate"
        return [CaseTrace._make((*row[:4], self.parsed(row[4]))) for row in self.rows(query, id)]

    def nodes(self, id: int | None = None) -> list[NodeStats]:
        """What each node of the valid candidate `id`, by default the best, did. They are in reading order."""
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
            visits = sum(count for path, count in paths.items() if path & spot.bits)
            failures = sum(count for path, count in paths.items() if path & spot.bit(FAILED))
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

    def _split(self, name: str | None) -> str:
        if name and name not in SPLITS:
            raise StoreError(f"there is no split named {name!r}; {suggest(name, SPLITS)}")
        return name or self.checked_split

    def _candidates(self, condition: str, *values: object) -> list[CandidateRow]:
        candidates = []
        for row in self.rows(f"SELECT * FROM candidates WHERE {condition}", *values):
            # The columns are in the order of the fields, and the last four make up `spent`.
            fields = dict(zip(CandidateRow._fields, row, strict=False))
            for name in ("parents", "objective_scores", "checked"):
                fields[name] = self.parsed(fields[name])
            fields["spent"] = Spent(*row[-4:])
            candidates.append(CandidateRow(**fields))
        return candidates

    def _met(self, id: int, split: str) -> dict[int, Evaluation]:
        """A candidate's first evaluation of each case that it met, by the case's position in the split."""
        counts = self.settings["cases"]
        first = sum(counts[earlier] for earlier in SPLITS[: SPLITS.index(split)])
        met: dict[int, Evaluation] = {}
        for case, _, _, row in self.evaluations_of(digest_of(self.spec(id))):
            if row and 0 <= case - first < counts[split]:
                met.setdefault(case - first, unpacked(row, {}))
        return met


def _array(items: Iterable[object]) -> str:
    return orjson.dumps(list(items)).decode()
