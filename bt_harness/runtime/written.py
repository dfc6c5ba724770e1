"""A spec's own functions as leaves. Each call runs in the sandbox, with the functions that it needs."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

from py_trees.common import Status

from bt_harness.errors import InputError, NodeError
from bt_harness.runtime.registry import Leaf, Registry
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import Routine, StackFrame
from bt_harness.runtime.values import Converter, argument_converter, converter
from bt_harness.spec import Checker, Function, Parameter, Spec
from bt_harness.spec.functions import define
from bt_harness.spec.messages import shorten, suggest
from bt_harness.spec.subset import MAX_MEMORY, MAX_SECONDS
from bt_harness.spec.written import callable_leaves, functions_reached

if TYPE_CHECKING:  # The sandbox is loaded by the first call.
    from bt_harness.runtime.sandbox import Outcome, SandboxCall

_LIMITS_PASSED = {
    "time_limit": f"it ran for more than {MAX_SECONDS:g} seconds",
    "memory_limit": f"it needed more than {MAX_MEMORY // 10**6} MB of memory",
}
_ARGUMENTS = "__bth_arguments"


def with_functions(library: Registry, spec: Spec) -> Registry:
    """The library, or a copy in which the spec's functions are leaves too."""
    if not spec.functions:
        return library
    extended = copy.copy(library)
    extended.leaves, extended.signatures = dict(library.leaves), dict(library.signatures)
    for function in spec.functions:
        written = Written(function, spec, library)
        extended.signatures[function.name] = written.signature
        # It counts as stateful because a halt must reach it.
        extended.leaves[function.name] = Leaf(
            written.signature,
            written,
            slots=(),
            loop=None,
            is_async=False,
            is_stateful=True,
            returns_bool=False,
        )
    return extended


def call_function(spec: Spec, name: str, arguments: Mapping[str, Any], library: Registry) -> Any:
    """SandboxCall one of a spec's functions in the sandbox, outside any tree.

    Args:
        spec: The spec that defines it. Its functions are checked first; its trees are not.
        name: The function's name.
        arguments: Values by the names of its parameters.
        library: The library whose pure leaves and records it may use.

    Returns:
        What it returned, in its declared type, or None where it gave that to fail.

    Raises:
        SpecError: The functions are not valid with this library.
        InputError: There is no such function, or the arguments do not fit it.
        NodeError: It raised, returned another type or passed a limit. The message names the line.
    """
    Checker(spec, library).check_functions()
    functions = {function.name: function for function in spec.functions}
    if name not in functions:
        raise InputError(f"the spec has no function '{name}'; {suggest(name, functions)}")
    return Written(functions[name], spec, library)(**arguments)


