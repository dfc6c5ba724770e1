"""Formulas that compute one column from others, by enumeration from the simplest up."""

from __future__ import annotations

import math
import operator
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations, compress, islice, product, zip_longest
from typing import Any

from bt_harness.spec.model import Expr, literal
from meta_harness.proposers.induction.rules.candidates import (
    Column,
    is_number,
    roundest,
    shortest,
)

SAMPLE = 32
"""Formulas that agree on this many cases count as one."""
MAX_COLUMNS = 32
MAX_COST = 11
MAX_FOLDS = 1000
PAUSE = 2000
"""Steps between two chances for the caller to stop."""

_OPERATIONS: dict[str, Any] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "%": operator.mod,
    "<": operator.lt,
    "<=": operator.le,
    "==": operator.eq,
    "!=": operator.ne,
    "min": min,
    "max": max,
    "abs": abs,
    "len": len,
    "round": round,
    "int": int,
    "sum": sum,
    ">": operator.gt,
    ">=": operator.ge,
    "not": operator.not_,
    "and": lambda *v: all(v),
    "or": lambda *v: any(v),
    "list": lambda *v: v,
}
_UNARY = {False: ("abs", "round", "int"), True: ("not", "int")}
_BINARY = {False: ("+", "-", "*", "/", "%", "min", "max", "<", "<=", "=="), True: ("==", "!=", "and", "or")}
"""The operators on numbers, and on bools."""
_SYMMETRIC = {"+", "*", "==", "!=", "and", "or", "min", "max"}


def formulas(
    columns: Sequence[Column], wanted: Sequence[Any], *, steps: int = 250_000
) -> Iterator[Expr | None]:
    """Expressions that give `wanted`, all bools or all numbers, on every case; each is smaller than the last.

    None comes between them, so that the caller can keep a deadline. `steps` bounds the formulas tried.
    """
    are_numbers = all(isinstance(value, bool) or is_number(value) for value in wanted)
    if not are_numbers or len(set(wanted)) < 2 or not columns:
        return
    columns = columns[:MAX_COLUMNS]
    enumerated = _Enumeration(columns, wanted).solutions(min(steps, _believable_steps(columns, wanted)))
    size = math.inf
    for formula in enumerated:
        if formula is None:
            yield None
        elif formula.size < size:
            size = formula.size
            yield formula
            if not size:
                return


def _is_flag(values: Sequence[Any]) -> bool:
    return all(value in (0, 1) for value in values)


def _believable_steps(columns: Sequence[Column], wanted: Sequence[Any]) -> float:
    """Try enough formulas on a few cases and one fits by luck, unless there are no other cases."""
    table = [values for _, values in columns]
    if all(map(_is_flag, table)) and len(set(zip(*table, strict=True))) == 2 ** len(columns):
        return math.inf  # A whole truth table.
    bits = sum(count * math.log2(len(wanted) / count) for count in Counter(wanted).values())
    return 100 + 2 ** min(bits - 8, 64)


def _apply(op: str, *operands: Expr) -> Expr:
    if op in ("and", "or"):
        return Expr(op, tuple(part for o in operands for part in (o.operands if o.op == op else (o,))))
    return Expr("call", operands, op) if op.isalpha() and op not in ("not", "list") else Expr(op, operands)


