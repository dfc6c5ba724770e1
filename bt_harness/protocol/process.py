"""A program in any language as a duplex."""

from __future__ import annotations

import json
import os
import signal
import subprocess
import threading
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import suppress

from bt_harness.errors import ConfigurationError
from bt_harness.protocol.duplex import Duplex
from bt_harness.protocol.frames import Frame, Malformed, call_id, from_line, pack, pack_answer
from bt_harness.protocol.pipes import LineReader, LineWriter
from bt_harness.protocol.stage import Stage
from bt_harness.protocol.streams import Source, log

SECONDS_BETWEEN_SIGNALS = 1.0
PathLike = str | os.PathLike[str]


class ProcessTool(Duplex):
    """A program in any language as a tool. Frames travel on its stdin and stdout, and its stderr is ours.

    If it has not exited a second after an abort it gets SIGTERM, and SIGKILL a second later. Processes that
    it started end with it.

    Args:
        argv: The program and its arguments. No shell reads them.
        cwd: Its working directory. By default, ours.
        env: Its whole environment. By default, ours.

    Attributes:
        sink: Where frames go in.
        source: Where frames come out.
        name: The program's file name, which errors use.
        process: The `subprocess.Popen`.

    Raises:
        ConfigurationError: `argv` is not a list of words, or the program cannot be started.
    """

    def __init__(
        self, argv: Sequence[PathLike], *, cwd: PathLike | None = None, env: Mapping[str, str] | None = None
    ) -> None:
        if isinstance(argv, str) or not argv:
            raise ConfigurationError('a command is a list of words, such as ["node", "evaluate.js"]')
        self.name = os.path.basename(argv[0])
        child_reads, we_write = os.pipe()
        we_read, child_writes = os.pipe()
        try:
            # In a session of its own, so that all that it starts can be killed with it.
            self.process = subprocess.Popen(
                argv, stdin=child_reads, stdout=child_writes, cwd=cwd, env=env, start_new_session=True
            )
        except OSError as error:
            os.close(we_write)
            os.close(we_read)
            raise ConfigurationError(f"cannot start {argv[0]}: {error.strerror}") from error
        finally:
            os.close(child_reads)
            os.close(child_writes)
        self._exited = threading.Event()
        self._stdin = _Stdin(we_write)
        self._stdout = _Stdout(self._stdin)
        super().__init__(self._stdin, Source())
        self._stdout.feed(self.source)
        self._reader = LineReader(we_read, self._take)
        self.source.read_here = self._reader.read_here
        self.source.thread = threading.Thread(target=self._read, daemon=True)
        self.source.thread.start()
        for watch in (self._reap, self._kill_when_doomed):
            threading.Thread(target=watch, daemon=True).start()

    def _take(self, line: bytes) -> None:
        if frame := self._frame_from(line):
            self._stdout.room.wait()
            self.source.put(frame)

    def _read(self) -> None:
        self._reader.run()
        self._stdin.break_off()
        # Its exit code is the best explanation, if it comes soon.
        if self._exited.wait(0.2):
            self.source.why_ended = f"{self.name} exited with code {self.process.returncode}"
        else:
            self.source.why_ended = f"{self.name} closed its output"
        self.source.end_of(self._stdout)

    def _frame_from(self, line: bytes) -> Frame | None:
        frame = from_line(line)
        if not isinstance(frame, Malformed):
            return frame
        if b'"TOOL_RESULT"' not in line:
            log.warning(
                "%s printed a line that is no frame: %.200s", self.name, line.decode(errors="replace")
            )
            return None
        id = None
        with suppress(ValueError, RecursionError):  # Python's own parser reads NaN, the usual fault.
            id = call_id(json.loads(line))
        return pack_answer(id, self.name, "error", {}, frame.error)

    def _reap(self) -> None:
        self.process.wait()
        self._exited.set()
        self._stdin.doomed.set()

    def _kill_when_doomed(self) -> None:
        self._stdin.doomed.wait()
        if not self._exited.wait(SECONDS_BETWEEN_SIGNALS):
            self._signal(signal.SIGTERM)
            self._exited.wait(SECONDS_BETWEEN_SIGNALS)
        # Also after a clean exit: a process that it left behind could hold its stdout open forever.
        self._signal(getattr(signal, "SIGKILL", signal.SIGTERM))
        self._exited.wait()
        self._stdout.done.set_result(None)

    def _signal(self, number: int) -> None:
        with suppress(OSError):
            if hasattr(os, "killpg"):
                os.killpg(self.process.pid, number)
            else:
                self.process.kill()

    def _endings(self) -> list[Future[None]]:
        return [self._stdout.done, *super()._endings()]


class _Stdin(LineWriter):
    def __init__(self, descriptor: int) -> None:
        super().__init__(descriptor, private=True)
        self.doomed = threading.Event()  # Set on an abort, and when the process exits.

    def put(self, frame: Frame) -> None:
        if isinstance(frame, Malformed):
            raise frame.error
        if frame.type == "ABORT":
            self.stop(abort=True)
        else:
            super().put(frame)

    def stop(self, abort: bool = False) -> None:
        if abort:
            self.doomed.set()
        super().stop(abort)

    def _close_target(self) -> None:
        with suppress(OSError):
            if self.aborted:
                self._deliver([pack({"type": "ABORT"})])
        super()._close_target()

    def break_off(self) -> None:
        super().break_off()
        self.stop(abort=not self.closed)


class _Stdout(Stage):
    """Stands for the process before its source. It is `done` when the process is gone."""

    def __init__(self, stdin: _Stdin) -> None:
        super().__init__()
        self._stdin = stdin

    def stop(self, abort: bool = False) -> None:
        self._stdin.stop(abort)

    @property
    def ending(self) -> bool:
        return self._stdin.ending
