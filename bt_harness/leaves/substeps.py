"""Work that a leaf does as nodes of its own run, so that hooks and a session's journal see it."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable
from functools import cache
from typing import Any

from bt_harness.errors import NodeError
from bt_harness.runtime import Registry, Span
from bt_harness.runtime.compiler import Mode
from bt_harness.runtime.program import Program
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import Routine, StackFrame, Step
from bt_harness.spec import Argument, Node, Spec, Symbol, Tree, variable

RESULT = "the result"
"""The symbol that gets an action's value. No parameter can have this name."""


def compile_call(library: Registry, name: str, arguments: Iterable[str]) -> tuple[Site, Step]:
    """A node that calls an action with the symbols named like its arguments.

    Every kind of leaf then runs as it would in a spec, and no value is ever read as a spec or a template.
    """
    names = tuple(arguments)
    outputs = (RESULT,) if library.leaves[name].signature.returns else ()
    node = Node("action", name, tuple(Argument(key, variable(key)) for key in names), targets=outputs)
    program = Program(Spec((Tree(name, tuple(map(Symbol, names)), outputs, (), node),)), library)
    root = program.spec.entry.root
    return Site(root, program.compiler.place), program.compiler.compile(root, Mode(blocking=True))


def once(frame: StackFrame, work: Callable[[], Awaitable[Any]]) -> Routine:
    """Await `work`, whose value is JSON data. After a wait for a person, the value is recalled instead."""
    site, step = _waiting_node()
    own = frame.fork(symbols={"work": work}, rivals=())
    follow = frame.state.observer and frame.state.observer.follow
    if follow and frame.span:
        # Only the journal sees this span. It tells a leaf's steps apart by counting them.
        own.span = Span(site.node, frame.span.tree, (*frame.span.address, -1), 0, frame.usage, frame.span)
    try:
        yield from (follow(site, step, own) if follow else step(own))
    except NodeError as error:
        cause = error.__cause__ or error
    else:
        return own.symbols.get(RESULT)
    raise cause


@cache
def _waiting_node() -> tuple[Site, Step]:
    async def wait_for(work: Any) -> Any:
        return await work()

    library = Registry()
    library.action(wait_for, loop="trio")
    return compile_call(library, "wait_for", ["work"])
