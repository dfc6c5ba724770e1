"""A spec that tries actions at random, so that exploring is an evaluation like any other."""

from __future__ import annotations

import random
import string
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from bt_harness.spec import Expr, Node, Spec, Symbol, literal, variable
from bt_harness.spec.types import INT, STR
from meta_harness.proposers.induction.slot import Slot

LETTERS = string.ascii_letters
"""Each stands for an action, since a table of texts costs far less to read than a table of lists."""
TURNS_OF_THE_PROMISING = 5
"""For each turn that goes to any action at all."""
_MULTIPLIER, _MODULUS = 48271, 2**31 - 1
_LUCK, _OPTIONS = "explorer_luck", "explorer_options"


def explorer(
    slot: Slot,
    actions: Sequence[tuple[Any, ...]],
    promising: Mapping[tuple[Any, ...], Sequence[int]],
    rng: random.Random,
) -> Spec:
    """The slot's spec, drawing mostly from the `promising` actions of a state, and from all in a new one.

    A spec has no source of chance, so this one carries Lehmer's generator in a symbol.
    """
    tree, letters = slot.owner.spec.entry, LETTERS[: len(actions)]
    table = {}
    for state, some in promising.items():
        turns = [*letters, *(letters[a] for a in rng.choices(some, k=TURNS_OF_THE_PROMISING * len(letters)))]
        rng.shuffle(turns)
        table[str(list(state))] = "".join(turns)
    key = Expr("call", (Expr("list", tuple(variable(symbol.name) for symbol in tree.inputs)),), "str")
    luck, options = variable(_LUCK), variable(_OPTIONS)
    look_up = Node(
        "branch",
        children=(
            Node("check", expr=Expr("in", (key, literal(table)))),
            _set(_OPTIONS, Expr("index", (literal(table), key))),
            _set(_OPTIONS, literal(letters)),
        ),
    )
    steps = [_set(_LUCK, Expr("%", (Expr("*", (luck, literal(_MULTIPLIER))), literal(_MODULUS))))]
    steps.append(look_up if table else _set(_OPTIONS, literal(letters)))
    drawn = Expr("index", (options, Expr("%", (luck, Expr("call", (options,), "len")))))
    for output, values in zip(tree.outputs, zip(*actions, strict=True), strict=True):
        steps.append(_set(output, Expr("index", (literal(dict(zip(letters, values, strict=True))), drawn))))
    spec = slot.filled(Node("sequence", children=tuple(steps)))
    own = Symbol(_LUCK, INT, literal(rng.randrange(1, _MODULUS))), Symbol(_OPTIONS, STR)
    return replace(spec, trees=(replace(spec.entry, symbols=(*tree.symbols, *own)), *spec.trees[1:]))


def _set(name: str, value: Expr) -> Node:
    return Node("set", expr=value, targets=(name,))
