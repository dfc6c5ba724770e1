"""One call of a written leaf, beside the same call made straight to the sandbox. Prints Markdown rows."""

import statistics
import time
from collections.abc import Callable

from pydantic_monty import Monty
from timing import duration, heading, row

from bt_harness import Harness

FUNCTION = r"""
def days_in(text: str) -> int:
    import re
    found = re.search(r"(\d+) days", text)
    return int(found[1]) if found else 0
"""
TREE = "tree due(text: str) -> days\n  action days_in(text) -> days"


def median_seconds(*calls: Callable[[], object], rounds: int = 500) -> list[float]:
    """The calls take turns, so that each meets the same load."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(rounds):
        for call, own in zip(calls, times, strict=True):
            started = time.perf_counter()
            call()
            own.append(time.perf_counter() - started)
    return list(map(statistics.median, times))


def main() -> None:
    harness = Harness(FUNCTION + TREE)
    heading()
    [first] = median_seconds(lambda: harness.run({"text": ""}), rounds=1)
    row("The first call, which starts the sandbox", duration(first))
    with Monty() as pool:
        for words in (10, 10_000):
            inputs = {"text": "word " * words + "in 30 days"}

            def straight(inputs: dict[str, str] = inputs) -> None:
                with pool.checkout() as session:
                    session.feed_run(FUNCTION + "days_in(text)", inputs=inputs)

            ours, theirs = median_seconds(lambda inputs=inputs: harness.run(inputs), straight)
            row(f"A run of one function on {words:,} words", duration(ours))
            row("The same call, straight to Monty", duration(theirs))


if __name__ == "__main__":
    main()
