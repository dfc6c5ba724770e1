"""py_trees has one blackboard for the whole process. This keeps one run's use of it from reaching the next.

A run's writes stay readable after it ends, since that is how evaluators learn what happened. They are
undone when a later run begins, except where other code has written the key since.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, TypeVar
from uuid import UUID

from py_trees.blackboard import Blackboard

T = TypeVar("T")
_UNSET: Any = object()
_writer: ContextVar[BlackboardUse | None] = ContextVar("blackboard_writer", default=None)


class _Storage(dict[str, Any]):
    """The blackboard's values, and for each that a run wrote: that run's use, and the value before."""

    def __init__(self, values: dict[str, Any]) -> None:
        super().__init__(values)
        self.undo: dict[str, tuple[BlackboardUse, Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def __setitem__(self, key: str, value: Any) -> None:
        self._note(key)
        super().__setitem__(key, value)

    def __delitem__(self, key: str) -> None:
        self._note(key)
        super().__delitem__(key)

    def clear(self) -> None:
        self.undo.clear()
        super().clear()

    def _note(self, key: str) -> None:
        earlier = self.undo.pop(key, None)
        if (writer := _writer.get()) is not None:
            before = earlier[1] if earlier else self.get(key, _UNSET)
            self.undo[key] = writer, before


def undo_ended_runs() -> None:
    """Give each key that a finished run wrote the value that it had before."""
    if not isinstance(storage := Blackboard.storage, _Storage):
        Blackboard.storage = storage = _Storage(storage)
    for key, (writer, before) in list(storage.undo.items()):
        if writer.has_ended:
            storage.undo.pop(key, None)
            if before is _UNSET:
                storage.pop(key, None)
            else:
                storage.update({key: before})


class BlackboardUse:
    """One run's writes and clients."""

    has_ended = False

    def __init__(self) -> None:
        undo_ended_runs()
        self._clients: set[UUID] = set()

    def during(self, work: Callable[..., T], *arguments: Any) -> T:
        """Call a Behaviour's code. What it writes, and the clients that it makes, are this run's."""
        clients = len(Blackboard.clients)
        token = _writer.set(self)
        try:
            return work(*arguments)
        finally:
            _writer.reset(token)
            if len(Blackboard.clients) > clients:
                self._clients.update(list(Blackboard.clients)[clients:])

    def end(self) -> None:
        """Unregister the run's clients. That goes by their ids, since a Behaviour need not keep them."""
        self.has_ended = True
        if not self._clients:
            return
        for key, users in list(Blackboard.metadata.items()):
            for group in (users.read, users.write, users.exclusive):
                group -= self._clients
            if not (users.read or users.write or users.exclusive or key in Blackboard.storage):
                Blackboard.metadata.pop(key, None)
        for client in self._clients:
            Blackboard.clients.pop(client, None)
