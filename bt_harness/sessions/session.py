"""One session. Each call reads the store, and each change is saved before it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict, Unpack

from bt_harness.errors import InputError, SessionError
from bt_harness.harness import Harness
from bt_harness.sessions.records import Checkpoint, Json, Question, Record, Turn
from bt_harness.sessions.stores import Store
from bt_harness.sessions.stretch import Stretch

Inputs = Mapping[str, Any] | None


class Options(TypedDict, total=False):
    """As in `Harness.prepare`."""

    resources: Sequence[object]
    trace: bool
    on_event: Callable[[Any], None] | None


def load(store: Store, id: str) -> Record:
    data = store.read(id)
    if data is None:
        raise SessionError(f"there is no session {id!r}", code="unknown_session")
    return Record.decode(data, id)


class Session:
    """Made by `Sessions`. The async forms run synchronous leaves on threads, as a tool does."""

    def __init__(self, id: str, harness: Harness, store: Store) -> None:
        self.id, self._store = id, store
        self._harness = harness.session()

    def turn(self, inputs: Inputs = None, **options: Unpack[Options]) -> Turn:
        """Run the tree to its end, or until it waits. Bad inputs raise; a leaf's error is in the turn."""
        with self._changing() as record:
            stretch = Stretch.first(self._harness, record, inputs)
            return stretch.settle(stretch.prepare(**options).finish())

    async def aturn(self, inputs: Inputs = None, **options: Unpack[Options]) -> Turn:
        with self._changing() as record:
            stretch = Stretch.first(self._harness, record, inputs)
            return stretch.settle(await stretch.prepare(offload=True, **options).drive())

    def answer(self, value: Any, question: str | None = None, **options: Unpack[Options]) -> Turn:
        """Go on with the turn that waits. `question` is an id, needed when several are open."""
        return self.resume({question or self._only_question(): value}, **options)

    async def aanswer(self, value: Any, question: str | None = None, **options: Unpack[Options]) -> Turn:
        return await self.aresume({question or self._only_question(): value}, **options)

    def resume(self, answers: Inputs = None, **options: Unpack[Options]) -> Turn:
        """Go on with answers by id. With none, only timeouts and reactive guards can move the turn on."""
        with self._changing() as record:
            stretch = Stretch.next(self._harness, record, answers)
            turn = stretch.settle(stretch.prepare(**options).finish())
        return stretch.unless_refused(turn)

    async def aresume(self, answers: Inputs = None, **options: Unpack[Options]) -> Turn:
        with self._changing() as record:
            stretch = Stretch.next(self._harness, record, answers)
            turn = stretch.settle(await stretch.prepare(offload=True, **options).drive())
        return stretch.unless_refused(turn)

    def cancel(self) -> Turn:
        """Give up the turn that waits. Symbols and memory are as they were before it."""
        with self._changing() as record:
            turn = record.waiting().turn.model_copy(update={"status": "cancelled"})
            record.add(turn, record.checkpoints[-1])
        return turn

    def checkpoint(self, name: str) -> Checkpoint:
        """Name the state after the last finished turn, which keeps it for good. A used name moves."""
        if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
            raise InputError("a checkpoint's name is a text of 1 to 200 printable characters")
        with self._changing() as record:
            present = record.checkpoints[-1]
            others = [each for each in record.checkpoints if each.name != name]
            record.checkpoints = [*others, present.model_copy(update={"name": name})]
        return record.checkpoints[-1]

    def rollback(self, to: int | str) -> Checkpoint:
        """Go back to a name, or to the end of a turn. Later turns and checkpoints are dropped."""
        with self._changing() as record:
            found = next(
                (each for each in record.checkpoints if to in (each.turn, each.name or each.turn)), None
            )
            if found is None:
                kept = ", ".join(repr(each.name or each.turn) for each in record.checkpoints)
                raise SessionError(f"there is no checkpoint {to!r}, only {kept}", code="unknown_checkpoint")
            record.checkpoints = [each for each in record.checkpoints if each.turn <= found.turn]
            record.turns = [turn for turn in record.turns if turn.number <= found.turn]
            record.suspended = None
        return found

    @property
    def turns(self) -> list[Turn]:
        """The latest turns, with the one that waits."""
        record = self._load()
        return [*record.turns, record.suspended.turn] if record.suspended else record.turns

    @property
    def questions(self) -> list[Question]:
        suspended = self._load().suspended
        return suspended.turn.questions if suspended else []

    @property
    def checkpoints(self) -> list[Checkpoint]:
        return self._load().checkpoints

    @property
    def symbols(self) -> Json:
        """As JSON data, after the last finished turn. So is `memory`."""
        return self.checkpoints[-1].symbols

    @property
    def memory(self) -> Json:
        return self.checkpoints[-1].memory

    def describe(self) -> Json:
        record = self._load()
        return {
            "id": self.id,
            "agent": record.agent,
            "created": record.created,
            "turns": record.checkpoints[-1].turn,
            "waiting": record.suspended is not None,
        }

    def close(self) -> None:
        """Close its session-scoped resources. It stays stored, and a later turn opens new ones."""
        self._harness.close()

    def _only_question(self) -> str:
        first, *others = self._load().waiting().turn.questions
        if others:
            raise InputError(f"{len(others) + 1} questions are open; give the id of the one that you answer")
        return first.id

    def _load(self) -> Record:
        return load(self._store, self.id)

    @contextmanager
    def _changing(self) -> Iterator[Record]:
        with self._store.lock(self.id):
            record = self._load()
            yield record
            self._store.write(self.id, record.encode())
