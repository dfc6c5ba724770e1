"""The log of events that are not yet in the database. A line costs microseconds, and outlives a kill."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

import orjson

from meta_harness.store.events import Event
from meta_harness.store.schema import explained


@dataclass
class Page:
    """The events since the last save."""

    number: int
    evaluations: dict[int, list[bytes]] = field(default_factory=lambda: defaultdict(list))
    """Lines of JSON, by the digest of their spec."""
    spent: list[float | None] | None = None
    """The latest seconds, tokens and dollars."""
    events: list[Event] = field(default_factory=list)


class Journal:
    """Each line is a name and JSON. The name of an evaluation is the digest of its spec.

    The first line numbers the page. The database notes the last that it took, so none counts twice.
    """

    def __init__(self, path: Path, page_taken: int) -> None:
        self._page = Page(page_taken + 1)
        self._path, self._lock = path, threading.Lock()
        self._file = path.open("a+b", buffering=0)
        self._file.seek(0)
        self._recover(self._file.read().split(b"\n")[:-1])

    def add_evaluation(self, digest: int, line: bytes) -> None:
        with self._lock:
            self._page.evaluations[digest].append(line)
            self._write(b"%d %b\n" % (digest, line))

    def add(self, event: Event) -> None:
        with self._lock:
            self._take(event)
            self._write(b"%b %b\n" % (event.kind.encode(), orjson.dumps(event.data, default=float)))

    @contextmanager
    def handing_over(self) -> Iterator[Page]:
        """Turns the page, unless the block raises."""
        with self._lock:
            yield self._page
            self._page = Page(self._page.number + 1)
            self._file.truncate(0)
            self._write(b"page %d\n" % self._page.number)

    def close(self) -> None:
        self._file.close()
        if not (self._page.evaluations or self._page.events):
            self._path.unlink(missing_ok=True)

    def _take(self, event: Event) -> None:
        if event.kind == "spent":
            self._page.spent = event.data
        else:
            self._page.events.append(event)

    def _write(self, data: bytes) -> None:
        try:
            while (written := self._file.write(data)) < len(data):
                data = data[written:]
        except OSError:
            with explained(self._path.parent):
                raise

    def _recover(self, lines: list[bytes]) -> None:
        if lines[:1] != [b"page %d" % self._page.number]:
            return
        for line in lines[1:]:
            name, _, data = line.partition(b" ")
            with suppress(ValueError):  # A full disk or a power cut can tear a line.
                value = orjson.loads(data)
                if name.isalpha():
                    self._take(Event(name.decode(), value))
                else:
                    self._page.evaluations[int(name)].append(data)
