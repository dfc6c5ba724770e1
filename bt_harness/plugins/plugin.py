"""What a plugin's author overrides."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from bt_harness.errors import ConfigurationError, HarnessError
from bt_harness.models import Adapter
from bt_harness.runtime import Hook, Middleware, Registry, Result

BEFORE_START = "_before_start"


class PluginError(ConfigurationError):
    """A plugin is not installed, or failed. The code is `plugin`."""

    code = "plugin"


class Plugin:
    """A bundle of additions to a library. Subclass it, give it a `name`, and override what it adds.

    Every method but `build` runs after `start`. What one raises becomes a `PluginError`, except in `update`.

    Attributes:
        name: What `Library.use` and `--plugin` know it by.
    """

    name: str
    requires: Sequence[str] = ()
    """The plugins that are built, started and updated before this one, and closed after it."""

    def build(self, library: Registry) -> None:
        """Add leaves, types, resources and trees to `library`. `bth check` runs this too, so open nothing."""

    def start(self) -> None:
        """Open what the plugin needs. It is called once in each process, before the plugin is first used."""

    def update(self, result: Result) -> None:
        """Take note of a run's `result`. Calls come one at a time, and what they raise is logged."""

    def close(self) -> None:
        """Close what `start` opened. It is called when the library is closed or the program ends."""

    def hooks(self) -> Iterable[Hook | Middleware]:
        """The hooks and middleware for each harness that is made with the library."""
        return ()

    def providers(self) -> Mapping[str, Callable[[dict[str, Any]], Adapter]]:
        """For each prefix, the `create_adapter` of the models named `prefix/…`."""
        return {}

    def proposers(self) -> Iterable[Any]:
        """The proposers for each search, beside the default ones."""
        return ()

    def evaluators(self) -> Mapping[str, Callable[..., Any]]:
        """Functions `(harness, case)`, by the name that `--evaluate` takes."""
        return {}

    def routes(self) -> Iterable[Any]:
        """FastAPI routers, which `bth serve` puts under `/plugins/NAME`."""
        return ()

    def panels(self, run: Any) -> Mapping[str, str]:
        """Sections for the report of `run`, a `SavedRun`, by title. Each is text, unless it is `Markup`."""
        return {}

    def __getstate__(self) -> object:
        # A worker starts its own copy, so what `start` opened stays here.
        return vars(self).get(BEFORE_START, vars(self))


@contextmanager
def blamed(name: str, doing: str) -> Iterator[None]:
    """Turns what the block raises into a `PluginError` that names the plugin, and what it was `doing`."""
    try:
        yield
    except PluginError:
        raise
    except (Exception, SystemExit) as error:
        cause = error if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}"
        raise PluginError(
            f"the plugin {name} failed in {doing}: {cause}", context={"plugin": name}
        ) from error
