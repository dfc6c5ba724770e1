"""One run on behalf of a turn: what it starts from, and what its end does to the session's record."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

from pydantic import BaseModel, ValidationError

from bt_harness.errors import HarnessError, InputError, SessionError
from bt_harness.harness import Harness
from bt_harness.runtime import Result, Run, Usage
from bt_harness.runtime.values import converter, or_null
from bt_harness.sessions.journal import Journal
from bt_harness.sessions.records import Checkpoint, Json, Memory, Record, Suspended, Turn, json_copy
from bt_harness.spec import Tree, parse_bt_spec


class TurnRun:
    """A turn takes one run, and one more each time that it goes on after waiting for a person."""

    def __init__(self, harness: Harness, record: Record, turn: Turn, answers: Json) -> None:
        self._harness, self._record, self._turn = harness, record, turn
        suspended = record.suspended
        self._memory = Memory(json_copy((suspended or record.checkpoints[-1]).memory, "the memory"))
        notes = suspended.journal if suspended else ""
        self._journal = Journal(f"{turn.number} {turn.began}", notes, answers)

    @classmethod
    def begin(cls, harness: Harness, record: Record, inputs: Mapping[str, Any] | None) -> Self:
        """The first run of a new turn."""
        if record.suspended:
            asked = record.suspended.turn.questions[0].text
            raise SessionError(
                f"a turn waits for the answer to {asked!r}; answer or cancel it", code="waiting"
            )
        given = record.inputs | checked_inputs(harness, inputs)
        return cls(harness, record, Turn(number=record.checkpoints[-1].turn + 1, inputs=given), {})

    @classmethod
    def resume(cls, harness: Harness, record: Record, answers: Mapping[str, Any] | None) -> Self:
        """The next run of the turn that waits."""
        suspended = record.waiting()
        answers = dict(answers or {})
        if unknown := answers.keys() - {question.id for question in suspended.turn.questions}:
            raise SessionError(f"the question {unknown.pop()!r} is not open", code="not_waiting")
        if suspended.spec != str(harness.spec):
            # Under the same file's name, since its fitted files are looked for beside that.
            harness = harness.edited(parse_bt_spec(suspended.spec, harness.spec.file))
        return cls(harness, record, suspended.turn.model_copy(), answers)

    def prepare(self, resources: Sequence[object] = (), **options: Any) -> Run:
        """Make the run, with the symbols and the memory that the session has stored."""
        harness = self._harness
        follow = self._journal.follow if Journal in harness.needs else None
        inputs = json_copy(self._turn.inputs, "the input")
        self._stored = [_restored(kind, self._memory) for kind in harness.needs if _is_stored(kind)]
        self._run = harness.prepare(
            inputs, [self._memory, self._journal, *resources, *self._stored], follow=follow, **options
        )
        types = harness.spec.entry.types()
        stored = json_copy(self._record.checkpoints[-1].symbols, "the symbol")
        for name in _lasting(harness.spec.entry) & stored.keys():
            convert = converter(types[name], harness.library.models, f"the stored symbol '{name}'")
            self._run.symbols[name] = or_null(convert)(stored[name])
        return self._run

    def settle(self, result: Result) -> Turn:
        """Writes the turn into the record. The caller's copy has the outputs as the tree made them."""
        turn, record = self._turn, self._record
        usage = Usage()
        usage.add(**turn.usage)
        usage.add(**result.usage.to_json())
        turn.usage = usage.to_json()
        error = result.error if result.outcome == "error" else None
        if error is None:
            try:
                self._keep(result)
            except SessionError as unsavable:
                error = unsavable
        if error is not None:
            turn.status = "error"
            turn.error = _described(error)
            turn.outputs = {}
            turn.questions = []
            # After an outage the same answer can be given again, with nothing before it repeated.
            if not (record.suspended and error.retryable):
                record.add(turn, record.checkpoints[-1])
        return turn.model_copy(update={"outputs": result.outputs, "trace": result.trace})

    def unless_refused(self, turn: Turn) -> Turn:
        """The turn. Raises `InputError` if it still waits because an answer did not fit."""
        if self._journal.refusal and turn.status == "waiting":
            raise InputError(f"the answer does not fit: {self._journal.refusal}")
        return turn

    def _keep(self, result: Result) -> None:
        """Put a turn that ended or waits into the record. Raises `SessionError` for what cannot be saved."""
        turn, journal = self._turn, self._journal
        spec = self._harness.spec
        turn.outputs = json_copy(result.outputs, "the output")
        memory = json_copy(self._memory | {each.session_key: each for each in self._stored}, "the memory")
        if journal.questions:
            turn.questions = journal.questions
            self._record.suspended = Suspended(
                turn=turn, spec=str(spec), memory=memory, journal=journal.notes
            )
            return
        lasting = _lasting(spec.entry)
        symbols = json_copy({k: v for k, v in self._run.symbols.items() if k in lasting}, "the symbol")
        turn.status = "success" if result.outcome == "success" else "failure"
        turn.error = _described(result.error) if result.error else None
        self._record.add(turn, Checkpoint(symbols=symbols, memory=memory))


def checked_inputs(harness: Harness, inputs: Mapping[str, Any] | None) -> Json:
    return json_copy(harness.check_inputs(inputs), "the input")


def _is_stored(kind: type) -> bool:
    """A resource that is a pydantic model with a `session_key` lives in the session's memory."""
    return hasattr(kind, "session_key") and issubclass(kind, BaseModel)


def _restored(kind: Any, memory: Memory) -> Any:
    try:
        return kind.model_validate(memory.get(kind.session_key, {}))
    except ValidationError as error:
        problem = error.errors()[0]["msg"]
        message = f"the memory {kind.session_key!r} is not a {kind.__name__}: {problem}"
        raise SessionError(message, code="unreadable") from None


def _lasting(tree: Tree) -> set[str]:
    """The symbols that last from one turn to the next.

    An output with no starting value is not among them, or a turn could pass off the last one's reply.
    """
    return {s.name for s in tree.symbols if s.default is not None or s.name not in tree.outputs}


def _described(error: HarnessError) -> Json:
    from bt_harness.protocol.frames import describe

    return describe(error, error.context.get("tree", "session"))
