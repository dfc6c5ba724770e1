"""MiniGrid's DoorKey: fetch the key, open the door, reach the goal. Only reaching the goal scores.

Walking takes many ticks, and the test layouts are ones that the search never saw.

    python examples/door_key.py        (needs the `examples` extra)
"""

from collections import deque
from collections.abc import Generator
from typing import Any, Literal

from minigrid.core.actions import Actions
from minigrid.core.constants import DIR_TO_VEC
from minigrid.envs import DoorKeyEnv
from minigrid.minigrid_env import MiniGridEnv

from bt_harness import Harness, Library, Res, Status
from meta_harness import Budget, Optimized, optimize

SPEC = """
tree escape
  action go_to(thing="goal")
"""
Thing = Literal["key", "door", "goal"]
HEADINGS = [tuple(map(int, vector)) for vector in DIR_TO_VEC]
MOST_STEPS = 60


def pose_in(env: MiniGridEnv) -> tuple[int, ...]:
    return *map(int, env.agent_pos), env.agent_dir


def shortest_way(env: MiniGridEnv, thing: str) -> list[Actions] | None:
    """The turns and steps after which the agent faces the thing, or None if it cannot get there."""
    start = pose_in(env)
    ways, queue = {start: []}, deque([start])
    while queue:
        x, y, heading = pose = queue.popleft()
        ahead = x + HEADINGS[heading][0], y + HEADINGS[heading][1]
        cell = env.grid.get(*ahead)
        if cell and cell.type == thing:
            return ways[pose]
        moves = {Actions.left: (x, y, (heading - 1) % 4), Actions.right: (x, y, (heading + 1) % 4)}
        if cell is None or cell.can_overlap():
            moves[Actions.forward] = (*ahead, heading)
        for action, next_pose in moves.items():
            if next_pose not in ways:
                ways[next_pose] = [*ways[pose], action]
                queue.append(next_pose)
    return None


class Unseen(DoorKeyEnv):
    def gen_obs(self) -> None:
        """The leaves read the grid, and drawing the agent's view is most of what a step costs."""


class Room:
    def __init__(self, layout: int) -> None:
        self.env = Unseen(size=8)
        self.env.reset(seed=layout)
        self.has_escaped = False
        self._ways: dict[object, list[Actions] | None] = {}

    def do(self, action: Actions) -> None:
        self.has_escaped |= self.env.step(action)[2]

    def thing_at(self, x: int, y: int) -> str | None:
        return getattr(self.env.grid.get(x, y), "type", None)

    def way_to_face(self, thing: Thing) -> list[Actions] | None:
        question = thing, pose_in(self.env), *(cell.can_overlap() for cell in self.env.grid.grid if cell)
        if question not in self._ways:
            self._ways[question] = shortest_way(self.env, thing)
        return self._ways[question]


library = Library(builtins=False)


@library.action
def go_to(room: Res[Room], thing: Thing) -> Generator[None, None, Status]:
    """Walks up to the thing, one step in each tick. Fails if there is no way there."""
    way = room.way_to_face(thing)
    for action in way or ():
        room.do(action)
        yield
    return Status.FAILURE if way is None else Status.SUCCESS


@library.action
def step_forward(room: Res[Room]) -> None:
    room.do(Actions.forward)


@library.action
def pick_up(room: Res[Room]) -> Status:
    """Fails unless it takes something."""
    had = room.env.carrying
    room.do(Actions.pickup)
    return Status.FAILURE if room.env.carrying is had else Status.SUCCESS


@library.action
def toggle(room: Res[Room]) -> Status:
    """Opens or closes the door ahead. Fails unless that leaves it open."""
    room.do(Actions.toggle)
    is_open = getattr(room.env.grid.get(*room.env.front_pos), "is_open", False)
    return Status.SUCCESS if is_open else Status.FAILURE


@library.condition
def facing(room: Res[Room], thing: Thing) -> bool:
    return room.thing_at(*room.env.front_pos) == thing


@library.condition
def has_key(room: Res[Room]) -> bool:
    return room.env.carrying is not None


def evaluate(harness: Harness, layout: int) -> bool:
    room = Room(layout)
    with harness.start(resources=[room]) as run:
        while not room.has_escaped and room.env.step_count < MOST_STEPS:
            steps = room.env.step_count
            if run.tick() is not Status.RUNNING and room.env.step_count == steps:
                break  # A whole pass did nothing, and so would the next.
    return room.has_escaped


def search(**options: Any) -> Optimized:
    settings = {"train": range(8), "test": range(1000, 1100), "budget": Budget(evaluations=10_000)}
    return optimize(SPEC, evaluate, library=library, target=1, **settings | options)


if __name__ == "__main__":
    result = search()
    print(result.best_spec, result.summary(), sep="\n")
