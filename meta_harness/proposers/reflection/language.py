"""What a model is taught: the language, and the leaves that it may call."""

from __future__ import annotations

from collections.abc import Sequence

from bt_harness.spec import KINDS, Catalog, Signature, describe_sandbox, tree_line
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import FUNCTIONS

_BASICS = f"""\
A spec is a behavior tree. A node succeeds or fails; an error ends the run. Children are indented:

tree route(order: dict) -> desk
  symbol desk: "fast" | "manual"
  selector
    sequence
      check order.total < 100 and not order.flagged
      set desk = "fast"
    set desk = "manual"

Types: str int float bool dict any image list[T] "a" | "b". Literals are JSON, or \"""raw text\""".
Expressions: symbols, a.field, a[0], comparisons, arithmetic, and or not in, {" ".join(FUNCTIONS)}."""
_LONGEST_DOC = 1000


def language(catalog: Catalog, leaves: Sequence[Signature], *, code: bool) -> str:
    """The same for a whole search, so that providers can cache it. With `code` it teaches functions too."""
    unsupplied = {"composite", "decorator"} - {leaf.kind for leaf in leaves}
    lines = [_BASICS, "Nodes:"]
    lines += [f"{kind.syntax}: {kind.meaning}" for name, kind in KINDS.items() if name not in unsupplied]
    lines.append("\nLeaves:")
    for leaf in leaves:
        doc = shorten(" ".join(leaf.doc.split()), _LONGEST_DOC)
        lines.append(f"{leaf}  # {doc}" if doc else str(leaf))
    for name, spec in catalog.specs.items():
        lines += [tree_line(tree).replace("tree", "call", 1) for tree in spec.trees if tree.name == name]
    for name, fields in catalog.records.items():
        lines.append(f"type {name}: {', '.join(f'{field}: {kind}' for field, kind in fields.items())}")
    if code:
        lines += ["", describe_sandbox(catalog)]
    return "\n".join(lines)
