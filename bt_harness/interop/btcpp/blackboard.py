"""How one XML tree uses its blackboard, and the inputs, outputs and symbols that follow from that."""

from __future__ import annotations

from dataclasses import dataclass, field

from bt_harness.interop.btcpp.document import Element
from bt_harness.leaves.btcpp.entries import identifier
from bt_harness.spec import Symbol, Type, literal
from bt_harness.spec.types import ANY

MAX_ENTRIES = 20_000
"""In one tree, and remapped by all <SubTree>s together."""


@dataclass
class Entry:
    key: str
    needed: bool = False
    """Something reads it, and cannot do without."""
    written: bool = False
    read_first: bool = False
    """It may be read before it is written, so the host may want to set it."""
    remapped: bool = False
    types: set[Type] = field(default_factory=set)

    @property
    def name(self) -> str:
        return identifier(self.key)

    @property
    def type(self) -> Type:
        known = self.types - {ANY}
        return known.pop() if len(known) == 1 else ANY

    def use(self, direction: str, kind: Type = ANY) -> None:
        """`direction` is a port's, or `watch` for a reader that takes a missing entry in its stride."""
        self.read_first |= direction != "out" and not self.written
        self.needed |= direction == "in"
        self.written |= direction in ("out", "inout")
        self.types.add(kind)

    def include(self, inner: Entry) -> None:
        """A subtree's entry is remapped to this one."""
        inner.remapped = True
        self.read_first |= inner.read_first and not self.written
        self.needed |= inner.needed
        self.written |= inner.written
        self.types |= inner.types


class Blackboard:
    def __init__(self, is_main: bool) -> None:
        self.is_main = is_main
        self.entries: dict[str, Entry] = {}

    def entry(self, key: str, element: Element) -> Entry:
        key = key.removeprefix("@") if self.is_main else key
        entry = self.entries.setdefault(identifier(key), Entry(key))
        if entry.key != key:
            element.refuse(f"the entries '{entry.key}' and '{key}' would both be '{entry.name}'; rename one")
        if len(self.entries) > MAX_ENTRIES:
            element.refuse(f"a tree may have at most {MAX_ENTRIES:,} entries")
        return entry

    def header(self) -> tuple[tuple[Symbol, ...], tuple[str, ...], tuple[Symbol, ...]]:
        """Inputs, outputs and symbols. An entry that has not been set is null."""
        inputs: list[Symbol] = []
        symbols: list[Symbol] = []
        for entry in self.entries.values():
            required = self.is_main and entry.needed and not entry.written
            symbol = Symbol(entry.name, entry.type, None if required else literal(None))
            comes_from_outside = entry.read_first if self.is_main else not entry.written
            if entry.remapped or comes_from_outside:
                inputs.append(symbol)
            else:
                symbols.append(symbol)
        outputs = [entry.name for entry in self.entries.values() if self.is_main and entry.written]
        return tuple(sorted(inputs, key=lambda s: s.default is not None)), tuple(outputs), tuple(symbols)

    def renamed(self) -> dict[str, str]:
        return {entry.name: f"{{{entry.key}}}" for entry in self.entries.values() if entry.name != entry.key}
