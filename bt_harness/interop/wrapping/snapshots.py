"""Fresh copies of a tree's Behaviours, so that no run sees what another left in them.

A Behaviour holds both its own state and things of the user's, such as a simulator. Reference counts tell the
two apart: what only the tree refers to is copied, and what anything else also refers to is shared.
"""

from __future__ import annotations

import copy
import gc
import sys
from collections import ChainMap, Counter
from collections.abc import Iterable, Sequence
from types import CodeType, FunctionType, ModuleType
from typing import Any

from py_trees.behaviour import Behaviour
from py_trees.blackboard import Blackboard, Client
from py_trees.composites import Composite
from py_trees.decorators import Decorator
from py_trees.logging import Logger

from bt_harness.runtime.behaviour_leaves import Prototype
from bt_harness.runtime.blackboard import undo_ended_runs

_REMADE = frozenset({"id", "status", "iterator", "parent", "children", "current_child", "decorated"})
"""py_trees' own attributes, which each copy gets anew."""
_NEVER_COPIED = (str, bytes, int, float, type(None), type, FunctionType, CodeType, ModuleType)


class Snapshot:
    """A tree's Behaviours as they were at one moment."""

    def __init__(self, nodes: Sequence[Behaviour]) -> None:
        ownership = _Ownership(nodes)
        kept = {id(node): object.__new__(type(node)) for node in nodes}
        memo: dict[int, Any] = {id(each): each for each in ownership.shared} | kept
        self._shared = ownership.shared
        self.prototypes = []
        for node in nodes:
            state = _state_of(node)
            own = [name for name, value in state.items() if id(value) in ownership.owned or id(value) in kept]
            vars(kept[id(node)]).update(state | {name: copy.deepcopy(state[name], memo) for name in own})
            children = [kept[id(child)] for child in node.children]
            self.prototypes.append(Kept(self, kept[id(node)], own, children))
        self._common = [copy.deepcopy(each, memo) for each in ownership.common]
        """What several of the tree's objects refer to. Their copies must share one copy of it."""
        self._mentioned = [
            p for p, node in zip(self.prototypes, nodes, strict=True) if ownership.counts[id(node)]
        ]
        self._keys = {
            key for node in nodes for client in node.blackboards for key in client.remappings.values()
        }

    def __getstate__(self) -> dict[str, Any]:
        """A worker process has a blackboard of its own, which needs the starting values."""
        undo_ended_runs()
        values = {key: value for key, value in Blackboard.storage.items() if key in self._keys}
        return vars(self) | {"blackboard": values}

    def __setstate__(self, state: dict[str, Any]) -> None:
        for key, value in state.pop("blackboard").items():
            Blackboard.storage.setdefault(key, value)
        vars(self).update(state)

    def begin(self, family: dict[Any, Any]) -> None:
        """Copy what the Behaviours of a new tree have in common, and the Behaviours that others refer to."""
        unused = {id(prototype.behaviour): prototype.blank() for prototype in self._mentioned}
        memo: dict[int, Any] = {id(each): each for each in self._shared} | unused
        copy.deepcopy(self._common, memo)
        for prototype in self._mentioned:
            prototype.fill(unused[id(prototype.behaviour)], ChainMap({}, memo))
        family[self] = memo, unused


class Kept(Prototype):
    """One Behaviour of a snapshot. `own` names the attributes that are copied for each run."""

    def __init__(
        self, snapshot: Snapshot, behaviour: Behaviour, own: list[str], children: list[Behaviour]
    ) -> None:
        self.kind = type(behaviour)
        self.behaviour = behaviour
        self._snapshot, self._own, self._children = snapshot, own, children

    def copy(
        self, family: dict[Any, Any], children: Sequence[Behaviour], values: dict[str, Any]
    ) -> Behaviour:
        if self._snapshot not in family:
            self._snapshot.begin(family)
        memo, unused = family[self._snapshot]
        made: Behaviour | None = unused.pop(id(self.behaviour), None)
        if made is None or children:
            made = self.blank() if made is None else made
            # A parent may refer to its children, as the policy SuccessOnSelected does.
            stand_ins = {id(old): new for old, new in zip(self._children, children, strict=False)}
            self.fill(made, ChainMap({id(self.behaviour): made, **stand_ins}, memo))
        vars(made).update(values)
        made.children = list(children)
        for child in children:
            child.parent = made
        if isinstance(made, Decorator):
            made.decorated = children[0]
        return made

    def blank(self) -> Behaviour:
        made = object.__new__(self.kind)
        Behaviour.__init__(made, self.behaviour.name)
        if isinstance(made, Composite):
            made.current_child = None
        return made

    def fill(self, made: Behaviour, memo: Any) -> None:
        state = vars(self.behaviour)
        vars(made).update(state)
        for name in self._own:
            value = state[name]
            # Every Behaviour has a list of blackboard clients, and copying those is most of the work.
            vars(made)[name] = value.copy() if name == "blackboards" else copy.deepcopy(value, memo)


def _state_of(node: Behaviour) -> dict[str, Any]:
    return {name: value for name, value in vars(node).items() if name not in _REMADE}


class _Ownership:
    """Sorts the objects that Behaviours' attributes lead to."""

    def __init__(self, nodes: Sequence[Behaviour]) -> None:
        self.counts: Counter[int] = Counter()
        """The references to each object from the Behaviours, and from what they own."""
        self.owned: dict[int, Any] = {}
        self._nodes = set(map(id, nodes))
        self._others: dict[int, Any] = {}
        probe = {0: object()}
        own_references = sys.getrefcount(probe[0])
        reached = self._count(value for node in nodes for value in _state_of(node).values())
        while reached:
            found = [
                key
                for key in reached
                if sys.getrefcount(self._others[key]) - own_references == self.counts[key]
                and _can_be_copied(self._others[key])
            ]
            self.owned |= {key: self._others.pop(key) for key in found}
            reached = self._count(part for key in found for part in gc.get_referents(self.owned[key]))
        self.shared = list(self._others.values())
        self.common = [each for key, each in self.owned.items() if self.counts[key] > 1]

    def _count(self, objects: Iterable[Any]) -> set[int]:
        """Gives ids, since holding the objects themselves would add to their reference counts."""
        reached = set()
        for each in objects:
            if not isinstance(each, _NEVER_COPIED):
                self.counts[id(each)] += 1
                if id(each) not in self._nodes and id(each) not in self.owned:
                    self._others[id(each)] = each
                    reached.add(id(each))
        return reached


def _can_be_copied(thing: Any) -> bool:
    """Not so a lock, a file, what closes something when it is collected, or a view of another array."""
    kind = type(thing)
    is_view = hasattr(kind, "__array_interface__") and getattr(thing, "base", None) is not None
    if is_view or issubclass(kind, Client | Logger) or hasattr(kind, "__del__"):
        return False
    try:
        copy.copy(thing)
    except Exception:
        return False
    return True
