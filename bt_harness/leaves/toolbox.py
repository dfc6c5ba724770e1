"""The one door between a model and a library's actions."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from typing import Any

from bt_harness.errors import ConfigurationError, InputError, is_fatal, is_outage
from bt_harness.models.callbacks import call_back
from bt_harness.runtime import Registry, Run
from bt_harness.runtime.program import Program, Settings
from bt_harness.runtime.registry import Leaf
from bt_harness.runtime.resources import Resources
from bt_harness.runtime.values import converter
from bt_harness.spec import Argument, Node, Spec, Symbol, Tree, Type, variable
from bt_harness.spec.messages import suggest
from bt_harness.spec.operations import as_text

Approver = Callable[[str, dict[str, Any]], bool | Awaitable[bool]]

FINISH = "finish"
_RESULT = "the result"  # No parameter can have this name.
_SETTINGS = Settings(fuse=True, tick_period=0.01, hooks=(), middleware=())
_NOT_THE_MODELS_FAULT = ("budget", "configuration")


class Toolbox:
    """Of an action's matching rules the strictest wins, and one that matches none is denied."""

    def __init__(
        self,
        library: Registry,
        allow: Sequence[str],
        confirm: Sequence[str],
        deny: Sequence[str],
        approve: Approver | None,
    ) -> None:
        # Built-in leaves are left out, so that "*" never hands a model the model.
        actions = [
            name
            for name, leaf in library.leaves.items()
            if leaf.signature.kind == "action" and name not in library.replaceable
        ]
        self._library, self._approve = library, approve
        self._confirmed = _matching(confirm, actions)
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

    def describe(self, offered: Sequence[str], answer: Type) -> str:
        """Signatures cost fewer tokens than schemas, and weak models do not mistake them for arguments."""
        lines, types = [], [answer]
        for name in offered:
            signature = self.tools[name].signature
            parameters = [p for p in signature.parameters if p.direction == "in"]
            doc = f": {' '.join(signature.doc.split())}" if signature.doc else ""
            lines.append(f"- {name}({', '.join(map(str, parameters))}){doc}")
            types += [p.type for p in parameters]
        lines.append(f"- {FINISH}(answer: {answer}): Give your final answer.")
        records = {
            name for kind in types for name in re.findall(r"\w+", str(kind))
        } & self._library.models.keys()
        for name in sorted(records):
            lines.append(f"{name} is: {as_text(self._library.models[name].model_json_schema())}")
        return "\n".join(lines)

    async def call(
        self, name: str, arguments: dict[str, Any], offered: Sequence[str], resources: Sequence[object]
    ) -> str:
        """What the model is told. Only outages and faults of the set-up are raised."""
        if name not in self.tools or name not in offered:
            return f"Denied: you have no tool {name!r}. Your tools: {', '.join(offered)}."
        try:
            checked = self._checked(name, arguments)
        except InputError as error:
            return f"Error: {error}"
        if name in self._confirmed:
            assert self._approve
            if await call_back(self._approve, name, checked) is not True:
                return "Denied: the user did not approve this call."
        # As a tree of one node, every kind of leaf runs as it would in a spec. Arguments are its inputs,
        # so a model's text is never read as a spec or a template.
        outputs = (_RESULT,) if self.tools[name].signature.returns else ()
        node = Node("action", name, tuple(Argument(key, variable(key)) for key in checked), targets=outputs)
        program = Program(Spec((Tree(name, tuple(map(Symbol, checked)), outputs, (), node),)), self._library)
        borrowed = Resources("run", (), (), None, resources)
        result = await Run(program, _SETTINGS, checked, borrowed, None, trace=False, offload=True).drive()
        if result.error:
            cause = result.error.__cause__ or result.error
            if (
                is_outage(result.error)
                or is_fatal(result.error)
                or result.error.code in _NOT_THE_MODELS_FAULT
            ):
                raise cause
            return f"Error: {type(cause).__name__}: {cause}"
        if result.outcome != "success":
            return "The tool failed."
        value = result.outputs.get(_RESULT)
        return "Done." if value is None else as_text(value)

    def _checked(self, name: str, arguments: dict[str, Any]) -> dict[str, Any]:
        parameters = {p.name: p for p in self.tools[name].signature.parameters if p.direction == "in"}
        checked: dict[str, Any] = {}
        for key, value in arguments.items():
            if (parameter := parameters.get(key)) is None:
                raise InputError(f"{name} has no argument {key!r}; {suggest(key, parameters)}")
            if value is None and parameter.nullable:
                checked[key] = None
            else:
                checked[key] = converter(parameter.type, self._library.models, repr(key), parameter.range)(
                    value
                )
        if missing := [str(p) for p in parameters.values() if p.required and p.name not in checked]:
            raise InputError(f"{name} needs {' and '.join(missing)}")
        return checked


def _matching(patterns: Iterable[str], actions: Sequence[str]) -> set[str]:
    """A misspelled rule must not pass silently: it may be the one that was meant to deny."""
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
