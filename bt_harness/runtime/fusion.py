"""Plain nodes as generated Python. Each becomes an expression, so a whole subtree becomes one function.

Names and values from a spec are bound as constants; the source holds only this module's own text. Each
node starts a line, so the line of an exception tells which node raised it, at no cost until one does.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from types import CodeType, FunctionType
from typing import Any, NoReturn

from py_trees.behaviour import Behaviour

from bt_harness.runtime.behaviour_leaves import BehaviourCall
from bt_harness.runtime.context import NodeContext
from bt_harness.runtime.jobs import unless_abandoned
from bt_harness.runtime.leaf_calls import LeafCall
from bt_harness.runtime.ports import Port
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import FAILURE, SUCCESS, Routine, StackFrame, Step
from bt_harness.runtime.usage import Metered
from bt_harness.runtime.values import argument_converter
from bt_harness.runtime.written import Written
from bt_harness.spec import Expr, Node, Parameter, operations
from bt_harness.spec.signatures import bind
from bt_harness.spec.templates import fill_template
from bt_harness.spec.types import ANY, BOOL, STR


def _branch(children: Sequence[str]) -> str:
    otherwise = children[2] if len(children) == 3 else "False"
    return f"{children[1]} if {children[0]} else {otherwise}"


TEMPLATES: dict[str, Callable[[Sequence[str]], str]] = {
    "sequence": " and ".join,
    "selector": " or ".join,
    "branch": _branch,
    "invert": lambda children: f"not {children[0]}",
    "optional": lambda children: f"{children[0]} or True",
    "case": operator.itemgetter(0),
    "default": operator.itemgetter(0),
}
"""How each plain composite joins its children's expressions."""

PLAIN_KINDS = frozenset([*TEMPLATES, "action", "condition", "check", "set"])

STARTED, SUCCEEDED, FAILED = range(3)
"""A run's `visits` hold `id(node)` plus one of these; ids are further apart than that."""

_NATIVE = frozenset(["and", "or", "==", "!=", "<", "<=", ">", ">=", "in", "not in", "-", "/", "//"])
_GUARDED = {"+": operations.add, "*": operations.multiply, "%": operations.remainder}


