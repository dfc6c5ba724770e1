"""A leaf in which a model calls a library's actions until it can answer."""

from __future__ import annotations

import inspect
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import partial
from typing import Annotated, Any, Literal

from annotated_types import Interval
from py_trees.common import Status

from bt_harness.errors import ConfigurationError, InputError
from bt_harness.leaves.asking import (
    Temperature,
    TokenLimit,
    earlier_messages,
    report,
    result_shape,
    wants_text,
)
from bt_harness.leaves.dialogue import Dialogue, Offer
from bt_harness.leaves.substeps import once
from bt_harness.leaves.toolbox import FINISH, Approver, Toolbox, users_actions
from bt_harness.models import Message, Model, Reasoning
from bt_harness.models.answers import object_schema
from bt_harness.models.messages import arguments_of, checked
from bt_harness.runtime import NodeContext, Port, Registry, Res, Template
from bt_harness.runtime.annotations import hints_of
from bt_harness.runtime.controls import together
from bt_harness.runtime.jobs import Continuation
from bt_harness.runtime.state import Routine, StackFrame
from bt_harness.spec.operations import as_text
from bt_harness.spec.types import STR

MAX_CALLS_IN_A_STEP = 32


def add_agent(
    library: Registry,
    *,
    allow: Sequence[str] = (),
    confirm: Sequence[str] = (),
    deny: Sequence[str] = (),
    approve: Approver | None = None,
    name: str = "agent",
) -> None:
    """Add an agent whose tools are actions that `library` already has.

    A spec, and so a search, can give the agent fewer tools but never more.

    Args:
        library: Where the tools are, and where the agent is registered.
        allow: Actions that it may call, named outright or as in `"get_*"`.
        confirm: Actions that it may call only if `approve(name, arguments)` returns True.
        deny: Actions that it is not shown. The strictest matching rule wins.
        approve: A function, plain or async.
        name: The leaf's name in specs.

    Raises:
        ConfigurationError: A rule matches no action, no tool is left, or `confirm` has no `approve`.
    """
    toolbox = Toolbox(library, allow, confirm, deny, approve)
    if {FINISH, name} & toolbox.tools.keys():
        raise ConfigurationError(f"a tool cannot be named {FINISH!r} or {name!r}; rename or deny it")

    async def agent(
        node: Res[NodeContext],
        client: Res[Model],
        prompt: Template,
        tools: list[str] | None = None,
        max_steps: Annotated[int, Interval(ge=1, le=100)] = 8,
        system: Template | None = None,
        steps: Port[list[dict[str, Any]]] | None = None,
        model: str | None = None,
        temperature: Temperature | None = None,
        max_tokens: TokenLimit | None = None,
        history: Port[list[Message]] | None = None,
        descriptions: Template | None = None,
        reasoning: Reasoning | None = None,
        **resources: object,
    ) -> Any:
        """Let a model call tools until it gives an answer of the type of the symbol after `->`.

        Fails if `max_steps` steps bring no answer. `tools` narrows the tools, and `descriptions` replaces
        what the model is told of them, with a line `tool: text` for each. `history` names a list symbol of
        earlier messages, which is extended, and `steps` one that gets each call and its result.
        """
        offer = _offer(node, toolbox, list(toolbox.tools) if tools is None else tools, descriptions)
        earlier = earlier_messages(history)
        messages = [*map(checked, earlier), checked({"role": "user", "content": prompt})]
        options = {"model": model, "temperature": temperature, "max_tokens": max_tokens}
        dialogue = Dialogue(client, offer, messages, system, reasoning=reasoning, **options)
        return Continuation(_Activation(node, toolbox, offer.names, dialogue, max_steps, steps, history).run)

    _declare(agent, toolbox)
    # A proposing model reads this, and cannot improve descriptions that it has not seen.
    tools = toolbox.signature_lines(list(toolbox.tools), toolbox.descriptions(None))
    agent.__doc__ = "\n".join([inspect.cleandoc(agent.__doc__ or ""), "Its tools:", *tools])
    agent.toolbox = toolbox  # type: ignore[attr-defined]
    # An async resource is opened on the loop of the leaf that needs it, and the tools will use it there.
    loops = [leaf.loop for leaf in toolbox.tools.values() if leaf.loop and leaf.signature.needs]
    library.action(agent, name=name, loop=loops[0] if loops else "trio")


