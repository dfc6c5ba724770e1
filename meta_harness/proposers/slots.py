"""The arguments of a spec's leaves, given or not, as places that an edit can write to."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from bt_harness.spec import LEAF_KINDS, Argument, Catalog, Checker, Expr, Node, Parameter, Spec, literal
from bt_harness.spec.templates import parse_template
from meta_harness.evaluation.coverage import Spot


class ArgumentSlot(NamedTuple):
    """The parameter at `position` of the leaf at `spot`."""

    spot: Spot
    parameter: Parameter
    position: int
    of_own_client: bool
    """The leaf takes no `Model`. If it has prompts, each may be for another call, as in a wrapped agent."""

    @property
    def value(self) -> Expr | None:
        index = _index(self.spot.node, self.parameter.name, self.position)
        return None if index is None else self.spot.node.arguments[index].value

    @property
    def text(self) -> str:
        value = self.value
        return value.value if value and value.op == "const" and isinstance(value.value, str) else ""

    @property
    def is_prompt(self) -> bool:
        """A template that is written out, or left out. One that a symbol supplies is not ours to edit."""
        return self.parameter.template and (self.value is None or self.value.op == "const")

    @property
    def takes_examples(self) -> bool:
        return self.parameter.name == "examples" and self.spot.node.name == "llm"

    def written(self, node: Node, value: Any) -> Node:
        """`node`, which calls this slot's leaf, with a new value here. None leaves the argument out."""
        argument = None if value is None else literal(value)
        return with_argument(node, self.parameter.name, self.position, argument)

    def put(self, spec: Spec, value: Any) -> Spec:
        return self.spot.put(spec, self.written(self.spot.node, value))


def with_argument(node: Node, name: str, position: int, value: Expr | None) -> Node:
    """The node with a new value for one parameter. None leaves the argument out, or makes it null."""
    arguments = list(node.arguments)
    index = _index(node, name, position)
    if index is None:
        if value is not None:
            arguments.append(Argument(name, value))
    elif value is None and arguments[index].name:
        del arguments[index]
    else:
        arguments[index] = Argument(arguments[index].name, value or literal(None))
    return replace(node, arguments=tuple(arguments))


def slots_of(spec: Spec, spots: Sequence[Spot], catalog: Catalog) -> list[ArgumentSlot]:
    """Every value argument of every leaf that is not frozen."""
    checker = Checker(spec, catalog)
    slots = []
    for spot in spots:
        if spot.node.kind in LEAF_KINDS and not spot.frozen:
            leaf = checker.signature(spot.node)
            slots += [
                ArgumentSlot(spot, parameter, position, not leaf.calls_model)
                for position, parameter in enumerate(leaf.parameters)
                if parameter.direction == "in"
            ]
    return slots


def instruction_slots(slots: Sequence[ArgumentSlot]) -> list[ArgumentSlot]:
    """The prompts that hold instructions.

    A node that asks a `Model` has one: `system`, if the leaf has that. Of any other node, each prompt does.
    """
    chosen: dict[tuple[int, int], ArgumentSlot] = {}
    for slot in slots:
        call = slot.spot.start, slot.position if slot.of_own_client else -1
        is_first = call not in chosen and not slot.takes_examples
        if slot.is_prompt and (slot.parameter.name == "system" or is_first):
            chosen[call] = slot
    return list(chosen.values())


def example_slots(slots: Sequence[ArgumentSlot]) -> list[ArgumentSlot]:
    """Where each node's examples go: among its last instructions, unless it takes them apart."""
    own = [slot for slot in slots if slot.is_prompt and slot.takes_examples]
    return list({slot.spot.start: slot for slot in [*instruction_slots(slots), *own]}.values())


def holes(template: str) -> list[str]:
    """The symbols that a template reads."""
    return [part.value for part in parse_template(literal(template)).walk() if part.op == "name"]


def escaped(text: str) -> str:
    """Text from a case or a model, made safe to stand in a template: it opens no hole."""
    return text.replace("{", "{{").replace("}", "}}") if holes(text) or "{{" in text else text


def _index(node: Node, name: str, position: int) -> int | None:
    for index, argument in enumerate(node.arguments):
        if argument.name == name or (argument.name is None and index == position):
            return index
    return None
