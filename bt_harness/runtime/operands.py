"""How a control node reads its expressions and options, and writes its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from bt_harness.runtime.fusion import Writer
from bt_harness.runtime.sites import Site
from bt_harness.runtime.state import StackFrame
from bt_harness.spec import KINDS, Expr, Parameter
from bt_harness.spec.kinds import options


def reader(site: Site, expr: Expr | None, parameter: Parameter | None = None) -> Callable[[StackFrame], Any]:
    """A function that evaluates `expr` in a frame, held to the type of `parameter`. No `expr` gives None."""
    if expr is None or expr.op == "const":
        value = None if expr is None else expr.value
        return lambda frame: value
    writer = Writer()
    return writer.function(site, writer.converted(site, expr, parameter or Parameter("value")))


def option(site: Site, name: str) -> Callable[[StackFrame], Any]:
    """A function that gives the node's option of this name, or its default."""
    parameter = next(p for p in KINDS[site.node.kind].options or () if p.name == name)
    return reader(site, options(site.node).get(name), parameter)


def write(site: Site, frame: StackFrame, values: dict[str, Any]) -> None:
    """Store all of the values in the symbols of their names, or none if one does not fit its type."""
    try:
        frame.symbols.update({name: site.place.converter(name)(value) for name, value in values.items()})
    except Exception as error:
        raise site.blame(error, frame) from error
