"""What a model is taught: the language, and the leaves that it may call."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bt_harness.spec import KINDS, Catalog, Signature, tree_line
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import FUNCTIONS

_EXAMPLE = """\
tree route(order: dict) -> desk
  symbol desk: "fast" | "manual"
  selector
    sequence
      check order.total < 100 and not order.flagged
      set desk = "fast"
    set desk = "manual"
"""
_LONGEST_DOC = 400
_BASIC_KINDS = ("action", "condition", "check", "set", "sequence", "selector")


def language(catalog: Catalog, leaves: Sequence[Signature], *, brief: bool = False) -> str:
    """The same for a whole search, so that it can open every prompt. A `brief` one has only the basics."""
    unsupplied = {"composite", "decorator"} - {leaf.kind for leaf in leaves}
    names = _BASIC_KINDS if brief else [name for name in KINDS if name not in unsupplied]
    kinds = [f"{KINDS[name].syntax}: {KINDS[name].meaning}" for name in names]
    more = [
        'Types: str int float bool dict any list[T] "a" | "b". Literals are JSON.',
        f"Expressions: symbols, a.field, a[0], comparisons, arithmetic, and or not in, {' '.join(FUNCTIONS)}",
        f"An example:\n{_EXAMPLE}",
    ]
    offered = [_leaf(leaf, brief) for leaf in leaves]
    offered += [
        tree_line(tree).replace("tree", "call", 1)
        for name, spec in catalog.specs.items()
        for tree in spec.trees
        if tree.name == name
    ]
    offered += [
        f"type {name}: {', '.join(f'{field}: {kind}' for field, kind in fields.items())}"
        for name, fields in catalog.records.items()
    ]
    opening = "A spec is a behavior tree: inputs, outputs, symbols and one root node. Children are indented."
    return "\n".join([opening, "Nodes:", *kinds, *([] if brief else more), "Leaves:", *(offered or ["none"])])


def _leaf(leaf: Signature, brief: bool) -> str:
    doc = " ".join((leaf.doc.partition(". ")[0] if brief else leaf.doc).split())
    if brief:
        leaf = replace(leaf, parameters=tuple(p for p in leaf.parameters if p.required or p.template))
    return f"{leaf}  # {shorten(doc, _LONGEST_DOC)}" if doc else str(leaf)