class Written:
    """One function of a checked spec."""

    def __init__(self, function: Function, spec: Spec, library: Registry) -> None:
        self._function, self._spec, self._library = function, spec, library
        definition = define(function.text)
        self.signature, self._fails_with_none = definition.signature, definition.fails_with_none

    def __call__(self, /, **arguments: Any) -> Any:
        """SandboxCall it on this thread, with arguments that nothing has checked."""
        checked = _Arguments(self.signature.name, self.signature.parameters, self._library)((), arguments)
        return self._value(self._call(checked).block())

    def step(self, site: Site, frame: StackFrame, arguments: dict[str, Any]) -> Routine:
        """The work of a node that calls it."""
        is_test = site.node.kind == "condition"
        outcome = yield from self._call(arguments, is_test).run(frame.state)
        if outcome.printed and frame.span:
            frame.span.notes += outcome.printed.splitlines()
        value = self._value(outcome)
        if is_test:
            return value
        if value is None and self._fails_with_none:
            return False
        if site.node.targets:
            frame.symbols[site.node.targets[0]] = site.convert_result(value)
        return True

    def _call(self, arguments: dict[str, Any], is_test: bool = False) -> SandboxCall:
        from bt_harness.runtime.sandbox import SandboxCall
        from bt_harness.runtime.sandbox_process import plain

        try:
            inputs = {_ARGUMENTS: plain(arguments)}
        except (TypeError, OverflowError) as error:
            raise InputError(f"an argument cannot enter the sandbox, since {error}") from None
        call = f"{self._function.name}(**{_ARGUMENTS})"
        # Only inside the sandbox can a match, say, be asked for its truth.
        last_line = f"True if {call} else False" if is_test else call
        return SandboxCall(f"{self._code}\n{last_line}", inputs, self._leaves)

    def _value(self, outcome: Outcome) -> Any:
        if outcome.code:
            raise self._error(outcome.code, _LIMITS_PASSED.get(outcome.code, outcome.message), outcome.line)
        if self.signature.returns is None or (outcome.value is None and self._fails_with_none):
            return None
        try:
            return self._convert(outcome.value)
        except InputError as error:
            raise self._error("invalid_value", str(error), None) from None

    def _error(self, code: str, message: str, line: int | None) -> NodeError:
        """An error that names the spec's file and line. `line` counts in the code that was sent."""
        function, offset = self._locate(line)
        number = function.source.line + offset
        quoted = shorten(function.text.split("\n")[offset].strip(), 100)
        where = f"{self._spec.file}:{number}: in function {function.name}"
        if offset:
            where += f", `{quoted}`"
        context = {"function": function.name, "function_line": number}
        return NodeError(f"{where}: {message}", code=code, context=context)

    def _locate(self, line: int | None) -> tuple[Function, int]:
        if line is not None:
            for function in self._needed:
                length = function.text.count("\n") + 1
                if line <= length:
                    return function, line - 1
                line -= length
        return self._function, 0

    @cached_property
    def _needed(self) -> list[Function]:
        return functions_reached(self._spec, [self._function.name])

    @cached_property
    def _code(self) -> str:
        return "\n".join(function.text for function in self._needed)

    @cached_property
    def _leaves(self) -> dict[str, Callable[..., Any]]:
        used = {name for function in self._needed for name in define(function.text).uses}
        used -= {function.name for function in self._needed}
        library = self._library
        return {
            name: _as_function(library.leaves[name], library)
            for name in callable_leaves(library)
            if name in used
        }

    @cached_property
    def _convert(self) -> Converter:
        assert self.signature.returns is not None
        return converter(self.signature.returns, self._library.models, "the result")


class _Arguments:
    """Holds a call's arguments to the types and ranges of the parameters, as a node's are held."""

    def __init__(self, owner: str, parameters: tuple[Parameter, ...], library: Registry) -> None:
        self._owner = owner
        self._parameters = {parameter.name: parameter for parameter in parameters}
        self._converters = {each.name: argument_converter(each, library.models) for each in parameters}

    def __call__(self, positional: tuple[Any, ...], named: Mapping[str, Any]) -> dict[str, Any]:
        given = dict(zip(self._parameters, positional, strict=False)) | dict(named)
        required = {name for name, parameter in self._parameters.items() if parameter.required}
        has_surplus = len(given) < len(positional) + len(named)  # Too many, or one is given twice.
        if has_surplus or not required <= given.keys() <= self._parameters.keys():
            takes = ", ".join(map(str, self._parameters.values()))
            raise InputError(f"the arguments do not fit {self._owner}({takes})")
        for name, value in given.items():
            parameter = self._parameters[name]
            value = self._converters[name](value)
            given[name] = parameter.convert(value) if parameter.convert else value
        return given


def _as_function(leaf: Leaf, library: Registry) -> Callable[..., Any]:
    """A pure leaf as written code calls it. A condition gives a bool, and an action that fails gives None."""
    check = _Arguments(leaf.signature.name, leaf.signature.parameters, library)

    def call(*positional: Any, **named: Any) -> Any:
        given = check(positional, named)
        args, kwargs = [], {}
        for written, slot in leaf.slots:
            assert isinstance(slot, Parameter)
            if slot.name not in given:
                given[slot.name] = slot.default_factory() if slot.default_factory else written.default
            if written.kind is inspect.Parameter.KEYWORD_ONLY:
                kwargs[slot.name] = given[slot.name]
            else:
                args.append(given[slot.name])
        value = leaf.function(*args, **kwargs)
        is_condition = leaf.signature.kind == "condition"
        if isinstance(value, Status):
            return value is Status.SUCCESS if is_condition else None
        return bool(value) if is_condition else value

    return call
