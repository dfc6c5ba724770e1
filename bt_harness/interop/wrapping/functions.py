"""A function as a spec of one action, whose arguments are the function's tuned defaults."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import FunctionType
from typing import Any, Literal, get_args, get_origin

from bt_harness.errors import ConfigurationError, SpecError
from bt_harness.frameworks import watch_frameworks
from bt_harness.frameworks.reporting import as_model_error
from bt_harness.harness import Harness
from bt_harness.library import Library
from bt_harness.origin import Origin
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.annotations import hints_of, parameter_of
from bt_harness.spec import Argument, Expr, Node, Parameter, Signature, Spec, Symbol, Tree, literal, variable
from bt_harness.spec.signatures import bind
from bt_harness.spec.templates import parse_template
from bt_harness.spec.types import ANY

RESULT = "result"

_ABOUT_PROMPTS = "Its prompts are passed on as they are, with no holes filled in: write {{ and }} for braces."
_ABOUT_PLACEHOLDERS = "Keep each {{name}}: it is a placeholder that the agent fills in itself."


class WrappedFunction:
    def __init__(self, function: Callable[..., Any], source: str = "a Python function") -> None:
        """`source` is what messages call the agent."""
        self._function = function
        self._signature = inspect.signature(function)
        self._body = _body_of(function)
        name = getattr(getattr(function, "func", function), "__name__", "")
        name = name if name.isidentifier() else "agent"
        if inspect.isgeneratorfunction(self._body) or inspect.isasyncgenfunction(self._body):
            raise ConfigurationError(f"{name} is a generator; wrap a function that returns its whole answer")
        library = Library(builtins=False)
        library.action(self._leaf(), name=name, loop=loop_of(self._body) if self._is_async else None)
        self._leaf_signature = library.signatures[name]
        base = _spec_of(self._leaf_signature)
        objection = functools.partial(_objection, base, self._leaf_signature)
        try:
            self.harness = Harness(base, library, origin=Origin(source, objection, structure=False))
        except SpecError as error:
            raise ConfigurationError(f"a default of {name} does not fit: {error.message}") from None

    def tuned_values(self, spec: Spec) -> dict[str, Any]:
        """The value that a spec gives to each tuned parameter."""
        parameters = self._leaf_signature.parameters
        given = bind(spec.entry.root, parameters, self._leaf_signature.name)
        return {
            p.name: _value_of(given[p]) if p in given else p.default for p in parameters if not p.required
        }

    def rebuilt(self, spec: Spec) -> Callable[..., Any]:
        function = self._function
        tuned = self.tuned_values(spec)
        written = self._signature.parameters.values()
        signature = self._signature.replace(
            parameters=[each.replace(default=tuned.get(each.name, each.default)) for each in written]
        )

        def call(*positional: Any, **named: Any) -> Any:
            bound = signature.bind(*positional, **named)
            bound.arguments = tuned | bound.arguments
            return function(*bound.args, **bound.kwargs)

        better = functools.update_wrapper(_awaiting(call) if self._is_async else call, function, updated=())
        better.__signature__ = signature  # type: ignore[attr-defined]
        return better

    @property
    def _is_async(self) -> bool:
        return inspect.iscoroutinefunction(self._function) or inspect.iscoroutinefunction(self._body)

    def _leaf(self) -> Callable[..., Any]:
        """The function with only its inputs and its tuned parameters, so that no edit can name another."""
        function, signature = self._function, self._signature

        def call(**arguments: Any) -> Any:
            bound = inspect.BoundArguments(signature, arguments)
            return function(*bound.args, **bound.kwargs)

        def leaf(**arguments: Any) -> Any:
            with _calling_models():
                return call(**arguments)

        async def async_leaf(**arguments: Any) -> Any:
            with _calling_models():
                return await call(**arguments)

        shown = sorted(self._shown_parameters(), key=lambda each: each.default is not each.empty)
        made: Any = async_leaf if self._is_async else leaf
        made.__signature__ = inspect.Signature(shown)
        made.__annotations__ = {each.name: each.annotation for each in shown}
        lines = [inspect.getdoc(self._body) or "", _ABOUT_PROMPTS]
        if any(isinstance(each.default, str) and "{" in each.default for each in shown):
            lines.append(_ABOUT_PLACEHOLDERS)
        made.__doc__ = "\n".join(lines).strip()
        return made  # type: ignore[no-any-return]

    def _shown_parameters(self) -> Iterator[inspect.Parameter]:
        for written in self._signature.parameters.values():
            if written.kind in (written.VAR_POSITIONAL, written.VAR_KEYWORD):
                continue
            hint = hint_of(written, self._body)
            if written.default is written.empty or is_tuned(written, hint):
                yield written.replace(kind=written.KEYWORD_ONLY, annotation=hint)


@contextmanager
def _calling_models() -> Iterator[None]:
    # The agent may import its framework only when it is called.
    watch_frameworks()
    try:
        yield
    except Exception as error:
        if ours := as_model_error(error):
            raise ours from error
        raise


def _awaiting(call: Callable[..., Any]) -> Callable[..., Any]:
    async def awaiting(*positional: Any, **named: Any) -> Any:
        return await call(*positional, **named)

    return awaiting


def _body_of(function: Any) -> Any:
    """The plain function behind a partial, a decorator or a callable object."""
    function = inspect.unwrap(getattr(function, "func", function))
    return function if inspect.isroutine(function) else function.__call__


def hint_of(written: inspect.Parameter, body: Any) -> Any:
    """Each is read alone, since another may name a type that is imported only for type checkers."""
    if written.annotation is written.empty:
        return Any
    holder = FunctionType((lambda: None).__code__, getattr(body, "__globals__", {}))
    holder.__annotations__ = {written.name: written.annotation}
    try:
        return hints_of(holder)[written.name]
    except ConfigurationError:
        return Any


def is_tuned(written: inspect.Parameter, hint: Any) -> bool:
    """Whether a parameter is annotated with `Prompt`, a range or a `Literal`."""
    try:
        _, parameter = parameter_of(written, hint, {})
    except ConfigurationError:
        return False
    if not isinstance(parameter.default, str | int | float | None):
        return False
    is_choice = bool(parameter.type.choices) and _has_literal(hint)
    return parameter.template or parameter.range is not None or is_choice


def _has_literal(hint: Any) -> bool:
    return get_origin(hint) is Literal or any(map(_has_literal, get_args(hint)))


def _spec_of(leaf: Signature) -> Spec:
    inputs = tuple(
        # Only a symbol of any type may be given null.
        Symbol(each.name, ANY if each.nullable or each.name == RESULT else each.type)
        for each in leaf.parameters
        if each.required
    )
    arguments = tuple(Argument(each.name, starting_value(each)) for each in leaf.parameters)
    root = Node("action", leaf.name, arguments, targets=(RESULT,))
    return Spec((Tree(leaf.name, inputs, (RESULT,), (), root),))


def starting_value(parameter: Parameter) -> Expr:
    if parameter.required:
        return variable(parameter.name)
    is_prompt = parameter.template and isinstance(parameter.default, str)
    return literal(_as_template(parameter.default) if is_prompt else parameter.default)


def _as_template(text: str) -> str:
    """A template with no holes that gives exactly this text."""
    if parse_template(literal(text)).operands == (literal(text),):
        return text
    # Two closing braces stand for one only after two opening ones.
    pieces = []
    unclosed = 0
    for character in text:
        is_doubled = character == "{" or (character == "}" and unclosed > 0)
        if is_doubled:
            unclosed += 1 if character == "{" else -1
        pieces.append(character * 2 if is_doubled else character)
    return "".join(pieces)


def _value_of(argument: Expr) -> Any:
    return argument.operands[0].value if argument.op == "template" else argument.value


def _objection(base: Spec, leaf: Signature, spec: Spec) -> str:
    tree = spec.entry
    root = spec.entry.root
    is_the_call = (root.kind, root.name, root.targets) == ("action", leaf.name, (RESULT,))
    if not is_the_call or spec.with_root(base.entry.root) != base:
        return f"only the arguments of `action {leaf.name}` may change"
    try:
        given = bind(root, leaf.parameters, tree.name)
    except SpecError as error:
        return error.message
    for parameter, value in given.items():
        if parameter.required:
            if value != variable(parameter.name):
                return f"'{parameter.name}' must stay the input of that name"
        elif value.op == "template":
            if len(value.operands) > 1:
                return f"'{parameter.name}' has a {{hole}}. {_ABOUT_PROMPTS}"
        elif value.op != "const":
            return f"'{parameter.name}' must be a literal"
    return ""
