"""Reading specs, and a session's turns, at a usual size and at ten times that. Prints Markdown rows."""

import tempfile
import time
from functools import partial

from timing import duration, heading, row, side_by_side

from bt_harness import Harness, Library, check_spec, parse_bt_spec, print_spec
from bt_harness.sessions import Sessions

CHAT = """
tree chat(message: str) -> reply
  symbol history: list[dict] = []
  sequence
    set reply = upper(message)
    set history = history + [{"role": "user", "content": message}, {"role": "assistant", "content": reply}]
"""


def reading(rules: int) -> None:
    labels = " | ".join(f'"team{rule}"' for rule in range(rules))
    text = f"tree triage(ticket: str) -> label\n  symbol label: {labels}\n  selector\n" + "".join(
        f'    sequence\n      condition mentions(ticket, "word{rule}")\n      set label = "team{rule}"\n'
        for rule in range(rules)
    )
    spec, library = parse_bt_spec(text), Library()
    steps = {
        "Parse": partial(parse_bt_spec, text),
        "Check": partial(check_spec, spec, library),
        "Print": partial(print_spec, spec),
        "Check, compile and run once": lambda: Harness(spec, library).run({"ticket": "hello"}),
    }
    for work, seconds in zip(steps, side_by_side(*steps.values(), seconds=0.2), strict=True):
        row(f"{work}, {spec.size:,} nodes", duration(seconds))


def tables() -> None:
    """Specs near the limit of their length, each of them one list."""
    items = {"numbers": "{}", "pairs": "[{}, 2]", "records": '{{"id": {}, "tags": ["a", "b"]}}'}
    for name, item in items.items():
        count = 1_990_000 // len(item.format(100_000) + ", ")
        text = f"tree t -> table\n  set table = [{', '.join(map(item.format, range(count)))}]"
        started = time.process_time()
        parse_bt_spec(text)
        row(
            f"Parse {len(text) / 1e6:.1f} MB, a list of {count:,} {name}",
            duration(time.process_time() - started),
        )


def chatting(*lengths: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        session, times = Sessions(Harness(CHAT), folder).create(), []
        for _ in range(max(lengths)):
            started = time.perf_counter()
            session.turn({"message": "word " * 60})
            times.append(time.perf_counter() - started)
    for turns in lengths:
        row(f"Turn {turns} of a chat that is kept in a folder", duration(min(times[turns - 5 : turns])))


if __name__ == "__main__":
    heading()
    reading(16)
    reading(160)
    tables()
    chatting(30, 300)
