"""What is stored of a session: one JSON document, with a version."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from itertools import pairwise
from typing import Any, Literal, Self

from pydantic import BaseModel, Field, ValidationError
from pydantic_core import from_json, to_json

from bt_harness.errors import SessionError
from bt_harness.sessions.thinning import Shared, filled, thinned

VERSION = 2
"""Version 1 is the same, but for having no `shared`."""
MAX_BYTES = 64_000_000
KEPT_TURNS = 1_000
KEPT_CHECKPOINTS = 20
"""Of those that have no name."""

Json = dict[str, Any]


class Memory(dict[str, Any]):
    """`Res[Memory]`: JSON data that leaves keep from one turn of a session to the next."""

    how_to_supply = "run the spec in a session, or pass Memory() in resources=[…]"


class Question(BaseModel):
    """What a turn asks of a person.

    Attributes:
        id: Names it in an answer. No id is used twice.
        text: The question.
        answer_schema: The JSON Schema of the symbol that gets the answer.
    """

    id: str
    text: str
    answer_schema: Json


class Turn(BaseModel):
    """One run of a session's tree.

    Attributes:
        number: Its place in the session, from 1.
        status: How it ended, or `waiting`.
        inputs: What the tree was given.
        outputs: What the tree answered.
        error: Its error, as `HarnessError.to_json` gives it, or None.
        usage: The `tokens`, `usd` and `calls` that it spent on models.
        questions: What it waits for.
        began: When it began, in seconds since the epoch.
        ended: When it ended, or None while it waits.
        trace: Its `Trace`, if one was asked for. This is not stored.
    """

    number: int
    status: Literal["success", "failure", "error", "waiting", "cancelled"] = "waiting"
    inputs: Json
    outputs: Json = {}
    error: Json | None = None
    usage: Json = {"tokens": 0, "usd": 0.0, "calls": 0}
    questions: list[Question] = []
    began: float = Field(default_factory=time.time)
    ended: float | None = None
    trace: Any = Field(default=None, exclude=True, repr=False)


class Checkpoint(BaseModel):
    """A state of a session that it can be rolled back to.

    Attributes:
        turn: How many turns had ended.
        name: The name that `Session.checkpoint` gave it, if any.
        symbols: The symbols that last, as JSON data.
        memory: The leaves' `Memory`.
    """

    turn: int = 0
    name: str | None = None
    symbols: Json = {}
    memory: Json = {}


class Suspended(BaseModel):
    """A turn that waits. It keeps its spec, so that it can finish after the program has got another."""

    turn: Turn
    spec: str
    memory: Json
    journal: str


class Record(BaseModel):
    """All that is stored of one session."""

    version: int = VERSION
    agent: str
    created: float = Field(default_factory=time.time)
    inputs: Json = {}
    turns: list[Turn] = []
    checkpoints: list[Checkpoint] = Field(default=[Checkpoint()], min_length=1)
    """The last is the present state."""
    suspended: Suspended | None = None
    shared: list[tuple[Shared, Shared]] = []
    """Only in the stored form: what was left out of each earlier checkpoint's symbols, and of its memory."""

    def waiting(self) -> Suspended:
        if self.suspended is None:
            raise SessionError("no turn of this session waits for an answer", code="not_waiting")
        return self.suspended

    def add(self, turn: Turn, state: Checkpoint) -> None:
        """End a turn, with `state` as its checkpoint."""
        turn.ended = time.time()
        turn.questions = []
        self.suspended = None
        self.turns = [*self.turns, turn][-KEPT_TURNS:]
        self.checkpoints.append(state.model_copy(update={"turn": turn.number, "name": None}))
        self._drop_checkpoints(turn.number - KEPT_CHECKPOINTS)

    def encode(self) -> bytes:
        """The stored form. At the size limit, old turns and unnamed checkpoints are dropped to make room."""
        while len(data := to_json(self._thinned())) > MAX_BYTES:
            older = [each.turn for each in self.checkpoints[:-1] if not each.name]
            if not older and len(self.turns) <= 1:
                message = f"the session would pass the limit of {MAX_BYTES:,} bytes"
                raise SessionError(message, code="unsavable")
            if 2 * len(to_json(self.turns[:-1])) > len(data) or not older:
                del self.turns[: len(self.turns) // 2]
            else:
                self._drop_checkpoints(older[len(older) // 2])
        return data

    def _thinned(self) -> Self:
        checkpoints, shared = [], []
        for old, later in pairwise(self.checkpoints):
            symbols, of_symbols = thinned(old.symbols, later.symbols)
            memory, of_memory = thinned(old.memory, later.memory)
            checkpoints.append(old.model_copy(update={"symbols": symbols, "memory": memory}))
            shared.append((of_symbols, of_memory))
        checkpoints.append(self.checkpoints[-1])
        return self.model_copy(update={"version": VERSION, "checkpoints": checkpoints, "shared": shared})

    def _filled(self) -> Self:
        while self.shared:
            of_symbols, of_memory = self.shared.pop()
            old, later = self.checkpoints[len(self.shared)], self.checkpoints[len(self.shared) + 1]
            old.symbols = filled(old.symbols, of_symbols, later.symbols)
            old.memory = filled(old.memory, of_memory, later.memory)
        return self

    def _drop_checkpoints(self, up_to: int) -> None:
        *older, present = self.checkpoints
        self.checkpoints = [*(each for each in older if each.name or each.turn > up_to), present]

    @classmethod
    def decode(cls, data: bytes, id: str) -> Self:
        try:
            document = from_json(data.removeprefix(b"\xef\xbb\xbf"))
            version = document.get("version") if isinstance(document, dict) else None
            if version in (1, VERSION):
                return cls.model_validate(document)._filled()
            problem = f"its format is version {version!r:.20}, and this program reads up to {VERSION}"
        except ValidationError as error:
            first = error.errors()[0]
            problem = f"{'.'.join(map(str, first['loc']))}: {first['msg']}"
        except (LookupError, TypeError):
            problem = "a checkpoint refers to a value that the next one lacks"
        except ValueError as error:
            problem = f"it is not JSON ({error})"
        raise SessionError(f"session {id!r} cannot be read: {problem}", code="unreadable")


def json_copy(values: Mapping[str, Any], what: str) -> Json:
    """A deep copy, as it will be after a restart. `what` names the values in an error."""
    copied: Json = {}
    for name, value in values.items():
        try:
            text = json.dumps({name: value}, allow_nan=False, ensure_ascii=False, default=_plain)
            # The brackets stand for the levels that a record puts around a value.
            copied |= from_json(f"[[[[{text}]]]]".encode())[0][0][0][0]
        except (TypeError, ValueError, RecursionError) as error:
            raise SessionError(f"{what} {name!r} cannot be saved: {error}", code="unsavable") from None
    return copied


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json", by_alias=True)
    raise TypeError(f"a {type(value).__name__} has no JSON form")