@dataclass
class _Activation:
    """One call of an agent leaf, from its prompt to its answer."""

    node: NodeContext
    toolbox: Toolbox
    offered: Sequence[str]
    dialogue: Dialogue
    max_steps: int
    steps: Port[list[dict[str, Any]]] | None
    history: Port[list[Message]] | None
    taken: list[dict[str, Any]] = field(default_factory=list)

    def run(self, frame: StackFrame) -> Routine:
        if self.steps:
            self.steps.set([])
        for left in reversed(range(self.max_steps)):
            reply = yield from once(frame, partial(self.dialogue.ask, is_last=not left))
            message = self.dialogue.hear(reply)
            if message is None:
                continue
            calls = message.get("tool_calls", [])
            if len(calls) > 1 or (calls and calls[0]["function"]["name"] != FINISH):
                if left:
                    self._note(message, (yield from self._call_tools(frame, calls)))
                continue
            try:
                answer = self._answer(message)
            except InputError as error:
                if calls:
                    self._note(message, [f"Error: {error}"])
                else:
                    self.dialogue.tell(f"That is no answer: {error}. Give it by calling {FINISH}.")
            else:
                self._remember({"role": "assistant", "content": as_text(answer)})
                return answer
        # Without an answer too, the next turn must know what the tools have done.
        self._remember()
        return Status.FAILURE

    def _answer(self, message: Message) -> Any:
        if "tool_calls" in message:
            arguments = arguments_of(message["tool_calls"][0]) or {}
            if "answer" not in arguments:
                raise InputError("finish needs the argument 'answer'")
            answer = arguments["answer"]
        elif wants_text(self.node):
            answer = message["content"]
        else:
            try:
                answer = result_shape(self.node).read(message["content"])
            except ValueError as error:
                raise InputError(str(error)) from None
        return self.node.convert_result(as_text(answer) if wants_text(self.node) else answer)

    def _call_tools(self, frame: StackFrame, calls: list[dict[str, Any]]) -> Routine:
        """The calls are approved one by one, and then run as the children of a `parallel` would."""
        results = [f"Error: a step has room for {MAX_CALLS_IN_A_STEP} calls."] * len(calls)

        def run(index: int, name: str, arguments: dict[str, Any]) -> Routine:
            number = len(self.taken) + index
            results[index] = yield from self.toolbox.call(frame, self.node.library, number, name, arguments)
            return True

        admitted = []
        for index, call in enumerate(calls[:MAX_CALLS_IN_A_STEP]):
            name = call["function"]["name"]
            if name == FINISH:
                results[index] = f"Error: call {FINISH} alone, when you have read the other results."
                continue
            verdict = yield from self.toolbox.admit(frame, name, arguments_of(call), self.offered)
            if isinstance(verdict, str):
                results[index] = verdict
            else:
                admitted.append(partial(run, index, name, verdict))
        yield from together(frame, admitted, len(admitted), len(admitted))
        return results

    def _note(self, message: Message, results: list[str]) -> None:
        """Tell the model the results of its calls, and add them to `steps`, the trace and the events."""
        told = self.dialogue.tell_results(message, results)
        for call, result in zip(message["tool_calls"], told, strict=True):
            tool = call["function"]["name"]
            arguments = arguments_of(call) or {}
            self.taken.append({"tool": tool, "arguments": arguments, "result": result})
            self.node.note(f"{tool}({as_text(arguments)}) -> {result}")
            report(self.node, **self.taken[-1])
        if self.steps:
            self.steps.set(self.taken)

    def _remember(self, *last: Message) -> None:
        if self.history:
            self.history.set([*self.dialogue.transcript, *last])


def _offer(node: NodeContext, toolbox: Toolbox, names: list[str], written: str | None) -> Offer:
    descriptions = toolbox.descriptions(written)
    schemas = toolbox.schemas(list(dict.fromkeys(names)), descriptions)
    if wants_text(node):
        kind = STR
        answer = {"type": "string"}
    else:
        kind = node.result_type or STR
        answer = node.result_schema()
    # A text needs no tool, since it is simply the reply that calls none.
    if not wants_text(node) or not schemas:
        parameters = object_schema(answer=answer)
        schemas.append({"name": FINISH, "description": "Give your final answer.", "parameters": parameters})
    return Offer(names, schemas, toolbox.listing(names, descriptions, kind), answer)


def toolboxes(library: Registry) -> dict[str, Toolbox]:
    """The tools of each of a library's agents, by the name of its leaf."""
    found = {name: getattr(leaf.function, "toolbox", None) for name, leaf in library.leaves.items()}
    return {name: toolbox for name, toolbox in found.items() if isinstance(toolbox, Toolbox)}


def guarded_actions(library: Registry) -> set[str]:
    """The names of a library's actions that the rules of any of its agents deny or want confirmed.

    A search never adds a call of one. A rule such as `"delete_*"` also covers actions registered after it.

    Args:
        library: The library that holds the agents and the actions.

    Returns:
        The names of those actions.
    """
    guards = [guard for toolbox in toolboxes(library).values() for guard in toolbox.guards]
    return {name for name in users_actions(library) if any(fnmatchcase(name, guard) for guard in guards)}


def _declare(agent: Any, toolbox: Toolbox) -> None:
    """Put the tools' names and resources in the leaf's signature, so that both are checked before a run."""
    kinds = dict.fromkeys(kind for leaf in toolbox.tools.values() for kind in leaf.signature.needs)
    kinds.pop(NodeContext, None)
    res: Any = Res
    choice: Any = Literal
    resources = {f"resource_{index}": res[kind] for index, kind in enumerate(kinds)}
    names: Any = choice[tuple(toolbox.tools)]
    *own, _ = inspect.signature(agent).parameters.values()
    agent.__annotations__ = hints_of(agent) | resources | {"tools": list[names] | None}
    agent.__signature__ = inspect.Signature(
        [*own, *(inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in resources)]
    )
