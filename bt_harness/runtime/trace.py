"""Watching a run: traces, hooks and middleware. None of this is compiled in unless it is used."""

from __future__ import annotations

import copy
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from bt_harness.errors import NodeError
from bt_harness.files import write_file
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import SKIPPED, Frame, Routine, Step, reported
from bt_harness.runtime.usage import ModelCall, Usage, charging
from bt_harness.spec import LEAF_KINDS, Address, Node, node_line
from bt_harness.spec.messages import SIGNS, shorten
from bt_harness.spec.operations import to_json

if TYPE_CHECKING:
    from bt_harness.runtime.run import Result

MAX_SPANS = 1_000_000
_NOT_IN_JSON = ("node", "usage", "parent", "reads", "spec_digest")


@dataclass(eq=False)
class Span:
    """One node, from its start to its end. Times are seconds since the run began.

    `status` is `running`, `success`, `failure`, `skipped` (by a node of BehaviorTree.CPP), `error` or
    `halted`; `reason` explains the last two.
    """

    node: Node
    tree: str
    address: Address
    start: float
    usage: Usage
    parent: Span | None = field(default=None, repr=False)
    end: float | None = None
    status: str = "running"
    reason: str = ""
    error_code: str = ""
    writes: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    """What the leaf said of its own work, such as an agent's tool calls."""
    reads: dict[str, Any] = field(default_factory=dict, repr=False)
    """For a node with a model call in it, the symbols that it reads, as they were at its start."""
    spec_digest: str = field(default="", repr=False)
    """The `Spec.digest` of the run's spec. Only the root has it."""

    def to_json(self) -> dict[str, Any]:
        node = self.node
        described = {"kind": node.kind, "name": node.name, "line": node.source.line, "text": node_line(node)}
        own = {name: value for name, value in vars(self).items() if name not in _NOT_IN_JSON}
        data: dict[str, Any] = to_json(described | own | {"usage": self.usage.to_json()})
        return data

    def __str__(self) -> str:
        notes = [
            f"{name} = {shorten(json.dumps(value, ensure_ascii=False, default=to_json), 200)}"
            for name, value in self.writes.items()
        ]
        notes += [self.reason] if self.reason else []
        notes += [f"{self.usage.tokens} tokens"] if self.usage.tokens else []
        line = shorten(node_line(self.node).replace("\n", " "), 120)
        return f"{SIGNS[self.status]} {line}" + (f"  # {'; '.join(notes)}" if notes else "")


class Trace:
    """Every span of a run, in the order of their starts. Past `MAX_SPANS`, they are only counted."""

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.dropped = 0

    def __iter__(self) -> Iterator[Span]:
        return iter(self.spans)

    def __len__(self) -> int:
        return len(self.spans)

    def to_json(self) -> list[dict[str, Any]]:
        return [span.to_json() for span in self.spans]

    def save(self, path: str | Path) -> None:
        saved = {"version": 1, "spans": self.to_json(), "dropped": self.dropped}
        write_file(Path(path), json.dumps(saved, indent=1))

    def _repr_html_(self) -> str:
        from bt_harness.runtime.drawing import draw_trace
        from bt_harness.spec.drawing import styled

        return styled(draw_trace(self.spans) if self.spans else "")

    def __str__(self) -> str:
        children: dict[Span | None, list[Span]] = {}
        for span in reversed(self.spans):
            children.setdefault(span.parent, []).append(span)
        lines, pending = [], children.get(None, [])
        while pending:
            span = pending.pop()
            indent = "  " * len(span.address)
            lines.append(indent + str(span))
            lines += [f"{indent}  · {shorten(' '.join(note.split()), 300)}" for note in span.notes]
            pending += children.get(span, ())
        return "\n".join(lines + [f"… and {self.dropped:,} more"] * bool(self.dropped))


class Hook:
    """Override what you want to see. A hook that raises is logged, and changes nothing."""

    def on_run_start(self, tree: str, inputs: dict[str, Any]) -> None: ...

    def on_run_end(self, result: Result) -> None: ...

    def on_node_start(self, span: Span) -> None: ...

    def on_node_end(self, span: Span) -> None: ...

    def on_model_call(self, span: Span, call: ModelCall) -> None:
        """After each request that a node makes. It is called on the models' background thread."""


