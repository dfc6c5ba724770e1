"""The language's own node kinds, as standard nodes."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Protocol

from bt_harness.interop.btcpp.document import Element
from bt_harness.interop.btcpp.expressions import NotCarried, ScriptWriter
from bt_harness.interop.btcpp.standard import NATIVE
from bt_harness.spec import Expr, Node, literal, variable
from bt_harness.spec.kinds import is_reactive, options
from bt_harness.spec.model import Source

_TAGS = {shape: tag for tag, shape in NATIVE.items()}
_LOGIC = {"and": "Sequence", "or": "Fallback", "not": "Inverter"}
_NULL = literal(None)


class Writer(Protocol):
    scripts: ScriptWriter
    serial: Iterator[int]

    def element(self, node: Node) -> Element: ...
    def key_of(self, symbol: str) -> str: ...
    def note(self, source: Source, message: str) -> None: ...


def _over(tag: str, *children: Element, **attributes: str) -> Element:
    return Element(tag, attributes, list(children))


def _native(node: Node, writer: Writer) -> Element:
    return _over(_TAGS[node.kind, is_reactive(node)], *map(writer.element, node.children))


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
    scripts = writer.scripts
    if node.expr == _NULL:
        writer.note(node.source, "UnsetBlackboard removes the entry, so a later test of it throws")
        return _over("UnsetBlackboard", key=writer.key_of(node.targets[0]))
    return _over(
        "Script", code=f"{scripts.value(variable(node.targets[0]))} := {scripts.value(_subject(node))}"
    )


def _switch(node: Node, writer: Writer) -> Element:
    """Not their Switch, which chooses again on every tick."""
    chain = _over("AlwaysFailure")
    for case in reversed(node.children):
        then = writer.element(case.children[0])
        if case.expr is not None:
            test = _test(Expr("==", (_subject(node), case.expr)), writer)
            then = _over("IfThenElse", test, then, chain)
        chain = then
    return chain


def _count(node: Node, name: str, writer: Writer) -> str:
    value = options(node)[name]
    if value.op not in ("const", "name"):
        raise NotCarried(f"a port takes a literal or a symbol; `set` a symbol for `{name}` first")
    return str(value.value) if value.op == "const" else f"{{{writer.key_of(value.value)}}}"


def _parallel(node: Node, writer: Writer) -> Element:
    need = _count(node, "need", writer) if node.arguments else "-1"
    return _over("Parallel", *map(writer.element, node.children), success_count=need, failure_count="-1")


def _loop(node: Node, writer: Writer) -> Element:
    child, cycles, until = (
        writer.element(node.children[0]),
        _count(node, "max", writer),
        options(node).get("until"),
    )
    if until is None:
        return _over("Repeat", child, num_cycles=cycles)
    # Repeat ends early only by failing, so an entry tells the test holding from the child failing.
    done = f"_done{next(writer.serial)}"
    test = _over("Script", code=f"{done} := ({writer.scripts.test(until)}) ? true : false")
    go_on = _over("ScriptCondition", code=f"!{done}")
    reset = _over("Script", code=f"{done} := false")
    passes = _over("Repeat", _over("Sequence", reset, child, test, go_on), num_cycles=cycles)
    return _over("Sequence", _over("ForceSuccess", passes), _over("ScriptCondition", code=done))


def _retry(node: Node, writer: Writer) -> Element:
    writer.note(node.source, "RetryUntilSuccessful does not wait between tries, or try again after an error")
    child = writer.element(node.children[0])
    return _over("RetryUntilSuccessful", child, num_attempts=_count(node, "times", writer))


def _timeout(node: Node, writer: Writer) -> Element:
    seconds = options(node)["seconds"]
    if seconds.op != "const":
        raise NotCarried("Timeout counts milliseconds, so `seconds` must be a literal")
    return _over(
        "Timeout", writer.element(node.children[0]), msec=str(math.ceil(round(seconds.value * 1000, 6)))
    )


CONTROLS: dict[str, Callable[[Node, Writer], Element]] = {
    **{kind: _native for kind, _ in NATIVE.values()},
    "check": _check,
    "set": _set,
    "switch": _switch,
    "parallel": _parallel,
    "loop": _loop,
    "retry": _retry,
    "timeout": _timeout,
}
