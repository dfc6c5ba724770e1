"""A py_trees tree as a spec, with one leaf for each of its Behaviours."""

from __future__ import annotations

import dis
import inspect
import math
from dataclasses import replace
from functools import cache
from itertools import count, pairwise, starmap
from typing import Any

from py_trees import behaviours
from py_trees.behaviour import Behaviour
from py_trees.common import Status
from py_trees.decorators import Decorator

from bt_harness.errors import ConfigurationError, SpecError
from bt_harness.harness import Harness
from bt_harness.interop.wrapping.functions import hint_of, is_tuned, starting_value
from bt_harness.interop.wrapping.snapshots import Kept, Snapshot
from bt_harness.library import Library
from bt_harness.origin import Origin
from bt_harness.runtime.behaviour_leaves import (
    AnyResource,
    BehaviourCall,
    names_running,
    reads_setup_arguments,
)
from bt_harness.runtime.py_trees_tree import COMPOSITES, DECORATORS
from bt_harness.spec import LEAF_KINDS, Argument, Node, Spec, Tree, literal
from bt_harness.spec.model import MAX_DEPTH

_KINDS = frozenset({*COMPOSITES, *DECORATORS, *LEAF_KINDS})
_LIFECYCLE = ("setup", "initialise", "tick", "update", "stop", "terminate", "shutdown")
_CONDITIONS = (
    behaviours.BlackboardToStatus,
    behaviours.CheckBlackboardVariableExists,
    behaviours.CheckBlackboardVariableValue,
    behaviours.CompareBlackboardVariables,
    behaviours.Failure,
    behaviours.Success,
)
_HARMLESS_FUNCTIONS = frozenset({"abs", "all", "any", "bool", "len", "max", "min", "round", "sum"})


class WrappedTree:
    def __init__(self, root: Behaviour) -> None:
        nodes = _nodes_of(root)
        self._prototypes = dict(zip(map(id, nodes), Snapshot(nodes).prototypes, strict=True))
        self._library = Library(builtins=False)
        spec = Spec((Tree("main", (), (), (), self._node(root)),))
        origin = Origin("py_trees", _objection, nodes=_KINDS)
        try:
            # Through text, so that errors name lines. The empty dict meets the need for any resource.
            self.harness = Harness(str(spec), self._library, resources=[{}], origin=origin)
        except SpecError as error:
            raise ConfigurationError(f"this tree cannot be a spec: {error.message}") from None

    def rebuilt(self, spec: Spec) -> Behaviour:
        return self.harness.edited(spec).to_py_trees()

    def _node(self, behaviour: Behaviour) -> Node:
        own_kind = _own_kind(behaviour)
        if own_kind is None:
            leaf = self._register(behaviour)
            return leaf.with_children(tuple(map(self._node, behaviour.children)))
        is_reactive = own_kind in COMPOSITES and not vars(behaviour)["memory"]
        options = (Argument("reactive", literal(True)),) if is_reactive else ()
        label = behaviour.name if behaviour.name not in ("", own_kind) else None
        return Node(own_kind, label, options, children=tuple(map(self._node, behaviour.children)))

    def _register(self, behaviour: Behaviour) -> Node:
        library = self._library
        kind = _leaf_kind(behaviour)
        name = written = behaviour.name or type(behaviour).__name__
        numbers = count(2)
        while name in library.leaves:
            name = f"{written}_{next(numbers)}"
        library.action(_leaf_function(self._prototypes[id(behaviour)]), name=name)
        # A library would take this for a plain action, since only what it returns is a Behaviour.
        needs = (AnyResource,) if reads_setup_arguments(type(behaviour)) else ()
        signature = library.signatures[name] = replace(library.signatures[name], kind=kind, needs=needs)
        library.leaves[name] = replace(library.leaves[name], signature=signature, is_stateful=True)
        return Node(
            kind, name, tuple(Argument(each.name, starting_value(each)) for each in signature.parameters)
        )


