"""What a model is taught: the language, and the leaves that it may call.

Every token of it is paid for in every turn. So there is a brief form, which names everything and explains
only what a strong model cannot guess, and a full one.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from bt_harness import Library
from bt_harness.spec import KINDS, Catalog, Signature, describe_sandbox, tree_line
from bt_harness.spec.messages import shorten
from bt_harness.spec.operations import FUNCTIONS
from bt_harness.spec.signatures import Parameter
from bt_harness.spec.subset import BRIEF_GUIDE

_EXAMPLE = """\
tree route(order: dict) -> desk
  symbol desk: "fast" | "manual"
  selector
    sequence
      check order.total < 100 and not order.flagged
      set desk = "fast"
    set desk = "manual"
"""
_VALUES = f"""\
Types: str int float bool dict any image list[T] "a" | "b". Literals are JSON, or \"""raw text\""".
Expressions: symbols, a.field, a[0], operators as in Python, {" ".join(FUNCTIONS)}."""
_LONGEST_DOC, _LONGEST_DOC_IN_USE = 1000, 8000


def language(catalog: Catalog, leaves: Sequence[Signature], *, code: bool, is_brief: bool = False) -> str:
    """The nodes, the values and the leaves. With `code` it teaches functions too."""
    unsupplied = {"composite", "decorator"} - {leaf.kind for leaf in leaves}
    kinds = [kind for name, kind in KINDS.items() if name not in unsupplied]
    lines = ["A spec is a behavior tree. A node succeeds or fails; an error ends the run."]
    if is_brief:
        lines.append(f"Nodes, with their children indented: {'; '.join(kind.syntax for kind in kinds)}.")
    else:
        lines += ["Children are indented:\n", _EXAMPLE, "Nodes:"]
        lines += [f"{kind.syntax}: {kind.meaning}" for kind in kinds]
    lines += [_VALUES, describe_leaves(leaves, is_brief=is_brief)]

    for name, spec in catalog.specs.items():
        lines += [tree_line(tree).replace("tree", "call", 1) for tree in spec.trees if tree.name == name]
    for name, fields in catalog.records.items():
        lines.append(f"type {name}: {', '.join(f'{field}: {kind}' for field, kind in fields.items())}")
    if code:
        lines += ["", BRIEF_GUIDE if is_brief else describe_sandbox(catalog)]
    return "\n".join(lines)


def describe_leaves(leaves: Sequence[Signature], *, is_brief: bool) -> str:
    """A user's leaves come with their whole docstrings, since nothing else tells what they do."""
    built_in, lines = Library().signatures, ["Leaves:"]
    for leaf in leaves:
        if built_in.get(leaf.name) != leaf:
            line = str(replace(leaf, parameters=tuple(map(_without_long_default, leaf.parameters))))
            doc = shorten(leaf.doc, _LONGEST_DOC if leaf.pure else _LONGEST_DOC_IN_USE)
        elif is_brief:
            line = f"{leaf.kind} {leaf.name}({', '.join(each.name for each in leaf.parameters)})"
            doc = " ".join(leaf.doc.split("\n\n")[0].split())
        else:
            line, doc = str(leaf), shorten(" ".join(leaf.doc.split()), _LONGEST_DOC)
        marks = " ".join(filter(None, ["(pure)" if leaf.pure else "", doc]))
        lines.append(f"{line}  # {marks}" if marks else line)
    return "\n".join(lines)


def _without_long_default(parameter: Parameter) -> Parameter:
    """A wrapped agent's prompt is a default, and stands in the listing too."""
    if parameter.template and parameter.default:
        return replace(parameter, default="…")
    return parameter
