"""The sessions of a program: which agents there are, and where sessions are kept."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Self, Unpack

from bt_harness.errors import ConfigurationError, InputError, SessionError
from bt_harness.harness import Harness
from bt_harness.sessions.records import KEPT_TURNS, Record, Turn
from bt_harness.sessions.session import Inputs, Options, Session, load
from bt_harness.sessions.stores import FolderStore, MemoryStore, Store
from bt_harness.sessions.turn_run import checked_inputs
from bt_harness.spec.messages import shorten, suggest

MAX_ID_BYTES = 80


class Sessions:
    """The sessions of a program: which agents there are, and where their sessions are kept.

    A session's id is a printable text of 1 to 80 bytes. Any other raises `InputError`.

    Args:
        agents: A harness, which goes by the name of its tree, or several by name.
        store: A folder, or a `Store`. By default sessions are kept in memory.

    Raises:
        ConfigurationError: `agents` is neither a harness nor a dict of them.
        SessionError: The folder cannot be made.
    """

    def __init__(
        self, agents: Harness | Mapping[str, Harness], store: str | Path | Store | None = None
    ) -> None:
        named = {agents.spec.entry.name: agents} if isinstance(agents, Harness) else agents
        if not isinstance(named, Mapping) or not all(isinstance(each, Harness) for each in named.values()):
            raise ConfigurationError("sessions need a Harness, or a dict from names to harnesses")
        self.agents = dict(named)
        if isinstance(store, str | Path):
            store = FolderStore(store)
        self.store: Store = MemoryStore() if store is None else store
        self._open: dict[str, Session] = {}
        self._opening = threading.Lock()

    def create(self, id: str | None = None, *, agent: str | None = None, inputs: Inputs = None) -> Session:
        """Start a session.

        Args:
            id: Its id. By default it gets one that cannot be guessed.
            agent: The name of its agent, which is needed if there are several.
            inputs: Inputs for every turn that leaves them out.

        Returns:
            The session, which is already stored.

        Raises:
            SessionError: The id is taken (`session_exists`), or there is no such agent (`unknown_agent`).
            InputError: An input does not fit the tree.
        """
        id = secrets.token_hex(16) if id is None else _checked(id)
        record = self._new_record(agent, inputs)
        with self.store.lock(id):
            if self.store.read(id) is not None:
                raise SessionError(f"there is already a session {id!r}", code="session_exists")
            self.store.write(id, record.encode())
        self._forget(id)
        return self.get(id)

    def get(self, id: str) -> Session:
        """The stored session `id`. If there is none, `SessionError` has the code `unknown_session`."""
        agent = self._agent(load(self.store, _checked(id)).agent)
        with self._opening:
            if id not in self._open:
                self._open[id] = Session(id, self.agents[agent], self.store)
            return self._open[id]

    def open(self, id: str, *, agent: str | None = None, inputs: Inputs = None) -> Session:
        """Get a session, or create it if there is none yet. It raises what `create` does.

        Args:
            id: Its id.
            agent: The agent of a new session.
            inputs: The standing inputs of a new session.

        Returns:
            The session.
        """
        try:
            if id in self:
                return self.get(id)
            return self.create(id, agent=agent, inputs=inputs)
        except SessionError as error:
            if error.code in ("session_exists", "busy") and id in self:  # Another caller was quicker.
                return self.get(id)
            raise

    def ids(self) -> list[str]:
        """The ids of the stored sessions."""
        return self.store.ids()

    def __contains__(self, id: str) -> bool:
        return self.store.read(_checked(id)) is not None

    def delete(self, id: str) -> None:
        """Remove the session `id`, if there is one. During a turn, `SessionError` has the code `busy`."""
        with self.store.lock(_checked(id)):
            self.store.delete(id)
        self._forget(id)

    @contextmanager
    def scoped(
        self, *, agent: str | None = None, inputs: Inputs = None, kept_turns: int = KEPT_TURNS
    ) -> Iterator[Session]:
        """Have a session for one `with` block. It never reaches the store.

        Args:
            agent: The name of its agent, which is needed if there are several.
            inputs: Inputs for every turn that leaves them out.
            kept_turns: How many of the latest turns `Session.turns` has. Each one kept slows the next.

        Yields:
            The session.

        Raises:
            ConfigurationError: `kept_turns` is not from 1 to 1,000.
        """
        if not 1 <= kept_turns <= KEPT_TURNS:
            raise ConfigurationError(f"kept_turns is from 1 to {KEPT_TURNS:,}, not {kept_turns}")
        record = self._new_record(agent, inputs)
        store = MemoryStore()
        store.write("scoped", record.encode())
        with closing(Session("scoped", self.agents[record.agent], store, kept_turns)) as session:
            yield session

    def once(self, inputs: Inputs = None, *, agent: str | None = None, **options: Unpack[Options]) -> Turn:
        """Run one turn of a session that is then gone.

        Args:
            inputs: The tree's inputs, by name.
            agent: The name of the agent, which is needed if there are several.
            **options: As for `Session.turn`.

        Returns:
            The turn.
        """
        with self.scoped(agent=agent) as session:
            return session.turn(inputs, **options)

    def close(self) -> None:
        """Close the resources of every session. The harnesses stay open."""
        with ExitStack() as closings:
            for id in list(self._open):
                closings.callback(self._forget, id)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _new_record(self, agent: str | None, inputs: Inputs) -> Record:
        agent = self._agent(agent)
        return Record(agent=agent, inputs=checked_inputs(self.agents[agent], inputs))

    def _agent(self, name: str | None) -> str:
        if name is None and len(self.agents) == 1:
            return next(iter(self.agents))
        if not isinstance(name, str) or name not in self.agents:
            wrong = "name an agent" if name is None else f"there is no agent {shorten(repr(name))}"
            raise SessionError(f"{wrong}; {suggest(str(name), self.agents)}", code="unknown_agent")
        return name

    def _forget(self, id: str) -> None:
        if session := self._open.pop(id, None):
            session.close()


def _checked(id: str) -> str:
    if not isinstance(id, str) or not id.isprintable() or not 0 < len(id.encode()) <= MAX_ID_BYTES:
        raise InputError(f"a session's id is a printable text of 1 to {MAX_ID_BYTES} bytes")
    return id
