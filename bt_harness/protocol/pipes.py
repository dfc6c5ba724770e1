"""Frames on file descriptors, one line each."""

from __future__ import annotations

import codecs
import os
import select
import selectors
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from bt_harness.protocol.frames import MAX_FRAME_BYTES, Frame
from bt_harness.protocol.streams import Pump

CHUNK_BYTES = 120_000  # From 128 KB on, malloc maps fresh pages for each read.
_USUAL_PIPE_BYTES, _WIDE_PIPE_BYTES = 1 << 16, 1 << 18


class Lines:
    """Cuts a stream into its lines that are not blank. One over the limit is cut short, still over it."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []
        self._size = 0

    @property
    def has_begun(self) -> bool:
        """Whether it holds the start of a line."""
        return bool(self._parts)

    def feed(self, chunk: bytes) -> Iterator[bytes]:
        """The lines that this chunk completes. An empty chunk is the end of the stream."""
        chunk = chunk or b"\n"
        start = 0
        while (end := chunk.find(b"\n", start)) >= 0:
            line = b"".join([*self._parts, chunk[start:end]])
            if self._size <= MAX_FRAME_BYTES:
                line = line.removeprefix(codecs.BOM_UTF8).strip()
            self._parts = []
            self._size = 0
            start = end + 1
            if line:
                yield line
        if start < len(chunk) and self._size <= MAX_FRAME_BYTES:
            self._parts.append(chunk[start:])
            self._size += len(chunk) - start


def read_chunk(descriptor: int) -> bytes:
    try:
        return os.read(descriptor, CHUNK_BYTES)
    except ConnectionError:
        return b""


class LineReader:
    """Reads lines from a descriptor, which it owns and closes, and hands each to `take`.

    A thread of its own does that in `run`. But a thread that waits for the next line may `read_here`, which
    saves waking two threads for one line.
    """

    def __init__(self, descriptor: int, take: Callable[[bytes], None]) -> None:
        self._descriptor, self._take = descriptor, take
        self._lines = Lines()
        self._turn = threading.Lock()
        # Only with epoll can one thread keep another from being woken.
        self._epoll: Any = None
        if sys.platform == "linux":
            self._epoll = select.epoll()
            self._poll = select.poll()
            self._epoll.register(descriptor, select.EPOLLIN)
            self._poll.register(descriptor, select.POLLIN)
            os.set_blocking(descriptor, False)

    def run(self) -> None:
        """Read until the end of the stream."""
        has_more = True
        while has_more:
            if self._epoll:
                self._epoll.poll()
            with self._turn:
                has_more = self._read()
        with self._turn:
            if self._epoll:
                self._epoll.close()
            self._epoll = None
            os.close(self._descriptor)

    def read_here(self, has_come: Callable[[], bool], seconds: float) -> None:
        """Unless what is awaited `has_come`, wait that long for input, and read it once on this thread.

        A line that has begun is left to `run`, since Ctrl-C here could lose its end and spoil the next.
        """
        if self._epoll is None or self._turn.locked():
            return
        with self._turn:
            if self._epoll is None or self._lines.has_begun or has_come():
                return
            try:
                self._epoll.modify(self._descriptor, 0)
                if self._poll.poll(1000 * seconds):
                    self._read()
            finally:
                self._epoll.modify(self._descriptor, select.EPOLLIN)

    def _read(self) -> bool:
        """Returns False at the end of the stream."""
        try:
            chunk = read_chunk(self._descriptor)
        except BlockingIOError:  # Another thread has read it.
            return True
        for line in self._lines.feed(chunk):
            self._take(line)
        return bool(chunk)


class LineWriter(Pump):
    """Writes frames to a descriptor, which it owns and closes."""

    def __init__(self, descriptor: int, private: bool = False) -> None:
        """A `private` descriptor is shared with no other process, so it may be made non-blocking."""
        super().__init__()
        self._descriptor = descriptor
        self._poll = select.poll() if hasattr(select, "poll") else None
        if self._poll:
            self._poll.register(descriptor, select.POLLOUT)
            if private:
                os.set_blocking(descriptor, False)
        self._private = private
        self._is_wide = False

    def put(self, frame: Frame) -> None:
        with self.lock:
            written = self._write_at_once(frame.line)
            if written <= len(frame.line):
                super().put(Frame("REST", frame.line[written:]) if written else frame)

    def _write_at_once(self, line: bytes) -> int:
        """Write what cannot block, which saves waking the thread. A writable pipe takes a short line."""
        if not self._poll or self.load.frames or self._input_ended:
            return 0
        # After an error the thread tries, and deals with what it meets.
        with suppress(OSError, NotImplementedError):
            if len(line) >= _USUAL_PIPE_BYTES and not self._is_wide:
                self._widen()
            if self._private or (len(line) < select.PIPE_BUF and self._poll.poll(0)):
                return os.writev(self._descriptor, [line, b"\n"])
            if sys.platform == "linux" and hasattr(os, "RWF_NOWAIT"):
                return os.pwritev(self._descriptor, [line, b"\n"], -1, os.RWF_NOWAIT)
        return 0

    def _widen(self) -> None:
        """A large frame then crosses in one write. Linux rations wide pipes, so only these get one."""
        self._is_wide = True
        if sys.platform == "linux":
            import fcntl

            if fcntl.fcntl(self._descriptor, fcntl.F_GETPIPE_SZ) < _WIDE_PIPE_BYTES:
                fcntl.fcntl(self._descriptor, fcntl.F_SETPIPE_SZ, _WIDE_PIPE_BYTES)

    def _deliver(self, frames: list[Frame]) -> None:
        data = memoryview(b"\n".join([*(frame.line for frame in frames), b""]))
        while data:
            try:
                data = data[os.write(self._descriptor, data) :]
            except BlockingIOError:
                self._wait_until_writable()

    def _wait_until_writable(self) -> None:
        with selectors.DefaultSelector() as selector:
            selector.register(self._descriptor, selectors.EVENT_WRITE)
            selector.select()

    def _close_target(self) -> None:
        os.close(self._descriptor)
