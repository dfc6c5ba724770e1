"""Where sessions are kept. A store holds bytes by id, and knows nothing of what they mean."""

from __future__ import annotations

import os
import re
import sqlite3
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from pathlib import Path
from typing import Protocol
from urllib.parse import unquote

from bt_harness.errors import SessionError
from bt_harness.sessions.records import MAX_BYTES


class Store(Protocol):
    """Where sessions are kept, as bytes by id. Give `Sessions` any object with these methods."""

    def ids(self) -> list[str]:
        """The ids of all sessions."""

    def read(self, id: str) -> bytes | None:
        """What was last written for `id`, or None."""

    def write(self, id: str, data: bytes) -> None:
        """Replace what is stored for a session: all of it, or nothing.

        Args:
            id: The session's id.
            data: The whole session.
        """

    def delete(self, id: str) -> None:
        """Remove the session `id`, if there is one."""

    def lock(self, id: str) -> AbstractContextManager[object]:
        """Hold the session `id` while it changes. If it is held, raise a `SessionError` coded `busy`."""


def _busy(id: str) -> SessionError:
    return SessionError(f"session {id!r} is in the middle of a turn", code="busy", retryable=True)


class MemoryStore(Store):
    """A `Store` that lasts as long as the object does."""

    def __init__(self) -> None:
        self._sessions: dict[str, bytes] = {}
        self._locked: set[str] = set()
        self._locking = threading.Lock()

    def ids(self) -> list[str]:
        return sorted(self._sessions)

    def read(self, id: str) -> bytes | None:
        return self._sessions.get(id)

    def write(self, id: str, data: bytes) -> None:
        self._sessions[id] = data

    def delete(self, id: str) -> None:
        self._sessions.pop(id, None)

    @contextmanager
    def lock(self, id: str) -> Iterator[None]:
        with self._locking:
            if id in self._locked:
                raise _busy(id)
            self._locked.add(id)
        try:
            yield
        finally:
            self._locked.remove(id)


class FolderStore(Store):
    """A `Store` with a JSON file for each session. Any number of processes may share the folder.

    Args:
        folder: Where the files are. It is made if need be.

    Raises:
        SessionError: The folder cannot be made, read or written (`store`).
    """

    def __init__(self, folder: str | Path) -> None:
        self.folder = Path(folder).absolute()
        with self._explained():
            self.folder.mkdir(parents=True, exist_ok=True)

    def ids(self) -> list[str]:
        return sorted(unquote(path.stem) for path in self.folder.glob("*.json"))

    def read(self, id: str) -> bytes | None:
        with self._explained():
            try:
                with self._path(id, "json").open("rb") as file:
                    too_large = os.fstat(file.fileno()).st_size > MAX_BYTES
                    if not too_large:
                        return file.read()
            except FileNotFoundError:
                return None
        raise SessionError(f"session {id!r} is over the limit of {MAX_BYTES:,} bytes", code="unreadable")

    def write(self, id: str, data: bytes) -> None:
        with self._explained():
            descriptor, draft = tempfile.mkstemp(".draft", dir=self.folder)
            try:
                with open(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
                os.replace(draft, self._path(id, "json"))
            finally:
                Path(draft).unlink(missing_ok=True)

    def delete(self, id: str) -> None:
        with self._explained():
            self._path(id, "json").unlink(missing_ok=True)

    @contextmanager
    def lock(self, id: str) -> Iterator[None]:
        # An empty SQLite file is a lock that works on every system, and ends with a killed process.
        path = self._path(id, "lock")
        with self._explained():
            holder = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
        with closing(holder):
            try:
                holder.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError:
                raise _busy(id) from None
            try:
                yield
            finally:
                if not self._path(id, "json").exists():
                    holder.close()
                    path.unlink(missing_ok=True)

    def _path(self, id: str, ending: str) -> Path:
        # Capitals are escaped too, since some file systems hold them equal to small letters.
        name = re.sub(rb"[^a-z0-9_-]", lambda found: b"%%%02X" % found[0][0], id.encode()).decode()
        return self.folder / f"{name}.{ending}"

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, sqlite3.Error) as error:
            reason = getattr(error, "strerror", None) or error
            raise SessionError(f"cannot keep sessions in {self.folder}: {reason}", code="store") from error