class Writer:
    """Collects one function's constants while its source is put together.

    In that source `f` is the frame, `s` its symbols, `r` a leaf's result, `S` and `F` the two statuses, `k3`
    a constant, `r0` a resource, and `v` the function that marks a visit.
    """

    def __init__(self, *, abandonable: bool = False, marks_visits: bool = False) -> None:
        self.abandonable, self.marks_visits = abandonable, marks_visits
        self._constants: dict[str, Any] = {
            "S": SUCCESS,
            "F": FAILURE,
            "__builtins__": {"Exception": Exception},
        }
        self._sites: list[Site | None] = []
        self._locals: dict[str, str] = {}

    def constant(self, value: Any) -> str:
        """Bind a value, and return its name in the source."""
        name = f"k{len(self._constants)}"
        self._constants[name] = value
        return name

    def step(self, body: str) -> Step:
        """A step whose outcome is the expression `body`."""
        # The unreachable `yield` makes it a generator even when nothing in it waits.
        return self._function(body, "\n yield")

    def function(self, site: Site | None, body: str) -> Callable[[StackFrame], Any]:
        """A plain function, whose errors are blamed on `site`."""
        return self._function(self._on_own_line(site, body), "")

    def delegate(self, step: Step) -> str:
        """A child that is a step of its own, and so explains its own errors."""
        return self._on_own_line(None, f"(yield from {self.constant(step)}(f))")

    def leaf(self, site: Site) -> str:
        """The source of a node without children: an expression that is true if the node succeeds."""
        node = site.node
        if node.kind == "check":
            text = f"(True if {self.expr(_subject(site))} else False)"
        elif node.kind == "set":
            name = node.targets[0]
            value = self.converted(site, _subject(site), Parameter(name, site.place.scope.types[name]))
            text = f"(not {self._apply(operator.setitem, self._symbols(), self.constant(name), value)})"
        else:
            text = self._outcome(site)
        if self.marks_visits:
            text = f"({self._mark(site, STARTED)} or {text})"
            if node.kind == "check" or (node.kind != "set" and site.leaf.signature.can_fail):
                text = f"({text} and not {self._mark(site, SUCCEEDED)} or {self._mark(site, FAILED)})"
        return self._on_own_line(site, text)

    def call(self, site: Site, *first: str) -> str:
        """The call of a library function, with its resources and the spec's arguments."""
        leaf = site.leaf
        given = bind(site.node, leaf.signature.parameters, leaf.signature.name)
        is_behaviour = isinstance(leaf.function, type) and issubclass(leaf.function, Behaviour)
        positional, named = list(first), []
        for written, slot in leaf.slots:
            if not isinstance(slot, Parameter):
                value = self._resource(site, slot)
            elif slot in given:
                value = self._argument(site, slot, given[slot])
            elif slot.default_factory:
                value = self._apply(slot.default_factory)
            else:
                value = self.constant(written.default)
            if is_behaviour or written.kind is written.KEYWORD_ONLY:
                named.append(f"{self.constant(written.name)}: {value}")
            else:
                positional.append(value)
        keywords = "{" + ", ".join(named) + "}"
        if is_behaviour:
            return self._apply(BehaviourCall, self.constant(leaf.function), keywords)
        if named:
            positional.append(f"**{keywords}")
        text = self._apply(leaf.function, *positional)
        if self.abandonable:
            return self._apply(unless_abandoned, "f", text)
        return text

    def expr(self, expr: Expr) -> str:
        """The source of a spec's expression."""
        op = expr.op
        if op == "const":
            return self.constant(expr.value)
        if op == "name":
            return f"{self._symbols()}[{self.constant(expr.value)}]"
        if expr.is_literal:
            # Each evaluation gets a list or dict of its own. A shallow copy is enough for a flat one.
            is_flat = expr.depth <= 2
            return self._apply(expr.to_python().copy if is_flat else expr.to_python)
        operands = [self.expr(operand) for operand in expr.operands]
        if op in _NATIVE:
            return "(" + f" {op} ".join(operands) + ")"
        match op:
            case "not":
                return f"(not {operands[0]})"
            case "neg":
                return f"(-{operands[0]})"
            case "index":
                return f"{operands[0]}[{operands[1]}]"
            case "field":
                return self._apply(operations.field, operands[0], self.constant(expr.value))
            case "list":
                return self._apply(operations.bounded, f"[{', '.join(operands)}]")
            case "dict":
                pairs = map(": ".join, zip(operands[::2], operands[1::2], strict=True))
                return self._apply(operations.bounded, "{" + ", ".join(pairs) + "}")
            case "template":
                return self._apply(fill_template, *operands)
            case "call":
                return self._apply(operations.FUNCTIONS[expr.value].run, *operands)
        return self._apply(_GUARDED[op], *operands)

    def _apply(self, function: Callable[..., Any], *operands: str) -> str:
        return f"{self.constant(function)}({', '.join(operands)})"

    def _outcome(self, site: Site) -> str:
        """The source of an action or condition. It judges the usual results, and `LeafCall` the others."""
        if isinstance(site.leaf.function, Written):
            return self._written(site, site.leaf.function)
        call, leaf = self.call(site), site.leaf
        if leaf.returns_bool and site.is_condition:
            return f"(True if {call} else False)"
        settler = self.constant(LeafCall(site, partial(_caller, site, self.abandonable)).settle)
        if site.node.targets or leaf.is_async or leaf.is_stateful:
            return f"(yield from {settler}(f, {call}))"
        settle = f"(yield from {settler}(f, r))"
        if site.is_condition:
            return f"((r := {call}) is True or r is not False and {settle})"
        if leaf.signature.can_fail:
            return f"((r := {call}) is S or r is None or r is not F and {settle})"
        return f"((r := {call}) is None or {settle})"

    def _written(self, site: Site, function: Written) -> str:
        given = bind(site.node, function.signature.parameters, function.signature.name)
        pairs = [f"{self.constant(p.name)}: {self.converted(site, value, p)}" for p, value in given.items()]
        arguments = "{" + ", ".join(pairs) + "}"
        return f"(yield from {self._apply(function.step, self.constant(site), 'f', arguments)})"

    def _resource(self, site: Site, kind: type) -> str:
        if kind is NodeContext:
            return self._apply(NodeContext, self.constant(site), "f")
        key = f"resource {id(kind)}"
        if key not in self._locals:
            self._locals[key] = f"r{len(self._locals)} = f.resources[{self.constant(kind)}]"
        name = self._locals[key].split()[0]
        return f"{name}.metered(f.usage)" if Metered in kind.__mro__ else name

    def _argument(self, site: Site, parameter: Parameter, value: Expr) -> str:
        if parameter.direction != "in":
            return self._apply(
                Port, "f", self.constant(value.value), self.constant(site.place.converter(value.value))
            )
        text = self.converted(site, value, parameter)
        return self._apply(parameter.convert, text) if parameter.convert else text

    def converted(self, site: Site, value: Expr, parameter: Parameter) -> str:
        """An expression, with a check of its value wherever the checker could not be sure."""
        wanted, bounds = parameter.type, parameter.range
        if value.op == "const" or (wanted == ANY and not bounds):
            return self.expr(value)
        found = site.place.scope.infer(value)
        if found == wanted and not bounds and (value.op == "name" or wanted in (STR, BOOL)):
            return self.expr(value)
        return self._apply(argument_converter(parameter, site.place.library.models), self.expr(value))

    def _symbols(self) -> str:
        self._locals["symbols"] = "s = f.symbols"
        return "s"

    def _mark(self, site: Site, event: int) -> str:
        self._locals["visits"] = "v = f.state.visits.add"
        return f"v({self.constant(id(site.node) + event)})"

    def _on_own_line(self, site: Site | None, text: str) -> str:
        """Put a node's source under a comment with its site's number, which `_blame` reads."""
        self._sites.append(site)
        return f"\n#{len(self._sites) - 1}\n{text}"

    def _function(self, body: str, ending: str) -> Callable[[StackFrame], Any]:
        prelude = "; ".join(self._locals.values()) or "pass"
        source = (
            f"def node(f):\n {prelude}\n try: return ({body})\n except Exception as e: blame(e, f){ending}"
        )
        self._constants["blame"] = partial(_blame, source, self._sites)
        # A copy, because CPython tunes a code object to the globals that it runs with.
        return FunctionType(_compiled(source).replace(), self._constants)


def marking_start(node: Node, step: Step) -> Step:
    """A step that adds its node to the run's `visits` as it starts."""

    def run(frame: StackFrame) -> Routine:
        frame.state.visits.add(id(node) + STARTED)
        return step(frame)

    return run


def _caller(site: Site, abandonable: bool) -> Callable[[StackFrame], Any]:
    writer = Writer(abandonable=abandonable)
    return writer.function(None, writer.call(site))


def _subject(site: Site) -> Expr:
    assert site.node.expr is not None
    return site.node.expr


@lru_cache(maxsize=1024)
def _compiled(source: str) -> CodeType:
    module = compile(source, "<spec>", "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


def _blame(source: str, sites: list[Site | None], error: Exception, frame: StackFrame) -> NoReturn:
    """Raise an exception of generated code as the error of the node on whose line it arose."""
    assert error.__traceback__ is not None
    marker = source.split("\n")[error.__traceback__.tb_lineno - 2]
    site = sites[int(marker[1:])] if marker.startswith("#") else None
    if site is None:
        raise error
    raise site.blame(error, frame) from error
