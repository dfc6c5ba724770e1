"""Completions on disk: the cache of calls, and recordings of them."""

from __future__ import annotations

import hashlib
import json
from collections import Counter
from contextlib import closing
from dataclasses import astuple, dataclass, field, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

from bt_harness.errors import ConfigurationError, ModelError
from bt_harness.models.exchange import Completion, Request, ToolCall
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
_WITH_TOOLS = "tools:"
"""Starts the key of a request with tools. Its `text` is JSON: the text, the tool calls and the echo."""
_REFUSED = "refused:"
"""Goes before the key of a request that was refused. Its `text` is JSON: the error's code and message."""


def _digest(*parts: object) -> str:
    # Keys stay unsorted: the order of a schema's fields is the order in which a model writes them.
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


class Store:
    """Completions by key, in memory. It keeps only those that are whole."""

    def __init__(self) -> None:
        self._kept: dict[str, Completion] = {}

    def get(self, key: str) -> Completion | None:
        return self._kept.get(key)

    def keep(self, key: str, new: Completion) -> Completion:
        """Store `new` unless another was first. Returns the one with which all go on."""
        return self._insert(key, new) if new.is_whole else new

    def forget(self, key: str) -> None:
        """Drop a reply that has proved unusable."""
        self._kept.pop(key, None)

    def is_final(self, key: str) -> bool:
        """Whether the reply under this key stands even if it is unusable."""
        return False

    def _insert(self, key: str, new: Completion) -> Completion:
        return self._kept.setdefault(key, new)


class CallFile(Store):
    """A SQLite file, opened for each use so that threads and processes can share it."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def get(self, key: str) -> Completion | None:
        if not self.path.exists():
            return None
        row = self._run("SELECT text, input_tokens, output_tokens, cut_off FROM calls WHERE key = ?", key)
        if row is None:
            return None
        completion = Completion(row[0], row[1], row[2], bool(row[3]))
        if not key.startswith(_WITH_TOOLS):
            return completion
        text, calls, echo = json.loads(completion.text)
        return replace(completion, text=text, tool_calls=tuple(ToolCall(*call) for call in calls), echo=echo)

    def forget(self, key: str) -> None:
        if self.path.exists():
            self._run("DELETE FROM calls WHERE key = ?", key)

    def _insert(self, key: str, new: Completion) -> Completion:
        text = new.text
        if key.startswith(_WITH_TOOLS):
            text = json.dumps([text, list(map(astuple, new.tool_calls)), new.echo])
        values = key, text, new.input_tokens, new.output_tokens, new.cut_off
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


class Recorded(CallFile):
    """A recording. It keeps unusable replies too, so that a replay goes as the recorded run did.

    Those that an earlier run recorded are asked for again.
    """

    def __init__(self, path: Path, replays: bool) -> None:
        super().__init__(path)
        self.replays = replays
        self._new: set[str] = set()

    def keep(self, key: str, new: Completion) -> Completion:
        self._new.add(key)
        return self._insert(key, new)

    def forget(self, key: str) -> None:
        if not self.is_final(key):
            super().forget(key)

    def is_final(self, key: str) -> bool:
        return self.replays or key in self._new

    def keep_refusal(self, key: str, error: ModelError) -> None:
        """A spec may handle a refusal, and must meet it again in a replay."""
        text = json.dumps([error.code, error.message])
        self._run("INSERT OR REPLACE INTO calls VALUES (?, ?, NULL, NULL, 0)", _REFUSED + key, text)

    def refusal(self, key: str) -> ModelError | None:
        stored = self.get(_REFUSED + key)
        if stored is None:
            return None
        code, message = json.loads(stored.text)
        return ModelError(message, code=code)


@dataclass(frozen=True, slots=True)
class Samples:
    """Gives each sampled request of one run its own key: the seed, and how often it was asked before."""

    seed: int | str
    asked: Counter[str] = field(default_factory=Counter)
    returned: dict[str, list[int]] = field(default_factory=dict)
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
        """Where the next sample of this request is kept."""
        key = _request_key(origin, request)
        if request.temperature == 0:
            return key
        if self.returned.get(key):
            return self._sample_key(key, self.returned[key].pop())
        self.asked[key] += 1
        return self._sample_key(key, self.asked[key])

    def put_back(self, origin: str, request: Request, taken: str) -> None:
        """Let the next equal request have the key `taken` again."""
        key = _request_key(origin, request)
        for number in range(self.asked[key], 0, -1):
            if self._sample_key(key, number) == taken:
                self.returned.setdefault(key, []).append(number)
                return

    def _sample_key(self, key: str, number: int) -> str:
        prefix = _WITH_TOOLS if key.startswith(_WITH_TOOLS) else ""
        return prefix + _digest(key, self.seed, number)


def _request_key(origin: str, request: Request) -> str:
    temperature = None if request.temperature is None else float(request.temperature)
    parts = [origin, request.messages, request.schema, temperature, request.max_tokens]
    # Only when they are set, so that a request without them has the key that it always had.
    more = {"reasoning": request.reasoning, "tools": request.tools, "extra_body": request.extra_body}
    parts += [{name: value} for name, value in more.items() if value]
    return (_WITH_TOOLS if request.tools else "") + _digest(*parts)
