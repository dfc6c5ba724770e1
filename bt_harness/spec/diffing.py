"""What changed between two texts of a spec, as HTML. Within an edited line, the new words stand out."""

from __future__ import annotations

import re
from collections.abc import Iterator
from difflib import SequenceMatcher
from html import escape

from bt_harness.spec.drawing import MAX_DRAWN_LINE, highlight

MAX_DIFF_LINES = 400
_ALIKE = 0.6


def draw_diff(before: str, after: str, context: int = 2) -> str:
    """The lines that differ, with `context` equal lines around each change."""
    old, new = before.splitlines(), after.splitlines()
    lines: list[tuple[str, str]] = []
    for group in SequenceMatcher(None, old, new).get_grouped_opcodes(context):
        if lines:
            lines.append(("gap", "⋯"))
        for change, i, j, k, m in group:
            if change == "equal":
                lines += [("same", highlight(line)) for line in new[k:m]]
            else:
                lines += _replaced(old[i:j], new[k:m])
    lines = lines or [("gap", "no change")]
    if len(lines) > MAX_DIFF_LINES:
        lines[MAX_DIFF_LINES:] = [("gap", f"… and {len(lines) - MAX_DIFF_LINES:,} more lines")]
    return f'<div class="bt-diff">{"".join(_row(*line) for line in lines)}</div>'


def _row(kind: str, html: str) -> str:
    """A line that wraps goes on under its own indent."""
    text = html.removeprefix("<b>")
    indent = min(len(text) - len(text.lstrip(" ")), 24)
    return f'<div class="bt-{kind}" style="--bt-hang:{indent + 2}ch">{html}</div>'


def _replaced(old: list[str], new: list[str]) -> Iterator[tuple[str, str]]:
    removed, added = [highlight(line) for line in old], [highlight(line) for line in new]
    for index, pair in enumerate(zip(old[:MAX_DIFF_LINES], new, strict=False)):
        if max(map(len, pair)) <= MAX_DRAWN_LINE:
            a, b = (re.findall(r"\d+\.\d+|\w+|\s+|.", line) for line in pair)
            words = SequenceMatcher(None, a, b)
            if words.ratio() >= _ALIKE:
                changes = words.get_opcodes()
                removed[index] = "".join(_marked(change, a[i:j]) for change, i, j, _, _ in changes)
                added[index] = "".join(_marked(change, b[k:m]) for change, _, _, k, m in changes)
    yield from (("removed", html) for html in removed)
    yield from (("added", html) for html in added)


def _marked(change: str, words: list[str]) -> str:
    text = escape("".join(words))
    return text if change == "equal" or not text.strip() else f"<mark>{text}</mark>"
