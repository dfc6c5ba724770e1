"""From the plugins that a user names to all that they need, in order."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from importlib.metadata import EntryPoint, entry_points

from bt_harness.errors import ConfigurationError
from bt_harness.plugins.plugin import Plugin, PluginError, blamed
from bt_harness.spec.messages import suggest

GROUP = "bt_harness.plugins"


def installed() -> dict[str, list[EntryPoint]]:
    """Who offers each name. It reads every package's metadata, which is slow, and imports none."""
    found: dict[str, list[EntryPoint]] = {}
    for entry in sorted(entry_points(group=GROUP), key=lambda entry: entry.name):
        found.setdefault(entry.name, []).append(entry)
    return found


def resolve(wanted: Sequence[str | Plugin], active: Mapping[str, Plugin]) -> list[Plugin]:
    """The wanted plugins and those that they require, in order, leaving out any that are active already."""
    new: dict[str, Plugin] = {}
    for plugin in (_checked(each) for each in wanted if not isinstance(each, str)):
        if active.get(plugin.name, new.get(plugin.name, plugin)) is not plugin:
            raise PluginError(f"two plugins are named {plugin.name}; turn on only one")
        if plugin.name not in active:
            new[plugin.name] = plugin
    offers = cache(installed)
    missing: list[str] = []
    needs: dict[str, Sequence[str]] = {}
    pending = [(each if isinstance(each, str) else each.name, "") for each in wanted]
    for name, asker in pending:
        if name in active or name in needs:
            continue
        if name not in new and name in offers():
            new[name] = _load(name, offers()[name])
        if name in new:
            needs[name] = new[name].requires
            pending += [(other, name) for other in needs[name]]
        else:
            why = f"{asker} requires the plugin {name!r}, which" if asker else f"the plugin {name!r}"
            missing.append(f"{why} is not installed; {suggest(name, offers(), 'see `bth plugins`')}")
    if missing:
        raise PluginError("\n".join(dict.fromkeys(missing)))
    try:
        TopologicalSorter(needs).prepare()
    except CycleError as error:
        circle = " → ".join(reversed(error.args[1]))
        raise PluginError(f"plugins require each other in a circle: {circle}") from None
    return [new[name] for name in _ordered(needs)]


def _ordered(needs: Mapping[str, Sequence[str]]) -> list[str]:
    """As they were named, wherever no requirement says otherwise."""
    order: dict[str, None] = {}

    def place(name: str) -> None:
        if name in needs and name not in order:
            for other in needs[name]:
                place(other)
            order[name] = None

    for name in needs:
        place(name)
    return list(order)


def _load(name: str, entries: Sequence[EntryPoint]) -> Plugin:
    if len({entry.value for entry in entries}) > 1:
        owners = " and ".join(sorted(entry.dist.name if entry.dist else entry.value for entry in entries))
        raise PluginError(
            f"{owners} each have a plugin named {name}; uninstall one, or pass the plugin itself"
        )
    with blamed(name, f"loading {entries[0].value}"):
        kind = entries[0].load()
        if not (isinstance(kind, type) and issubclass(kind, Plugin)):
            raise ConfigurationError("it is not a subclass of Plugin")
        plugin = _checked(kind())
        if plugin.name != name:
            raise ConfigurationError(f"its `name` is {plugin.name!r}, and must be that of its entry point")
    return plugin


def _checked(plugin: object) -> Plugin:
    if not isinstance(plugin, Plugin):
        advice = f"; write {plugin.__name__}()" if isinstance(plugin, type) else ""
        raise PluginError(f"a plugin is a name or a Plugin object, not {plugin!r:.60}{advice}")
    name = getattr(plugin, "name", None)
    kind = type(plugin).__name__
    if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name, re.ASCII)):
        raise PluginError(f"{kind} needs a `name` of letters, digits, dots, dashes and underscores")
    if not isinstance(plugin.requires, list | tuple) or not all(type(n) is str for n in plugin.requires):
        raise PluginError(f"{kind}.requires must be a list of plugins' names")
    return plugin
