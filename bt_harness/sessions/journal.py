"""How a turn waits for a person with no process running.

A routine cannot be stored. So the journal notes how each finished node ended and what it wrote, and to go
on, the tree starts again from its root with those nodes answered from the notes instead of run.
"""

from __future__ import annotations

import copy
import hashlib
import json
import time
from collections import Counter
from collections.abc import Generator
from contextlib import closing, suppress
from typing import Any

from pydantic import BaseModel

from bt_harness.errors import InputError, NodeError, NodeTimeout, SessionError
from bt_harness.runtime import NodeContext, Registry, Res, Span, Template
from bt_harness.runtime.operands import option
from bt_harness.runtime.recovery import TimedOut, timed_out
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import RUNNING, Routine, StackFrame, Step
from bt_harness.runtime.values import or_null
from bt_harness.sessions.records import Json, Question, json_copy
from bt_harness.spec.kinds import is_reactive

_UNSET = object()
_CHANGEABLE = (list, dict, BaseModel)


class OpenNode:
    """A node that has started and not ended. A child's key is its index, and how often it has started."""

    def __init__(self, site: Site, path: str, saved: Json) -> None:
        self.site, self.path = site, path
        self.began: float = saved.get("began", time.time())
        self.done: dict[str, Json] = saved.get("done", {})
        self.saved: dict[str, Json] = saved.get("open", {})
        self.open: dict[str, OpenNode] = {}
        self.starts: Counter[int] = Counter()
        self.question: Question | None = None
        self.is_answered = False

    def next_key(self, index: int) -> str:
        # A reactive node starts its children afresh on each tick, however many have passed.
        if not is_reactive(self.site.node):
            self.starts[index] += 1
        return f"{index}.{self.starts[index]}"

    def to_json(self) -> Json:
        done = {
            key: end | {part: json_copy(end.get(part, {}), "the symbol") for part in ("writes", "changes")}
            for key, end in self.done.items()
        }
        return {"began": self.began, "done": done, "open": {k: p.to_json() for k, p in self.open.items()}}

    def is_idle(self) -> bool:
        """Whether the turn may be suspended here.

        It first waits for async leaves and timers. A leaf that is polled may never end, so that is halted.
        """
        if self.open:
            return all(child.is_idle() for child in self.open.values())
        is_leaf = self.site.node.kind in ("action", "condition")
        return is_leaf and not self.site.leaf.is_async and not self.is_answered

    def questions(self) -> list[Question]:
        if self.question:
            return [self.question]
        return [question for child in self.open.values() for question in child.questions()]


