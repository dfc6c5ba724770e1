"""Small problems of different kinds, quick enough to be solved hundreds of times in an ablation."""

import json
import math
import random
import re
from collections.abc import Generator
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval
from search_problems import HEADINGS, Problem

from bt_harness import Harness, Library, Res, Status
from meta_harness import Budget, Edits, answered_right


def door() -> Problem:
    """Six steps in the right order, and no score until the last."""
    library = Library(builtins=False)

    @library.action
    def go_to(room: Res[set], thing: Literal["key", "door", "goal"]) -> Generator[None, None, Status]:
        if (thing == "key" and "held" in room) or (thing == "goal" and "open" not in room):
            return Status.FAILURE
        room -= {"key", "door", "goal"}
        room.add(thing)
        yield
        return Status.SUCCESS

    def step(needs: set[str], gives: str):
        def act(room: Res[set]) -> Status:
            if not needs <= room:
                return Status.FAILURE
            room.add(gives)
            return Status.SUCCESS

        return act

    library.action(step({"key"}, "held"), name="pick_up")
    library.action(step({"door", "held"}, "open"), name="unlock")
    library.action(step({"goal"}, "out"), name="leave")

    def evaluate(harness: Harness, case: int) -> bool:
        with harness.start(resources=[room := set()]) as run:
            for _ in range(12):
                run.tick()
        return "out" in room

    options = {"library": library, "train": range(12), "target": 1, "budget": Budget(6000)}
    return Problem('tree escape\n  action go_to(thing="goal")\n', evaluate, options)


def pole() -> Problem:
    """Balance a pole on a cart for 300 steps, from thresholds on four numbers."""

    def evaluate(harness: Harness, case: int) -> int:
        rng = random.Random(case)
        x, speed, angle, spin = (rng.uniform(-0.05, 0.05) for _ in range(4))
        with harness.start() as run:
            for step in range(300):
                run.tick(inputs={"x": x, "speed": speed, "angle": angle, "spin": spin})
                push = ((10 if run.symbols.get("right") else -10) + 0.05 * spin**2 * math.sin(angle)) / 1.1
                turn = (9.8 * math.sin(angle) - math.cos(angle) * push) / (2 / 3 - math.cos(angle) ** 2 / 22)
                x, speed = x + 0.02 * speed, speed + 0.02 * (push - turn * math.cos(angle) / 22)
                angle, spin = angle + 0.02 * spin, spin + 0.02 * turn
                if abs(x) > 2.4 or abs(angle) > 0.21:
                    return step
        return 300

    inputs = "x: float, speed: float, angle: float, spin: float"
    spec = f"tree balance({inputs}) -> right\n  symbol right: bool\n  set right = true\n"
    return Problem(spec, evaluate, {"train": range(10), "target": 300, "budget": Budget(4000)})


def _is_floor(y: int, x: int) -> bool:
    in_a_pillar = (y < 2 and 4 <= x < 7) or (y > 6 and x > 7) or (4 <= y < 6 and x < 2)
    return 0 <= y < 9 and 0 <= x < 11 and not in_a_pillar


class Robot:
    def __init__(self) -> None:
        self.place, self.heading, self.moves, self.visited = (4, 9), 0, 0, set()

    def toward(self, side: str) -> tuple[int, int]:
        down, right = HEADINGS[(self.heading + {"left": -1, "ahead": 0, "right": 1}[side]) % 4]
        return self.place[0] + down, self.place[1] + right


