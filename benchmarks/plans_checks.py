"""Problems on which no proposer was tuned, to check that none is shaped to the others."""

import random
from dataclasses import dataclass, field
from typing import Literal

import gymnasium
from search_problems import HEADINGS, Problem

from bt_harness import Harness, Library, Res, Status
from meta_harness import Budget
from meta_harness.evaluators.gymnasium import Episodes

UNSEEN = range(1000, 1100)


class Bench:
    """A laboratory robot measures one sample. Caps stick, tips fall off, and the reader may be shut."""

    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.facts = {"reader open"} if self.rng.random() < 0.7 else set()

    def change(self, needs: set[str], adds: str, removes: str = "", chance: float = 1) -> Status:
        if not needs <= self.facts or self.rng.random() > chance:
            return Status.FAILURE
        self.facts = (self.facts - {removes}) | {adds}
        return Status.SUCCESS


def laboratory() -> Problem:
    """Nine steps, three of which fail by chance. Only a finished measurement scores, in one pass."""
    library = Library(builtins=False)

    @library.action
    def fetch(bench: Res[Bench], item: Literal["tube", "plate", "tip", "rack"]) -> Status:
        return bench.change(set(), item)

    @library.action
    def uncap(bench: Res[Bench]) -> Status:
        return bench.change({"tube"}, "uncapped", chance=0.7)

    @library.action
    def aspirate(bench: Res[Bench]) -> Status:
        if bench.rng.random() < 0.2:
            bench.facts.discard("tip")
        return bench.change({"uncapped", "tip"}, "drawn")

    @library.action
    def dispense(bench: Res[Bench]) -> Status:
        return bench.change({"drawn", "plate"}, "filled", removes="drawn")

    @library.action
    def lid(bench: Res[Bench], way: Literal["open", "shut"]) -> Status:
        other = "shut" if way == "open" else "open"
        return bench.change(set(), f"reader {way}", removes=f"reader {other}")

    @library.action
    def load(bench: Res[Bench]) -> Status:
        return bench.change({"filled", "reader open"}, "loaded", removes="filled", chance=0.8)

    @library.action
    def measure(bench: Res[Bench]) -> Status:
        return bench.change({"loaded", "reader shut"}, "measured")

    def evaluate(harness: Harness, seed: int) -> bool:
        harness.run(resources=[bench := Bench(seed)])
        return "measured" in bench.facts

    options = {"library": library, "train": range(20), "test": UNSEEN, "target": 1, "budget": Budget(10_000)}
    return Problem("tree assay\n  action measure\n", evaluate, options)


@dataclass
class Painter:
    rows: int
    columns: int
    place: tuple[int, int] = (0, 1)
    heading: int = 0
    actions: int = 0
    painted: set[tuple[int, int]] = field(default_factory=set)

    def ahead(self) -> tuple[int, int] | None:
        down, right = HEADINGS[self.heading % 4]
        row, column = self.place[0] + down, self.place[1] + right
        return (row, column) if 0 <= row < self.rows and 0 <= column < self.columns else None


def corners() -> Problem:
    """Paint the four corners of rooms of many sizes, and nothing else. No action ever fails."""
    library = Library(builtins=False)

    @library.condition
    def is_blocked(painter: Res[Painter]) -> bool:
        return painter.ahead() is None

    @library.condition
    def on_paint(painter: Res[Painter]) -> bool:
        return painter.place in painter.painted

    @library.action
    def do(painter: Res[Painter], job: Literal["step", "left", "right", "paint"]) -> None:
        painter.actions += 1
        if painter.actions > 80:
            return
        painter.heading += {"left": -1, "right": 1}.get(job, 0)
        if job == "step":
            painter.place = painter.ahead() or painter.place
        if job == "paint":
            painter.painted.add(painter.place)

    def evaluate(harness: Harness, seed: int) -> float:
        rng, before = random.Random(seed), -1
        painter = Painter(rng.randrange(4, 12), rng.randrange(4, 12))
        with harness.start(resources=[painter]) as run:
            while before < painter.actions < 80:
                before = painter.actions
                run.tick()
        wanted = {(row, column) for row in (0, painter.rows - 1) for column in (0, painter.columns - 1)}
        return len(painter.painted & wanted) / len(painter.painted | wanted)

    options = {"library": library, "train": range(6), "test": UNSEEN, "target": 1, "budget": Budget(10_000)}
    return Problem('tree paint\n  action do(job="step")\n', evaluate, options)


def mountain_car() -> Problem:
    """Gymnasium's MountainCar, whose score is the same for every policy that does not reach the top."""
    episodes = Episodes("MountainCar-v0", inputs=["position", "speed"])
    options = {"train": range(8), "test": UNSEEN[:20], "target": -125, "budget": Budget(3000)}
    return Problem(str(episodes.spec), episodes, options)


def coached_taxi() -> Problem:
    """Taxi with named inputs, and an expert that has worked out the best action from the rules."""
    taxi = gymnasium.make("Taxi-v4").unwrapped
    values = dict.fromkeys(taxi.P, 0.0)

    def worth(state: int, action: int) -> float:
        ((_, after, reward, has_ended),) = taxi.P[state][action]
        return reward + (0 if has_ended else values[after])

    for _ in range(25):
        values = {state: max(worth(state, action) for action in range(6)) for state in taxi.P}
    best = {state: max(range(6), key=lambda action: worth(state, action)) for state in taxi.P}

    def inputs(state: int) -> dict[str, int]:
        return dict(zip(("row", "column", "passenger", "destination"), taxi.decode(state), strict=True))

    episodes = Episodes("Taxi-v4", inputs=inputs, expert=best.__getitem__)
    options = {"train": range(50), "test": UNSEEN, "target": 7, "budget": Budget(1500)}
    return Problem(str(episodes.spec), episodes, options)
