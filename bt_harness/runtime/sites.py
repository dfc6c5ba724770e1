"""A node in its place: how its errors read, and how a leaf's answer becomes the node's outcome."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from py_trees.common import Status

from bt_harness.errors import HarnessError, InputError, NodeError, is_outage
from bt_harness.runtime.affinity import loop_of
from bt_harness.runtime.annotations import Port
from bt_harness.runtime.behaviour_leaves import BehaviourCall, run_behaviour_leaf
from bt_harness.runtime.jobs import Continuation, awaited, unless_abandoned
from bt_harness.runtime.sharing import SharedSymbols
from bt_harness.runtime.state import BLOCKED, FAILURE, RUNNING, SUCCESS, Frame, Routine, is_live, reported
from bt_harness.runtime.values import Converter, Header, converter, json_schema, record_annotation
from bt_harness.spec import LEAF_KINDS, Checker, Node, Tree, Type, node_line
from bt_harness.spec.messages import shorten
from bt_harness.spec.scope import Scope

if TYPE_CHECKING:
    from bt_harness.runtime.registry import Leaf, Registry
    from bt_harness.runtime.trace import Span


@dataclass(frozen=True, eq=False)
class Place:
    """The tree that a node stands in, and the symbols that it sees there."""

    library: Registry
    checker: Checker
    tree: str
    scope: Scope
    headers: dict[int, Header] = field(default_factory=dict)
    """By the id of a checked tree. All places of a program share it."""

    def header(self, tree: Tree) -> Header:
        if id(tree) not in self.headers:
            self.headers[id(tree)] = Header(tree, self.library.models)
        return self.headers[id(tree)]

    def converter(self, symbol: str) -> Converter:
        return converter(self.scope.types[symbol], self.library.models, f"'{symbol}'")


class Site:
    call_again: Callable[[], Callable[[Frame], Any]]

    def __init__(self, node: Node, place: Place) -> None:
        self.node, self.place = node, place

    @cached_property
    def leaf(self) -> Leaf:
        return self.place.library.leaves[str(self.node.name)]

    @cached_property
    def is_condition(self) -> bool:
        """By the library's word, since an `extern` may have guessed wrong."""
        return self.leaf.signature.kind == "condition"

    @cached_property
    def convert_result(self) -> Converter:
        return self.place.converter(self.node.targets[0])

    def error(self, message: str, kind: type[NodeError] = NodeError, **details: Any) -> NodeError:
        node, file = self.node, self.place.checker.spec.file
        line = shorten(node_line(node).partition("\n")[0], 60)
        context = details.pop("context", {}) | {
            "file": file,
            "line": node.source.line,
            "tree": self.place.tree,
            "node": node.name or node.kind,
        }
        where = f"{file}:{node.source.line}:{node.source.column}"
        return kind(f"{where}: in tree {self.place.tree}, `{line}`: {message}", context=context, **details)

    def blame(self, cause: Exception, frame: Frame) -> NodeError:
        """This node's error for an exception raised under it, which stays attached as the cause."""
        read = self.place.checker.facts(self.node, self.place.scope).own_reads
        key = cause.args[0] if type(cause) is KeyError and cause.args else None
        if any(name.value == key for name, _ in read) and key not in frame.symbols:
            error = self.error(f"'{key}' has not been set", code="unset_symbol")
        elif isinstance(cause, HarnessError):
            code = "invalid_value" if isinstance(cause, InputError) else cause.code
            error = self.error(str(cause), code=code, retryable=cause.retryable, context=cause.context)
        else:
            is_leaf = self.node.kind in LEAF_KINDS
            message = shorten(f"{type(cause).__name__}: {cause}".removesuffix(": "), 2000)
            if isinstance(cause, RuntimeError) and any(clue in message for clue in _WRONG_LOOP):
                message += '; say which loop it needs, with @library.action(loop="trio") or loop="asyncio"'
            code = "leaf_error" if is_leaf else "expression_error"
            error = self.error(message, code=code, retryable=is_outage(cause))
        error.__cause__ = cause
        return error

    def settle(self, frame: Frame, value: Any) -> Routine:
        """Sees a leaf's call through to its end, whatever kind of value the call gave."""
        while type(value) not in _PLAIN_VALUES and value is not SUCCESS and value is not FAILURE:
            if value is RUNNING:
                frame.state.polls = True
                yield RUNNING
                value = self._call(frame)
            elif isinstance(value, BehaviourCall):
                value = yield from run_behaviour_leaf(frame, self.node, value)
            elif isinstance(value, Continuation):
                value = yield from value.step(frame)
            elif inspect.isgenerator(value):
                value = yield from _polled(frame, value)
            elif inspect.isawaitable(value):
                # A guard's answer is needed within the tick, or the guarded child could never go on.
                guards = self.is_condition and any(map(is_live, frame.rivals))
                loop = self.leaf.loop or loop_of(self.leaf.function)
                value = yield from awaited(frame.state, value, loop, BLOCKED if guards else RUNNING)
            else:
                break
        unless_abandoned(frame)
        if isinstance(value, Status):
            return value is SUCCESS
        if self.is_condition:
            return bool(value)
        if self.node.targets:
            frame.symbols[self.node.targets[0]] = self.convert_result(value)
        return True

    @cached_property
    def _call(self) -> Callable[[Frame], Any]:
        return self.call_again()


