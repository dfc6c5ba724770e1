"""The one process that may write to a run directory."""

from __future__ import annotations

import os
import sqlite3
from contextlib import ExitStack, closing, suppress
from pathlib import Path

from meta_harness.store.events import Event, facts, fold
from meta_harness.store.journal import Journal
from meta_harness.store.reader import SavedRun
from meta_harness.store.schema import (
    DATABASE,
    FORMAT,
    JOURNAL,
    LOCK,
    TABLES,
    StoreError,
    explained,
    has_tables,
)

_SECONDS_FOR_THE_LOCK = 0.5
"""A reader holds it for an instant, to see whether the run is live."""


class RunWriter(SavedRun):
    """Appends events to the journal, and folds them into the database when it saves."""

    def __init__(self, directory: Path) -> None:
        super().__init__(directory)
        try:
            with explained(directory):
                _make_private(directory / JOURNAL)
                self.journal = Journal(directory / JOURNAL, self.fact("journal", 0))
            self._exits.callback(self.journal.close)
            self.save()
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
            _make_private(directory / DATABASE)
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

    def append(self, event: Event) -> None:
        """Log an event. Readers see it after the next save."""
        self.journal.add(event)

    def save(self, *events: Event) -> None:
        """Fold the journal's events into the database, and then these. All are saved, or none is."""
        with self._lock, explained(self.directory), self.journal.handing_over() as page:
            database, spent = self._database, self.spent
            try:
                database.execute("BEGIN IMMEDIATE")
                # Ctrl-C may have come between a commit and the turn of the page.
                if self.fact("journal") != page.number:
                    rows = [(digest, b"\n".join(lines)) for digest, lines in page.evaluations.items()]
                    database.executemany("INSERT INTO evaluations VALUES (NULL, ?, ?)", rows)
                    count = spent.evaluations + sum(map(len, page.evaluations.values()))
                    events = (
                        facts(journal=page.number, spent=[count, *(page.spent or spent[1:])]),
                        *page.events,
                        *events,
                    )
                if page.evaluations:  # An earlier release could not read all that these hold.
                    database.execute(f"PRAGMA user_version = {FORMAT}")
                for event in events:
                    fold(database, event)
                database.execute("COMMIT")
            except BaseException:
                database.rollback()
                raise


def _make_private(file: Path) -> None:
    """A run holds its cases, so only its owner may read it. SQLite gives its other files the same mode."""
    with suppress(FileExistsError):
        os.close(os.open(file, os.O_CREAT | os.O_EXCL, 0o600))
    with suppress(PermissionError):  # It is another user's, or on a disk that has no modes.
        file.chmod(0o600)


def _connect(file: Path, timeout: float) -> sqlite3.Connection:
    return sqlite3.connect(file, timeout, isolation_level=None, check_same_thread=False)


def _make_one_file(database: sqlite3.Connection) -> None:
    """So that the run can be copied, and read where nothing may be written. An open reader prevents it."""
    with suppress(sqlite3.Error):
        database.executescript("PRAGMA busy_timeout = 0; PRAGMA journal_mode = MEMORY")
