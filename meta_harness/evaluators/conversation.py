"""An evaluator for agents that talk: a model plays the user, and what the agent has done is then checked."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from bt_harness import ConfigurationError, Harness, InputError, Model, NodeError
from bt_harness.models import Message, blocking
from bt_harness.sessions import Question, Session, Sessions, Turn
from bt_harness.spec import Tree
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import as_text
from meta_harness.evaluation.scores import Score

Case = Mapping[str, Any]

_DONE = "[DONE]"
_DONE_IN_ANY_CASE = re.compile(re.escape(_DONE), re.IGNORECASE)
_ROLE = f"""You play a user who is talking to an agent. Your situation and goal:

{{goal}}

Write only the user's next message, briefly, as a person would. Give details when you are asked for them, \
and invent none. When your goal is met, or plainly will not be, write only {_DONE}"""
_GREETING = "Hello. How can I help?"
_HISTORY = "history"
_TRANSCRIPT_LENGTH = 3000
_SHORTEST_LINE = 50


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
        """Hold the conversation of one case, and check what it left behind.

        Args:
            harness: The agent.
            case: The user's `goal`, any inputs of the tree, and whatever `setup` and `check` read.

        Returns:
            The check's score. Its feedback is followed by the transcript, with the agent's tool calls.

        Raises:
            ConfigurationError: The tree has no input, or no output.
            InputError: The case has no `goal`.
            NodeError: A turn of the agent ended in an error.
        """
        tree = harness.spec.entry
        if not tree.inputs or not tree.outputs:
            raise ConfigurationError(f"to converse, the tree '{tree.name}' needs an input and an output")
        if not isinstance(case, Mapping) or not case.get("goal"):
            raise InputError("a conversation's case needs a 'goal', which tells the user what to want")
        resources = [self.setup(case)] if self.setup else []
        # Each turn holds the whole history, so keeping them all would take time that grows with its cube.
        with Sessions(harness).scoped(kept_turns=1) as session:
            exchanges = self._talk(tree, session, case, resources)
            state = resources[0] if resources else session.symbols | session.memory
            checked = self.check(state, case)
        score = checked if isinstance(checked, Score) else Score(checked)
        return replace(score, feedback=f"{score.feedback}\n{_transcript(exchanges)}".strip())

    def _talk(self, tree: Tree, session: Session, case: Case, resources: list[object]) -> list[_Exchange]:
        first, *others = (symbol.name for symbol in tree.inputs)
        output = next((name for name in tree.outputs if name != _HISTORY), _HISTORY)
        inputs = {name: case[name] for name in others if name in case}
        exchanges: list[_Exchange] = []
        question: Question | None = None
        kept: list[Any] = []  # The history as the tree keeps it, which has its tool calls.
        for _ in range(self.turns):
            if not exchanges and case.get(first):
                said = case[first]
            else:
                said = self._ask_user(case, exchanges, question.answer_schema if question else None)
            # "Yes, go ahead. [DONE]" still has to reach the agent.
            is_last = isinstance(said, str) and bool(_DONE_IN_ANY_CASE.search(said))
            if is_last and not (said := _DONE_IN_ANY_CASE.sub("", said).strip()):
                break
            if question:
                turn = session.answer(said, question.id, resources=resources)
            else:
                if _HISTORY in others:
                    is_returned = _HISTORY in tree.outputs and kept
                    inputs[_HISTORY] = kept if is_returned else _messages(exchanges, "user", "assistant")
                turn = session.turn({**inputs, first: said}, resources=resources)
            reply = _reply(turn, output)
            earlier = kept
            kept = _history_after(turn, tree, session) or kept
            exchanges.append(_Exchange(as_text(said), _tool_calls(kept[len(earlier) :]), reply))
            question = turn.questions[0] if turn.status == "waiting" else None
            if is_last and not question:
                break
        return exchanges

    def _ask_user(self, case: Case, exchanges: list[_Exchange], schema: Any) -> Any:
        """The roles are swapped, since the model writes the user's side."""
        messages = [{"role": "user", "content": _GREETING}, *_messages(exchanges, "assistant", "user")]
        system = _ROLE.format(goal=as_text(case["goal"]))
        return blocking(self.user.ask(messages, system=system, schema=schema or None, temperature=0)).value


class _Exchange(NamedTuple):
    """A message of the user, the tool calls that it led to, and the agent's reply."""

    said: str
    tool_calls: list[str]
    reply: str


def _messages(exchanges: list[_Exchange], users_role: str, agents_role: str) -> list[Message]:
    messages: list[Message] = []
    for exchange in exchanges:
        messages.append({"role": users_role, "content": exchange.said})
        messages.append({"role": agents_role, "content": exchange.reply})
    return messages


def _reply(turn: Turn, output: str) -> str:
    if turn.status == "error":
        error = turn.error or {}
        raise NodeError(error["message"], code=error["code"], retryable=error["retryable"])
    if turn.status == "waiting":
        return turn.questions[0].text
    return as_text(turn.outputs.get(output, "")).strip() or "(no reply)"


def _history_after(turn: Turn, tree: Tree, session: Session) -> list[Any]:
    """The list named `history`, if the tree returns one or keeps one from turn to turn."""
    history = None
    if _HISTORY in tree.outputs:
        history = turn.outputs.get(_HISTORY)
    elif any(symbol.name == _HISTORY for symbol in tree.symbols):
        history = session.symbols.get(_HISTORY)
    return history if isinstance(history, list) else []


def _tool_calls(messages: list[Any]) -> list[str]:
    """Each call among some messages, with its result."""
    lines, calls = [], {}
    for message in messages:
        match message:
            case {"tool_calls": list(made)}:
                for call in made:
                    match call:
                        case {"id": str(id), "function": {"name": name, "arguments": arguments}}:
                            calls[id] = f"{name}({arguments})"
            case {"tool_call_id": str(id), "content": result} if id in calls:
                lines.append(f"{calls[id]} -> {as_text(result)}")
    return lines


def _transcript(exchanges: list[_Exchange]) -> str:
    """Every line is kept, since the end of a conversation is where it goes wrong."""
    lines = []
    for exchange in exchanges:
        lines.append(f"User: {exchange.said}")
        lines += [f"Tool: {call}" for call in exchange.tool_calls]
        lines.append(f"Agent: {exchange.reply}")
    room = max(_SHORTEST_LINE, _TRANSCRIPT_LENGTH // max(1, len(lines)))
    return "\n".join(shorten(line, room) for line in lines)
