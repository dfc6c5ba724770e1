"""Steps that let a run be watched. None of this is compiled in unless it is used."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from py_trees.common import Status

from bt_harness.errors import NodeError
from bt_harness.runtime.sites import Site
from bt_harness.runtime.span import Span
from bt_harness.runtime.state import FAILURE, RUNNING, SKIPPED, SUCCESS, Routine, StackFrame, Step
from bt_harness.runtime.trace import MAX_SPANS
from bt_harness.runtime.usage import Usage, charging
from bt_harness.spec import LEAF_KINDS

_UNSET = object()

Follower = Callable[[Site, Step, StackFrame], Routine]
"""Stands closer to each node than any middleware, and sees its place. A session's journal is one."""


def observed(site: Site, index: int | None, step: Step) -> Step:
    """A node's step, with a span, hooks and middleware. `index` is its place among its parent's children."""
    node, tree = site.node, site.place.tree
    facts = site.place.checker.facts(node, site.place.scope)
    signatures = site.place.library.signatures
    written = sorted(facts.own_writes)
    calls_a_model = any(signatures[name].calls_model for name in facts.leaves if name in signatures)
    read = sorted(facts.reads) if calls_a_model else []
    calls_a_leaf = node.kind in LEAF_KINDS

    def run(frame: StackFrame) -> Routine:
        state, parent = frame.state, frame.span
        observer = state.observer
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
        before = written and [frame.symbols.get(name, _UNSET) for name in written]
        inner = partial(observer.follow, site, step) if observer.follow else step
        try:
            own = frame.fork()
            own.span, own.usage = span, usage
            if observer.middleware:
                routine = observer.wrap("around_node", node, own.symbols, partial(inner, own))()
            else:
                routine = inner(own)
            outcome = yield from (charging(usage, routine) if calls_a_leaf else routine)
            if span.status == "running":
                if outcome is SKIPPED:
                    span.status = "skipped"
                else:
                    span.status = "success" if outcome else "failure"
            return outcome
        except NodeError as error:
            span.status = "error"
            span.error_code = error.code
            if not node.children:  # Only the node where it arose repeats the message.
                span.reason = error.message
            raise
        except Exception as error:
            blamed = site.blame(error, frame)
            span.status = "error"
            span.error_code = blamed.code
            span.reason = str(error)
            raise blamed from error
        except BaseException:
            span.status = "halted"
            span.reason = state.halt_reason
            raise
        finally:
            span.end = state.now() - observer.began
            if written:
                _note_writes(span, zip(written, before, strict=True), frame.symbols)
            if observer.hooks:
                observer.tell("on_node_end", span)

    return run


def _note_writes(span: Span, before: Iterable[tuple[str, Any]], symbols: dict[str, Any]) -> None:
    """Add to the span each symbol that changed, or that the node stored again with the same value."""
    for name, old in before:
        value = symbols.get(name, _UNSET)
        is_stored = span.status == "success" and name in span.node.targets
        if value is not _UNSET and (value is not old or is_stored):
            span.writes[name] = copy.copy(value) if isinstance(value, list | dict) else value


def behind_behaviour(index: int, step: Step) -> Step:
    """Runs a child, and shows its status on the py_trees node that stands for it."""

    def run(frame: StackFrame) -> Routine:
        parent = frame.behaviour
        # Under `each`, one item at a time is shown.
        if parent is None or (behaviour := parent.nodes[index]).status is RUNNING:
            return (yield from step(frame.fork(behaviour=None)))
        given, own = behaviour.frames
        if own is None or given is not frame:
            own = frame.fork(behaviour=behaviour)
            behaviour.frames = frame, own
        if behaviour.nodes:
            behaviour.clear_children()
        behaviour.status = RUNNING
        try:
            outcome = yield from step(own)
        except BaseException:
            behaviour.status = Status.INVALID
            raise
        finally:
            behaviour.ended[behaviour] = None
        behaviour.status = SUCCESS if outcome else FAILURE
        return outcome

    return run
