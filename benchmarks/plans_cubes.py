"""A mobile manipulator brings three cubes to one table, with skills that fail by chance.

The places, times, chances and costs are those of scenario 3 of Iovino, Styrud, Falco and Smith 2021,
"Learning Behavior Trees with Genetic Programming in Unpredictable Environments". The noise in measured
positions is left out.
"""

import math
import random
from collections.abc import Generator
from typing import Literal

from search_problems import Problem

from bt_harness import Harness, Library, Res, Status
from meta_harness import Budget

TABLES = {"first": (-1.15, -6.1), "second": (-2.32, -10.52), "third": (-0.54, -0.55), "goal": (2.6, -1.76)}
CUBES = {"first": (-1.13, -6.65), "second": (-2.32, -11.07), "third": (-1.09, -0.55)}
GOAL = (3.15, -1.76)
SPEED = 0.3
MOST_TICKS, MOST_FAILURES = 60, 5

Skill = Generator[None, None, Status]


class Robot:
    def __init__(self, seed: int) -> None:
        self.rng = random.Random(seed)
        self.place, self.cubes, self.held = (2.4, -11.0), dict(CUBES), None
        self.is_localized, self.head, self.arm = False, "down", "stretched"
        self.position_error, self.seconds = 11.2, 0.0

    def tries(self, seconds: float, is_ready: bool, chance_of_failure: float) -> bool:
        self.seconds += seconds
        return is_ready and self.rng.random() >= chance_of_failure

    def lose_cube(self) -> None:
        if self.held:
            self.cubes[self.held], self.held = CUBES[self.held], None

    @property
    def placed(self) -> int:
        return list(self.cubes.values()).count(GOAL)

    def cost(self, nodes: int) -> float:
        to_goal = sum(math.dist(cube, GOAL) for cube in self.cubes.values())
        to_robot = sum(math.dist(cube, self.place) for cube in self.cubes.values())
        cost = nodes / 2 + self.seconds / 10 + 10 * to_goal**2 + 2 * to_robot**2 + self.position_error**2
        return cost + (300 - 100 * self.placed - 50 * bool(self.held) if self.placed < 3 else 0)


library = Library(builtins=False)


@library.action
def localize(robot: Res[Robot]) -> Skill:
    if not robot.is_localized:
        yield
        if not robot.tries(7, True, 0.2):
            return Status.FAILURE
        robot.is_localized, robot.position_error = True, 0
    return Status.SUCCESS


@library.action
def look(robot: Res[Robot], way: Literal["up", "down"]) -> Skill:
    if robot.head != way:
        yield
        robot.head, robot.seconds = way, robot.seconds + 2
    return Status.SUCCESS


@library.action
def tuck(robot: Res[Robot]) -> Skill:
    if robot.arm != "tucked":
        yield
        robot.arm, robot.seconds = "tucked", robot.seconds + 3
        robot.lose_cube()
    return Status.SUCCESS


@library.action
def move_to(robot: Res[Robot], table: Literal["first", "second", "third", "goal"]) -> Skill:
    start, end = robot.place, TABLES[table]
    if start == end:
        return Status.SUCCESS
    yield
    if not (robot.is_localized and robot.head == "up" and robot.arm in ("tucked", "holding")):
        return Status.FAILURE
    drops, is_lost = robot.held and robot.rng.random() < 0.05, robot.rng.random() < 0.1
    robot.place = ((start[0] + end[0]) / 2, (start[1] + end[1]) / 2) if drops or is_lost else end
    robot.seconds += math.dist(start, robot.place) / SPEED
    if drops:
        robot.lose_cube()
    if robot.held:
        robot.cubes[robot.held] = robot.place
    if is_lost:
        robot.is_localized, robot.position_error = False, 2.8
    return Status.FAILURE if drops or is_lost else Status.SUCCESS


@library.action
def pick(robot: Res[Robot]) -> Skill:
    if robot.held:
        return Status.SUCCESS
    yield
    near = [name for name, cube in robot.cubes.items() if math.dist(cube, robot.place) < 0.8]
    is_ready = robot.is_localized and (robot.head, robot.arm) == ("down", "tucked")
    if not robot.tries(12, is_ready and bool(near), 0.2):
        return Status.FAILURE
    robot.held, robot.arm, robot.cubes[near[0]] = near[0], "holding", robot.place
    return Status.SUCCESS


@library.action
def place(robot: Res[Robot]) -> Skill:
    yield
    is_ready = robot.is_localized and robot.head == "down" and robot.place == TABLES["goal"]
    if not robot.tries(5, is_ready and bool(robot.held), 0.1):
        return Status.FAILURE
    robot.cubes[robot.held], robot.held, robot.arm = GOAL, None, "placing"
    return Status.SUCCESS


@library.condition
def has_cube(robot: Res[Robot]) -> bool:
    return bool(robot.held)


@library.condition
def is_placed(robot: Res[Robot], cube: Literal["first", "second", "third"]) -> bool:
    return robot.cubes[cube] == GOAL


@library.condition
def is_done(robot: Res[Robot]) -> bool:
    return robot.placed == 3


def played(harness: Harness, seed: int) -> Robot:
    """It ends at two successes in a row, at five failures, or when the ticks run out."""
    robot, statuses = Robot(seed), []
    with harness.start(resources=[robot]) as run:
        while len(statuses) < MOST_TICKS and statuses.count(Status.FAILURE) < MOST_FAILURES:
            statuses.append(run.tick())
            if statuses[-2:] == [Status.SUCCESS] * 2:
                break
    return robot


def evaluate(harness: Harness, seed: int) -> float:
    return -played(harness, seed).cost(harness.spec.size)


def three_cubes() -> Problem:
    """A tree that places all three cubes costs about 70, and one cube that is left costs 400 or more."""
    options = {"library": library, "train": range(20), "target": -90, "budget": Budget(evaluations=160_000)}
    return Problem("tree fetch\n  action localize\n", evaluate, options)
