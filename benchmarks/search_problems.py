"""The problems of the search benchmark, each written once for us and for its peer."""

import csv
import itertools
import json
import os
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from bt_harness import Harness, Library, Res
from meta_harness import Budget, Optimized, answered_right, optimize

ROOT = Path(__file__).parent.parent
DATA = Path(os.environ.get("BTH_DATA") or ROOT.parent / "shared" / "data")
MOVES = 600
HEADINGS = [(0, 1), (1, 0), (0, -1), (-1, 0)]


@dataclass
class Problem:
    spec: str
    evaluate: Callable[[Harness, Any], Any]
    options: dict[str, Any] = field(default_factory=dict)

    def search(self, **options: Any) -> Optimized:
        return optimize(self.spec, self.evaluate, **(self.options | options))


@cache
def trail() -> frozenset[tuple[int, int]]:
    rows = (DATA / "santa-fe" / "trail.txt").read_text().split()
    return frozenset((y, x) for y, row in enumerate(rows) for x, cell in enumerate(row) if cell == "#")


class Ant:
    def __init__(self) -> None:
        self.food, self.place, self.heading, self.moves = set(trail()), (0, 0), 0, 0

    def ahead(self) -> tuple[int, int]:
        (y, x), (down, right) = self.place, HEADINGS[self.heading]
        return (y + down) % 32, (x + right) % 32

    @property
    def eaten(self) -> int:
        return len(trail()) - len(self.food)


ant_library = Library(builtins=False)


@ant_library.condition
def food_ahead(ant: Res[Ant]) -> bool:
    return ant.ahead() in ant.food


@ant_library.action
def move(ant: Res[Ant]) -> None:
    ant.moves += 1
    if ant.moves <= MOVES:
        ant.place = ant.ahead()
        ant.food.discard(ant.place)


@ant_library.action
def turn_left(ant: Res[Ant]) -> None:
    ant.moves, ant.heading = ant.moves + 1, (ant.heading - 1) % 4


@ant_library.action
def turn_right(ant: Res[Ant]) -> None:
    ant.moves, ant.heading = ant.moves + 1, (ant.heading + 1) % 4


def walk_trail(harness: Harness, case: None) -> int:
    ant, before = Ant(), -1
    with harness.start(resources=[ant]) as run:
        while before < ant.moves < MOVES:  # A tree that does not act in one tick never will.
            before = ant.moves
            run.tick()
    return ant.eaten


def santa_fe() -> Problem:
    options = {"library": ant_library, "target": 89, "budget": Budget(evaluations=20_000)}
    return Problem("tree ant\n  action move\n", walk_trail, options)


Table = list[tuple[tuple[bool, ...], bool]]
BOOLEAN: dict[str, tuple[int, Callable[[tuple[bool, ...]], bool]]] = {
    "6-multiplexer": (6, lambda bits: bits[2 + bits[0] + 2 * bits[1]]),
    "11-multiplexer": (11, lambda bits: bits[3 + bits[0] + 2 * bits[1] + 4 * bits[2]]),
    "6-parity": (6, lambda bits: sum(bits) % 2 == 0),
    "5-majority": (5, lambda bits: sum(bits) > 2),
}


def truth_table(name: str) -> Table:
    width, function = BOOLEAN[name]
    return [(bits, function(bits)) for bits in itertools.product((False, True), repeat=width)]


def boolean(name: str) -> Problem:
    names = [f"x{index}" for index in range(BOOLEAN[name][0])]
    cases = [dict(zip(names, bits, strict=True), y=answer) for bits, answer in truth_table(name)]
    spec = f"tree f({', '.join(f'{n}: bool' for n in names)}) -> y\n  symbol y: bool\n  set y = false\n"
    return Problem(spec, answered_right, {"train": cases, "target": 1, "budget": Budget(100 * len(cases))})


def queries(split: str) -> list[dict[str, str]]:
    with (DATA / "banking77" / f"{split}.csv").open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def intents() -> Problem:
    train = queries("train")
    labels = [json.dumps(label) for label in sorted({row["label"] for row in train})]
    spec = (
        f"tree intent(text: str) -> label\n  symbol label: {' | '.join(labels)}\n  set label = {labels[0]}\n"
    )
    options = {"train": train, "test": queries("test"), "max_nodes": 92, "budget": Budget(seconds=30)}
    return Problem(spec, answered_right, options)


def example(name: str) -> Any:
    """One of the examples, which has a `search` of its own."""
    sys.path.insert(0, str(ROOT / "examples"))
    return __import__(name)
