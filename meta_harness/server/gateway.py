"""All that one server holds: what its operator loaded, and what its folder stores."""

import logging
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from bt_harness import ConfigurationError, Harness, Model
from bt_harness.library import plugins_of
from bt_harness.models import Ceiling
from bt_harness.sessions import Sessions
from bt_harness.spec.messages import suggest
from meta_harness.cli.model_options import ModelOptions
from meta_harness.loading import load_function, load_library
from meta_harness.server.database import Database
from meta_harness.server.events import Events
from meta_harness.server.keys import Keys

log = logging.getLogger("meta_harness.server")


@contextmanager
def logged(doing: str) -> Iterator[None]:
    """For work in the background: a full disk must not bring the server down."""
    try:
        yield
    except Exception:
        log.exception("%s failed", doing)


@dataclass(frozen=True)
class Setup:
    """The operator's choices, as `bth serve` takes them. No client can name code or a model server.

    Attributes:
        specs: The specs to serve, each as its text or a `Path`.
        library: The library of leaves, as `FILE.py` or `MODULE[:NAME]`.
        evaluate: The evaluator of jobs, as `FILE.py:FUNCTION`.
        model: The name of the model that agents call.
        proposer_model: The name of the model that proposes edits.
        base_url: The address of a model server.
        cores: How many processor cores jobs may use together. By default all.
        plugins: The names of the plugins to turn on.
    """

    specs: Sequence[str | Path] = ()
    library: str | None = None
    evaluate: str | None = None
    model: str | None = None
    proposer_model: str | None = None
    base_url: str | None = None
    usd: float | None = None
    """The most that one job, council or run in the playground may spend."""
    cores: int = field(default_factory=lambda: os.cpu_count() or 1)
    scheduler: str | None = None
    """A Dask scheduler's address. Searches then run their cases on its workers."""
    plugins: Sequence[str] = ()
    quota: int = 10**9
    """The bytes that each workspace's drive and attachments may hold."""
    allow_code: bool = False
    """Whether clients' specs may define functions, and searches may write some."""
    may_call: Sequence[str] = ()
    """The actions with side effects that a search may add to a spec. A client can only narrow this."""
    model_options: ModelOptions = field(default_factory=ModelOptions)
    """Prices, reasoning and the other flags for models."""

    @property
    def for_models(self) -> ModelOptions:
        return replace(self.model_options, base_url=self.base_url or self.model_options.base_url)


class Gateway:
    """All that one server holds: what its operator loaded, and what its folder stores.

    Close it, or use it in a `with` block.

    Args:
        folder: Where keys, jobs and sessions are kept. It is made if need be.
        setup: What to serve.
        clock: Gives the time, in seconds since the epoch.

    Attributes:
        keys: The API keys. `keys.replace_admin()` returns a new key for the administrator, and ends the old
            one.

    Raises:
        ConfigurationError: The setup names something that cannot be loaded, or two served trees have one
            name.
        SpecError: A served spec is invalid.
    """

    def __init__(
        self, folder: str | Path, setup: Setup | None = None, clock: Callable[[], float] = time.time
    ) -> None:
        self.folder = Path(folder).absolute()
        self.setup = setup or Setup()
        self.library = load_library(self.setup.library, self.setup.plugins)
        self.plugins = plugins_of(self.library)
        self.harnesses: dict[str, Harness] = {}
        self._sessions: dict[str, Sessions] = {}
        self._opening = threading.Lock()
        self._started = time.monotonic()
        with ExitStack() as opened:
            opened.callback(self.plugins.close)
            self.model = self._model_named(self.setup.model) if self.setup.model else None
            self._check_prices()
            self._check_actions()
            if self.setup.evaluate:
                load_function(self.setup.evaluate, self.library)
            for spec in self.setup.specs:
                harness = opened.enter_context(Harness(spec, self.library, self.model))
                if self.harnesses.setdefault(name := harness.spec.entry.name, harness) is not harness:
                    raise ConfigurationError(f"two served trees are named {name}; rename one")
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            self.database = Database(self.folder / "server.sqlite", clock)
            opened.callback(self.database.close)
            self.started_at = self.database.now()
            self.keys = Keys(self.database)
            self.events = Events(self.database)
            self.workspaces = {row["id"] for row in self.database.find("workspaces")}
            self.add_workspace("default")
            self._opened = opened.pop_all()

    @property
    def uptime(self) -> int:
        return int(time.monotonic() - self._started)

    def capped_model(self) -> Model | None:
        """The operator's model, for a council or a run in the playground. It may spend what a search may."""
        if self.model and self.setup.usd is not None:
            return self.model.limited(Ceiling(usd=self.setup.usd))
        return self.model

    def add_workspace(self, id: str, name: str | None = None) -> bool:
        """Whether it is new."""
        row = {"id": id, "name": name or id, "createdAt": self.database.now()}
        is_new = self.database.insert("workspaces", row, "IGNORE")
        self.workspaces.add(id)
        return is_new

    def sessions(self, workspace: str) -> Sessions:
        with self._opening:
            if workspace not in self._sessions:
                sessions = Sessions(self.harnesses, self.folder / "sessions" / workspace)
                self._sessions[workspace] = self._opened.enter_context(sessions)
        return self._sessions[workspace]

    def _model_named(self, name: str) -> Model:
        return self.setup.for_models.make_model(name, self.plugins, main=self.setup.model in (None, name))

    def _check_prices(self) -> None:
        """Now, or else each job and page would fail."""
        if self.setup.usd is None:
            return
        for name in filter(None, (self.setup.model, self.setup.proposer_model)):
            try:
                self._model_named(name).limited(Ceiling(usd=self.setup.usd))
            except ConfigurationError as error:
                if error.code != "unknown_price":
                    raise
                advice = f"give dollars for a million tokens as --price {name}=IN,OUT, or leave out --usd"
                raise ConfigurationError(
                    f"--usd needs the price of {name}, which is not listed; {advice}"
                ) from None

    def _check_actions(self) -> None:
        actions = [name for name, leaf in self.library.signatures.items() if leaf.kind == "action"]
        for name in self.setup.may_call:
            if name not in actions:
                raise ConfigurationError(f"--may-call: there is no action {name!r}; {suggest(name, actions)}")

    def job_folder(self, id: str) -> Path:
        """It holds `spec.bt`, `log`, and for a search its run directory, `run`."""
        return self.folder / "jobs" / id

    def cache_folder(self, workspace: str) -> Path:
        """For its jobs' calls and fitted files, which hold its cases."""
        return self.folder / "cache" / workspace

    def fitted_folder(self, workspace: str) -> Path:
        return self.folder / "fitted" / workspace

    def close(self) -> None:
        """Close the database, the sessions, the harnesses and the plugins."""
        self._opened.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
