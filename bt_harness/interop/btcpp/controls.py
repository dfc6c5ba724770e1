"""The language's own node kinds, as standard nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Protocol

from bt_harness.interop.btcpp.document import Element
from bt_harness.interop.btcpp.expressions import NotCarried, ScriptWriter
from bt_harness.interop.btcpp.hints import NO_ELSE, hints_in
from bt_harness.interop.btcpp.standard import NATIVE
from bt_harness.runtime.recovery import MAX_BACK_OFF_SECONDS
from bt_harness.spec import LEAF_KINDS, Expr, Node, literal
from bt_harness.spec.kinds import is_reactive, options
from bt_harness.spec.model import Source

MAX_UNROLLED = 1000
_THEIR_LOOPS = {"loop": "Repeat", "retry": "RetryUntilSuccessful"}
_REMEMBERING = {
    *("RunOnce", "SequenceStar", "SequenceWithMemory", "SubTree"),
    *("SkipUnlessUpdated", "WaitValueUpdate", "WasEntryUpdated"),
}
"""The standard nodes that keep something from one activation to the next."""
_TAGS = {shape: tag for tag, shape in NATIVE.items()}
_LOGIC = {"and": "Sequence", "or": "Fallback", "not": "Inverter"}
_NULL = literal(None)


class Writer(Protocol):
    scripts: ScriptWriter
    serial: Iterator[int]

    def element(self, node: Node) -> Element: ...
    def below(self, node: Node) -> Iterator[Node]: ...
    def key_of(self, symbol: str) -> str: ...
    def note(self, source: Source, message: str) -> None: ...


def _over(tag: str, *children: Element, **attributes: str) -> Element:
    return Element(tag, attributes, list(children))


def _native(node: Node, writer: Writer) -> Element:
    return _over(_TAGS[node.kind, is_reactive(node)], *map(writer.element, node.children))


def _branch(node: Node, writer: Writer) -> Element:
    """With no else, IfThenElse does not reset an action that fails as its test, and never runs it again."""
    element = _native(node, writer)
    if len(node.children) == 2 and node.children[0].kind == "action" and NO_ELSE not in hints_in(node.source):
        element.children.append(_over("AlwaysFailure"))
    return element


def _subject(node: Node) -> Expr:
    assert node.expr is not None
    return node.expr


def _check(node: Node, writer: Writer) -> Element:
    return _test(_subject(node), writer)


def _test(expr: Expr, writer: Writer) -> Element:
    """Scripts have no null, but SetBlackboard fails to copy an entry that has not been set."""
    if _NULL in expr.walk():
        if expr.op in _LOGIC:
            return _over(_LOGIC[expr.op], *(_test(operand, writer) for operand in expr.operands))
        if expr.op in ("==", "!=") and expr.operands[0].op == "name" and expr.operands[1] == _NULL:
            entry = f"{{{writer.key_of(expr.operands[0].value)}}}"
            is_set = _over("SetBlackboard", value=entry, output_key=f"_copy{next(writer.serial)}")
            return is_set if expr.op == "!=" else _over("Inverter", is_set)
    return _over("ScriptCondition", code=writer.scripts.test(expr))


def _set(node: Node, writer: Writer) -> Element:
    if node.expr == _NULL:
        writer.note(node.source, "UnsetBlackboard removes the entry, so a later test of it throws")
        return _over("UnsetBlackboard", key=writer.key_of(node.targets[0]))
    return _over("Script", code=writer.scripts.assignment(node.targets[0], _subject(node)))


def _switch(node: Node, writer: Writer) -> Element:
    """A chain of IfThenElse. BehaviorTree.CPP's own Switch would choose again on every tick."""
    chain = _over("AlwaysFailure")
    for case in reversed(node.children):
        then = writer.element(case.children[0])
        if case.expr is not None:
            test = _test(Expr("==", (_subject(node), case.expr)), writer)
            then = _over("IfThenElse", test, then, chain)
        chain = then
    return chain


def _parallel(node: Node, writer: Writer) -> Element:
    count = "-1"  # All of its children.
    if node.arguments:
        need = options(node)["need"]
        if need.op == "const":
            count = str(need.value)
        elif need.op == "name":
            count = f"{{{writer.key_of(need.value)}}}"
        else:
            raise NotCarried("a port takes a literal or a symbol; `set` a symbol for `need` first")
    return _over("Parallel", *map(writer.element, node.children), success_count=count, failure_count="-1")


def _copies(node: Node, option: str, writer: Writer) -> list[Element]:
    """A loop's child, once for each pass. Their loops end the tick after a pass, and ours do not."""
    passes = options(node)[option]
    instead = f"`decorator {_THEIR_LOOPS[node.kind]}`, which makes one pass a tick"
    below = list(writer.below(node.children[0]))
    for part in below:
        if part.kind in LEAF_KINDS and part.name in _REMEMBERING:
            raise NotCarried(
                f"`{node.kind}` is written out pass by pass, and {part.name} cannot be; use {instead}"
            )
    child = writer.element(node.children[0])
    if passes.op != "const" or passes.value * sum(1 for _ in child.walk()) > MAX_UNROLLED:
        raise NotCarried(
            f"`{node.kind}` is written out pass by pass, so `{option}` must be a literal that makes at most "
            f"{MAX_UNROLLED:,} nodes; or use {instead}"
        )
    if passes.value > 1 and any(part.kind in LEAF_KINDS for part in below):
        writer.note(
            node.source, f"each pass of `{node.kind}` is a copy, so a node keeps no state between them"
        )
    return [child] * int(passes.value)


def _loop(node: Node, writer: Writer) -> Element:
    first, *others = _copies(node, "max", writer)
    until = options(node).get("until")
    if until is None:
        return _over("Sequence", first, *others)
    test = _test(until, writer)
    return _over("Sequence", first, *(_over("Fallback", test, child) for child in others), test)


def _retry(node: Node, writer: Writer) -> Element:
    delay = options(node)["delay"]
    if delay.op != "const":
        raise NotCarried("Delay counts milliseconds, so `delay` must be a literal")
    writer.note(node.source, "BehaviorTree.CPP tries again after a failure, but not after an error")
    first, *others = _copies(node, "times", writer)
    attempts = [first]
    seconds = delay.value
    for child in others:
        attempts.append(_over("Delay", child, delay_msec=_milliseconds(seconds)) if seconds else child)
        seconds = max(seconds, min(2 * seconds, MAX_BACK_OFF_SECONDS))
    return _over("Fallback", *attempts)


def _milliseconds(seconds: float) -> str:
    return str(math.ceil(round(seconds * 1000, 6)))


def _timeout(node: Node, writer: Writer) -> Element:
    seconds = options(node)["seconds"]
    if seconds.op != "const":
        raise NotCarried("Timeout counts milliseconds, so `seconds` must be a literal")
    return _over("Timeout", writer.element(node.children[0]), msec=_milliseconds(seconds.value))


CONTROLS: dict[str, Callable[[Node, Writer], Element]] = {
    **{kind: _native for kind, _ in NATIVE.values()},
    "branch": _branch,
    "check": _check,
    "set": _set,
    "switch": _switch,
    "parallel": _parallel,
    "loop": _loop,
    "retry": _retry,
    "timeout": _timeout,
}
