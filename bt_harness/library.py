"""The library that users fill."""

import copy
from collections.abc import Sequence
from functools import cache
from typing import Self

from bt_harness.leaves import add_builtins
from bt_harness.plugins import Plugin, Plugins
from bt_harness.runtime import Registry
from bt_harness.spec import Spec


class Library(Registry):
    """The leaves, types, resources and trees that specs may use.

    Args:
        builtins: Whether it starts with the built-in leaves. A leaf of yours replaces one of the same name.
        plugins: The plugins to turn on, as for `use`.

    Attributes:
        plugins: The plugins that are on, by name.

    Raises:
        PluginError: A plugin is not installed, or failed.

    Example:
        ```python
        from bt_harness import Harness, Library

        library = Library()

        @library.action(pure=True)
        def double(number: int) -> int:
            return 2 * number

        harness = Harness("tree t(x: int) -> y\\n  action double(x) -> y", library)
        assert harness.run({"x": 2}).outputs == {"y": 4}
        ```
    """

    def __init__(self, *, builtins: bool = True, plugins: Sequence[str | Plugin] = ()) -> None:
        super().__init__()
        if builtins:
            self.leaves |= _builtins().leaves
            self.signatures |= _builtins().signatures
            self.replaceable |= self.leaves.keys()
        self.plugins = Plugins()
        self.use(*(plugins if isinstance(plugins, list | tuple) else [plugins]))

    def use(self, *plugins: str | Plugin) -> Self:
        """Turn on plugins, and those that they require.

        Args:
            *plugins: Each is a `Plugin`, or the name of an installed one.

        Returns:
            This library.

        Raises:
            PluginError: A plugin is not installed, or its `build` failed.
        """
        if plugins:
            self.plugins.add(plugins, self)
        return self

    def close(self) -> None:
        """Close the plugins that have started. The end of the program does so too."""
        self.plugins.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def plugins_of(library: Registry | None) -> Plugins:
    return library.plugins if isinstance(library, Library) else Plugins()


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
