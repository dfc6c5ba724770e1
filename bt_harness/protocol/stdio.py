"""A tool on stdin and stdout."""

from __future__ import annotations

import os
import select
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress

from bt_harness.protocol.duplex import Duplex
from bt_harness.protocol.intake import Intake
from bt_harness.protocol.pipes import LineWriter
from bt_harness.runtime.loops import Task, shared_loop


def serve_stdio(make_tool: Callable[[], Duplex]) -> int:
    """Serve a tool on stdin and stdout until the input ends. Call it on the main thread.

    For the rest of the process's life, all else that prints goes to stderr, and stdin is empty.

    Args:
        make_tool: Makes the tool. It is called once the streams are safe, so what it prints harms no frame.

    Returns:
        The process's exit code: 130 after Ctrl-C, 143 after SIGTERM, 1 if frames could not be written for
        another reason than that their reader left, and otherwise 0.
    """
    frames_in, frames_out = claim_stdio()
    signal.signal(signal.SIGTERM, _terminate)
    tool = None
    try:
        tool = make_tool()
        writer = tool.source.pipe(LineWriter(frames_out))
        Task(shared_loop(), Intake(frames_in, tool.sink).run)
        if hasattr(select, "poll"):
            threading.Thread(target=_watch_reader, args=[frames_out, writer], daemon=True).start()
        # A signal that lands on another thread does not wake this one, so it looks up now and then.
        while not wait([writer.done], timeout=0.2).done:
            pass
        writer.done.result()
    except KeyboardInterrupt as interrupt:
        if tool:
            with suppress(KeyboardInterrupt):
                tool.abort()
        return 128 + (signal.SIGTERM if isinstance(interrupt, _Terminated) else signal.SIGINT)
    return 1 if writer.failed else 0


class _Terminated(KeyboardInterrupt):
    pass


def _terminate(*_: object) -> None:
    raise _Terminated


def claim_stdio() -> tuple[int, int]:
    """Move the real streams to descriptors that no library and no child process knows."""
    frames_in, frames_out = os.dup(0), os.dup(1)
    with open(os.devnull) as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return frames_in, frames_out


def _watch_reader(descriptor: int, writer: LineWriter) -> None:
    """Notice that nobody reads any more, even while there is nothing to write."""
    poll = select.poll()
    poll.register(descriptor, 0)
    if any(events & (select.POLLERR | select.POLLHUP) for _, events in poll.poll()):
        writer.break_off()