def walls() -> Problem:
    """Visit every cell along the walls of a room in 110 moves. There are no cases, only a total."""
    library = Library(builtins=False)
    floor = [(y, x) for y in range(9) for x in range(11) if _is_floor(y, x)]
    edge = {(y, x) for y, x in floor if not all(_is_floor(y + n // 3 - 1, x + n % 3 - 1) for n in range(9))}

    @library.condition
    def wall(robot: Res[Robot], side: Literal["left", "ahead", "right"]) -> bool:
        return not _is_floor(*robot.toward(side))

    @library.action
    def step(robot: Res[Robot]) -> None:
        robot.moves += 1
        if robot.moves <= 110 and not wall(robot, "ahead"):
            robot.place = robot.toward("ahead")
            robot.visited.add(robot.place)

    @library.action
    def turn(robot: Res[Robot], side: Literal["left", "right"]) -> None:
        robot.moves, robot.heading = robot.moves + 1, robot.heading + (1 if side == "right" else -1)

    def evaluate(harness: Harness, case: None) -> int:
        robot, before = Robot(), -1
        with harness.start(resources=[robot]) as run:
            while before < robot.moves < 110:
                before = robot.moves
                run.tick()
        return len(robot.visited & edge)

    options = {"library": library, "target": len(edge), "budget": Budget(4000)}
    return Problem("tree follow\n  action step\n", evaluate, options)


def dials() -> Problem:
    """Three numbers, two of them in a narrow valley."""
    library, ten = Library(builtins=False), Annotated[float, Interval(ge=-10, le=10)]

    @library.action
    def aim(x: ten, y: ten, z: ten) -> float:
        return -((x - 7.3) ** 2) - 10 * (y + x - 4) ** 2 - abs(z - 4.2)

    options = {"library": library, "target": -0.02, "edits": Edits(structure=False), "budget": Budget(3000)}
    spec = "tree t -> hit\n  action aim(x=0, y=0, z=0) -> hit\n"
    return Problem(spec, lambda harness, case: harness.run().outputs["hit"], options)


def _tickets() -> list[dict[str, str]]:
    rng, teams = random.Random(0), {"refund": "a", "charge": "a", "crash": "b", "hello": "c"}
    words = [rng.choice(list(teams)) for _ in range(60)]
    fillers = ["my", "the", "app", "card", "is", "was", "today", "again"]
    return [{"text": " ".join([word, *rng.sample(fillers, 2)]), "team": teams[word]} for word in words]


def router() -> Problem:
    """Route 60 texts by their words."""
    spec = 'tree route(text: str) -> team\n  symbol team: "a" | "b" | "c"\n  set team = "c"\n'
    return Problem(spec, answered_right, {"train": _tickets(), "target": 1, "budget": Budget(10_000)})


REGIONS = ["north", "south", "east", "west", "coast", "hills", "isles", "city"]
CARRIERS = ["van", "truck", "rail", "air", "bike", "ship"]


def _shipping_rules(rng: random.Random) -> str:
    lines = ["tree ship(region: str, weight: int, value: int, kind: str, rush: bool) -> carrier"]
    lines += [f"  symbol carrier: {' | '.join(map(json.dumps, CARRIERS))}", "  switch region"]
    for region in REGIONS:
        tests = [f"weight > {rng.randrange(60, 90, 5)}", f"weight < {rng.randrange(15, 35, 5)}", "rush"]
        tests += [f"value > {rng.randrange(600, 900, 50)}", f"value < {rng.randrange(200, 400, 50)}"]
        tests += ['kind == "glass"']
        lines += [f'    case "{region}"', "      selector"]
        for test, carrier in zip(rng.sample(tests, 6), chosen := rng.sample(CARRIERS, 6), strict=True):
            lines += ["        sequence", f"          check {test}", f'          set carrier = "{carrier}"']
        lines += [f'        set carrier = "{rng.choice(chosen[:5])}"']
    return "\n".join(lines) + "\n"


def carriers() -> Problem:
    """A spec of 169 nodes with four faults: a threshold, a comparison, a category and an answer."""
    rng = random.Random(0)
    truth = Harness(spec := _shipping_rules(rng))
    for right, wrong in [(r"weight > \d+", "weight > 40"), ("value <", "value >"), ('"glass"', '"books"')]:
        place = rng.choice(list(re.finditer(right, spec)))
        spec = spec[: place.start()] + wrong + spec[place.end() :]
    spec = spec.replace('set carrier = "van"', 'set carrier = "air"', 1)
    columns = {"region": REGIONS, "weight": range(100), "value": range(1000), "rush": [True] + [False] * 4}
    columns["kind"] = ["glass", "food", "books", "tools", "toys"]
    cases = [{name: rng.choice(values) for name, values in columns.items()} for _ in range(300)]
    cases = [case | truth.run(case).outputs for case in cases]
    return Problem(spec, answered_right, {"train": cases, "target": 0.98, "budget": Budget(20_000)})


def thermostat() -> Problem:
    """Keep a room near 21 degrees on six days, with few starts of the heater. The score is graded."""

    def evaluate(harness: Harness, day: int) -> float:
        degrees, is_on, loss = 15.0 + day, False, 0.0
        with harness.start() as run:
            for hour in range(48):
                outside = 2 * day + 5 * math.sin(hour / 4)
                run.tick(inputs={"degrees": degrees, "outside": outside, "is_on": is_on})
                was_on, is_on = is_on, bool(run.symbols.get("heat"))
                degrees += (outside - degrees) / 25 + 1.2 * is_on
                loss += max(0, abs(degrees - 21) - 1) + 0.5 * (is_on and not was_on)
        return -loss

    inputs = "degrees: float, outside: float, is_on: bool"
    spec = f"tree heater({inputs}) -> heat\n  symbol heat: bool\n  set heat = false\n"
    return Problem(spec, evaluate, {"train": range(6), "target": -15, "budget": Budget(3000)})


@dataclass
class Rover:
    charge: int
    place: int = 0
    samples: int = 0
    turns: int = 0


def rover() -> Problem:
    """Drive out, take a sample at every third place, and recharge before the battery is flat."""
    library = Library(builtins=False)

    @library.condition
    def battery_below(rover: Res[Rover], level: Annotated[int, Interval(ge=0, le=10)]) -> bool:
        return rover.charge < level

    @library.condition
    def at_a_site(rover: Res[Rover]) -> bool:
        return rover.place % 3 == 2

    @library.action
    def do(rover: Res[Rover], job: Literal["drive", "sample", "recharge"]) -> None:
        rover.turns += 1
        if rover.turns > 40 or rover.charge <= 0:
            return
        rover.samples += job == "sample" and at_a_site(rover)
        rover.place += job == "drive" or (job == "sample" and at_a_site(rover))
        rover.charge = 10 if job == "recharge" else rover.charge - 1 - (job == "sample")

    def evaluate(harness: Harness, case: int) -> int:
        rover, before = Rover(charge=3 + case, place=case), -1
        with harness.start(resources=[rover]) as run:
            while before < rover.turns < 40:
                before = rover.turns
                run.tick()
        return rover.samples

    options = {"library": library, "train": range(6), "target": 10.5, "budget": Budget(5000)}
    return Problem('tree roam\n  action do(job="drive")\n', evaluate, options)


def prices() -> Problem:
    """Find a fee from a score that gives partial credit, and never states the answer."""
    rng = random.Random(0)
    cases = [(rng.randrange(1, 40), rng.random() < 0.4) for _ in range(24)]

    def evaluate(harness: Harness, case: tuple[int, bool]) -> float:
        kilos, is_member = case
        fee = harness.run({"kilos": kilos, "is_member": is_member}).outputs.get("fee", 0)
        return -abs(fee - (0 if is_member else 12 if kilos > 20 else 5))

    spec = "tree fees(kilos: int, is_member: bool) -> fee\n  symbol fee: int\n  set fee = 3\n"
    return Problem(spec, evaluate, {"train": cases, "target": -0.5, "budget": Budget(6000)})
