"""One session. Each call reads the store, and each change is saved before it returns."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypedDict, Unpack

from bt_harness.errors import InputError, SessionError
from bt_harness.harness import Harness
from bt_harness.sessions.records import KEPT_TURNS, Checkpoint, Json, Question, Record, Turn
from bt_harness.sessions.stores import Store
from bt_harness.sessions.turn_run import TurnRun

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
    """One conversation with an agent, as `Sessions` gives it.

    Each call reads the store, and each change is saved before it returns. While a turn runs, even in another
    process, any change raises `SessionError` with the code `busy`.
    """

    def __init__(self, id: str, harness: Harness, store: Store, kept_turns: int = KEPT_TURNS) -> None:
        self.id, self._store, self._kept_turns = id, store, kept_turns
        self._harness = harness.session()

    def turn(self, inputs: Inputs = None, **options: Unpack[Options]) -> Turn:
        """Run the tree to its end, or until it waits for a person.

        Args:
            inputs: The tree's inputs, by name.
            **options: `resources`, `trace` and `on_event`, as for `Harness.prepare`.

        Returns:
            The turn. A leaf's error is in it, and is not raised.

        Raises:
            InputError: An input is missing, unknown or of the wrong type.
            SessionError: An earlier turn still waits for an answer (`waiting`).
        """
        with self._changing() as record:
            turn_run = TurnRun.begin(self._harness, record, inputs)
            return turn_run.settle(turn_run.prepare(**options).finish())

    async def aturn(self, inputs: Inputs = None, **options: Unpack[Options]) -> Turn:
        """As `turn`, under trio or asyncio. Synchronous leaves run on threads."""
        with self._changing() as record:
            turn_run = TurnRun.begin(self._harness, record, inputs)
            return turn_run.settle(await turn_run.prepare(offload=True, **options).drive())

    def answer(self, value: Any, question: str | None = None, **options: Unpack[Options]) -> Turn:
        """Answer a question, and go on with the turn that waits.

        Args:
            value: The answer, of the type of the symbol that gets it.
            question: The question's id, which is needed when several are open.
            **options: As for `turn`.

        Returns:
            The turn, which may wait again.

        Raises:
            InputError: The answer does not fit, or several questions are open and none is named.
            SessionError: No turn waits, or that question is not open (`not_waiting`).
        """
        return self.resume({question or self._only_question(): value}, **options)

    async def aanswer(self, value: Any, question: str | None = None, **options: Unpack[Options]) -> Turn:
        """As `answer`, under trio or asyncio."""
        return await self.aresume({question or self._only_question(): value}, **options)

    def resume(self, answers: Inputs = None, **options: Unpack[Options]) -> Turn:
        """Go on with the turn that waits, with any number of answers. It raises what `answer` does.

        Args:
            answers: By the id of their question. With none, only timeouts and reactive guards can move the
                turn on.
            **options: As for `turn`.

        Returns:
            The turn, which may wait again.
        """
        with self._changing() as record:
            turn_run = TurnRun.resume(self._harness, record, answers)
            turn = turn_run.settle(turn_run.prepare(**options).finish())
        return turn_run.unless_refused(turn)

    async def aresume(self, answers: Inputs = None, **options: Unpack[Options]) -> Turn:
        """As `resume`, under trio or asyncio."""
        with self._changing() as record:
            turn_run = TurnRun.resume(self._harness, record, answers)
            turn = turn_run.settle(await turn_run.prepare(offload=True, **options).drive())
        return turn_run.unless_refused(turn)

    def cancel(self) -> Turn:
        """Give up the turn that waits. Symbols and memory are as they were before it.

        Returns:
            The turn, with the status `cancelled`.

        Raises:
            SessionError: No turn waits (`not_waiting`).
        """
        with self._changing() as record:
            turn = record.waiting().turn.model_copy(update={"status": "cancelled"})
            record.add(turn, record.checkpoints[-1])
        return turn

    def checkpoint(self, name: str) -> Checkpoint:
        """Name the state after the last finished turn, which keeps it for good.

        Args:
            name: 1 to 200 printable characters. A name that is in use moves here.

        Returns:
            The checkpoint.

        Raises:
            InputError: The name is no such text.
        """
        if not isinstance(name, str) or not 0 < len(name) <= 200 or not name.isprintable():
            raise InputError("a checkpoint's name is a text of 1 to 200 printable characters")
        with self._changing() as record:
            present = record.checkpoints[-1]
            others = [each for each in record.checkpoints if each.name != name]
            record.checkpoints = [*others, present.model_copy(update={"name": name})]
        return record.checkpoints[-1]

    def rollback(self, to: int | str) -> Checkpoint:
        """Go back to an earlier state, and drop the later turns and checkpoints. What leaves did stays done.

        Args:
            to: The name of a checkpoint, or the number of the last turn to keep.

        Returns:
            The checkpoint that is now the present state.

        Raises:
            SessionError: There is no such checkpoint, or it is no longer kept (`unknown_checkpoint`).
        """
        with self._changing() as record:
            matches = (
                each for each in record.checkpoints if to == each.turn or (each.name and to == each.name)
            )
            found = next(matches, None)
            if found is None:
                kept = ", ".join(repr(each.name or each.turn) for each in record.checkpoints)
                raise SessionError(f"there is no checkpoint {to!r}, only {kept}", code="unknown_checkpoint")
            record.checkpoints = [each for each in record.checkpoints if each.turn <= found.turn]
            record.turns = [turn for turn in record.turns if turn.number <= found.turn]
            record.suspended = None
        return found

    @property
    def turns(self) -> list[Turn]:
        """The last 1,000 turns, oldest first, and then any that waits."""
        record = self._load()
        return [*record.turns, record.suspended.turn] if record.suspended else record.turns

    @property
    def questions(self) -> list[Question]:
        """The questions that wait for an answer."""
        suspended = self._load().suspended
        return suspended.turn.questions if suspended else []

    @property
    def checkpoints(self) -> list[Checkpoint]:
        """The states that `rollback` can return to. The last is the present one."""
        return self._load().checkpoints

    @property
    def symbols(self) -> Json:
        """The symbols that last, as JSON data, after the last finished turn."""
        return self.checkpoints[-1].symbols

    @property
    def memory(self) -> Json:
        """The leaves' `Memory`, as JSON data, after the last finished turn."""
        return self.checkpoints[-1].memory

    def describe(self) -> Json:
        """Its `id`, its `agent`, when it was `created`, its number of `turns`, and if it is `waiting`."""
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
            record.turns = record.turns[-self._kept_turns :]
            self._store.write(self.id, record.encode())
