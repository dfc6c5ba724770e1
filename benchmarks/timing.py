"""Timing two programs against each other, and printing the result as a Markdown row."""

import gc
import time
import timeit
from collections.abc import Callable

ROUNDS = 25


def side_by_side(*sides: Callable[[], object], seconds: float) -> list[float]:
    """Seconds for one call of each side: its best round, since other work only ever adds time.

    The sides take turns, so that a change in the machine's load meets them all.
    """
    timers = [timeit.Timer(side, gc.enable) for side in sides]
    calls = [_calls_in(side, seconds / ROUNDS) for side in sides]
    rounds = [[timer.timeit(n) / n for timer, n in zip(timers, calls, strict=True)] for _ in range(ROUNDS)]
    return [min(times) for times in zip(*rounds, strict=True)]


def _calls_in(side: Callable[[], object], seconds: float) -> int:
    """Also warms the side up."""
    calls, end = 0, time.perf_counter() + seconds
    while time.perf_counter() < end:
        side()
        calls += 1
    return calls


def duration(seconds: float) -> str:
    value, unit = (seconds * 1e6, "µs") if seconds < 1e-3 else (seconds * 1e3, "ms")
    return f"{float(f'{value:.3g}'):g} {unit}"


def heading() -> None:
    print("| Work | Ours | Peer | Lead |\n|---|---|---|---|")


def row(work: str, ours: str, peer: str = "", lead: str = "") -> None:
    print(f"| {work} | {ours} | {peer} | {lead} |", flush=True)


def compare(
    work: str,
    ours: Callable[[], object],
    peer: str,
    theirs: Callable[[], object],
    seconds: float,
    each: int = 1,
) -> None:
    """One row. Both times are divided by `each`, for a figure per node or per step."""
    us, them = (time / each for time in side_by_side(ours, theirs, seconds=seconds))
    row(work, duration(us), f"{peer}: {duration(them)}", f"{them / us:.3g}x")
