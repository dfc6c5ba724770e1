"""What one node did in one run."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from bt_harness.runtime.usage import Usage
from bt_harness.spec import Address, Node, node_line
from bt_harness.spec.messages import SIGNS, shorten
from bt_harness.spec.operations import as_json, to_json

_NOT_IN_JSON = ("node", "usage", "parent", "reads", "spec_digest")


@dataclass(eq=False)
class Span:
    """One node of a run, from its start to its end. `str(span)` is its line in a printed trace.

    Attributes:
        node: The spec's node.
        tree: The name of the tree that the node stands in.
        address: The child indexes that lead to the node from the run's root, through calls too.
        start: When it started, in seconds since the run began.
        usage: What it and the nodes below it spent on models.
        parent: The span of the node above it. The root has none.
        end: When it ended, in seconds since the run began. None while it runs.
        status: `running`, `success`, `failure`, `error`, `halted`, or `skipped` for a node of
            BehaviorTree.CPP.
        reason: The message of an error that arose here, or why the node was halted.
        error_code: The `code` of the error that ended it, or an empty string.
        writes: The symbols that the node itself wrote, with their new values.
        notes: What the leaf said of its own work, such as an agent's tool calls.
        reads: For a node with a model call in it, the symbols that it reads, as they were at its start.
        spec_digest: The `Spec.digest` of the run's spec. Only the root has it.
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
        """The span as JSON data, with its node's kind, name, line and text. `reads` is left out."""
        node = self.node
        described = {"kind": node.kind, "name": node.name, "line": node.source.line, "text": node_line(node)}
        own = {name: value for name, value in vars(self).items() if name not in _NOT_IN_JSON}
        own["writes"] = {name: _json_or_repr(value) for name, value in self.writes.items()}
        data: dict[str, Any] = to_json(described | own | {"usage": self.usage.to_json()})
        return data

    def __str__(self) -> str:
        notes = [f"{name} = {show_value(value, 200)}" for name, value in self.writes.items()]
        if self.reason:
            notes.append(self.reason)
        if self.usage.tokens:
            notes.append(f"{self.usage.tokens} tokens")
        line = shorten(node_line(self.node).replace("\n", " "), 120)
        if notes:
            line += f"  # {'; '.join(notes)}"
        return f"{SIGNS[self.status]} {line}"


def show_value(value: Any, width: int) -> str:
    """Any value as a text of at most `width` characters: JSON if it has such a form, or else its `repr`."""
    try:
        text = as_json(value)
    except (TypeError, ValueError):  # Binary data, a tuple as a key, or a value that holds itself.
        text = repr(value)
    return shorten(text, width).encode(errors="replace").decode()


def _json_or_repr(value: Any) -> Any:
    try:
        return to_json(value)
    except (TypeError, ValueError):
        return repr(value)
