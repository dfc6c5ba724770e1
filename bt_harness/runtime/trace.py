"""All that the nodes of one run did."""

from __future__ import annotations

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from bt_harness.files import write_file
from bt_harness.runtime.span import Span
from bt_harness.spec.messages import shorten

MAX_SPANS = 1_000_000


class Trace:
    """What each node of a run did. Iterating gives the spans, and `str(trace)` an indented outline.

    Attributes:
        spans: A `Span` for each time that a node ran, in the order of their starts. It holds a million at
            most.
        dropped: How many spans came after that million.
    """

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.dropped = 0

    def __iter__(self) -> Iterator[Span]:
        return iter(self.spans)

    def __len__(self) -> int:
        return len(self.spans)

    def to_json(self) -> list[dict[str, Any]]:
        """Each span as JSON data, in the order of their starts."""
        return [span.to_json() for span in self.spans]

    def save(self, path: str | Path) -> None:
        """Write the trace as a JSON object with `version`, `spans` and `dropped`.

        Args:
            path: The file, which is replaced whole or not at all.

        Raises:
            InputError: The file cannot be written.
        """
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
        lines = []
        pending = children.get(None, [])
        while pending:
            span = pending.pop()
            indent = "  " * len(span.address)
            lines.append(indent + str(span))
            lines += [f"{indent}  · {shorten(' '.join(note.split()), 300)}" for note in span.notes]
            pending += children.get(span, ())
        if self.dropped:
            lines.append(f"… and {self.dropped:,} more")
        return "\n".join(lines)
