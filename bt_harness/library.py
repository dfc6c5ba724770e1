"""The library that users fill."""

import copy
from functools import cache

from bt_harness.leaves import add_builtins
from bt_harness.runtime import Registry
from bt_harness.spec import Spec


class Library(Registry):
    """What specs may call. It starts with the built-in leaves, which a leaf of the same name replaces."""

    def __init__(self, *, builtins: bool = True) -> None:
        super().__init__()
        if builtins:
            self.leaves |= _builtins().leaves
            self.signatures |= _builtins().signatures
            self.replaceable |= self.leaves.keys()


def completed_for(spec: Spec, library: Registry) -> Registry:
    """The library, or a copy that adds the BehaviorTree.CPP nodes which the spec declares `extern`."""
    declared = {extern.name for each in (spec, *library.specs.values()) for extern in each.externs}
    if not (missing := declared - library.leaves.keys()):
        return library
    from bt_harness.leaves.btcpp import standard_nodes

    added = {name: leaf for name, leaf in standard_nodes().leaves.items() if name in missing}
    if added:
        library = copy.copy(library)
        library.leaves = library.leaves | added
        library.signatures = library.signatures | {name: leaf.signature for name, leaf in added.items()}
    return library


@cache
def _builtins() -> Registry:
    registry = Registry()
    add_builtins(registry)
    return registry
