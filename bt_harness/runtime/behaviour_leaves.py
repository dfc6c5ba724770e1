"""py_trees' own Behaviours, decorators and composites as nodes of a spec."""

from __future__ import annotations

import dis
import inspect
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from py_trees import logging
from py_trees.behaviour import Behaviour
from py_trees.common import Status

from bt_harness.runtime.affinity import names_used_by
from bt_harness.runtime.blackboard import BlackboardUse
from bt_harness.runtime.state import (
    BLOCKED,
    FAILURE,
    RUNNING,
    SUCCESS,
    Routine,
    RunState,
    StackFrame,
    advance,
    is_live,
    reported,
)
from bt_harness.spec import Node


class _MatchesAll(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return True

    def __subclasscheck__(cls, subclass: type) -> bool:
        return True


class AnyResource(metaclass=_MatchesAll):
    """The need of a wrapped Behaviour that takes the run's resources in `setup`, whatever their types."""


class Prototype(ABC):
    """A Behaviour that exists already, and is copied where a class would be constructed."""

    kind: type[Behaviour]

    @abstractmethod
    def copy(
        self, family: dict[Any, Any], children: Sequence[Behaviour], values: dict[str, Any]
    ) -> Behaviour:
        """A copy with these children and attribute values. The copies for one tree share `family`."""


class BehaviourCall(NamedTuple):
    """What calling a leaf that is a `Behaviour` gives: its class or prototype, and the spec's arguments."""

    source: type[Behaviour] | Prototype
    arguments: dict[str, Any]

    def build(self, node: Node, children: Sequence[Behaviour], family: dict[Any, Any]) -> Behaviour:
        if isinstance(self.source, Prototype):
            return self.source.copy(family, children, self.arguments)
        given = _accepted(self.source, {"name": str(node.name)})
        if children:
            if "child" in inspect.signature(self.source).parameters:
                given["child"] = children[0]
            else:
                given["children"] = list(children)
        return self.source(**self.arguments, **given)


def behaviour_class(function: Any) -> type[Behaviour] | None:
    """The class behind a leaf's function, if the leaf is a `Behaviour`."""
    if isinstance(prototype := getattr(function, "prototype", None), Prototype):
        return prototype.kind
    return function if isinstance(function, type) and issubclass(function, Behaviour) else None


def names_running(function: Any) -> bool:
    """Whether a function, or a Behaviour's `update` with the methods that it names, mentions RUNNING."""
    kind = behaviour_class(function)
    if kind is None:
        return "RUNNING" in names_used_by(function)
    own_classes = kind.__mro__[: kind.__mro__.index(Behaviour)]
    names = ["update"]
    for name in names:
        for owner in own_classes:
            if inspect.isfunction(method := vars(owner).get(name)):
                names += names_used_by(method).difference(names)
    return "RUNNING" in names


class _Instance(NamedTuple):
    call: BehaviourCall
    behaviour: Behaviour
    children: list[_Child]
    is_plain: bool
    """It has py_trees' own `tick` and `stop`, for which `_tick_plain` can stand in."""


class BehaviourHost:
    """A run's Behaviours: one instance serves a node for the whole run, unless its arguments change."""

    def __init__(self, state: RunState) -> None:
        self.blackboard = BlackboardUse()
        self._offered = {**_by_name(state.given), **state.setup_arguments}
        self._idle: dict[int, _Instance] = {}
        self._family: dict[Any, Any] = {}
        self._set_up: dict[int, Behaviour] = {}

    def run(self, frame: StackFrame, node: Node, call: BehaviourCall, starts: Sequence[Any]) -> Routine:
        during = self.blackboard.during
        instance = self._idle.pop(id(node), None)
        if instance is None or instance.call != call:
            if instance is not None:
                self._shut_down(instance.behaviour)
            instance = during(self._make, node, call)
        _, behaviour, children, is_plain = instance
        if starts:
            for child, start in zip(children, starts, strict=True):
                child.start = start
        try:
            while True:
                if is_plain:
                    during(_tick_plain, behaviour)
                else:
                    ticking = behaviour.tick()
                    while during(_until_blocked, ticking):
                        yield BLOCKED
                if frame.behaviour:
                    frame.behaviour.feedback_message = behaviour.feedback_message
                if behaviour.status is not RUNNING:
                    return behaviour.status
                frame.state.polls = True
                yield RUNNING
        finally:
            if behaviour.status is RUNNING:
                with reported("cleaning up a halted leaf"):
                    during(behaviour.stop, Status.INVALID)
            # Under `each`, one node has several instances at work.
            if self._idle.setdefault(id(node), instance) is not instance:
                self._shut_down(behaviour)

    def close(self) -> None:
        for behaviour in list(self._set_up.values()):
            self._shut_down(behaviour)
        self.blackboard.end()

    def _make(self, node: Node, call: BehaviourCall) -> _Instance:
        children = [_Child(child.name or child.kind) for child in node.children]
        behaviour = call.build(node, children, self._family)
        kind = type(behaviour)
        # With nothing to hand over, a copy keeps what the original was set up with.
        is_set_up = not self._offered and isinstance(call.source, Prototype) and reads_setup_arguments(kind)
        if not is_set_up and (kind.setup, kind.shutdown) != (Behaviour.setup, Behaviour.shutdown):
            behaviour.setup(**_accepted(kind.setup, self._offered))
            self._set_up[id(behaviour)] = behaviour
        is_plain = (kind.tick, kind.stop) == (Behaviour.tick, Behaviour.stop)
        return _Instance(call, behaviour, children, is_plain and logging.level != logging.Level.DEBUG)

    def _shut_down(self, behaviour: Behaviour) -> None:
        if self._set_up.pop(id(behaviour), None) is not None:
            with reported("shutting down a leaf"):
                self.blackboard.during(behaviour.shutdown)


def run_behaviour_leaf(
    frame: StackFrame, node: Node, call: BehaviourCall, starts: Sequence[Callable[[], Routine]] = ()
) -> Routine:
    """Ticks a node's `Behaviour` to its end, and returns its status. `starts` start the node's children."""
    state = frame.state
    host: BehaviourHost | None = state.memories.get(BehaviourHost) if state.memories else None
    if host is None:
        host = state.remembered(BehaviourHost, BehaviourHost(state))
    return host.run(frame, node, call, starts)


def close_behaviours(state: RunState) -> None:
    """Shut down the Behaviours that a run has made, if it made any."""
    if state.memories and BehaviourHost in state.memories:
        state.memories.pop(BehaviourHost).close()


class _Child(Behaviour):
    """A node of the spec, under a decorator or a composite of py_trees."""

    start: Callable[[], Routine]
    _routine: Routine | None = None

    def tick(self) -> Iterator[Any]:
        """py_trees' parents pass on whatever a child's tick yields, so BLOCKED gets through them."""
        if self._routine is None or not is_live(self._routine):
            self._routine = self.start()
        outcome = yield from advance(self._routine)
        if outcome is RUNNING:
            self.status = RUNNING
        else:
            self.status = SUCCESS if outcome else FAILURE
        yield self

    def update(self) -> Status:
        raise RuntimeError("a spec's node must be ticked with `tick`")

    def terminate(self, new_status: Status) -> None:
        if self._routine is not None:
            self._routine.close()


def _tick_plain(behaviour: Behaviour) -> None:
    """A leaf's lifecycle. `Behaviour.tick` spends most of its time on log messages that are not shown."""
    if behaviour.status is not RUNNING:
        behaviour.initialise()
    status = behaviour.update()
    if type(status) is not Status:
        behaviour.logger.error(f"update returned {status!r}, which is not a Status")
        status = Status.INVALID
    if status is not RUNNING:
        behaviour.terminate(status)
    behaviour.status = status


def _until_blocked(ticking: Iterator[Any]) -> bool:
    """Goes on with a tick. True if it has to wait, and False once it is over."""
    return BLOCKED in ticking


def _by_name(resources: Sequence[object]) -> dict[str, Any]:
    """Resources as keywords for `setup`. A dict gives its items, and a `GridWorld` is `grid_world`."""
    named: dict[str, Any] = {}
    for resource in reversed(resources):
        if isinstance(resource, Mapping):
            named |= {key: value for key, value in resource.items() if isinstance(key, str)}
        else:
            named[re.sub("(?<=[a-z0-9])(?=[A-Z])", "_", type(resource).__name__).lower()] = resource
    return named


def _accepted(function: Callable[..., Any], offered: dict[str, Any]) -> dict[str, Any]:
    """Those of the offered keywords that a function takes."""
    names = _parameter_names(function)
    return {name: value for name, value in offered.items() if names is None or name in names}


@lru_cache(maxsize=1024)
def _parameter_names(function: Callable[..., Any]) -> frozenset[str] | None:
    """None if it takes any keyword."""
    parameters = inspect.signature(function).parameters
    if any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        return None
    return frozenset(parameters)


@lru_cache(maxsize=1024)
def reads_setup_arguments(kind: type[Behaviour]) -> bool:
    """Whether a Behaviour's `setup` uses any of its arguments. Many take `**kwargs` and ignore them."""
    names = set(list(inspect.signature(kind.setup).parameters)[1:])
    for step in dis.get_instructions(inspect.unwrap(kind.setup)):
        # Later versions of Python load two variables in one instruction.
        variables = step.argval if isinstance(step.argval, tuple) else [step.argval]
        if ("FAST" in step.opname or step.opname == "MAKE_CELL") and names.intersection(variables):
            return True
    return False