def _nodes_of(root: Behaviour) -> list[Behaviour]:
    nodes: list[Behaviour] = []
    level = [root]
    for _ in range(MAX_DEPTH):
        nodes += level
        level = [child for node in level for child in node.children]
    if level:
        raise ConfigurationError(f"a tree may be at most {MAX_DEPTH} levels deep")
    return list({id(node): node for node in nodes}.values())


def _own_kind(behaviour: Behaviour) -> str | None:
    """The kind of node that does just what this one does. A subclass that only builds children is one too."""
    for kind, theirs in (COMPOSITES | DECORATORS).items():
        is_unchanged = all(getattr(type(behaviour), name) is getattr(theirs, name) for name in _LIFECYCLE)
        if is_unchanged and behaviour.children:
            return kind
    return None


def _leaf_kind(behaviour: Behaviour) -> str:
    if behaviour.children:
        return "decorator" if isinstance(behaviour, Decorator) else "composite"
    return "condition" if _only_reads(type(behaviour)) else "action"


@cache
def _only_reads(kind: type[Behaviour]) -> bool:
    """Whether its code shows that it changes nothing. A search may move and copy such a leaf freely."""
    if kind in _CONDITIONS:
        return True
    own_methods = {name for name in _LIFECYCLE if getattr(kind, name) is not getattr(Behaviour, name)}
    if own_methods - {"setup", "update"} or names_running(kind):
        return False
    if not inspect.isfunction(kind.update) or hasattr(kind.update, "__wrapped__"):
        return False
    # Bytecode, since the source may not be at hand.
    steps = list(dis.get_instructions(kind.update))
    calls = sum(step.opname.startswith("CALL") for step in steps)
    harmless_calls = sum(starmap(_loads_harmless_function, pairwise(steps)))
    return calls <= harmless_calls and not any(map(_writes, steps))


def _loads_harmless_function(before: dis.Instruction, step: dis.Instruction) -> bool:
    if step.opname == "LOAD_GLOBAL":
        return step.argval in _HARMLESS_FUNCTIONS
    if step.opname not in ("LOAD_ATTR", "LOAD_METHOD"):
        return False
    if before.argval == "math":
        return callable(getattr(math, step.argval, None))
    return before.argval == "logger" or (before.argval == "blackboard" and step.argval in ("get", "exists"))


def _writes(step: dis.Instruction) -> bool:
    if step.opname.startswith(("STORE", "DELETE")):
        return "FAST" not in step.opname and step.argval != "feedback_message"
    return step.opname == "BINARY_OP" and step.argrepr.endswith("=")


def _leaf_function(prototype: Kept) -> Any:
    """A leaf for a Behaviour. It takes those tuned parameters of the constructor that are attributes too."""

    def leaf(*children: object, **values: Any) -> BehaviourCall:
        return BehaviourCall(prototype, values)

    constructor = inspect.unwrap(prototype.kind.__init__)
    state = vars(prototype.behaviour)
    tuned = []
    for name, written in inspect.signature(constructor).parameters.items():
        if name in state and name != "name":
            hint = hint_of(written, constructor)
            shown = inspect.Parameter(name, written.KEYWORD_ONLY, default=state[name], annotation=hint)
            if is_tuned(shown, hint):
                tuned.append(shown)
    made: Any = leaf
    made.prototype = prototype
    made.__doc__ = (prototype.kind.__doc__ or "").strip().partition("\n\n")[0]
    made.__signature__ = inspect.Signature(tuned)
    made.__annotations__ = {each.name: each.annotation for each in tuned} | {"return": Status}
    return made


def _objection(spec: Spec) -> str:
    tree = spec.entry
    if spec.has_code:
        return "it has no written leaves"
    if len(spec.trees) > 1 or tree.inputs or tree.outputs or tree.symbols:
        return "it has one tree, and a blackboard in place of symbols"
    for _, node in tree.root.walk():
        if node.kind not in _KINDS:
            return f"it has no node like `{node.kind}`"
    return ""
