"""The library that users fill."""

from functools import cache

from bt_harness.leaves import add_builtins
from bt_harness.runtime import Registry


class Library(Registry):
    """What specs may call. It starts with the built-in leaves, which a leaf of the same name replaces."""

    def __init__(self, *, builtins: bool = True) -> None:
        super().__init__()
        if builtins:
            self.leaves |= _builtins().leaves
            self.signatures |= _builtins().signatures
            self.replaceable |= self.leaves.keys()


@cache
def _builtins() -> Registry:
    registry = Registry()
    add_builtins(registry)
    return registry
