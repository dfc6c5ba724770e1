"""A spec as HTML, for notebooks, reports and pages. It needs no script, and takes on its host's colors."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from html import escape
from pathlib import Path

from bt_harness.spec.kinds import KINDS
from bt_harness.spec.messages import SIGNS, shorten
from bt_harness.spec.model import Address, Function, Node, Spec
from bt_harness.spec.printer import node_line, tree_line

MAX_DRAWN_NODES = 2000
MAX_DRAWN_LINE = 4000
MAX_DRAWN_FUNCTION = 20_000

_GLYPHS = {"sequence": "→", "selector": "?", "parallel": "⇉", "each": "⇉", "loop": "↻", "retry": "↻"}
_GLYPHS |= {"condition": "○", "check": "○", "action": "▸", "call": "▸", "set": "="}
_LITERAL = re.compile(r'("""(?s:.*?)(?:"""(?!")|$)|"(?:[^"\\]|\\.)*"?|\b(?:\d[\d.]*|true|false|null)\b)')


@dataclass(slots=True)
class Mark:
    """What to show beside a node. `status` is a span's, or `idle` for a node that never ran."""

    status: str = ""
    note: str = ""
    visits: int | None = None
    failures: int | None = None
    tokens: int | None = None


Marks = Mapping[tuple[str, Address], Mark]
"""By the tree's name and the node's address."""


@cache
def stylesheet() -> str:
    return Path(__file__).with_suffix(".css").read_text(encoding="utf-8")


def styled(html: str) -> str:
    """A drawing that stands alone, as in a notebook's cell."""
    return f'<style>{stylesheet()}</style><div class="bt-cell">{html}</div>'


def draw(spec: Spec, marks: Marks | None = None) -> str:
    """The spec's trees, and below them its functions."""
    trees = draw_roots([(tree.name, tree_line(tree), tree.root) for tree in spec.trees], marks)
    return trees + "".join(map(_draw_function, spec.functions))


def _draw_function(function: Function) -> str:
    text = escape(shorten(function.text.removeprefix("def"), MAX_DRAWN_FUNCTION))
    row = f'<div class="bt-row bt-act"><code><b>def</b>{text}</code></div>'
    return f'<div class="bt-tree bt-function">{row}</div>'


def draw_roots(roots: Iterable[tuple[str, str, Node]], marks: Marks | None = None) -> str:
    """Each root comes after its tree's name and heading."""
    renderer = _Renderer(marks or {})
    trees = [
        f'<div class="bt-row bt-heading"><code>{highlight(heading)}</code>{renderer.column_names()}</div>'
        f"<ul>{renderer.branch(name, (), root)}</ul>"
        for name, heading, root in roots
    ]
    left_out = f'<p class="bt-note">… and {renderer.left_out:,} more nodes</p>' if renderer.left_out else ""
    return f'<div class="bt-tree">{"".join(trees)}{left_out}</div>'


def highlight(line: str) -> str:
    """A line of a spec, with its first word and its literals set off."""
    first = re.match(r"\s*(?:[a-z]+\b)?", line)
    html = ""
    if first and first[0].strip() in (*KINDS, "tree", "symbol", "def", "extern"):
        html = f"<b>{first[0]}</b>"
        line = line[first.end() :]
    for index, part in enumerate(_LITERAL.split(shorten(line, MAX_DRAWN_LINE))):
        is_literal = index % 2 == 1
        html += f"<i>{escape(part)}</i>" if is_literal else escape(part)
    return html


def draw_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f'<table class="bt-table">{row("th", header)}{body}</table>'


class _Renderer:
    """Draws the nodes of one picture, and counts those that pass its limit."""

    def __init__(self, marks: Marks) -> None:
        self.marks = marks
        self.drawn = self.left_out = 0
        self.most_visits = max((mark.visits or 0 for mark in marks.values()), default=0)
        counts = ("visits", "failures", "tokens")
        self.columns = [name for name in counts if any(getattr(m, name) is not None for m in marks.values())]

    def column_names(self) -> str:
        bar = '<span class="bt-bar"></span>' if self.most_visits else ""
        return bar + "".join(f'<span class="bt-count">{name}</span>' for name in self.columns)

    def branch(self, tree: str, address: Address, node: Node) -> str:
        if self.drawn == MAX_DRAWN_NODES:
            self.left_out += sum(1 for _ in node.walk())
            return ""
        self.drawn += 1
        mark = self.marks.get((tree, address)) or Mark()
        if node.kind in ("condition", "check"):
            family = "test"
        elif node.children:
            family = "flow"
        else:
            family = "act"
        key = escape("/".join(map(str, (tree, *address))))
        note = f'<span class="bt-note">{escape(mark.note)}</span>' if mark.note else ""
        sign = ""
        if mark.status in SIGNS:
            sign = f'<span class="bt-sign" title="{mark.status}">{SIGNS[mark.status]}</span>'
        below = "".join(self.branch(tree, (*address, i), child) for i, child in enumerate(node.children))
        if below:
            below = f"<ul>{below}</ul>"
        return (
            f'<li><div class="bt-row bt-{family}" data-node="{key}" data-status="{escape(mark.status)}">'
            f'<span class="bt-glyph" aria-hidden="true">{_GLYPHS.get(node.kind, "◇")}</span>'
            f"<code>{highlight(node_line(node))}{sign}{note}</code>{self._counts(mark)}</div>{below}</li>"
        )

    def _counts(self, mark: Mark) -> str:
        cells = ""
        for name in self.columns:
            count = getattr(mark, name)
            text = "" if count is None else f"{count:,}"
            cells += f'<span class="bt-count">{text}</span>'
        if not self.most_visits:
            return cells
        failed = mark.failures or 0
        shares = [100 * count / self.most_visits for count in ((mark.visits or 0) - failed, failed)]
        bar = "".join(f'<span style="width:{share:.1f}%"></span>' for share in shares)
        return f'<span class="bt-bar">{bar}</span>{cells}'
