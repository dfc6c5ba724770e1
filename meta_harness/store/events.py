"""What a search appends to its store, and how those events are folded into the tables that readers query."""

from __future__ import annotations

import sqlite3
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import orjson

from bt_harness import Spec
from meta_harness.evaluation.scores import Evaluation
from meta_harness.evaluation.serialization import packed, storable
from meta_harness.store.records import CaseTrace

if TYPE_CHECKING:
    from meta_harness.result import Optimized
    from meta_harness.search.candidate import Entry


class Event(NamedTuple):
    """Something that happened in a search. `data` is JSON."""

    kind: str
    data: Any


def candidate(entry: Entry, text: str, spent: Sequence[Any]) -> Event:
    """A candidate's race has ended, when the run had `spent` this much."""
    reason = storable(f"{entry.reason} ({entry.note})" if entry.note else str(entry.reason))
    origin = entry.id, entry.round, as_json(entry.parents), storable(entry.proposer), reason
    standing = entry.status, storable(str(entry.error)), entry.score, as_json(entry.objective_scores), "null"
    size = entry.source.size if isinstance(entry.source, Spec) else None
    return Event("candidate", [text, *origin, *standing, size, entry.evaluations, *spent])


def verdict(entry: Entry, checked: Sequence[float] | None) -> Event:
    """A candidate has been judged. A leader has `checked` objectives."""
    return Event("verdict", [entry.status, storable(entry.error), entry.score, as_json(checked), entry.id])


def results(id: int, split: str, evaluations: Sequence[Evaluation]) -> Event:
    """A leader's evaluations of one set of cases."""
    return Event("results", [id, split, as_json([packed(each, observed=False) for each in evaluations])])


def traces(gathered: Sequence[CaseTrace]) -> Event:
    """The traces for the report, in place of any earlier ones."""
    return Event("traces", [[*trace[:4], as_json(trace.spans)] for trace in gathered])


def facts(**values: object) -> Event:
    """New values for some of the run's facts, such as its settings or its standings."""
    return Event("facts", values)


def summary(result: Optimized) -> Event:
    """The search has ended."""
    data = replace(result, history=[], notes=list(map(storable, result.notes))).to_json()
    del data["history"]
    return facts(summary=data | {"text": storable(result.summary())})


def fold(database: sqlite3.Connection, event: Event) -> None:
    """Apply one event to the tables."""
    kind, data = event
    if kind == "candidate":
        text, *columns = data
        database.execute("INSERT OR REPLACE INTO specs VALUES (?, ?)", (columns[0], text))
        database.execute(
            f"INSERT OR REPLACE INTO candidates VALUES ({', '.join('?' * len(columns))})", columns
        )
    elif kind == "verdict":
        database.execute(
            "UPDATE candidates SET status = ?, error = ?, score = ?, checked = ? WHERE id = ?", data
        )
    elif kind == "results":
        database.execute("INSERT OR REPLACE INTO results VALUES (?, ?, ?)", data)
    elif kind == "untested":
        database.execute("DELETE FROM results WHERE split = 'test'")
    elif kind == "traces":
        database.execute("DELETE FROM traces")
        database.executemany("INSERT OR REPLACE INTO traces VALUES (?, ?, ?, ?, ?)", data)
    elif kind == "cases":
        database.execute("DELETE FROM cases")
        database.executemany("INSERT INTO cases VALUES (?, ?, ?)", data)
    elif kind == "discarded":
        database.execute("DELETE FROM evaluations")
        database.execute("UPDATE facts SET value = json_replace(value, '$[0]', 0) WHERE name = 'spent'")
    elif kind == "facts":
        rows = [(name, as_json(value)) for name, value in data.items()]
        database.executemany("INSERT OR REPLACE INTO facts VALUES (?, ?)", rows)


def as_json(value: object) -> str:
    return orjson.dumps(value, default=float).decode()
