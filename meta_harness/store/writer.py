"""The one process that may write to a run directory."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import orjson

from meta_harness.store.journal import Journal
from meta_harness.store.reader import SavedRun
from meta_harness.store.records import Spent
from meta_harness.store.schema import DATABASE, JOURNAL, LOCK, TABLES, StoreError, explained, has_tables

_SECONDS_FOR_THE_LOCK = 0.5
"""A reader holds it for an instant, to see whether the run is live."""


class RunWriter(SavedRun):
    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        try:
            with explained(directory):
                self.journal = Journal(directory / JOURNAL, self.fact("journal", 0))
            self._exits.callback(self.journal.close)
            with self.saving():
                if self.journal.spent:
                    self.set_spent(self.evaluations, *self.journal.spent)
        except BaseException:
            self.close()
            raise

    def _connect(self) -> sqlite3.Connection:
        directory = self.directory
        directory.mkdir(parents=True, exist_ok=True)
        with ExitStack() as exits:
            # SQLite's lock works everywhere, ends with its process, and is not inherited by workers.
            lock = exits.enter_context(closing(_connect(directory / LOCK, _SECONDS_FOR_THE_LOCK)))
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise
                message = f"{directory}: another search is using this run directory; wait, or name another"
                raise StoreError(message, code="run_in_use") from None
            database = exits.enter_context(closing(_connect(directory / DATABASE, 30)))
            is_new = not has_tables(database, directory)
            if database.execute("PRAGMA journal_mode").fetchall() != [("wal",)]:
                # By way of MEMORY: a kill could leave a journal on disk, which readers may not roll back.
                database.executescript("PRAGMA journal_mode = MEMORY; PRAGMA journal_mode = WAL")
            if is_new:
                database.executescript(TABLES)
            exits.callback(_make_one_file, database)
            self._exits = exits.pop_all()
        return database

    @property
    def evaluations(self) -> int:
        """How many are in the database, without those in the journal."""
        return self.spent.evaluations

    def close(self) -> None:
        self._exits.close()

    @contextmanager
    def saving(self) -> Iterator[None]:
        """All that the block writes is saved, with the journal's evaluations, or nothing is."""
        with self._lock, explained(self.directory), self.journal.handing_over() as lines:
            if self.fact("journal") == self.journal.page:
                lines.clear()  # Ctrl-C came between a commit and the turn of the page.
            try:
                self.rows("BEGIN IMMEDIATE")
                self.put("evaluations", [(None, digest, b"\n".join(some)) for digest, some in lines.items()])
                self.set_facts(journal=self.journal.page)
                self.set_spent(self.evaluations + sum(map(len, lines.values())), *self.spent[1:])
                yield
                self.rows("COMMIT")
            except BaseException:
                self._database.rollback()
                raise

    def put(self, table: str, rows: Sequence[Sequence[Any]]) -> None:
        if rows:
            self.change(f"INSERT OR REPLACE INTO {table} VALUES ({', '.join('?' * len(rows[0]))})", rows)

    def change(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self._database.executemany(statement, rows)

    def set_facts(self, **facts: object) -> None:
        self.put("facts", [(name, as_json(value)) for name, value in facts.items()])

    def set_spent(self, *spent: Any) -> None:
        self.set_facts(spent=list(Spent(*spent)))


def as_json(value: object) -> str:
    return orjson.dumps(value, default=float).decode()


def _connect(file: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout, isolation_level=None, check_same_thread=False)


def _make_one_file(database: sqlite3.Connection) -> None:
    """So that the run can be copied, and read where nothing may be written. An open reader prevents it."""
    with suppress(sqlite3.Error):
        database.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = MEMORY")
