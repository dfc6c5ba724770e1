"""Agents as they are: a function, a DSPy module or a py_trees tree as a harness, and back."""

from __future__ import annotations

import inspect
import logging
import sys
from pathlib import Path
from typing import Any, Protocol, TypeVar

from py_trees.behaviour import Behaviour
from py_trees.trees import BehaviourTree

from bt_harness.errors import ConfigurationError, InputError
from bt_harness.harness import Harness
from bt_harness.interop.wrapping.functions import WrappedFunction
from bt_harness.interop.wrapping.py_trees_roots import WrappedTree
from bt_harness.runtime import Template
from bt_harness.spec import Spec, check_spec, load_spec

__all__ = ["Prompt", "unwrap", "wrap"]

Agent = TypeVar("Agent")

Prompt = Template
"""Marks a text parameter that a search may rewrite: `system: Prompt = "Answer briefly."`."""


class _Wrapped(Protocol):
    harness: Harness

    def rebuilt(self, spec: Spec) -> Any:
        """A new agent that does what a spec does. The spec is checked, and meets no objection."""


def wrap(agent: object) -> Harness:
    """A harness that runs an agent as it is, for `optimize`.

    A function's parameters without defaults are the inputs, and what it returns is the output `result`. Of
    the other parameters, a search tunes those annotated with `Prompt`, a range or a `Literal`. Of a DSPy
    module it tunes each predictor's instructions. A py_trees tree it rearranges, and each run gets fresh
    copies of the Behaviours.

    Args:
        agent: A function, sync or async, a DSPy module or the root of a py_trees tree. It is never changed.

    Returns:
        A harness whose spec holds what may be tuned. Give it to `optimize`, and the result to `unwrap`.

    Raises:
        ConfigurationError: The agent is none of these, or a tuned parameter's default does not fit.
    """
    wrapped = _wrapped(agent)
    if isinstance(wrapped, WrappedFunction) and not wrapped.tuned_values(wrapped.harness.spec):
        logging.getLogger("bt_harness").warning(
            'a search has nothing to tune in %s; give it a parameter such as `system: Prompt = "…"`',
            wrapped.harness.spec.entry.name,
        )
    return wrapped.harness


def unwrap(spec: str | Path | Spec, agent: Agent) -> Agent:
    """A new agent of the same kind as `agent`, with the edits that a search made to its spec.

    Args:
        spec: An edited spec of `wrap(agent)`, such as `result.best_spec`, or the file that it was saved to.
        agent: What was wrapped. It is never changed.

    Returns:
        The new agent, which is called as `agent` is.

    Raises:
        SpecError: The spec is not valid for this agent.
        InputError: It has an edit that this kind of agent cannot express.
    """
    wrapped = _wrapped(agent)
    spec = load_spec(spec)
    origin = wrapped.harness.origin
    assert origin is not None
    check_spec(spec, wrapped.harness.library)
    if objection := origin.objection(spec):
        raise InputError(f"this spec cannot be carried back to {origin.name}: {objection}")
    rebuilt: Agent = wrapped.rebuilt(spec)
    return rebuilt


def _wrapped(agent: Any) -> _Wrapped:
    if inspect.isclass(agent):
        raise ConfigurationError(f"{agent.__name__} is a class; wrap an instance of it")
    if isinstance(agent, Behaviour):
        return WrappedTree(agent)
    if isinstance(agent, BehaviourTree):
        raise ConfigurationError("wrap takes the root of a BehaviourTree: wrap(tree.root)")
    if "dspy" in sys.modules and isinstance(agent, sys.modules["dspy"].Module):
        from bt_harness.interop.wrapping.dspy_modules import WrappedModule

        return WrappedModule(agent)
    if not callable(agent):
        raise ConfigurationError(
            f"wrap takes a function, a DSPy module or a py_trees root, not a {type(agent).__name__}; "
            "write a function that calls it"
        )
    return WrappedFunction(agent)
