"""What a spec may call, described without Python objects, and how a node's arguments meet it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from bt_harness.spec.messages import fail, suggest
from bt_harness.spec.model import Expr, Node, Spec, Symbol, literal
from bt_harness.spec.printer import print_expr
from bt_harness.spec.templates import parse_template
from bt_harness.spec.types import ANY, Type


@dataclass(frozen=True, slots=True)
class Range:
    """The bounds of a number. A side that is None has no bound."""

    low: float | None = None
    high: float | None = None
    low_excluded: bool = False
    high_excluded: bool = False

    @classmethod
    def of(cls, bounds: Mapping[str, float]) -> Range | None:
        """From bounds named as in annotated-types: `ge`, `gt`, `le` and `lt`. None if there are none."""
        if not bounds:
            return None
        low, high = bounds.get("gt", bounds.get("ge")), bounds.get("lt", bounds.get("le"))
        return cls(low, high, "gt" in bounds, "lt" in bounds)

    def __contains__(self, value: float) -> bool:
        above = below = True
        if self.low is not None:
            above = value > self.low if self.low_excluded else value >= self.low
        if self.high is not None:
            below = value < self.high if self.high_excluded else value <= self.high
        return above and below

    def __str__(self) -> str:
        sides = []
        if self.low is not None:
            sides.append(f"above {self.low}" if self.low_excluded else f"at least {self.low}")
        if self.high is not None:
            sides.append(f"below {self.high}" if self.high_excluded else f"at most {self.high}")
        return " and ".join(sides)


@dataclass(frozen=True, slots=True, eq=False)
class Parameter:
    """One parameter of a leaf, as a spec sees it.

    Attributes:
        name: Its name.
        type: The type of its value, or of the symbol that it names.
        required: Whether a node must give it.
        default: Its value where a node does not.
        range: The bounds of a number, or None.
        direction: `in` for a value. With `out` and `inout` it names a symbol, which the leaf may write.
        template: Whether a literal's `{symbol}` holes are filled in.
        nullable: Whether it takes `null`.
        convert: Makes what the leaf takes, such as a date, from a value of `type`. None where they are the
            same.
        default_factory: Makes the default anew for each call, or None.
    """

    name: str
    type: Type = ANY
    required: bool = True
    default: Any = None
    range: Range | None = None
    direction: str = "in"
    template: bool = False
    nullable: bool = False
    convert: Callable[[Any], Any] | None = None
    default_factory: Callable[[], Any] | None = None

    @classmethod
    def of(cls, port: Symbol) -> Parameter:
        default = port.default and port.default.to_python()
        required = port.default is None and port.direction == "in"
        nullable = not required and default is None
        return cls(port.name, port.type, required, default, direction=port.direction, nullable=nullable)

    def __str__(self) -> str:
        text = f"{self.name}: {self.type}"
        if self.range:
            text += f" ({self.range})"
        if self.direction != "in":
            return f"{self.direction} {text}"
        if self.required or not isinstance(self.default, str | int | float | None):
            return text
        return f"{text} = {print_expr(literal(self.default))}"


@dataclass(frozen=True, slots=True)
class Signature:
    """A leaf, composite or decorator, as a spec sees it. `library.signatures` has one for each.

    Attributes:
        kind: `action`, `condition`, `composite` or `decorator`.
        name: What specs call it.
        parameters: What a node may give it, in order. Resources are not among them.
        returns: The type of an action's value. None if it gives no value.
        doc: Its docstring, which is what a model reads about it.
        can_fail: Whether it may end in FAILURE.
        can_run: Whether it may still be RUNNING when the tick ends.
        pure: Whether it is quick and depends on its arguments alone, so that a search may call it freely.
        needs: The types of its resources.
    """

    kind: str
    name: str
    parameters: tuple[Parameter, ...] = ()
    returns: Type | None = None
    doc: str = ""
    can_fail: bool = True
    can_run: bool = False
    pure: bool = False
    needs: tuple[type, ...] = ()

    @property
    def calls_model(self) -> bool:
        """Whether it takes a `Res[Model]`, as `llm`, `vote` and an agent do."""
        # By name, since `Model` is defined in a layer above this one.
        return any(
            base.__name__ == "Model" and base.__module__.startswith("bt_harness.")
            for need in self.needs
            for base in getattr(need, "__mro__", ())
        )

    def __str__(self) -> str:
        returns = f" -> {self.returns}" if self.returns else ""
        return f"{self.kind} {self.name}({', '.join(map(str, self.parameters))}){returns}"


@dataclass(eq=False)
class Catalog:
    """The names that a library offers: leaves, the fields of record types, and other specs' trees."""

    signatures: dict[str, Signature] = field(default_factory=dict)
    records: dict[str, dict[str, Type]] = field(default_factory=dict)
    specs: dict[str, Spec] = field(default_factory=dict)


def bind(node: Node, parameters: Sequence[Parameter], owner: str) -> dict[Parameter, Expr]:
    """Pair a node's arguments with parameters, in the order written."""
    bound: dict[Parameter, Expr] = {}
    by_name = {parameter.name: parameter for parameter in parameters}
    named = False
    for index, (name, value) in enumerate(node.arguments):
        if name is not None:
            named = True
            if name not in by_name:
                fail(value.source, f"{owner} has no argument '{name}'; {suggest(name, by_name)}")
            parameter = by_name[name]
        elif named:
            fail(value.source, "an unnamed argument follows a named one; name it, or move it forward")
        elif index < len(parameters):
            parameter = parameters[index]
        else:
            takes = ", ".join(by_name) or "no arguments"
            fail(value.source, f"too many arguments; {owner} takes {takes}")
        if parameter in bound:
            fail(value.source, f"'{parameter.name}' is given twice; remove one")
        bound[parameter] = _interpret(value, parameter)
    for parameter in parameters:
        if parameter.required and parameter not in bound:
            fail(node.source, f"{owner} needs the argument `{parameter}`; add it")
    return bound


def _interpret(value: Expr, parameter: Parameter) -> Expr:
    """An argument as its parameter takes it: a text may be a template, or the name of a symbol to write."""
    is_text = value.op == "const" and isinstance(value.value, str)
    if parameter.direction == "in":
        return parse_template(value) if parameter.template and is_text else value
    if not is_text and value.op != "name":
        fail(value.source, f"'{parameter.name}' is written to, so it takes the name of a symbol")
    return Expr("name", value=value.value, source=value.source)