class Journal:
    """Follows one run of a turn, until the turn ends or has nothing left to do but wait."""

    how_to_supply = "run the spec in a session, from bt_harness.sessions"

    def __init__(self, turn_id: str, saved: str, answers: Json) -> None:
        self._turn_id, self._saved, self.answers = turn_id, saved, answers
        self._open_nodes: dict[Span | None, OpenNode] = {}
        self._ends = 0
        self._changed_at: dict[int, tuple[int, Any]] = {}
        """For each value that replay has changed in place, by its id: the end that did so, and the value."""
        self.questions: list[Question] = []
        self.notes = ""
        """What a later `Journal` goes on from, if there are `questions`."""
        self.refusal: InputError | None = None
        """Why an answer did not fit."""

    def follow(self, site: Site, step: Step, frame: StackFrame) -> Routine:
        """A node's routine: replayed if it ended before the wait, and otherwise run and noted."""
        span = frame.span
        assert span is not None
        if span.parent is None:
            root = OpenNode(site, self._turn_id, json.loads(self._saved or "{}"))
            return self._until_idle(root, self._live(root, step, frame), frame)
        parent = self._open_nodes[span.parent]
        key = parent.next_key(span.address[-1])
        if key in parent.done:
            span.notes.append("done before the wait")
            frame.state.has_slept = parent.site.node.kind == "retry"
            return self._replayed(site, parent.done[key], frame)
        open_node = OpenNode(site, f"{parent.path}/{key}", parent.saved.pop(key, {}))
        return self._noted(parent, key, open_node, step, frame)

    def ask(self, node: NodeContext, text: str) -> Generator[None, None, Any]:
        """Return this node's answer if one was given, or else leave its question open and keep RUNNING."""
        open_node = self._open_nodes[node.span]
        id = hashlib.sha256(open_node.path.encode()).hexdigest()[:12]
        if id in self.answers:
            # What follows the answer may read what later branches did before the wait, so they go first.
            open_node.is_answered = True
            node.wake()
            yield
            open_node.is_answered = False
            try:
                return node.convert_result(self.answers.pop(id))
            except InputError as error:
                self.refusal = error
        open_node.question = Question(id=id, text=text, answer_schema=node.result_schema())
        while True:
            yield

    def _live(self, open_node: OpenNode, step: Step, frame: StackFrame) -> Routine:
        site = open_node.site
        if site.node.kind == "timeout" and open_node.saved:
            seconds = option(site, "seconds")(frame)
            if time.time() - open_node.began >= seconds:
                return timed_out(site, seconds)
        self._open_nodes[frame.span] = open_node
        try:
            return (yield from step(frame))
        finally:
            del self._open_nodes[frame.span]

    def _noted(
        self, parent: OpenNode, key: str, open_node: OpenNode, step: Step, frame: StackFrame
    ) -> Routine:
        place = open_node.site.place
        facts = place.checker.facts(open_node.site.node, place.scope)
        symbols = frame.symbols
        before = {name: symbols.get(name, _UNSET) for name in facts.writes & place.scope.types.keys()}
        # A leaf may also change in place what it is given.
        given = {}
        if facts.leaves:
            given = {name: symbols.get(name) for name in facts.reads | facts.writes}
        fingerprints = {
            name: _fingerprint(value) for name, value in given.items() if isinstance(value, _CHANGEABLE)
        }

        def note(outcome: str, error: NodeError | None) -> None:
            if is_reactive(parent.site.node):
                return
            after = {name: symbols.get(name, _UNSET) for name in before}
            self._ends += 1
            parent.done[key] = {
                "outcome": outcome,
                "writes": {
                    name: _snapshot(value) for name, value in after.items() if value is not before[name]
                },
                "changes": {
                    name: _snapshot(given[name])
                    for name in fingerprints
                    if _fingerprint(given[name]) != fingerprints[name]
                },
                "number": self._ends,
                "error": error and _brief(error),
            }

        parent.open[key] = open_node
        try:
            outcome = yield from self._live(open_node, step, frame)
        except NodeError as error:
            note("error", error)
            raise
        finally:
            if parent.open.get(key) is open_node:
                del parent.open[key]
        timeout = outcome.error if isinstance(outcome, TimedOut) else None
        note("success" if outcome else "failure", timeout)
        return outcome

    def _replayed(self, site: Site, end: Json, frame: StackFrame) -> Routine:
        number = end.get("number", 0)
        self._ends = max(self._ends, number)
        for name, value in end.get("changes", {}).items():
            # Parallel branches are replayed in their order, which need not be that of their ends.
            held = frame.symbols.get(name)
            if isinstance(held, _CHANGEABLE) and self._changed_at.get(id(held), (0,))[0] < number:
                self._changed_at[id(held)] = number, held
                _overwrite(held, site.place.converter(name)(copy.deepcopy(value)))
        for name, value in end["writes"].items():
            frame.symbols[name] = or_null(site.place.converter(name))(copy.deepcopy(value))
        if end["outcome"] == "error":
            raise NodeError(**end["error"])
        if end["error"]:
            return TimedOut(NodeTimeout(**end["error"]))
        return end["outcome"] == "success"
        yield  # A routine is a generator.

    def _until_idle(self, root: OpenNode, routine: Routine, frame: StackFrame) -> Routine:
        assert frame.span is not None
        with closing(routine):
            try:
                while True:
                    signal = next(routine)
                    if signal is RUNNING and root.is_idle() and root.questions():
                        break
                    yield signal
            except StopIteration as stop:
                return stop.value
            self.notes = json.dumps(root.to_json())
            self.questions = root.questions()
            frame.span.status = "halted"
            frame.span.reason = "it waits for a person"
            frame.state.halt(routine, frame.span.reason)
        return False


def _brief(error: NodeError) -> Json:
    return error.to_json() | {
        "context": {key: error.context[key] for key in ("file", "line", "tree", "node")}
    }


def _fingerprint(value: Any) -> str:
    """A text that differs once the value has been changed in place."""
    return repr(vars(value) if isinstance(value, BaseModel) else value)


def _snapshot(value: Any) -> Any:
    """A copy that later changes do not reach. What cannot be saved is reported only if the turn waits."""
    if isinstance(value, _CHANGEABLE):
        with suppress(SessionError):
            return json_copy({"": value}, "")[""]
    return value


def _overwrite(value: Any, new: Any) -> None:
    """Give a value the content of `new` in place, since a caller's symbol or a list may hold it too."""
    if isinstance(value, list):
        value[:] = new
        return
    if isinstance(value, BaseModel):
        new = vars(value.model_validate(new))
        value = vars(value)
    value.clear()
    value.update(new)


def ask_person(
    node: Res[NodeContext], journal: Res[Journal], question: Template
) -> Generator[None, None, Any]:
    """Ask a person, and wait for as long as it takes. The answer has the type of the symbol after `->`."""
    return (yield from journal.ask(node, question))


def add_ask_person(library: Registry) -> None:
    """Add the action `ask_person` to `library`. It makes a session's turn wait for an answer."""
    library.action(ask_person)
