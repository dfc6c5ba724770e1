"""The table of node kinds, read by the parser, checker, runtime, edits and the text that teaches models."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from bt_harness.spec.messages import fail
from bt_harness.spec.model import MAX_NODES, Expr, Node, literal
from bt_harness.spec.signatures import Parameter, Range, bind
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT

MAX_PASSES = 1_000_000


@dataclass(frozen=True, slots=True)
class Kind:
    """One row of the table.

    Attributes:
        syntax: How its line is written.
        meaning: What it does, in the words that a model is given.
        children: The fewest and the most that it takes.
        options: Its own parameters. None where the arguments belong to what the node calls.
        targets: The most symbols that it writes after `->`.
        counted_by: The option that bounds how many times it runs its child.
        read_last: The option that is read only after the child has run.
    """

    syntax: str
    meaning: str
    children: tuple[int, int]
    options: tuple[Parameter, ...] | None = ()
    targets: int = 0
    counted_by: str | None = None
    read_last: str | None = None

    @property
    def name(self) -> str:
        return self.syntax.split()[0].split("(")[0]


_NONE, _ONE, _MANY = (0, 0), (1, 1), (1, MAX_NODES)
_COUNT = Range(1, MAX_PASSES)
_REACTIVE = (Parameter("reactive", BOOL, False, False),)

KINDS = {
    kind.name: kind
    for kind in [
        Kind("action f(args) [-> symbol]", "calls a leaf, and may store its result", _NONE, None, 1),
        Kind("condition f(args)", "succeeds when the leaf answers true", _NONE, None),
        Kind("check EXPR", "succeeds when the expression is true", _NONE),
        Kind("set symbol = EXPR", "writes a symbol, and succeeds", _NONE, targets=1),
        Kind("sequence", "runs its children in order until one fails", _MANY, _REACTIVE),
        Kind("selector", "tries its children in order until one succeeds", _MANY, _REACTIVE),
        Kind("branch", "children: a test, then, and an optional else; fails if none applies", (2, 3)),
        Kind("switch EXPR", "runs the `case` that equals the expression, or else `default`", _MANY),
        Kind("case LITERAL", "one child; only under `switch`", _ONE),
        Kind("default", "one child; only as the last child of `switch`", _ONE),
        Kind(
            "parallel(need=N)",
            "runs all children at once; succeeds when N (by default all) have",
            _MANY,
            (Parameter("need", INT, False, range=Range(1)),),
        ),
        Kind(
            "each x in EXPR (collect=symbol) [-> list]",
            "runs its child once for each item, and lists the symbol that the child writes",
            _ONE,
            (Parameter("concurrency", INT, False, 8, Range(1, 10_000)), Parameter("collect", ANY, False)),
            targets=1,
            read_last="collect",
        ),
        Kind(
            "loop(max=N, until=EXPR)",
            "repeats its child until the test holds, or N times; fails when the child does",
            _ONE,
            (Parameter("max", INT, range=_COUNT), Parameter("until", ANY, False)),
            counted_by="max",
            read_last="until",
        ),
        Kind(
            "retry(times=N)",
            "tries its child up to N times, after failures, outages and a model's unusable replies",
            _ONE,
            (Parameter("times", INT, range=_COUNT), Parameter("delay", FLOAT, False, 0.05, Range(0))),
            counted_by="times",
        ),
        Kind(
            "timeout(seconds=S)",
            "halts its child and fails after S seconds",
            _ONE,
            (Parameter("seconds", FLOAT, range=Range(0, low_excluded=True)),),
        ),
        Kind("invert", "swaps its child's success and failure", _ONE),
        Kind("optional", "succeeds even when its child fails", _ONE),
        Kind("try", "children: a body, and a handler that sees its error or timeout as `error`", (2, 2)),
        Kind("call tree(args) [-> symbols]", "runs another tree", _NONE, None, MAX_NODES),
        Kind("scope(symbols) [-> symbols]", "only the named symbols go in or out", _ONE, None, MAX_NODES),
        Kind("composite f(args)", "a library's own composite", _MANY, None),
        Kind("decorator f(args)", "a library's own decorator", _ONE, None),
    ]
}

LEAF_KINDS = frozenset({"action", "condition", "composite", "decorator"})
"""The kinds whose `name` is looked up in the library."""


def options(node: Node) -> dict[str, Expr]:
    """A built-in node's options by name, with the defaults filled in."""
    parameters = KINDS[node.kind].options or ()
    given = {parameter.name: value for parameter, value in bind(node, parameters, node.kind).items()}
    return {p.name: literal(p.default) for p in parameters if p.default is not None} | given


def is_reactive(node: Node) -> bool:
    """Whether a built-in node starts again from its first child on every tick."""
    if not node.arguments or KINDS[node.kind].options is not _REACTIVE:
        return False
    return bool(node.arguments[0].value.value)


def check_places(nodes: Iterable[Node], in_switch: bool = False) -> None:
    """Refuse a `case` or `default` outside a `switch`, and any other node inside one."""
    for node in nodes:
        if in_switch != (node.kind in ("case", "default")):
            fail(node.source, "a `switch` holds only `case` and `default` nodes, and they stand nowhere else")


def check_shape(node: Node) -> None:
    """Check a node's number of children, its targets and its options. That needs no library or symbols."""
    kind = KINDS[node.kind]
    fewest, most = kind.children
    if not fewest <= len(node.children) <= most:
        counts = {0: "no children", 1: "one child", 2: "two children", 3: "two or three children"}
        wanted = counts.get(most, "at least one child")
        if most == 0:
            advice = "remove the indent below it"
        elif len(node.children) < fewest:
            advice = "indent them under it"
        else:
            advice = "group them under a `sequence`"
        fail(node.source, f"`{node.kind}` takes {wanted}, not {len(node.children)}; {advice}")
    if len(node.targets) > kind.targets:
        fail(node.source, f"`{node.kind}` writes {'one symbol' if kind.targets else 'no symbol'} after `->`")
    check_places(node.children, node.kind == "switch")
    if node.kind == "switch":
        _check_cases(node)
    if kind.options is not None and (node.arguments or kind.options):
        for parameter, value in bind(node, kind.options, f"`{node.kind}`").items():
            if parameter.name == "reactive" and not isinstance(value.value, bool):
                fail(value.source, "`reactive` is true or false")


def _check_cases(switch: Node) -> None:
    seen: set[Any] = set()
    for case in switch.children:
        if case.kind == "default" and case is not switch.children[-1]:
            fail(case.source, "`default` comes last, and only once")
        if case.expr is not None:
            if case.expr.op != "const":
                fail(case.source, "a `case` takes a string, a number, true, false or null")
            if case.expr.value in seen:
                fail(case.source, "an earlier `case` has this value; merge the two")
            seen.add(case.expr.value)