_PLAIN_VALUES = frozenset({type(None), str, int, float, bool, dict, list})
_WRONG_LOOP = ("no running event loop", "must be called from async context", "Task got bad yield")


def _polled(frame: Frame, generator: Generator[Any, Any, Any]) -> Routine:
    try:
        while True:
            next(generator)
            frame.state.polls = True
            yield RUNNING
    except StopIteration as stop:
        return stop.value
    finally:
        with reported("cleaning up a halted leaf"):
            generator.close()


class NodeContext:
    """`Res[NodeContext]` tells a leaf about the node that calls it."""

    def __init__(self, site: Site, frame: Frame) -> None:
        self.node, self.tree, self.library = site.node, site.place.tree, site.place.library
        self._site, self._frame = site, frame

    @property
    def file(self) -> str:
        """The file of the spec that the node stands in, or `<spec>` for one that was given as text."""
        return self._site.place.checker.spec.file

    @property
    def result_type(self) -> Type | None:
        """The type of the symbol after `->`."""
        return self._site.place.scope.types[self.node.targets[0]] if self.node.targets else None

    def result_schema(self) -> dict[str, Any]:
        return json_schema(self.result_type, self.library.models) if self.result_type else {}

    @property
    def result_records(self) -> Any:
        """The result's type in Python if it is a record or a list of them, and otherwise None."""
        return self.result_type and record_annotation(self.result_type, self.library.models)

    def convert_result(self, value: Any) -> Any:
        """The value as the symbol after `->` would hold it. Raises `InputError` if it does not fit."""
        return self._site.convert_result(value) if self.node.targets else value

    @property
    def symbol_types(self) -> dict[str, Type]:
        return self._site.place.scope.types

    def port(self, symbol: str) -> Port[Any]:
        """A symbol that the leaf learns the name of only as it runs."""
        if symbol not in self.symbol_types:
            raise InputError(f"unknown symbol '{symbol}'; declare it with `symbol {symbol}: TYPE`")
        convert = self._site.place.converter(symbol)
        return Port(self._frame, symbol, lambda value: value if value is None else convert(value))

    @property
    def memory(self) -> dict[str, Any]:
        """This node's own, for the whole run: it outlives success, failure and halts."""
        kept: dict[str, Any] = self._frame.state.remembered((self._frame.instance, id(self.node)), {})
        return kept

    def share_with_call(self, aliases: dict[str, str]) -> None:
        """For a decorator over a `call`: these inputs are the caller's symbols, and the others persist."""
        frame, memory = self._frame, self.memory
        frame.instance = (*frame.instance, id(self.node))
        frame.share = lambda own: SharedSymbols(memory.setdefault("symbols", own), frame.symbols, aliases)

    def has_passed(self, deadline: float) -> bool:
        """Whether `now` has reached a time, allowing for rounding in simulated ticks."""
        return self._frame.state.has_passed(deadline)

    def wake(self) -> None:
        """The next tick need not wait for the tick period."""
        self._frame.state.woken = True

    @property
    def wants_events(self) -> bool:
        return self._frame.state.on_event is not None

    def emit(self, content: Any) -> None:
        """Progress, which a tool sends as an EVENT frame."""
        if self._frame.state.on_event and not self._frame.abandoned:
            self._frame.state.on_event(content)

    @property
    def span(self) -> Span | None:
        """This call's span, if there is a trace or a hook."""
        return self._frame.span

    def note(self, text: str) -> None:
        """A line under this node in the trace, if there is one."""
        if self._frame.span and not self._frame.abandoned:
            self._frame.span.notes.append(text)

    @property
    def now(self) -> float:
        """Seconds on the run's clock, which is the simulator's under `tick(dt=…)`."""
        return self._frame.state.now()
