"""Feeds a tool from a file descriptor, on the tool's own loop, so that a call crosses no thread."""

from __future__ import annotations

import os
import stat
from collections import deque
from itertools import islice

import trio

from bt_harness.errors import ToolError
from bt_harness.protocol.frames import URGENT, from_line, pack
from bt_harness.protocol.pipes import Lines, read_chunk
from bt_harness.protocol.streams import Sink, log

LOOK_AHEAD_BYTES = 4_000_000
LINES_A_TURN = 32


class Intake:
    def __init__(self, descriptor: int, sink: Sink) -> None:
        self._descriptor, self._sink = descriptor, sink
        mode = os.fstat(descriptor).st_mode
        self._is_pipe = os.name == "posix" and (stat.S_ISFIFO(mode) or stat.S_ISSOCK(mode))
        self._is_file = stat.S_ISREG(mode)
        self._splitter = Lines()
        self._lines: deque[bytes] = deque()
        self._held_bytes = 0
        self._ended = False
        # Line numbers: the last handed on, the last looked at, and the last that cancels all before it.
        self._taken = self._seen = self._cancels_all = 0

    async def run(self) -> None:
        try:
            while self._lines or not self._ended:
                if self._lines:
                    await self._hand_on()
                else:
                    await self._read()
        except ToolError:
            pass  # The tool has been aborted.
        finally:
            self._sink.close()

    async def _read(self) -> None:
        try:
            if self._is_pipe:
                await trio.lowlevel.wait_readable(self._descriptor)
            if self._is_pipe or self._is_file:
                chunk = read_chunk(self._descriptor)
            else:
                chunk = await trio.to_thread.run_sync(read_chunk, self._descriptor)
        except OSError as error:
            log.error("cannot read the input: %s", error.strerror)
            chunk = b""
        self._ended = not chunk
        for line in self._splitter.feed(chunk):
            self._lines.append(line)
            self._held_bytes += len(line)

    async def _hand_on(self) -> None:
        line = self._lines.popleft()
        self._held_bytes -= len(line)
        self._taken += 1
        frame = from_line(line)
        if self._sink.must_wait(frame):
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._look_ahead)
                await self._sink.room.opened()
                nursery.cancel_scope.cancel()
        frame.cancelled = self._taken < self._cancels_all
        self._sink.admit_on_loop(frame)
        if self._taken % LINES_A_TURN == 0:
            await trio.lowlevel.checkpoint()

    async def _look_ahead(self) -> None:
        """While the tool is full, a CANCEL or ABORT further on acts at once, and again in its turn."""
        while True:
            self._seen = max(self._seen, self._taken)
            unseen = self._taken + len(self._lines) - self._seen
            for line in reversed(list(islice(reversed(self._lines), unseen))):
                self._seen += 1
                if (b"CANCEL" in line or b"ABORT" in line) and (frame := from_line(line)).type in URGENT:
                    if frame.type == "ABORT" or frame.unpack().get("id") is None:
                        self._cancels_all = self._seen
                        frame = pack({"type": "CANCEL"})
                    self._sink.admit(frame)
            # A read on a thread could not be given up when room comes.
            if self._ended or self._held_bytes >= LOOK_AHEAD_BYTES or not (self._is_pipe or self._is_file):
                return
            await self._read()