class _Enumeration:
    """Builds formulas of each cost from cheaper ones. The outermost constants are fitted, not guessed."""

    def __init__(self, columns: Sequence[Column], wanted: Sequence[Any]) -> None:
        self.columns = dict(columns)
        self.wanted = wanted
        by_answer = defaultdict(list)
        # The golden ratio spreads the sample over the cases, with no random draw.
        for case in sorted(range(len(wanted)), key=lambda case: case * 0.6180339887 % 1):
            by_answer[wanted[case]].append(case)
        in_turn = (case for cases in zip_longest(*by_answer.values()) for case in cases if case is not None)
        self.sample = list(islice(in_turn, SAMPLE))
        self.sampled = {name: [values[case] for case in self.sample] for name, values in columns}
        self.levels: dict[tuple[bool, int], list[tuple[Expr, tuple[Any, ...]]]] = defaultdict(list)

    def solutions(self, steps: float) -> Iterator[Expr | None]:
        goal = [self.wanted[case] for case in self.sample]
        fit = _fit_test if _is_flag(self.wanted) else _fit_line
        seen = set()
        spent = 0
        pause = PAUSE
        for cost in range(1, MAX_COST + 1):
            for op, operands, inputs in self._of_cost(cost):
                spent += 1
                if spent > steps:
                    return
                if spent > pause:
                    pause = spent + PAUSE
                    yield None
                try:
                    values = tuple(map(_OPERATIONS[op], *inputs) if op else inputs[0])
                    is_bool = isinstance(values[0], bool)
                    if (is_bool, values) in seen or not abs(sum(values)) < 1e15:
                        continue
                    seen.add((is_bool, values))
                    formula = _apply(op, *operands) if op else operands[0]
                    self.levels[is_bool, cost].append((formula, values))
                    if fit(formula, values, goal):
                        spent += len(self.wanted) // 8
                        if found := fit(formula, _compute(formula, self.columns), self.wanted):
                            yield found
                except (ArithmeticError, ValueError):
                    continue

    def _of_cost(self, cost: int) -> Iterator[tuple[str, Sequence[Expr], Sequence[Sequence[Any]]]]:
        """Each operator with its operands and their values; no operator for a formula that is ready."""
        for formula in self._given(cost):
            yield "", [formula], [_compute(formula, self.sampled)]
        for is_bool in (False, True):
            for op, (formula, values) in product(_UNARY[is_bool], self.levels[is_bool, cost - 1]):
                yield op, [formula], [values]
        for is_bool, left_cost in product((True, False), range(1, cost - 1)):
            right_cost = cost - 1 - left_cost
            ops = [op for op in _BINARY[is_bool] if left_cost >= right_cost or op not in _SYMMETRIC]
            for (left, lefts), (right, rights), op in product(
                self.levels[is_bool, left_cost], self.levels[is_bool, right_cost], ops
            ):
                yield op, (left, right), (lefts, rights)

    def _given(self, cost: int) -> Iterator[Expr]:
        """Columns, constants, and folds over columns, which cost more the more choice there was of them."""
        kinds = {name: set(map(type, values)) for name, values in self.columns.items()}
        bools = [name for name, kind in kinds.items() if kind == {bool}]
        numbers = [name for name, kind in kinds.items() if kind <= {int, float}]
        if cost == 1:
            yield from chain(bools, numbers, map(literal, (1, 2)))
        if cost == 2:
            yield from map(literal, (0, 3, 4, 5, 10, 100))
            for name, kind in kinds.items():
                if kind <= {str, list}:
                    yield _apply("len", name)
                if kind == {list} and all(map(is_number, chain.from_iterable(self.columns[name]))):
                    yield _apply("sum", name)
                    yield from (_apply(op, name) for op in ("min", "max") if all(self.columns[name]))
        for group, ops in ((bools, ("and", "or")), (numbers, ("min", "max"))):
            for count in (len(group) + 2 - cost, cost - 1):
                if not 2 < count <= len(group):
                    continue
                for chosen in islice(combinations(group, count), MAX_FOLDS):
                    yield _apply("sum", _apply("list", *chosen))
                    yield from (_apply(op, *chosen) for op in ops)


def _compute(formula: Expr, columns: Mapping[Expr, Sequence[Any]]) -> Sequence[Any]:
    if formula in columns:
        return columns[formula]
    if formula.op == "const":
        return [formula.value] * len(next(iter(columns.values())))
    run = _OPERATIONS[formula.value if formula.op == "call" else formula.op]
    return list(map(run, *(_compute(operand, columns) for operand in formula.operands)))


def _fit_test(formula: Expr, values: Sequence[Any], wanted: Sequence[Any]) -> Expr | None:
    """The formula, or its comparison with a constant, if that gives the wanted bools or zeros and ones."""
    is_bool, wants_bool = isinstance(values[0], bool), isinstance(wanted[0], bool)
    if all(map(operator.eq, values, wanted)) and (is_bool or not wants_bool):
        return formula if wants_bool or set(map(type, values)) == {int} else _apply("int", formula)
    yes, no = set(compress(values, wanted)), set(compress(values, map(operator.not_, wanted)))
    if is_bool or not yes.isdisjoint(no) or not math.isfinite(sum(values)):
        return None
    if len(yes) == 1:
        op, bound = "==", min(yes)
    elif max(no) < min(yes):
        op, bound = ">", roundest(max(no), min(yes))
    elif max(yes) < min(no):
        op, bound = "<=", roundest(max(yes), min(no))
    elif len(no) == 1:
        op, bound = "!=", min(no)
    else:
        return None
    test = _apply(op, formula, literal(bound))
    return test if wants_bool else _apply("int", test)


def _fit_line(formula: Expr, values: Sequence[Any], wanted: Sequence[Any]) -> Expr | None:
    """`scale * formula + offset`, if short constants make that the wanted numbers."""
    other = next((case for case, value in enumerate(values) if value != values[0]), 0)
    if not other:
        return None
    exact = (wanted[other] - wanted[0]) / (values[other] - values[0])
    scale, offset = (float(f"{round(x, 9):.7g}") for x in (exact, wanted[0] - exact * values[0]))
    if not all(
        math.isclose(scale * v + offset, w, abs_tol=1e-9) for v, w in zip(values, wanted, strict=True)
    ):
        return None
    if scale != 1 or isinstance(values[0], bool):
        formula = _apply("*", literal(shortest(scale)), formula)
    if offset:
        formula = _apply("+" if offset > 0 else "-", formula, literal(shortest(abs(offset))))
    is_whole = scale.is_integer() and offset.is_integer() and float not in set(map(type, values))
    return formula if is_whole or float in set(map(type, wanted)) else _apply("round", formula)
