"""Thousands of possible runs at once: a set of them is an integer, with one bit for each.

What is not known before a run, an input or a leaf's result, is an *unknown*. A *term* is an expression
over unknowns. Every open question about a term is a coin that is tossed by hashing the question, so the
same question always has the same answer, wherever it stands in a spec.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Hashable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from hashlib import shake_128
from itertools import islice, product
from operator import and_, itemgetter, or_
from typing import Any

from bt_harness.runtime.fusion import Writer
from bt_harness.runtime.state import Frame, RunState
from bt_harness.spec import Expr, Type, literal
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, STR

_BAND = 2048
_BANDS = 5
EVERY = (1 << _BAND * _BANDS) - 1
_MAX_TERM_PARTS = 40
_MAX_SAMPLES = 2000
_LENGTH = Type("length")
_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<="}


@dataclass(frozen=True)
class Unknown:
    """`sources` are the inputs, or the action, that it comes straight from."""

    name: str
    type: Type
    sources: tuple[str, ...]


def unknown(origin: Hashable, kind: Type = ANY, sources: tuple[str, ...] = ()) -> Expr:
    return Expr("name", value=Unknown(shake_128(repr(origin).encode()).hexdigest(8), kind, sources))


def unknowns(term: Expr) -> list[Unknown]:
    return list(dict.fromkeys(part.value for part in term.walk() if part.op == "name"))


def sources(term: Expr) -> tuple[str, ...]:
    return tuple(sorted({source for part in unknowns(term) for source in part.sources}))


def substitute(expr: Expr, terms: dict[str, Expr]) -> Expr:
    """The term of an expression, given the terms of its symbols."""
    if expr.op == "name":
        return terms[expr.value]
    if expr.is_literal:
        return expr
    term = Expr(expr.op, tuple(substitute(operand, terms) for operand in expr.operands), expr.value)
    if not unknowns(term):
        with suppress(Exception):
            return literal(_evaluator(term)(Frame(RunState(), {}, {})))
    if term.op == "call" and term.value == "len":
        return unknown(term, _LENGTH, sources(term))
    if term.op in ("field", "index") or any(islice(term.walk(), _MAX_TERM_PARTS, None)):
        return unknown(term, ANY, sources(term))
    return term


@lru_cache(maxsize=4096)
def coin(question: str) -> int:
    """Rare in some worlds and common in others, so that long selectors and sequences both reach their end."""
    size = _BAND // 8
    noise = shake_128(question.encode()).digest(size * 6)
    tosses = [int.from_bytes(noise[index * size : (index + 1) * size]) for index in range(6)]
    bands = [tosses[0], *(reduce(join, tosses[:count]) for join in (and_, or_) for count in (3, 6))]
    return sum(band << _BAND * index for index, band in enumerate(bands))


class Tests:
    """In which worlds a term is true. Every test of the source `varied` is answered afresh."""

    def __init__(self, varied: str | None) -> None:
        self._varied = varied
        self._cuts: dict[Expr, list[tuple[tuple[float, bool], int]]] = {}
        self.sources: dict[str, None] = {}

    def truth(self, term: Expr) -> int:
        if term.op == "not":
            return EVERY ^ self.truth(term.operands[0])
        parts, answers = unknowns(term), _answers(term)
        if len(seen := {answer for _, answer in answers}) == 1:
            return EVERY if seen.pop() else 0
        if term.op in ("and", "or"):
            return reduce(and_ if term.op == "and" else or_, map(self.truth, term.operands))
        self.sources |= dict.fromkeys(sources(term))
        if answers and math.prod(len(part.type.values) for part in parts) == len(answers):
            chosen = (map(self._having, parts, values) for values, answer in answers if answer)
            return reduce(or_, (reduce(and_, worlds, EVERY) for worlds in chosen), 0)
        return self._comparison(term)

    def _comparison(self, term: Expr) -> int:
        if term.op in ("!=", "not in"):
            return EVERY ^ self._comparison(Expr("==" if term.op == "!=" else "in", term.operands))
        if term.op not in ("==", *_MIRRORED):
            return self._coin(term, sources(term))
        op, (left, right) = term.op, term.operands
        if (left.op == "const", repr(left)) > (right.op == "const", repr(right)):
            op, left, right = _MIRRORED.get(op, op), right, left
        if op == "==":
            return self._coin((left, op, right), sources(term))
        if type(right.value) in (int, float):
            below = self._below(left, (right.value, op in ("<=", ">")))
        else:
            below = self._coin((left, op in ("<=", ">"), right), sources(term))
        return below if op in ("<", "<=") else EVERY ^ below

    def _below(self, term: Expr, cut: tuple[float, bool]) -> int:
        """Whatever is below 3 is below 5."""
        cuts = self._cuts.setdefault(term, [((-math.inf, False), 0), ((math.inf, True), EVERY)])
        index = bisect_left(cuts, cut, key=itemgetter(0))
        (_, lower), (above, upper) = cuts[index - 1 : index + 1]
        if above != cut:
            cuts.insert(index, (cut, lower | (upper & self._coin((term, cut), sources(term)))))
        return cuts[index][1]

    def _having(self, part: Unknown, value: Any) -> int:
        """A finite unknown has exactly one of its values in each world."""
        values, worlds = list(part.type.values), EVERY
        while len(values) > 1:
            half, toss = len(values) // 2, self._coin((part.name, values[0], len(values)), part.sources)
            values, worlds = (
                (values[:half], worlds & toss) if value in values[:half] else (values[half:], worlds & ~toss)
            )
        return worlds

    def _coin(self, question: Hashable, about: tuple[str, ...]) -> int:
        return coin(repr((question, self._varied in about)))


@lru_cache(maxsize=4096)
def _answers(term: Expr) -> list[tuple[tuple[Any, ...], bool]]:
    """The term's truth for sample values of its unknowns, leaving out those for which it raises."""
    parts, evaluate = unknowns(term), _evaluator(term)
    constants = [part.value for part in term.walk() if part.op == "const"]
    pools = [part.type.values or list(_samples(part.type, constants)) for part in parts]
    if math.prod(map(len, pools)) > _MAX_SAMPLES:
        return []
    frame, answers = Frame(RunState(), {}, {}), []
    for values in product(*pools):
        frame.symbols = dict(zip(parts, values, strict=True))  # type: ignore[arg-type]
        with suppress(Exception):
            answers.append((values, bool(evaluate(frame))))
    return answers


def _evaluator(term: Expr) -> Any:
    writer = Writer()
    return writer.function(None, writer.expr(term))


def _samples(kind: Type, constants: list[Any]) -> Iterator[Any]:
    near = [c + step for c in constants if type(c) in (int, float) for step in (-1, 0, 1)]
    if kind == _LENGTH:
        yield from dict.fromkeys(abs(int(number)) for number in [0, 1, 2, 10**9, *near])
    if kind in (INT, FLOAT, ANY):
        yield from dict.fromkeys(map(int if kind == INT else float, [-1e9, -1, 0, 0.5, 1, 2, 1e9, *near]))
    if kind in (STR, ANY):
        yield from dict.fromkeys(["", " aB", "7", *(c for c in constants if isinstance(c, str))])
    if kind.item:
        yield from ([], *([item] for item in kind.item.values or _samples(kind.item, constants)))
    if kind not in (_LENGTH, INT, FLOAT, STR, BOOL) and not kind.item:
        yield from ({}, dict.fromkeys(["key", *constants], 1))
    if None in constants and kind != _LENGTH:
        yield None
