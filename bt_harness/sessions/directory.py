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
from bt_harness.sessions.records import Record, Turn
from bt_harness.sessions.session import Inputs, Options, Session, load
from bt_harness.sessions.stores import FolderStore, MemoryStore, Store
from bt_harness.sessions.stretch import checked_inputs
from bt_harness.spec.messages import shorten, suggest

MAX_ID_BYTES = 80


class Sessions:
    """`agents` is a harness, named after its tree, or several by name. `store` is a folder or a `Store`."""

    def __init__(
        self, agents: Harness | Mapping[str, Harness], store: str | Path | Store | None = None
    ) -> None:
        named = {agents.spec.entry.name: agents} if isinstance(agents, Harness) else agents
        if not isinstance(named, Mapping) or not all(isinstance(each, Harness) for each in named.values()):
            raise ConfigurationError("sessions need a Harness, or a dict from names to harnesses")
        self.agents = dict(named)
        self.store: Store = FolderStore(store) if isinstance(store, str | Path) else store or MemoryStore()
        self._open: dict[str, Session] = {}
        self._opening = threading.Lock()

    def create(self, id: str | None = None, *, agent: str | None = None, inputs: Inputs = None) -> Session:
        """With no `id` it gets one that cannot be guessed. `inputs` serve every turn that leaves them out."""
        id, record = secrets.token_hex(16) if id is None else _checked(id), self._new_record(agent, inputs)
        with self.store.lock(id):
            if self.store.read(id) is not None:
                raise SessionError(f"there is already a session {id!r}", code="session_exists")
            self.store.write(id, record.encode())
        self._forget(id)
        return self.get(id)

    def get(self, id: str) -> Session:
        agent = self._agent(load(self.store, _checked(id)).agent)
        with self._opening:
            if id not in self._open:
                self._open[id] = Session(id, self.agents[agent], self.store)
            return self._open[id]

    def open(self, id: str, *, agent: str | None = None, inputs: Inputs = None) -> Session:
        """`get`, or `create` if there is none yet."""
        try:
            return self.get(id) if id in self else self.create(id, agent=agent, inputs=inputs)
        except SessionError as error:
            if error.code in ("session_exists", "busy") and id in self:  # Another caller was quicker.
                return self.get(id)
            raise

    def ids(self) -> list[str]:
        return self.store.ids()

    def __contains__(self, id: str) -> bool:
        return self.store.read(_checked(id)) is not None

    def delete(self, id: str) -> None:
        with self.store.lock(_checked(id)):
            self.store.delete(id)
        self._forget(id)

    @contextmanager
    def scoped(self, *, agent: str | None = None, inputs: Inputs = None) -> Iterator[Session]:
        """A session for one `with` block. It never reaches the store."""
        store, record = MemoryStore(), self._new_record(agent, inputs)
        store.write("scoped", record.encode())
        with closing(Session("scoped", self.agents[record.agent], store)) as session:
            yield session

    def once(self, inputs: Inputs = None, *, agent: str | None = None, **options: Unpack[Options]) -> Turn:
        """One turn of a session that is then gone."""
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
