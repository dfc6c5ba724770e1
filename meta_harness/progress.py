"""A search's progress on stderr: a bar on a terminal, and a few plain lines in a log."""

from __future__ import annotations

import logging
import math
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich import progress as bars
from rich.console import Console

if TYPE_CHECKING:
    from meta_harness.result import Progress

_SECONDS_BETWEEN_LINES = 5


@contextmanager
def progress_bar() -> Iterator[Callable[[Progress], None]]:
    console = Console(stderr=True)
    if not console.is_terminal:
        yield _Log(console).write
        return
    columns = bars.BarColumn(24), bars.TaskProgressColumn(), bars.TimeElapsedColumn(), "{task.description}"
    # Prints are kept above the bar, but not at the price of taking them out of a pipe.
    with bars.Progress(
        *columns, console=console, transient=True, refresh_per_second=4, redirect_stdout=sys.stdout.isatty()
    ) as bar:
        task = bar.add_task("scoring the base spec", total=1)
        yield lambda now: bar.update(task, completed=now.share_done, description=_describe(now))


class _Log:
    def __init__(self, console: Console) -> None:
        self._console, self._last = console, -math.inf

    def write(self, now: Progress) -> None:
        if now.seconds - self._last >= _SECONDS_BETWEEN_LINES:
            self._last = now.seconds
            self._console.out(
                f"{now.share_done:4.0%} {now.seconds:4.0f} s  {_describe(now)}", highlight=False
            )


def _describe(now: Progress) -> str:
    spent = f", {now.tokens:,} tokens" if now.tokens else ""
    spent += f", ${now.usd:.4f}" if now.usd else ""
    return f"best {now.best_score:.4g} at size {now.best_size}, {now.evaluations:,} evaluations{spent}"


@contextmanager
def announcements_on_stderr() -> Iterator[None]:
    """Shows what a search logs, such as the actions that it will try."""
    logger, handler = logging.getLogger("meta_harness"), logging.StreamHandler(sys.stderr)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(logging.NOTSET)
