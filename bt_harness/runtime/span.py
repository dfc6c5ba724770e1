"""What one node did in one run."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from bt_harness.runtime.usage import Usage
from bt_harness.spec import Address, Node, node_line
from bt_harness.spec.messages import SIGNS, shorten
from bt_harness.spec.operations import to_json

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
    reads: dict[str, Any] = field(default_factory=dict, repr=False)
    spec_digest: str = field(default="", repr=False)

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
        if self.reason:
            notes.append(self.reason)
        if self.usage.tokens:
            notes.append(f"{self.usage.tokens} tokens")
        line = shorten(node_line(self.node).replace("\n", " "), 120)
        return f"{SIGNS[self.status]} {line}" + (f"  # {'; '.join(notes)}" if notes else "")
