"""A run as HTML: its outputs, and the tree lit up by its trace."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from bt_harness.runtime.span import Span, show_value
from bt_harness.spec import Address
from bt_harness.spec.drawing import Mark, draw_roots, draw_table
from bt_harness.spec.messages import shorten


def draw_trace(spans: Sequence[Span]) -> str:
    """A node that ran more than once shows its last run, and counts of them all."""
    tree, root = spans[0].tree, spans[0].node
    marks: dict[tuple[str, Address], Mark] = {}
    for span in spans:
        if (tree, span.address) not in marks and span.parent and span.parent.node.kind == "call":
            root = root.replaced(span.parent.address, span.parent.node.with_children((span.node,)))
        mark = marks.setdefault((tree, span.address), Mark())
        mark.visits = (mark.visits or 0) + 1
        mark.failures = (mark.failures or 0) + (span.status in ("failure", "error"))
        if span.usage.tokens:
            mark.tokens = (mark.tokens or 0) + span.usage.tokens
    for address, last in {span.address: span for span in spans}.items():
        mark = marks[tree, address]
        mark.status, mark.note = last.status, note_of(dict(last.writes), [*last.notes, last.reason])
    if len(marks) == len(spans):
        for mark in marks.values():
            mark.visits = mark.failures = None
    idle = {(tree, address): Mark("idle") for address, _ in root.walk()}
    return draw_roots([(tree, f"tree {tree}", root)], idle | marks)


def note_of(writes: Mapping[str, Any], remarks: Sequence[str]) -> str:
    """What stands under a node that ran."""
    lines = [f"{name} = {show_value(value, 300)}" for name, value in writes.items()]
    return "\n".join(lines + [shorten(remark, 300) for remark in remarks[-20:] if remark])


def draw_outputs(outputs: Mapping[str, Any]) -> str:
    rows = [(name, show_value(value, 2000)) for name, value in outputs.items()]
    return draw_table(["output", "value"], rows)
