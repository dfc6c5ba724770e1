"""Running code in the sandbox: its processes, and a call that a run can wait for or stop."""

from __future__ import annotations

import atexit
import contextvars
import os
import queue
import select
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

from bt_harness.errors import ConfigurationError
from bt_harness.runtime import sandbox_process
from bt_harness.runtime.sandbox_process import plain, receive, send
from bt_harness.runtime.state import BLOCKED, Routine, RunState
from bt_harness.spec.subset import MAX_LEAF_CALLS, MAX_MEMORY, MAX_SECONDS

MAX_PROCESSES = max(4, os.cpu_count() or 1)
"""Further calls wait for a process to be free."""
QUICK_SECONDS = 0.005
"""For this long a call is waited for on the spot. Handing it to a thread costs more than most calls do."""

_LIMITS = {"max_feed_duration_secs": MAX_SECONDS, "max_memory": MAX_MEMORY, "max_suspensions": MAX_LEAF_CALLS}


class Outcome(NamedTuple):
    """How a call ended. `code` is empty unless it ended in an error; `line` counts in the code that ran."""

    value: Any = None
    printed: str = ""
    code: str = ""
    message: str = ""
    line: int | None = None


class _Process:
    """One `sandbox_process`, with Monty's interpreter below it. It serves one call at a time."""

    def __init__(self) -> None:
        monty = find_spec("pydantic_monty")
        if monty is None or monty.origin is None:
            raise ConfigurationError("a spec with a `def` needs the sandbox: pip install pydantic-monty")
        command = [sys.executable, "-P", sandbox_process.__file__, str(Path(monty.origin).parent.parent)]
        # In a group of its own it is out of reach of Ctrl-C, and can be killed with its interpreter.
        self.popen: Any = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=None if sys.platform == "win32" else 0,
        )

    def speaks_before(self, deadline: float) -> bool:
        """Wait for its next message until that time, and say whether one has come."""
        if sys.platform == "win32":
            return False  # There a pipe cannot be polled.
        seconds = deadline - time.monotonic()
        if seconds <= 0:
            return False
        poll = select.poll()
        poll.register(self.popen.stdout, select.POLLIN)
        return bool(poll.poll(1000 * seconds))

    def kill(self) -> None:
        if sys.platform == "win32":
            self.popen.kill()
        elif self.popen.returncode is None:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self.popen.pid, signal.SIGKILL)

    def close_pipes(self) -> None:
        self.popen.stdin.close()
        self.popen.stdout.close()

    def end(self) -> None:
        self.kill()
        self.popen.wait()
        self.close_pipes()


class _Pool:
    """The sandbox's processes, which are started as calls need them and then reused."""

    def __init__(self) -> None:
        self.all: set[_Process] = set()
        self.idle: list[_Process] = []
        # A semaphore, at a tenth of the cost of `threading`'s.
        self.permits: queue.SimpleQueue[None] = queue.SimpleQueue()
        for _ in range(MAX_PROCESSES):
            self.permits.put(None)

    def take(self, wait: bool) -> _Process | None:
        try:
            self.permits.get(block=wait)
        except queue.Empty:
            return None
        try:
            return self._living_process()
        except BaseException:
            self.permits.put(None)
            raise

    def give_back(self, process: _Process, is_sound: bool) -> None:
        try:
            if is_sound:
                self.idle.append(process)
            else:
                self._end(process)
        finally:
            self.permits.put(None)

    def close(self) -> None:
        for process in list(self.all):
            self._end(process)

    def _living_process(self) -> _Process:
        """An idle process that has not died meanwhile, or else a new one."""
        with suppress(IndexError):
            while (process := self.idle.pop()).popen.poll() is not None:
                self._end(process)
            return process
        process = _Process()
        self.all.add(process)
        return process

    def _end(self, process: _Process) -> None:
        self.all.discard(process)
        process.end()


_pool = _Pool()
atexit.register(lambda: _pool.close())


def _leave_the_parents_processes() -> None:
    global _pool
    for process in _pool.all:
        process.close_pipes()
        process.popen.returncode = 0  # It is not ours to kill, or to wait for.
    _pool = _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_the_parents_processes)


class SandboxCall:
    """One run of some code, with `inputs` as its globals. Of ours it can call only the `leaves`."""

    def __init__(self, code: str, inputs: dict[str, Any], leaves: Mapping[str, Callable[..., Any]]) -> None:
        self._request = code, inputs, list(leaves), _LIMITS
        self._leaves = leaves
        self._process: _Process | None = None
        self._lock = threading.Lock()
        self._is_stopped = False
        self._outcome: Outcome | BaseException | None = None

    def block(self) -> Outcome:
        """Run it to its end on this thread."""
        self._proceed(None)
        return self._result()

    def run(self, state: RunState) -> Routine:
        """Run it within one tick of a run, which can halt it. Returns its `Outcome`."""
        if state.simulated_time is not None:
            return self.block()
        self._proceed(time.monotonic() + QUICK_SECONDS)
        if self._outcome is None:
            try:
                self._hand_to_a_thread(state)
                while self._outcome is None:
                    yield BLOCKED
            finally:
                self._stop()
        return self._result()

    def _hand_to_a_thread(self, state: RunState) -> None:
        def finish() -> None:
            self._proceed(None)
            state.alarm()

        context = contextvars.copy_context()
        try:
            threading.Thread(target=context.run, args=[finish], name="bth-sandbox", daemon=True).start()
        except RuntimeError:  # The system allows no more threads.
            self._proceed(None)

    def _proceed(self, until: float | None) -> None:
        """Go on until there is an outcome, or until that time."""
        outcome: Outcome | BaseException | None
        is_sound = False
        try:
            outcome = self._converse(until)
            is_sound = True
        except (EOFError, BrokenPipeError):
            outcome = Outcome(code="sandbox_crashed", message="its process ended")
        except BaseException as error:
            outcome = error
        if outcome is not None:
            with self._lock:
                process, self._process = self._process, None
            if process:
                _pool.give_back(process, is_sound and not self._is_stopped)
            self._outcome = outcome

    def _converse(self, until: float | None) -> Outcome | None:
        """Send the request, unless that was done, and answer the process. None if the time is up first."""
        process = self._process
        if process is None:
            process = _pool.take(wait=until is None)
            if process is None:
                return None
            with self._lock:
                if self._is_stopped:
                    _pool.give_back(process, is_sound=True)
                    return Outcome(code="halted")
                self._process = process
            send(process.popen.stdin.fileno(), self._request)
        while until is None or process.speaks_before(until):
            match receive(process.popen.stdout.fileno()):
                case "leaf", name, args, kwargs:
                    send(process.popen.stdin.fileno(), self._call_leaf(name, args, kwargs))
                case "value", value, printed:
                    return Outcome(value, printed)
                case "error", code, message, line, printed:
                    return Outcome(None, printed, code, message, line)
        return None

    def _call_leaf(self, name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, Any]:
        try:
            return True, plain(self._leaves[name](*args, **kwargs))
        except Exception as error:
            return False, f"{name}: {type(error).__name__}: {error}"

    def _stop(self) -> None:
        with self._lock:
            self._is_stopped = True
            if self._process:
                self._process.kill()

    def _result(self) -> Outcome:
        if isinstance(self._outcome, BaseException):
            raise self._outcome
        assert self._outcome is not None
        return self._outcome
