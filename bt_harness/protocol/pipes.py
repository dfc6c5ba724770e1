"""Frames on file descriptors, one line each."""

from __future__ import annotations

import codecs
import io
import os
import select
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from bt_harness.protocol.frames import MAX_FRAME_BYTES, Frame
from bt_harness.protocol.streams import Pump


def read_lines(descriptor: int) -> Iterator[bytes]:
    """The lines that are not blank. One that is over the limit is cut short, still over it."""
    with suppress(ConnectionError), io.BufferedReader(_Blocking(descriptor), 1 << 16) as file:
        while line := file.readline(MAX_FRAME_BYTES + 8):
            if len(line) == MAX_FRAME_BYTES + 8 and not line.endswith(b"\n"):
                yield line
                while (rest := file.readline(1 << 16)) and not rest.endswith(b"\n"):
                    pass
            elif line := line.removeprefix(codecs.BOM_UTF8).strip():
                yield line


class _Blocking(io.FileIO):
    """A parent may hand us a non-blocking pipe, where "nothing yet" would read as the end."""

    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, closefd=False)

    def readinto(self, buffer: Any) -> int:
        while (size := super().readinto(buffer)) is None:
            select.select([self], [], [])
        return size


class LineWriter(Pump):
    """Writes frames to a descriptor, which it owns and closes."""

    def __init__(self, descriptor: int) -> None:
        super().__init__()
        self._descriptor = descriptor
        self._poll = select.poll() if hasattr(select, "poll") else None
        if self._poll:
            self._poll.register(descriptor, select.POLLOUT)

    def put(self, frame: Frame) -> None:
        with self.lock:
            if not self._write_at_once(frame.line):
                super().put(frame)

    def _write_at_once(self, line: bytes) -> bool:
        """A writable pipe takes a short line without blocking, which saves waking the thread."""
        if not self._poll or self.load.frames or self._input_ended or len(line) >= select.PIPE_BUF:
            return False
        try:
            if self._poll.poll(0) != [(self._descriptor, select.POLLOUT)]:
                return False
            written = os.write(self._descriptor, line + b"\n")
        except OSError:
            return False  # The thread meets the same error, and deals with it.
        if written <= len(line):
            super().put(Frame("REST", line[written:]))
        return True

    def _deliver(self, frames: list[Frame]) -> None:
        data = memoryview(b"\n".join([*(frame.line for frame in frames), b""]))
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                select.select([], [self._descriptor], [])

    def _close_target(self) -> None:
        os.close(self._descriptor)
