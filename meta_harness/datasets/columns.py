"""The keys under which a case holds its answers."""

from __future__ import annotations

from collections.abc import Iterable

from bt_harness.spec import Tree, Type
from bt_harness.spec.types import choice

EXPECTED = "expected_"
"""Before an output's name, where the plain name is an input's too."""
STATUS = "status"
"""The answer of a tree that has no outputs."""


def wanted_columns(tree: Tree) -> dict[str, Type]:
    """The key and the type of each answer that a case may have for this tree."""
    types = tree.types()
    inputs = {symbol.name for symbol in tree.inputs}
    columns = {EXPECTED + name if name in inputs else name: types[name] for name in tree.outputs}
    return columns or {STATUS: choice("success", "failure")}


def either(names: Iterable[str]) -> str:
    return " or ".join(f"'{name}'" for name in names)
