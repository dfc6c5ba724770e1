"""Symbols by reference: a leaf's ports, and what a called tree shares with its caller."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any, Generic, TypeVar

from bt_harness.runtime.state import StackFrame
from bt_harness.runtime.values import Converter

T = TypeVar("T")


class Port(Generic[T]):
    """A leaf's parameter that names a symbol, which the leaf may read and write.

    Annotate a parameter as `Port[int]`, and the spec gives it a symbol of that type. It is not made directly.

    Attributes:
        name: The symbol's name in the spec.
    """

    def __init__(self, frame: StackFrame, name: str, convert: Converter) -> None:
        self.name, self._frame, self._convert = name, frame, convert

    def get(self, default: T | None = None) -> T | None:
        """Read the symbol.

        Args:
            default: What to return if the symbol is not set.

        Returns:
            The symbol's value, or `default`.
        """
        value: T | None = self._frame.symbols.get(self.name, default)
        return value

    def set(self, value: T) -> None:
        """Write the symbol.

        Args:
            value: The new value, which is converted to the symbol's type.

        Raises:
            InputError: The value does not fit that type.
        """
        self._frame.symbols[self.name] = self._convert(value)
        memories = self._frame.state.memories
        if memories and self._key() in memories:
            memories[self._key()] += 1

    @property
    def writes(self) -> int:
        """How often any port has written this symbol since that was first asked."""
        return int(self._frame.state.remembered(self._key(), 0))

    def _key(self) -> tuple[int, str]:
        holder, name = home(self._frame.symbols, self.name)
        return id(holder), name


class SharedSymbols(MutableMapping[str, Any]):
    """A called tree's symbols, as BehaviorTree.CPP's subtrees have them.

    Each name in `aliases` stands for one of the caller's symbols; all others are the tree's own.
    """

    def __init__(self, own: dict[str, Any], outer: MutableMapping[str, Any], aliases: dict[str, str]) -> None:
        self.homes = {name: home(outer, theirs) for name, theirs in aliases.items()}
        self.own = own

    def __getitem__(self, name: str) -> Any:
        holder, key = home(self, name)
        return holder[key]

    def __setitem__(self, name: str, value: Any) -> None:
        holder, key = home(self, name)
        holder[key] = value

    def __delitem__(self, name: str) -> None:
        holder, key = home(self, name)
        del holder[key]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self.own | self.homes if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __or__(self, other: dict[str, Any]) -> dict[str, Any]:
        return {**self, **other}


def home(symbols: MutableMapping[str, Any], name: str) -> tuple[MutableMapping[str, Any], str]:
    """The dict that really holds a symbol, and its name there."""
    if isinstance(symbols, SharedSymbols):
        return symbols.homes.get(name) or (symbols.own, name)
    return symbols, name
