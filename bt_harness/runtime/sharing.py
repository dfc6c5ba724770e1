"""Symbols that a called tree shares with its caller, as BehaviorTree.CPP's subtrees do."""

from __future__ import annotations

from collections.abc import Iterator, MutableMapping
from typing import Any


class SharedSymbols(MutableMapping[str, Any]):
    """Each name in `aliases` stands for one of the caller's symbols; all others are the tree's own."""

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
