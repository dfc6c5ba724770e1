"""MiniGrid's UnlockPickup: fetch the key, open the door, put the key down, and take the box behind it."""

from collections.abc import Generator
from copy import copy
from typing import Literal

from minigrid.core.actions import Actions
from minigrid.envs import UnlockPickupEnv
from search_problems import Problem, example

from bt_harness import Harness, Library, Res, Status
from meta_harness import Budget

Thing = Literal["key", "door", "box"]
MOST_TICKS = 60
shortest_way = example("door_key").shortest_way


class Rooms(UnlockPickupEnv):
    reward = 0.0

    def gen_obs(self) -> None:
        """The leaves read the grid, and drawing the agent's view is most of what a step costs."""

    def do(self, action: Actions) -> None:
        self.reward = self.reward or self.step(action)[1]


BLANK = Rooms()
library = Library(builtins=False)


def _status(has_worked: object) -> Status:
    return Status.SUCCESS if has_worked else Status.FAILURE


@library.action
def go_to(rooms: Res[Rooms], thing: Thing) -> Generator[None, None, Status]:
    way = shortest_way(rooms, thing)
    for action in way or ():
        rooms.do(action)
        yield
    return _status(way is not None)


@library.action
def forward(rooms: Res[Rooms]) -> None:
    rooms.do(Actions.forward)


@library.action
def turn(rooms: Res[Rooms], side: Literal["left", "right"]) -> None:
    rooms.do(Actions[side])


@library.action
def pick_up(rooms: Res[Rooms]) -> Status:
    had = rooms.carrying
    rooms.do(Actions.pickup)
    return _status(rooms.carrying is not had)


@library.action
def drop(rooms: Res[Rooms]) -> Status:
    had = rooms.carrying
    rooms.do(Actions.drop)
    return _status(rooms.carrying is not had)


@library.action
def toggle(rooms: Res[Rooms]) -> Status:
    rooms.do(Actions.toggle)
    return _status(getattr(rooms.grid.get(*rooms.front_pos), "is_open", False))


@library.condition
def carrying(rooms: Res[Rooms], thing: Thing) -> bool:
    return getattr(rooms.carrying, "type", None) == thing


def evaluate(harness: Harness, layout: int) -> float:
    """The environment's own reward: nothing without the box, and with it a little less for each step."""
    rooms = copy(BLANK)
    rooms.reset(seed=layout)
    with harness.start(resources=[rooms]) as run:
        for _ in range(MOST_TICKS):
            steps = rooms.step_count
            if (run.tick() is not Status.RUNNING and rooms.step_count == steps) or rooms.reward:
                break
    return rooms.reward


def unlock_pickup() -> Problem:
    """One missed layout of twenty would keep the mean below the target."""
    options = {"library": library, "train": range(20), "target": 0.9}
    spec = 'tree fetch\n  action go_to(thing="box")\n'
    return Problem(spec, evaluate, options | {"budget": Budget(evaluations=10_000)})
