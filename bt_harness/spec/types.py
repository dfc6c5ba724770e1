"""The types of symbols and parameters."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cached_property
from typing import Any


@dataclass(frozen=True)
class Type:
    """`name` is a basic type, `list` (of `item`), `choice` (of `choices`) or a record's name."""

    name: str
    item: Type | None = None
    choices: tuple[Any, ...] = ()

    def __str__(self) -> str:
        if self.name == "choice":
            return " | ".join(json.dumps(choice, ensure_ascii=False) for choice in self.choices)
        return self.name if self.item is None else f"list[{self.item}]"

    def offers(self, value: Any) -> bool:
        """Whether `value` is one of the choices. `true` is not `1` here."""
        try:
            return (value, isinstance(value, bool)) in self._offered
        except TypeError:
            return False

    @cached_property
    def _offered(self) -> set[tuple[Any, bool]]:
        return {(choice, isinstance(choice, bool)) for choice in self.choices}

    @property
    def values(self) -> tuple[Any, ...]:
        """Every value of a finite type; empty for the others."""
        return (False, True) if self.name == "bool" else self.choices

    @cached_property
    def base(self) -> Type:
        """The basic type that all choices share, or the type itself."""
        if self.name != "choice":
            return self
        return common_type({_SCALARS.get(type(choice), ANY) for choice in self.choices})

    def accepts(self, other: Type) -> bool:
        """Whether a value of `other` may fit. What is left open is checked when the value is written."""
        if ANY.name in (self.name, other.name):
            return True
        if other.name == "choice":
            if self.name == "choice":
                return not self._offered.isdisjoint(other._offered)
            return any(self.accepts(_SCALARS.get(type(choice), NULL)) for choice in other.choices)
        if self.name == "choice":
            return other.accepts(self)
        if self.item and other.item:
            return self.item.accepts(other.item)
        return self == other or (self, other) == (FLOAT, INT) or (self.is_record and other == DICT)

    @property
    def is_record(self) -> bool:
        return self.name not in BASIC and self.name not in ("list", "choice", "null")


def common_type(types: set[Type]) -> Type:
    """The one type among them, or `float` for both kinds of number, or else `any`."""
    if len(types) == 1:
        return next(iter(types))
    return FLOAT if types == {INT, FLOAT} else ANY


def choice(*values: Any) -> Type:
    return Type("choice", choices=values)


def list_of(item: Type) -> Type:
    return Type("list", item)


STR, INT, FLOAT, BOOL, DICT, ANY, NULL = map(Type, ["str", "int", "float", "bool", "dict", "any", "null"])
IMAGE = Type("image")
BASIC = {basic.name: basic for basic in (STR, INT, FLOAT, BOOL, DICT, ANY, IMAGE)}
_SCALARS = {str: STR, int: INT, float: FLOAT, bool: BOOL}
