"""Many possible runs at once. Each is a *world*, and sets of them are joined with `&`, `|`, `^` and `~`.

What is not known before a run, an input or a leaf's result, is an *unknown*. A *term* is an expression over
unknowns. Every open question about a term is settled by a *coin*, which gives the worlds in which the answer
is yes. The same question always has the same answer, wherever it stands in a spec.

`exact_coin` knows all worlds, and may give up on a spec with too many paths. `sampled_coin` knows thousands
of random ones. It is quick for any spec, but may miss a rare path.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache, reduce
from hashlib import shake_128
from itertools import islice, product
from operator import and_, itemgetter, or_
from typing import Any

from bt_harness.runtime.fusion import Writer
from bt_harness.runtime.state import RunState, StackFrame
from bt_harness.spec import Expr, Type, literal
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, STR
from meta_harness.evaluation.conditions import ALWAYS, NEVER, Conditions
from meta_harness.evaluation.syntax import MIRRORED, constants_in, names_in

Coin = Callable[[str], int]

EVERY = ~0
"""All worlds. The empty set is 0."""
FEW = (1 << 64) - 1
"""Some of the worlds of `sampled_coin`, in which yes and no are equally likely."""

_BAND = 2048
_MAX_TERM_PARTS = 40
_MAX_SAMPLES = 2000
_LENGTH = Type("length")


@dataclass(frozen=True)
class Unknown:
    """`sources` are the inputs, or the action, that it comes straight from."""

    name: str
    type: Type
    sources: tuple[str, ...]

    def __repr__(self) -> str:
        return self.name  # Questions and calls are known by their text, so a short one saves time.


def unknown(origin: Hashable, kind: Type = ANY, sources: tuple[str, ...] = ()) -> Expr:
    return Expr("name", value=Unknown(shake_128(repr(origin).encode()).hexdigest(8), kind, sources))


def sources(term: Expr) -> tuple[str, ...]:
    """The inputs and the calls that a term's unknowns come from."""
    return tuple(sorted({source for part in names_in(term) for source in part.sources}))


def union(sets: Iterable[int]) -> int:
    return reduce(or_, sets, 0)


def substitute(expr: Expr, terms: dict[str, Expr]) -> Expr:
    """The term of an expression, given the terms of its symbols."""
    if expr.op == "name":
        return terms[expr.value]
    if expr.is_literal:
        return expr
    term = Expr(expr.op, tuple(substitute(operand, terms) for operand in expr.operands), expr.value)
    if not any(part.op == "name" for part in term.walk()):
        with suppress(Exception):
            return literal(_evaluator(term)(StackFrame(RunState(), {}, {})))
    if term.op == "call" and term.value == "len":
        return unknown(term, _LENGTH, sources(term))
    if term.op in ("field", "index") or any(islice(term.walk(), _MAX_TERM_PARTS, None)):
        return unknown(term, ANY, sources(term))
    return term


@lru_cache(maxsize=4096)
def sampled_coin(question: str) -> int:
    """The worlds in which the answer is yes, with one bit for each. They are drawn by hashing the question.

    In five bands of worlds a yes has a chance of 1/2, 1/8, 1/64, 7/8 and 63/64, so that long selectors and
    long sequences both reach their end.
    """
    size = _BAND // 8
    noise = shake_128(question.encode()).digest(size * 6)
    a, b, c, d, e, f = (int.from_bytes(noise[start : start + size]) for start in range(0, size * 6, size))
    rare, common = a & b & c, a | b | c
    bands = [a, rare, rare & d & e & f, common, common | d | e | f]
    return union(band << _BAND * index for index, band in enumerate(bands))


def exact_coin(most_steps: int) -> Coin:
    """A new coin, whose worlds are all combinations of answers. Joining its sets may raise `TooIntricate`."""
    conditions = Conditions(most_steps)
    return lambda question: _ExactWorlds.of(conditions, conditions.asked(question))


class _ExactWorlds(int):
    """The worlds that meet a condition, with the operators that a sample's bits have."""

    _conditions: Conditions

    @classmethod
    def of(cls, conditions: Conditions, condition: int) -> int:
        if condition == NEVER:
            return 0
        if condition == ALWAYS:
            return EVERY
        worlds = cls(condition)
        worlds._conditions = conditions
        return worlds

    def _choice(self, inside: int, outside: int) -> int:
        """The worlds of `inside` that are among these, and those of `outside` that are not."""
        yes = ALWAYS if inside == EVERY else inside
        no = ALWAYS if outside == EVERY else outside
        return self.of(self._conditions, self._conditions.choice(self, yes, no))

    def __and__(self, other: int) -> int:
        return self._choice(other, 0)

    def __or__(self, other: int) -> int:
        return self._choice(EVERY, other)

    def __xor__(self, other: int) -> int:
        return self._choice(~other, other)

    def __invert__(self) -> int:
        return self._choice(0, EVERY)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__


