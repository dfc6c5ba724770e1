"""The files of a run directory, and its tables. Every later release must read this format."""

from __future__ import annotations

import errno
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import orjson

from bt_harness.errors import InputError

FORMAT = 2
"""Format 1 has the same tables. Its evaluations lack the fields that go by name, and it has no picks."""
APPLICATION_ID = int.from_bytes(b"bthR")
DATABASE, LOCK, JOURNAL, CALLS, CODE = "run.sqlite", "lock", "journal.jsonl", "calls.sqlite", "code.json"
SPLITS = ("train", "validation", "test")

TABLES = f"""
BEGIN IMMEDIATE;
CREATE TABLE facts (name TEXT PRIMARY KEY, value TEXT NOT NULL);  -- JSON
CREATE TABLE cases (split TEXT, position INTEGER, text TEXT NOT NULL, PRIMARY KEY (split, position));
CREATE TABLE candidates (
    id INTEGER PRIMARY KEY,
    round INTEGER NOT NULL,
    parents TEXT NOT NULL,  -- JSON, as are objectives and checked
    proposer TEXT NOT NULL,
    reason TEXT NOT NULL,
    status TEXT NOT NULL,
    error TEXT NOT NULL,
    score REAL NOT NULL,
    objectives TEXT NOT NULL,
    checked TEXT NOT NULL,
    size INTEGER,
    evaluations INTEGER NOT NULL,
    spent_evaluations INTEGER NOT NULL,
    spent_seconds REAL NOT NULL,
    spent_tokens INTEGER,
    spent_usd REAL
);
CREATE TABLE specs (candidate INTEGER PRIMARY KEY, text TEXT NOT NULL);
CREATE TABLE results (candidate INTEGER, split TEXT, outcomes TEXT NOT NULL, PRIMARY KEY (candidate, split));
CREATE TABLE traces (
    candidate INTEGER,
    split TEXT,
    position INTEGER,
    text TEXT NOT NULL,
    spans TEXT NOT NULL,
    PRIMARY KEY (candidate, split, position)
);
-- Each row has some evaluations of one spec, a line of JSON each: [case, sample, observed, outcome].
CREATE TABLE evaluations (id INTEGER PRIMARY KEY, digest INTEGER NOT NULL, lines BLOB NOT NULL);
CREATE INDEX evaluations_by_spec ON evaluations (digest);
PRAGMA application_id = {APPLICATION_ID};
PRAGMA user_version = {FORMAT};
COMMIT;
"""


class StoreError(InputError):
    """A run directory cannot be read, written or resumed.

    The code is `no_run`, `no_candidate`, `run_changed`, `run_in_use`, `newer_format` or `disk_full`, and
    otherwise `run_store`.
    """

    code = "run_store"


@contextmanager
def explained(directory: Path) -> Iterator[None]:
    try:
        yield
    except orjson.JSONDecodeError as error:
        raise StoreError(f"{directory / DATABASE} is damaged; restore a copy, or start a new run") from error
    except (sqlite3.Error, OSError) as error:
        is_full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if is_full or getattr(error, "sqlite_errorname", "") in ("SQLITE_FULL", "SQLITE_IOERR_WRITE"):
            message = "the disk is full. What was saved is intact: free some space and run again to resume"
            raise StoreError(f"{directory}: {message}", code="disk_full") from error
        reason = getattr(error, "strerror", None) or error
        raise StoreError(f"{directory}: cannot use it as a run directory: {reason}") from error


def has_tables(database: sqlite3.Connection, directory: Path) -> bool:
    """False for an empty file. Raises `StoreError` for one that this release must not touch."""
    application, version, tables = database.execute(
        "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_master) "
        "FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if tables and application != APPLICATION_ID:
        raise StoreError(f"{directory / DATABASE} is some other program's database, not a run")
    if version > FORMAT:
        raise StoreError(
            f"{directory}: a newer version wrote this run (format {version}; this one reads {FORMAT}). "
            "Upgrade meta-bt-harness",
            code="newer_format",
        )
    return bool(tables)


def connect_to_read(file: Path, timeout: float = 30) -> sqlite3.Connection:
    address = f"{file.absolute().as_uri()}?mode=ro"
    return sqlite3.connect(address, timeout, uri=True, isolation_level=None, check_same_thread=False)


def is_locked(directory: Path) -> bool:
    try:
        with closing(connect_to_read(directory / LOCK, timeout=0)) as lock:
            lock.execute("PRAGMA user_version")
    except sqlite3.OperationalError as error:
        return error.sqlite_errorname == "SQLITE_BUSY"
    return False