class Middleware:
    """Wraps runs and nodes, and may change their outcome: `succeeded = yield from proceed()`."""

    def around_run(self, tree: str, symbols: dict[str, Any], proceed: Callable[[], Routine]) -> Routine:
        return (yield from proceed())

    def around_node(self, node: Node, symbols: dict[str, Any], proceed: Callable[[], Routine]) -> Routine:
        return (yield from proceed())


Follower = Callable[[Site, Step, Frame], Routine]
"""Stands closer to each node than any middleware, and sees its place. A session's journal is one."""


@dataclass
class Observer:
    trace: Trace | None
    hooks: Sequence[Hook]
    middleware: Sequence[Middleware]
    began: float
    follow: Follower | None
    spec_digest: str = ""

    def tell(self, event: str, *details: Any) -> None:
        for hook in self.hooks:
            with reported(f"calling a hook's {event}"):
                getattr(hook, event)(*details)

    def wrap(self, method: str, subject: Any, frame: Frame, step: Step) -> Routine:
        """The last middleware is the outermost."""
        proceed = partial(step, frame)
        for layer in self.middleware:
            proceed = partial(getattr(layer, method), subject, frame.symbols, proceed)
        return proceed()


def observed(site: Site, index: int | None, step: Step) -> Step:
    """`index` is the node's place among its parent's children."""
    node, tree = site.node, site.place.tree
    facts, signatures = site.place.checker.facts(node, site.place.scope), site.place.library.signatures
    written = sorted(facts.own_writes)
    calls_a_model = any(signatures[name].calls_model for name in facts.leaves if name in signatures)
    read = sorted(facts.reads) if calls_a_model else []
    calls_a_leaf = node.kind in LEAF_KINDS

    def run(frame: Frame) -> Routine:
        state, parent, observer = frame.state, frame.span, frame.state.observer
        assert observer is not None
        address = () if parent is None or index is None else (*parent.address, index)
        usage = Usage(frame.usage)
        span = Span(node, tree, address, state.now() - observer.began, usage, parent)
        usage.notes = span.notes
        if read:
            span.reads = {name: frame.symbols[name] for name in read if name in frame.symbols}
        if parent is None:
            span.spec_digest = observer.spec_digest
        if (trace := observer.trace) is not None:
            if len(trace.spans) < MAX_SPANS:
                trace.spans.append(span)
            else:
                trace.dropped += 1
        if observer.hooks:
            usage.on_call = partial(observer.tell, "on_model_call", span)
            observer.tell("on_node_start", span)
        before = written and [frame.symbols.get(name, span) for name in written]
        inner = partial(observer.follow, site, step) if observer.follow else step
        try:
            own = frame.fork()
            own.span, own.usage = span, usage
            routine = observer.wrap("around_node", node, own, inner) if observer.middleware else inner(own)
            outcome = yield from (charging(usage, routine) if calls_a_leaf else routine)
            if span.status == "running":
                span.status = "skipped" if outcome is SKIPPED else "success" if outcome else "failure"
            return outcome
        except NodeError as error:
            span.status, span.reason = "error", "" if node.children else error.message
            span.error_code = error.code
            raise
        except Exception as error:
            blamed = site.blame(error, frame)
            span.status, span.reason, span.error_code = "error", str(error), blamed.code
            raise blamed from error
        except BaseException:
            span.status, span.reason = "halted", state.halt_reason
            raise
        finally:
            span.end = state.now() - observer.began
            if written:
                _note_writes(span, zip(written, before, strict=True), frame.symbols)
            if observer.hooks:
                observer.tell("on_node_end", span)

    return run


def _note_writes(span: Span, before: Iterable[tuple[str, Any]], symbols: dict[str, Any]) -> None:
    """The span itself stands for a symbol that is not set."""
    for name, old in before:
        value = symbols.get(name, span)
        is_stored = span.status == "success" and name in span.node.targets
        if value is not span and (value is not old or is_stored):
            span.writes[name] = copy.copy(value) if isinstance(value, list | dict) else value
