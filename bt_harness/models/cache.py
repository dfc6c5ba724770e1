"""Completions on disk: the cache of calls, and recordings of them."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from bt_harness.errors import ConfigurationError
from bt_harness.models.exchange import Completion, Request
from bt_harness.runtime.usage import Usage

# Every later release must read this table and compute these keys. Never change either in place.
FORMAT = 1
_CREATE = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS calls (
    key TEXT PRIMARY KEY,
    text TEXT NOT NULL,
    input_tokens INTEGER,
    output_tokens INTEGER,
    cut_off INTEGER NOT NULL
);
PRAGMA user_version = {FORMAT};
COMMIT;
"""


def _digest(*parts: object) -> str:
    # Keys stay unsorted: the order of a schema's fields is the order in which a model writes them.
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class CallFile:
    """A SQLite file, opened for each use so that threads and processes can share it."""

    path: Path

    def get(self, key: str) -> Completion | None:
        if not self.path.exists():
            return None
        row = self._run("SELECT text, input_tokens, output_tokens, cut_off FROM calls WHERE key = ?", key)
        return Completion(row[0], row[1], row[2], bool(row[3])) if row else None

    def setdefault(self, key: str, new: Completion) -> Completion:
        """Store `new` unless another process was first; all of them then go on with the same reply."""
        values = key, new.text, new.input_tokens, new.output_tokens, new.cut_off
        self._run("INSERT OR IGNORE INTO calls VALUES (?, ?, ?, ?, ?)", *values)
        return self.get(key) or new

    def _run(self, statement: str, *values: object) -> Any:
        import sqlite3

        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            if not self.path.exists():
                self.path.touch(mode=0o600)
            with closing(sqlite3.connect(self.path, timeout=30, isolation_level=None)) as database:
                version, tables = database.execute(
                    "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
                ).fetchone()
                if not version and not tables:
                    database.executescript(_CREATE)
                elif version != FORMAT:
                    raise ConfigurationError(
                        f"{self.path} is not a file of model calls in format {FORMAT}; "
                        "if a newer release wrote it, upgrade"
                    )
                return database.execute(statement, values).fetchone()
        except (sqlite3.Error, OSError) as error:
            raise ConfigurationError(
                f"{self.path} cannot hold model calls: {error}", code="call_cache"
            ) from error


@dataclass(frozen=True, slots=True)
class Samples:
    """Gives each sampled request of one run its own key: the seed, and how often it was asked before."""

    seed: int | str
    asked: Counter[str] = field(default_factory=Counter)
    # None once this view belongs to a run.
    runs: WeakKeyDictionary[Usage, Samples] | None = field(default_factory=WeakKeyDictionary)

    def __reduce__(self) -> tuple[Any, ...]:
        return Samples, (self.seed,)

    def in_run(self, usage: Usage) -> Samples:
        """All the nodes of a run add to one `Usage`, which therefore identifies it."""
        if self.runs is None:
            return self
        while usage.parent is not None:
            usage = usage.parent
        return self.runs.setdefault(usage, Samples(self.seed, runs=None))

    def key(self, origin: str, request: Request) -> str:
        temperature = None if request.temperature is None else float(request.temperature)
        key = _digest(origin, request.messages, request.schema, temperature, request.max_tokens)
        if temperature == 0:
            return key
        self.asked[key] += 1
        return _digest(key, self.seed, self.asked[key])
