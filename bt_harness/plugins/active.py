"""The plugins that one library has on: their life, and what they add."""

from __future__ import annotations

import atexit
import logging
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, redirect_stdout
from typing import Any, TypeVar

from bt_harness.errors import ConfigurationError
from bt_harness.models import PROVIDERS, Model
from bt_harness.plugins.plugin import BEFORE_START, Plugin, PluginError, blamed
from bt_harness.runtime import Hook, Middleware, Registry, Result

T = TypeVar("T")


class Plugins(Mapping[str, Plugin]):
    """A library's plugins by name, each after those that it requires."""

    def __init__(self) -> None:
        self._plugins: dict[str, Plugin] = {}
        self._started: list[Plugin] = []
        self._process = os.getpid()
        self._inherited: list[object] = []
        self._lock = threading.RLock()

    def __getitem__(self, name: str) -> Plugin:
        return self._plugins[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._plugins)

    def __len__(self) -> int:
        return len(self._plugins)

    def __reduce__(self) -> tuple[Any, ...]:
        # As state, not as an argument, since a plugin may refer back to its library.
        return Plugins, (), {"_plugins": self._plugins}

    def add(self, wanted: Sequence[str | Plugin], library: Registry) -> None:
        from bt_harness.plugins.finding import resolve

        for plugin in resolve(wanted, self):
            with blamed(plugin.name, "build"):
                plugin.build(library)
            self._plugins[plugin.name] = plugin

    def start(self) -> None:
        """Starts those that are not running. If one fails, those that this call started are closed."""
        if self._process != os.getpid():
            self._disown()
        with self._lock, ExitStack() as undo:
            while len(self._started) < len(self):
                plugin = list(self.values())[len(self._started)]
                vars(plugin).setdefault(BEFORE_START, dict(vars(plugin)))
                # Counted first, so that its `start` may make a harness of the same library.
                self._started.append(plugin)
                try:
                    with blamed(plugin.name, "start"):
                        plugin.start()
                except BaseException:
                    self._started.remove(plugin)
                    raise
                undo.callback(self._close_last)
                atexit.unregister(self._close_at_exit)
                atexit.register(self._close_at_exit)
            undo.pop_all()

    def update(self, result: Result) -> None:
        with self._lock:
            for plugin in self._started:
                try:
                    plugin.update(result)
                except Exception:
                    logging.getLogger("bt_harness").exception("the plugin %s failed in update", plugin.name)

    def close(self) -> None:
        """Close those that have started, in reverse order. One that fails does not keep the others open."""
        atexit.unregister(self._close_at_exit)
        with self._lock, ExitStack() as closing:
            for _ in self._started:
                closing.callback(self._close_last)

    def gather(self, method: str, ask: Callable[[Plugin], Iterable[T]]) -> list[T]:
        """What each plugin gives when asked, in order. A failure is blamed on its `method`."""
        if not self._plugins:
            return []
        self.start()
        found: list[T] = []
        for name, plugin in self.items():
            with blamed(name, method):
                found += ask(plugin)
        return found

    def hooks(self) -> list[Hook | Middleware]:
        found = self.gather("hooks", _hooks_of)
        # A hook turns off fusion, so there is none unless a plugin wants updates.
        if any(type(plugin).update is not Plugin.update for plugin in self._plugins.values()):
            found.append(_Updates(self))
        return found

    def proposers(self) -> list[Any]:
        return self.gather("proposers", _proposers_of)

    def evaluators(self) -> dict[str, Callable[..., Any]]:
        return self._functions("evaluators", {})

    def provider_of(self, model: str) -> Callable[..., Any] | None:
        """The `create_adapter` for a name that starts with a plugin's provider."""
        providers = self._functions("providers", dict.fromkeys(PROVIDERS, "a built-in provider"))
        prefix, slash, _ = model.partition("/")
        return providers.get(prefix) if slash else None

    def model(self, name: str, *, alternatives: Sequence[str] = (), **options: Any) -> Model:
        """`Model(name, …)`, with the plugins' providers."""
        provider = self.provider_of(name)
        others = [self.model(n) if provider or self.provider_of(n) else n for n in alternatives]
        return Model(name, create_adapter=provider, alternatives=others, **options)

    def _functions(self, method: str, owners: dict[str, str]) -> dict[str, Callable[..., Any]]:
        def ask(plugin: Plugin) -> Iterator[tuple[str, Callable[..., Any]]]:
            for name, function in getattr(plugin, method)().items():
                if not callable(function):
                    raise ConfigurationError(f"{name!r} is not a function")
                if owners.setdefault(name, plugin.name) != plugin.name:
                    raise ConfigurationError(f"the name {name!r} is taken by {owners[name]}")
                yield name, function

        return dict(self.gather(method, ask))

    def _close_at_exit(self) -> None:
        try:
            with redirect_stdout(sys.stderr):
                if self._process == os.getpid():
                    self.close()
        except PluginError as error:
            print(error, file=sys.stderr)

    def _close_last(self) -> None:
        plugin = self._started.pop()
        with blamed(plugin.name, "close"):
            plugin.close()

    def _disown(self) -> None:
        """In a fork, what the parent opened is neither used nor closed, not even by the collector."""
        for plugin in self._started:
            state = dict(vars(plugin))
            self._inherited.append(state)
            vars(plugin).clear()
            vars(plugin).update(state[BEFORE_START])
        self._started = []
        self._process = os.getpid()
        self._lock = threading.RLock()


def _hooks_of(plugin: Plugin) -> Iterator[Hook | Middleware]:
    for hook in plugin.hooks():
        if not isinstance(hook, Hook | Middleware):
            raise ConfigurationError(f"{hook!r:.60} is neither a Hook nor a Middleware")
        yield hook


def _proposers_of(plugin: Plugin) -> Iterator[Any]:
    for proposer in plugin.proposers():
        if not (hasattr(proposer, "name") and hasattr(proposer, "propose")):
            raise ConfigurationError(f"{proposer!r:.60} lacks a `name` or `propose(search)`")
        yield proposer


class _Updates(Hook):
    def __init__(self, plugins: Plugins) -> None:
        self._plugins = plugins

    def on_run_end(self, result: Result) -> None:
        self._plugins.update(result)
