"""How what a leaf returns becomes its node's outcome."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from functools import cached_property
from typing import Any

from py_trees.common import Status

from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.behaviour_leaves import BehaviourCall, run_behaviour_leaf
from bt_harness.runtime.jobs import Continuation, awaited, unless_abandoned
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import (
    BLOCKED,
    FAILURE,
    RUNNING,
    SUCCESS,
    Routine,
    StackFrame,
    is_live,
    reported,
)

_PLAIN_VALUES = frozenset({type(None), str, int, float, bool, dict, list})


class LeafCall:
    """The call that an action or a condition makes.

    `compile_call` gives a function that calls the leaf once more. Only a leaf that returns RUNNING needs it.
    """

    def __init__(self, site: Site, compile_call: Callable[[], Callable[[StackFrame], Any]]) -> None:
        self._site, self._compile_call = site, compile_call

    def settle(self, frame: StackFrame, value: Any) -> Routine:
        """Sees the call through to its end, whatever kind of `value` it gave, and stores its result."""
        site = self._site
        while type(value) not in _PLAIN_VALUES and value is not SUCCESS and value is not FAILURE:
            if value is RUNNING:
                frame.state.polls = True
                yield RUNNING
                value = self._call_again(frame)
            elif isinstance(value, BehaviourCall):
                value = yield from run_behaviour_leaf(frame, site.node, value)
            elif isinstance(value, Continuation):
                value = yield from value.step(frame)
            elif inspect.isgenerator(value):
                value = yield from _polled(frame, value)
            elif inspect.isawaitable(value):
                # A guard's answer is needed within the tick, or the guarded child could never go on.
                guards = site.is_condition and any(map(is_live, frame.rivals))
                loop = site.leaf.loop or loop_of(site.leaf.function)
                value = yield from awaited(frame.state, value, loop, BLOCKED if guards else RUNNING)
            else:
                break
        unless_abandoned(frame)
        if isinstance(value, Status):
            return value is SUCCESS
        if site.is_condition:
            return bool(value)
        if site.node.targets:
            frame.symbols[site.node.targets[0]] = site.convert_result(value)
        return True

    @cached_property
    def _call_again(self) -> Callable[[StackFrame], Any]:
        return self._compile_call()


def _polled(frame: StackFrame, generator: Generator[Any, Any, Any]) -> Routine:
    try:
        while True:
            next(generator)
            frame.state.polls = True
            yield RUNNING
    except StopIteration as stop:
        return stop.value
    finally:
        with reported("cleaning up a halted leaf"):
            generator.close()