class Truths:
    """In which worlds a term is true. Every test of the source `varied` is answered afresh."""

    def __init__(self, coin: Coin, varied: str | None = None) -> None:
        self._coin, self._varied = coin, varied
        self._cuts: dict[Expr, list[tuple[tuple[float, bool], int]]] = {}
        self.sources: dict[str, None] = {}
        """Those that have been tested so far."""

    def varying(self, source: str | None) -> Truths:
        """A copy that agrees with this one on all else, in whatever order it is asked."""
        truths = Truths(self._coin, source)
        truths._cuts = {term: cuts.copy() for term, cuts in self._cuts.items() if source not in sources(term)}
        return truths

    def of(self, term: Expr) -> int:
        if term.op == "not":
            return ~self.of(term.operands[0])
        parts, answers = names_in(term), _answers(term)
        if len(seen := {answer for _, answer in answers}) == 1:
            return EVERY if seen.pop() else 0
        if term.op in ("and", "or"):
            return reduce(and_ if term.op == "and" else or_, map(self.of, term.operands))
        self.sources |= dict.fromkeys(sources(term))
        has_every_value = math.prod(len(part.type.values) for part in parts) == len(answers)
        if answers and has_every_value:
            fitting = [values for values, answer in answers if answer]
            return union(reduce(and_, map(self._having, parts, values), EVERY) for values in fitting)
        return self._comparison(term)

    def _comparison(self, term: Expr) -> int:
        if term.op in ("!=", "not in"):
            return ~self._comparison(Expr("==" if term.op == "!=" else "in", term.operands))
        if term.op not in ("==", *MIRRORED):
            return self._toss(term, sources(term))
        op = term.op
        left, right = term.operands
        # `a < b` and `b > a` must be one question. A constant goes on the right.
        if (left.op == "const", repr(left)) > (right.op == "const", repr(right)):
            op = MIRRORED.get(op, op)
            left, right = right, left
        if op == "==":
            return self._toss((left, op, right), sources(term))
        is_inclusive = op in ("<=", ">")
        if type(right.value) in (int, float):
            below = self._below(left, (right.value, is_inclusive))
        else:
            below = self._toss((left, is_inclusive, right), sources(term))
        return below if op in ("<", "<=") else ~below

    def _below(self, term: Expr, cut: tuple[float, bool]) -> int:
        """The worlds in which a term is below a number. Whatever is below 3 is also below 5."""
        cuts = self._cuts.setdefault(term, [((-math.inf, False), 0), ((math.inf, True), EVERY)])
        index = bisect_left(cuts, cut, key=itemgetter(0))
        (_, lower), (above, upper) = cuts[index - 1 : index + 1]
        if above != cut:
            cuts.insert(index, (cut, lower | (upper & self._toss((term, cut), sources(term)))))
        return cuts[index][1]

    def _having(self, part: Unknown, value: Any) -> int:
        """The worlds in which an unknown of a finite type has this value. Each toss halves its values."""
        values, worlds = list(part.type.values), EVERY
        while len(values) > 1:
            half = len(values) // 2
            in_first_half = self._toss((part.name, values[0], len(values)), part.sources)
            if value in values[:half]:
                values = values[:half]
                worlds &= in_first_half
            else:
                values = values[half:]
                worlds &= ~in_first_half
        return worlds

    def _toss(self, question: Hashable, about: tuple[str, ...]) -> int:
        return self._coin(repr((question, self._varied in about)))


@lru_cache(maxsize=4096)
def _answers(term: Expr) -> list[tuple[tuple[Any, ...], bool]]:
    """The term's truth for sample values of its unknowns, leaving out those for which it raises."""
    parts, constants, evaluate = names_in(term), constants_in(term), _evaluator(term)
    pools = [part.type.values or list(_samples(part.type, constants)) for part in parts]
    if math.prod(map(len, pools)) > _MAX_SAMPLES:
        return []
    frame, answers = StackFrame(RunState(), {}, {}), []
    for values in product(*pools):
        frame.symbols = dict(zip(parts, values, strict=True))
        with suppress(Exception):
            answers.append((values, bool(evaluate(frame))))
    return answers


def _evaluator(term: Expr) -> Any:
    writer = Writer()
    return writer.function(None, writer.expr(term))


def _samples(kind: Type, constants: list[Any]) -> Iterator[Any]:
    """Values of a type that may tell a term's outcomes apart: the extremes, and those near its constants."""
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
