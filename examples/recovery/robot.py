"""A robot in a corridor, and the custom nodes of tree.xml. Each trouble on the way has its own cure."""

import random
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from bt_harness import Child, Harness, Library, NodeContext, Port, Res, Status
from meta_harness import Score

CORRIDOR_METRES = 30.0
DEADLINE_SECONDS = 180.0
RESTART_SECONDS = 3.0
"""Planning and speeding up again after each stop."""

Error = Literal["blocked", "stuck", "lost"]
ERRORS: dict[str, Error] = {"ghost": "blocked", "person": "blocked", "wedged": "stuck", "lost": "lost"}
"""The controller cannot tell a person from a stale mark in its costmap."""


@dataclass
class Trouble:
    at: float
    kind: str
    cure_left: float
    """Seconds until a person has left, metres to back out, or radians to turn."""


class Robot:
    def __init__(self, seed: int) -> None:
        self.random = dice = random.Random(seed)
        self.position = self.clock = 0.0
        self.crashed = False
        self.error: Error | None = None
        cures = {"ghost": (1, 1), "person": (2, 12), "wedged": (0.1, 0.5), "lost": (1, 3)}
        kinds = dice.choices(list(cures), weights=[3, 4, 2, 1], k=dice.randint(1, 4))
        places = sorted(dice.uniform(1, CORRIDOR_METRES) for _ in kinds)
        self.troubles = [
            Trouble(at, kind, dice.uniform(*cures[kind])) for at, kind in zip(places, kinds, strict=True)
        ]
        self.safe_speed, self.room_behind = dice.uniform(0.7, 1.6), dice.uniform(0.55, 1.2)

    def spend(self, seconds: float, cures: str = "", amount: float = 0.0) -> Status:
        self.clock += seconds
        if self.error and self.troubles:
            trouble = self.troubles[0]
            trouble.cure_left -= seconds if trouble.kind == "person" else amount * (trouble.kind == cures)
        return Status.FAILURE if self.crashed or self.clock > DEADLINE_SECONDS else Status.SUCCESS


library = Library(builtins=False)


@library.action
def FollowPath(
    robot: Res[Robot], speed: Annotated[float, Interval(ge=0.1, le=1.5)], error_code: Port[str]
) -> Status:
    """Drive until the goal or the next trouble, which sets the error: blocked, stuck or lost."""
    if robot.troubles and robot.troubles[0].cure_left <= 0:
        robot.troubles.pop(0)
    stop = robot.troubles[0].at if robot.troubles else CORRIDOR_METRES
    robot.crashed |= speed > robot.safe_speed
    robot.error = None
    if robot.spend(RESTART_SECONDS + (stop - robot.position) / speed) is Status.FAILURE:
        return Status.FAILURE
    robot.position = stop
    if not robot.troubles:
        return Status.SUCCESS
    robot.error = ERRORS[robot.troubles[0].kind]
    error_code.set(robot.error)
    return Status.FAILURE


@library.action
def ClearCostmap(robot: Res[Robot]) -> Status:
    """Forget obstacles that may no longer be there."""
    return robot.spend(2, "ghost", 1)


@library.action
def Spin(robot: Res[Robot], spin_dist: Annotated[float, Interval(ge=0, le=6.3)]) -> Status:
    """Turn on the spot, in radians, to find landmarks."""
    return robot.spend(spin_dist / 0.4, "lost", spin_dist)


@library.action
def Wait(robot: Res[Robot], wait_duration: Annotated[float, Interval(ge=0, le=20)]) -> Status:
    """Stand still, in seconds."""
    return robot.spend(wait_duration)


@library.action
def BackUp(robot: Res[Robot], backup_dist: Annotated[float, Interval(ge=0, le=1)]) -> Status:
    """Reverse blindly, in metres."""
    robot.crashed |= backup_dist > robot.room_behind
    return robot.spend(backup_dist / 0.05, "wedged", backup_dist)


@library.condition
def ErrorIs(robot: Res[Robot], code: Error) -> bool:
    """Why the robot last stopped."""
    return robot.error == code


@library.composite
def RecoveryNode(children: list[Child], number_of_retries: Annotated[int, Interval(ge=0, le=20)] = 1):
    """Run the first child. After each failure run the last, and if that succeeds, try again."""
    for _ in range(number_of_retries):
        if (yield from children[0]()):
            return True
        if not (yield from children[-1]()):
            return False
    return (yield from children[0]())


@library.composite
def RoundRobin(children: list[Child], context: Res[NodeContext]):
    """Each time, go on from the child after the last one that ran, until one succeeds."""
    for _ in children:
        turn = context.memory["turn"] = context.memory.get("turn", -1) + 1
        if (yield from children[turn % len(children)]()):
            return True
    return False


def evaluate(harness: Harness, seed: int) -> Score:
    """The share of the deadline that is left on arrival, or 0."""
    robot = Robot(seed)
    harness.run(resources=[robot])
    if robot.position == CORRIDOR_METRES and not robot.crashed:
        return Score(max(0.0, 1 - robot.clock / DEADLINE_SECONDS))
    return Score(0.0, "crashed" if robot.crashed else f"gave up at {robot.position:.0f} m: {robot.error}")
