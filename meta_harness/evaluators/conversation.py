"""An evaluator for agents that talk: a model plays the user, and what the agent has done is then checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from bt_harness import ConfigurationError, Harness, InputError, Model, NodeError
from bt_harness.models import Message, blocking
from bt_harness.sessions import Session, Sessions, Turn
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text
from meta_harness.evaluation.scores import Score

Case = Mapping[str, Any]

_DONE = "[DONE]"
_ROLE = f"""You play a user who is talking to an agent. Your situation and goal:

{{goal}}

Write only the user's next message, briefly, as a person would. Give details when you are asked for them, \
and invent none. When your goal is met, or plainly will not be, write only {_DONE}"""
_GREETING = "Hello. How can I help?"
_HISTORY = "history"
_TRANSCRIPT_LENGTH = 3000


@dataclass(frozen=True)
class Conversation:
    """Each case is a session between the agent and a simulated user, who has the case's `goal`.

    The user's messages go to the tree's first input, and its first output is the reply. Its other inputs come
    from the case, but one named `history` gets the earlier messages. A case that has the first input opens
    with it. The user also answers `ask_person`.

    Args:
        user: The model that plays the user. Budgets cover it, but its tokens are not the agent's cost.
        check: `check(state, case)` scores the final state, and returns what any evaluator may.
        setup: `setup(case)` makes a fresh state, which leaves get as a resource. Without it, the state is a
            dict of the session's symbols and memory.
        turns: The most messages that the user sends.

    Raises:
        ConfigurationError: `user` is not a `Model`, or `turns` is under 1.
    """

    user: Model
    check: Callable[[Any, Case], Any]
    setup: Callable[[Case], object] | None = None
    turns: int = 10

    def __post_init__(self) -> None:
        if not isinstance(self.user, Model):
            raise ConfigurationError(
                f"the user needs a model of its own, as in Model(name); not {self.user!r}"
            )
        if self.turns < 1:
            raise ConfigurationError(f"a conversation needs at least one turn, not {self.turns}")

    def __call__(self, harness: Harness, case: Case) -> Score:
        """Hold the conversation. The feedback is the check's, and then the transcript."""
        tree = harness.spec.entry
        if not tree.inputs or not tree.outputs:
            raise ConfigurationError(f"to converse, the tree '{tree.name}' needs an input and an output")
        if not isinstance(case, Mapping) or not case.get("goal"):
            raise InputError("a conversation's case needs a 'goal', which tells the user what to want")
        resources = [self.setup(case)] if self.setup else []
        with Sessions(harness).scoped() as session:
            messages = self._talk(harness, session, case, resources)
            state = resources[0] if resources else session.symbols | session.memory
            checked = self.check(state, case)
        score = checked if isinstance(checked, Score) else Score(checked)
        return replace(score, feedback=f"{score.feedback}\n{_transcript(messages)}".strip())

    def _talk(self, harness: Harness, session: Session, case: Case, resources: list[object]) -> list[Message]:
        tree = harness.spec.entry
        first, *others = (symbol.name for symbol in tree.inputs)
        reply = next((name for name in tree.outputs if name != _HISTORY), _HISTORY)
        inputs = {name: case[name] for name in others if name in case}
        messages: list[Message] = []
        turn: Turn | None = None
        for _ in range(self.turns):
            question = turn.questions[0] if turn and turn.status == "waiting" else None
            if question:
                said = self._ask_user(case, messages, question.answer_schema)
            elif not messages and case.get(first):
                said = case[first]
            else:
                said = self._ask_user(case, messages)
            # "Yes, go ahead. [DONE]" still has to reach the agent.
            is_last = isinstance(said, str) and _DONE in said
            if is_last and not (said := said.replace(_DONE, "").strip()):
                break
            if _HISTORY in others:
                # A tree that returns its history has kept more in it, such as its tool calls.
                inputs[_HISTORY] = (turn and turn.outputs.get(_HISTORY)) or list(messages)
            if question:
                turn = session.answer(said, question.id, resources=resources)
            else:
                turn = session.turn({**inputs, first: said}, resources=resources)
            messages.append({"role": "user", "content": as_text(said)})
            messages.append({"role": "assistant", "content": _reply(turn, reply)})
            if is_last and turn.status != "waiting":
                break
        return messages

    def _ask_user(self, case: Case, messages: list[Message], schema: Any = None) -> Any:
        """The roles are swapped, since the model writes the user's side."""
        swapped: list[Message] = [{"role": "user", "content": _GREETING}]
        for message in messages:
            role = "assistant" if message["role"] == "user" else "user"
            swapped.append({"role": role, "content": message["content"]})
        system = _ROLE.format(goal=as_text(case["goal"]))
        return blocking(self.user.ask(swapped, system=system, schema=schema or None, temperature=0)).value


def _reply(turn: Turn, output: str) -> str:
    if turn.status == "error":
        error = turn.error or {}
        raise NodeError(error["message"], code=error["code"], retryable=error["retryable"])
    if turn.status == "waiting":
        return turn.questions[0].text
    return as_text(turn.outputs.get(output, "")).strip() or "(no reply)"


def _transcript(messages: list[Message]) -> str:
    """Every message is kept, since the end of a conversation is where it goes wrong."""
    room = max(40, _TRANSCRIPT_LENGTH // max(1, len(messages)))
    speakers = {"user": "User", "assistant": "Agent"}
    return "\n".join(
        f"{speakers[each['role']]}: {shorten(as_text(each['content']), room)}" for each in messages
    )
