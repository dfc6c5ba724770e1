"""The life of a `{source, sink, close}`: closing it, and what becomes of it when the program exits."""

from __future__ import annotations

import atexit
import os
import sys
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Self

from bt_harness.protocol.stage import on_tools_loop
from bt_harness.protocol.streams import Sink, Source
from bt_harness.runtime.loops import finished, running_loop

EXIT_GRACE_SECONDS = 1.0
ABORT_GRACE_SECONDS = 5.0


class Duplex:
    """What every tool has. Leaving a `with` block closes it, or aborts it after an exception.

    Attributes:
        sink: Where frames go in.
        source: Where frames come out.
    """

    def __init__(self, sink: Sink, source: Source) -> None:
        self.sink, self.source = sink, source
        _open[self] = None
        source.done.add_done_callback(self._forget)

    def _forget(self, _: object) -> None:
        """Leave the exit list once all that is on its way out has been delivered."""
        if pending := [future for future in self._endings() if not future.done()]:
            pending[0].add_done_callback(self._forget)
        else:
            _open.pop(self, None)

    def close(self, timeout: float | None = None) -> None:
        """End the input, and let open calls finish.

        If frames are piped out to a sink of yours, this waits until it has them all. If they are left to be
        read, or inside an event loop, it waits only when given a timeout.

        Args:
            timeout: Seconds after which the calls that are still open are cancelled.
        """
        self.sink.close()
        piped_out = all(s.downstream for s in self.source.onward() if isinstance(s, Source))
        if timeout is not None or (piped_out and not running_loop()):
            self._wait_or_abort(timeout)

    async def aclose(self) -> None:
        """End the input and wait for open calls. Cancelling the wait aborts them."""
        self.sink.close()
        try:
            for future in self._endings():
                await finished(future)
        except BaseException:
            self.sink.stop(abort=True)
            raise

    def abort(self) -> None:
        """Cancel every call, close, and wait a few seconds at most for the clean-up."""
        self.sink.stop(abort=True)
        self._wait(ABORT_GRACE_SECONDS)

    def _endings(self) -> list[Future[None]]:
        """What closing waits for: this tool's end, and that of each later stage that nothing else feeds."""
        return [self.source.done, *(stage.done for stage in self.source.onward() if stage.ending)]

    def _wait(self, timeout: float | None) -> bool:
        if self.source.is_emptied_by_caller() or on_tools_loop():
            return True
        return not wait(self._endings(), timeout).not_done

    def _wait_or_abort(self, timeout: float | None) -> None:
        ended = False
        try:
            ended = self._wait(timeout)
        finally:
            if not ended:
                self.abort()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        self.sink.stop(abort=kind is not None)
        self._wait_or_abort(ABORT_GRACE_SECONDS if kind else None)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, *_: object) -> None:
        self.sink.stop(abort=kind is not None)
        await self.aclose()


_open: dict[Duplex, None] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_open.clear)


@atexit.register
def _end_all() -> None:
    """Tools run on daemon threads, which would otherwise be cut off with no clean-up."""
    tools = list(_open)
    with suppress(KeyboardInterrupt):
        if not hasattr(sys, "last_value"):  # After a crash or Ctrl-C nothing is waited for.
            for tool in tools:
                if tool.sink.ending and not tool.sink.aborted:
                    tool.close()
            _stop_all(tools, abort=False, seconds=EXIT_GRACE_SECONDS)
        _stop_all(tools, abort=True, seconds=ABORT_GRACE_SECONDS)


def _stop_all(tools: list[Duplex], abort: bool, seconds: float) -> None:
    for tool in tools:
        tool.sink.stop(abort)
    wait([future for tool in tools for future in tool._endings()], seconds)
