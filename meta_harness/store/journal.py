"""Evaluations and spending as they happen. A line costs microseconds, and outlives a killed process."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import orjson

from meta_harness.store.schema import explained

Lines = dict[int, list[bytes]]
"""By the digest of their spec."""


class Journal:
    """Its first line numbers the page. The database notes the last that it took, so none counts twice."""

    def __init__(self, path: Path, page_taken: int) -> None:
        self.page = page_taken + 1
        self.spent: list[float | None] | None = None
        """The latest seconds, tokens and dollars."""
        self._path, self._lines, self._lock = path, defaultdict[int, list[bytes]](list), threading.Lock()
        self._file = path.open("a+b", buffering=0)
        self._file.seek(0)
        self._recover(self._file.read().split(b"\n")[:-1])

    def add(self, digest: int, line: bytes) -> None:
        with self._lock:
            self._lines[digest].append(line)
            self._write(b"%d %b\n" % (digest, line))

    def add_spent(self, *spent: float | None) -> None:
        with self._lock:
            self.spent = list(spent)
            self._write(b"spent %b\n" % orjson.dumps(spent))

    @contextmanager
    def handing_over(self) -> Iterator[Lines]:
        """Turns the page, unless the block raises."""
        with self._lock:
            yield self._lines
            self._lines.clear()
            self.page += 1
            self._file.truncate(0)
            self._write(b"page %d\n" % self.page)

    def close(self) -> None:
        self._file.close()
        if not self._lines:
            self._path.unlink(missing_ok=True)

    def _write(self, data: bytes) -> None:
        try:
            while (written := self._file.write(data)) < len(data):
                data = data[written:]
        except OSError:
            with explained(self._path.parent):
                raise

    def _recover(self, lines: list[bytes]) -> None:
        for line in lines[1:] if lines[:1] == [b"page %d" % self.page] else ():
            name, _, data = line.partition(b" ")
            with suppress(ValueError):  # A full disk or a power cut can tear a line.
                value = orjson.loads(data)
                if name == b"spent":
                    self.spent = value
                else:
                    self._lines[int(name)].append(data)
