"""The server's one SQLite file. A transaction is on disk before it returns."""

import sqlite3
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from bt_harness.errors import ConfigurationError
from meta_harness.server.wire import Json, encode, iso

VERSION = 2
"""`schema/N.sql` takes a file from the version before to N."""
PORTION_BYTES = 1_000_000
_JSON_COLUMNS = {
    "scopes",
    "run",
    "workload",
    "metrics",
    "replication",
    "forbiddenKeywords",
    "settings",
    "record",
}


class Database:
    """Values are always bound; only the program's own words become SQL. Never await in a transaction."""

    def __init__(self, file: Path, clock: Callable[[], float]) -> None:
        self.clock = clock
        self._lock = threading.RLock()
        try:
            self._connection = _connect(file)
        except sqlite3.Error as error:
            is_taken = error.sqlite_errorcode == sqlite3.SQLITE_BUSY
            why = "another server is using it; stop that one, or name another folder" if is_taken else error
            raise ConfigurationError(f"{file}: {why}") from error

    def now(self, plus_seconds: float = 0) -> str:
        return iso(self.clock() + plus_seconds)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """One inside another is part of the outer one."""
        with self._lock:
            if self._connection.in_transaction:
                yield
                return
            with self._connection:
                self._connection.execute("BEGIN")
                yield

    def all(self, sql: str, *values: Any) -> list[Json]:
        stored = [_stored(value) for value in values]
        with self._lock:
            cursor = self._connection.execute(sql, stored)
            rows = cursor.fetchall()
        names = [column[0] for column in cursor.description or ()]
        return [_row(names, row) for row in rows]

    def one(self, sql: str, *values: Any) -> Json | None:
        return next(iter(self.all(sql, *values)), None)

    def find(self, table: str, tail: str = "", *values: Any, **equal: Any) -> list[Json]:
        """The rows with these values. A None matches any row."""
        where, wanted = matching(**equal)
        return self.all(f"SELECT * FROM {table} WHERE {where} {tail}", *wanted, *values)

    def each(self, table: str, tail: str = "", *values: Any, **equal: Any) -> Iterator[Json]:
        """`find`, for rows that may be large: each is read when it is wanted. They must never be deleted."""
        where, wanted = matching(**equal)
        for row in self.all(f"SELECT rowid FROM {table} WHERE {where} {tail}", *wanted, *values):
            yield from self.find(table, rowid=row["rowid"])

    def count(self, table: str, **equal: Any) -> int:
        where, wanted = matching(**equal)
        return self.count_where(table, where, *wanted)

    def count_where(self, table: str, where: str, *values: Any) -> int:
        return int(self.all(f"SELECT count(*) AS count FROM {table} WHERE {where}", *values)[0]["count"])

    def insert(self, table: str, row: Json, on_conflict: str = "ABORT") -> bool:
        """Whether the row went in."""
        holes = ", ".join("?" * len(row))
        sql = f"INSERT OR {on_conflict} INTO {table} ({', '.join(row)}) VALUES ({holes}) RETURNING 1"
        return bool(self.all(sql, *row.values()))

    def update(self, table: str, changes: Json, **equal: Any) -> None:
        settings = ", ".join(f"{c} = ?" for c in changes)
        where = " AND ".join(f"{c} = ?" for c in equal)
        self.all(f"UPDATE {table} SET {settings} WHERE {where}", *changes.values(), *equal.values())

    def close(self) -> None:
        with self._lock:
            self._connection.close()


def matching(**equal: Any) -> tuple[str, list[Any]]:
    given = {column: value for column, value in equal.items() if value is not None}
    return " AND ".join(f"{column} = ?" for column in given) or "1", list(given.values())


def portions(rows: Iterable[Json]) -> Iterator[list[Json]]:
    """The rows of a large batch, for one transaction after another. Each holds up every other request."""
    portion: list[Json] = []
    size = 0
    for row in rows:
        if size > PORTION_BYTES:
            yield portion
            portion = []
            size = 0
        portion.append(row)
        size += len(encode(row))
    yield portion


def _connect(file: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(file, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        # The exclusive lock keeps a second server out, and ends with a killed process.
        for pragma in ("locking_mode=EXCLUSIVE", "journal_mode=WAL", "synchronous=FULL", "foreign_keys=ON"):
            connection.execute(f"PRAGMA {pragma}")
        (version,) = connection.execute("PRAGMA user_version").fetchone()
        if not 0 <= version <= VERSION:
            raise ConfigurationError(f"{file}: its format is version {version}; this program reads {VERSION}")
        for step in range(version + 1, VERSION + 1):
            changes = (Path(__file__).with_name("schema") / f"{step}.sql").read_text()
            connection.executescript(f"BEGIN; {changes} PRAGMA user_version = {step}; COMMIT")
    except BaseException:
        connection.close()
        raise
    return connection


def _row(names: list[str], values: tuple[Any, ...]) -> Json:
    return {
        name: from_json(value) if name in _JSON_COLUMNS and value is not None else value
        for name, value in zip(names, values, strict=True)
    }


def _stored(value: Any) -> Any:
    return encode(value).decode() if isinstance(value, dict | list) else value
