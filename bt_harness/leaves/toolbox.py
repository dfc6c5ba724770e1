"""The one door between a model and a library's actions."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, partial
from typing import Any

from bt_harness.errors import ConfigurationError, InputError, NodeError, is_fatal, is_outage
from bt_harness.images import Image, is_image
from bt_harness.leaves.substeps import RESULT, compile_call, once
from bt_harness.models.callbacks import call_back
from bt_harness.runtime import Registry
from bt_harness.runtime.annotations import hints_of
from bt_harness.runtime.observing import observed
from bt_harness.runtime.registry import Leaf
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import Routine, StackFrame, Step
from bt_harness.runtime.values import argument_converter, json_schema
from bt_harness.spec import Parameter, Type
from bt_harness.spec.messages import suggest
from bt_harness.spec.operations import as_text

Approver = Callable[[str, dict[str, Any]], bool | Awaitable[bool]]

FINISH = "finish"
_NOT_THE_MODELS_FAULT = ("budget", "configuration")


class Toolbox:
    """An agent's tools: how they are described to the model, and how its calls are checked and run.

    Of the rules that match an action the strictest wins, and an action that matches none is denied.
    """

    def __init__(
        self,
        library: Registry,
        allow: Sequence[str],
        confirm: Sequence[str],
        deny: Sequence[str],
        approve: Approver | None,
    ) -> None:
        actions = users_actions(library)
        self._library, self._approve = library, approve
        self._confirmed = _matching(confirm, actions)
        self._compiled: dict[tuple[Leaf, tuple[str, ...]], tuple[Site, Step]] = {}
        self._parameters_schema = cache(self._schema_of)
        self.guards = (*confirm, *deny)
        permitted = (_matching(allow, actions) | self._confirmed) - _matching(deny, actions)
        self.tools: dict[str, Leaf] = {name: library.leaves[name] for name in actions if name in permitted}
        if not self.tools:
            raise ConfigurationError("an agent needs a tool; name the library's actions in allow or confirm")
        if self._confirmed & permitted and approve is None:
            raise ConfigurationError("confirm needs approve=, a function of a tool's name and arguments")
        for name, leaf in self.tools.items():
            if any(p.required and p.direction != "in" for p in leaf.signature.parameters):
                raise ConfigurationError(
                    f"{name} names a symbol of the tree, so it cannot be a tool; deny it"
                )

    def descriptions(self, written: str | None) -> dict[str, str]:
        """Each tool's docstring, unless `written` has a line `tool: description` for it."""
        found = {name: " ".join(leaf.signature.doc.split()) for name, leaf in self.tools.items()}
        for line in filter(None, map(str.strip, (written or "").split("\n"))):
            name, colon, text = map(str.strip, line.partition(":"))
            if not colon or name not in found:
                advice = suggest(name, found)
                raise InputError(f"each line of descriptions is `tool: text`, not {line!r:.60}; {advice}")
            found[name] = text
        return found

    def schemas(self, offered: Sequence[str], descriptions: Mapping[str, str]) -> list[dict[str, Any]]:
        """The tools as `Model.ask_with_tools` takes them."""
        return [
            {"name": name, "description": descriptions[name], "parameters": self._parameters_schema(name)}
            for name in offered
        ]

    def _schema_of(self, name: str) -> dict[str, Any]:
        from pydantic import PydanticUserError, TypeAdapter

        parameters = self._parameters(name)
        properties = {}
        shared: dict[str, Any] = {}
        for parameter in parameters.values():
            try:
                # The annotation says more than the spec's type: a range, a date's format, a description.
                schema = TypeAdapter(hints_of(self.tools[name].function)[parameter.name]).json_schema()
            except (KeyError, ConfigurationError, PydanticUserError):
                schema = dict(json_schema(parameter.type, self._library.models))
            shared |= schema.pop("$defs", {})
            properties[parameter.name] = schema
        required = [parameter.name for parameter in parameters.values() if parameter.required]
        schema = {"type": "object", "properties": properties, "required": required}
        if shared:
            schema["$defs"] = shared
        return schema

    def signature_lines(self, offered: Sequence[str], descriptions: Mapping[str, str]) -> list[str]:
        """A line for each tool, with its parameters and its description."""
        lines = []
        for name in offered:
            parameters = ", ".join(map(str, self._parameters(name).values()))
            description = f": {descriptions[name]}" if descriptions[name] else ""
            lines.append(f"- {name}({parameters}){description}")
        return lines

    def listing(self, offered: Sequence[str], descriptions: Mapping[str, str], answer: Type) -> str:
        """The tools as text for a prompt.

        Signatures cost fewer tokens than schemas, and weak models do not mistake them for arguments.
        """
        lines = self.signature_lines(offered, descriptions)
        lines.append(f"- {FINISH}(answer: {answer}): Give your final answer.")
        types = [answer, *(p.type for name in offered for p in self._parameters(name).values())]
        mentioned = {name for kind in types for name in re.findall(r"\w+", str(kind))}
        for name in sorted(mentioned & self._library.models.keys()):
            lines.append(f"{name} is: {as_text(self._library.models[name].model_json_schema())}")
        return "\n".join(lines)

    def admit(
        self, frame: StackFrame, name: str, arguments: dict[str, Any] | None, offered: Sequence[str]
    ) -> Routine:
        """Returns the checked arguments of a call that may go ahead, or else the text that refuses it."""
        if name not in self.tools or name not in offered:
            return f"Denied: you have no tool {name!r}. Your tools: {', '.join(offered)}."
        if arguments is None:
            return "Error: the arguments are not a JSON object."
        try:
            checked = self._checked(name, arguments)
        except InputError as error:
            return f"Error: {error}"
        if name in self._confirmed:
            is_approved = yield from once(frame, partial(self._is_approved, name, checked))
            if not is_approved:
                return "Denied: the user did not approve this call."
        return checked

    async def _is_approved(self, name: str, arguments: dict[str, Any]) -> bool:
        assert self._approve
        return await call_back(self._approve, name, arguments) is True

    def call(
        self, frame: StackFrame, library: Registry, index: int, name: str, arguments: dict[str, Any]
    ) -> Routine:
        """Run an admitted call as the agent's child number `index`. Returns what the model is told.

        The tool is taken from `library`, the one that the spec runs with, where a test may have replaced it.
        Only outages and faults of the set-up are raised.
        """
        key = library.leaves[name], tuple(arguments)
        if key not in self._compiled:
            self._compiled[key] = compile_call(library, name, arguments)
        site, action = self._compiled[key]
        own = frame.fork(symbols=dict(arguments), rivals=())
        observer = frame.state.observer
        may_wait = bool(observer and observer.follow)

        def step(frame: StackFrame) -> Routine:
            outcome = yield from action(frame)
            # A turn that waits stores the result, and text can always be stored.
            if may_wait and frame.symbols.get(RESULT) is not None:
                frame.symbols[RESULT] = _observation(frame.symbols[RESULT])
            return outcome

        try:
            succeeded = yield from (observed(site, index, step) if observer else step)(own)
        except NodeError as error:
            cause = error.__cause__ or error
            if may_wait:
                # Only the message outlasts a wait, and the model must read the same text after it.
                told = error.message.removeprefix(site.error("").message)
            else:
                told = f"{type(cause).__name__}: {cause}"
            if not (is_outage(error) or is_fatal(error) or error.code in _NOT_THE_MODELS_FAULT):
                return f"Error: {told}"
        else:
            return _observation(own.symbols.get(RESULT)) if succeeded else "The tool failed."
        raise cause

    def _parameters(self, name: str) -> dict[str, Parameter]:
        return {p.name: p for p in self.tools[name].signature.parameters if p.direction == "in"}

    def _checked(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        parameters = self._parameters(name)
        checked: dict[str, Any] = {}
        for key, value in arguments.items():
            if (parameter := parameters.get(key)) is None:
                raise InputError(f"{name} has no argument {key!r}; {suggest(key, parameters)}")
            checked[key] = argument_converter(parameter, self._library.models)(value)
            if parameter.convert:
                parameter.convert(checked[key])  # Only to check it: the call converts it again.
        if missing := [str(p) for p in parameters.values() if p.required and p.name not in checked]:
            raise InputError(f"{name} needs {' and '.join(missing)}")
        return checked


def users_actions(library: Registry) -> list[str]:
    """The actions that rules can match. Built-in ones are left out, so "*" never hands a model the model."""
    return [
        name
        for name, leaf in library.leaves.items()
        if leaf.signature.kind == "action" and name not in library.replaceable
    ]


def _observation(value: Any) -> str:
    """A tool's result as the model is told it."""
    if value is None:
        return "Done."
    return str(Image(value)) if is_image(value) else as_text(value)


def _matching(patterns: Iterable[str], actions: Sequence[str]) -> set[str]:
    """The actions that match a pattern. One that matches none is refused: it may be a misspelled `deny`."""
    if isinstance(patterns, str):
        raise ConfigurationError(f"allow, confirm and deny are lists; write [{patterns!r}]")
    found: set[str] = set()
    for pattern in patterns:
        matches = {name for name in actions if isinstance(pattern, str) and fnmatchcase(name, pattern)}
        if not matches:
            advice = suggest(str(pattern), actions, "register it before the agent")
            raise ConfigurationError(f"no action of the library is named {pattern!r}; {advice}")
        found |= matches
    return found
