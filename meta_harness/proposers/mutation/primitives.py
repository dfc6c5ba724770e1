"""New leaves for one tree, with arguments that fit their types and ranges."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from bt_harness.spec import (
    Argument,
    Expr,
    Node,
    Parameter,
    Range,
    Signature,
    Spec,
    Type,
    literal,
    signatures_for,
    variable,
)
from bt_harness.spec.types import ANY, BOOL, FLOAT, INT, STR
from meta_harness.datasets.fields import scalars_in
from meta_harness.evaluation.syntax import constants_in, expressions_under, names_in
from meta_harness.proposers.base import SearchView
from meta_harness.proposers.induction.rules.candidates import is_number
from meta_harness.proposers.mutation.numbers import rounded
from meta_harness.proposers.mutation.sensors import Sensors
from meta_harness.proposers.subjects import Subject, subjects_of, words_in

SAMPLED_CASES = 500
_TYPES: dict[type, Type] = {bool: BOOL, int: INT, float: FLOAT, str: STR}

Maker = Callable[[], Node | None]


class PrimitiveSet:
    """Draws new nodes for one tree. A method that draws gives None where nothing fits.

    `case` is the index of the training case that the next leaves should be made for.
    """

    def __init__(self, search: SearchView, spec: Spec, tree: int) -> None:
        self.rng: random.Random = search.rng
        self.case = 0
        signatures = signatures_for(spec, search.library)
        functions = [signatures[function.name] for function in spec.functions]
        self.signatures = {leaf.name: leaf for leaf in (*search.leaves, *functions)}
        self._search, self._sensors = search, Sensors.of(search)
        self._tree = spec.trees[tree] if tree else self._sensors.extended(spec.entry)
        self.types = self._tree.types()
        self._inputs = [symbol.name for symbol in self._tree.inputs]
        self.subjects = self._find_subjects(is_entry=tree == 0)
        self._numeric = [s for s in self.subjects if s.values and all(map(is_number, s.values))]
        written = constants_in(*expressions_under(self._tree.root))
        self._written = list(dict.fromkeys(value for value in written if value is not None))
        read_only = {name for name in self.types if name in self._inputs or name in self._sensors}
        self._settable = [name for name in self.types if name not in read_only or name in self._tree.outputs]
        leaves = list(filter(self._can_call, (*search.addable, *functions, *_callees(search, spec, tree))))
        self._tests = self._calls(leaves, "condition") + [self._check] * min(len(self.subjects), 2)
        self._steps = self._calls(leaves, "action") + self._calls(leaves, "call")
        self._steps += [self._set] * min(len(self._settable), 2)
        self._decorators = self._calls(leaves, "decorator")
        self._composites = self._calls(leaves, "composite")

    def test(self) -> Node | None:
        """A condition or a check."""
        test = self._draw(self._tests)
        if test and test.kind == "condition" and self.rng.random() < 0.15:
            return Node("invert", children=(test,))
        return test

    def step(self) -> Node | None:
        """An action, a call or a `set`."""
        return self._draw(self._steps)

    def decorator(self) -> Node | None:
        return self._draw(self._decorators)

    def composite(self) -> Node | None:
        return self._draw(self._composites)

    def _draw(self, makers: Sequence[Maker]) -> Node | None:
        return self.rng.choice(makers)() if makers else None

    def _call(self, leaf: Signature) -> Node | None:
        arguments: list[Argument] = []
        for position, parameter in enumerate(leaf.parameters):
            is_searchable = parameter.type.values or parameter.range
            if parameter.required or (is_searchable and self.rng.random() < 0.5):
                if (value := self.value(parameter, position)) is None:
                    return None
                follows_positionals = position == len(arguments) and not any(name for name, _ in arguments)
                is_positional = follows_positionals and value.op != "const"
                arguments.append(Argument(None if is_positional else parameter.name, value))
        return Node(leaf.kind, leaf.name, tuple(arguments), targets=self._targets(leaf, arguments))

    def _targets(self, leaf: Signature, arguments: Sequence[Argument]) -> tuple[str, ...]:
        """The symbol that takes a call's result, if any does."""
        if leaf.returns is None:
            return ()
        # An input is overwritten only by a step that reads it, such as one that cleans a text.
        read = {argument.value.value for argument in arguments}
        writable = {*self._settable, *read.intersection(self._inputs)}
        fitting = [
            name for name, kind in self.types.items() if name in writable and kind.accepts(leaf.returns)
        ]
        if fitting and (leaf.returns != ANY or self.rng.random() < 0.7):
            return (self.rng.choice(fitting),)
        return ()

    def value(self, parameter: Parameter, position: int = 1) -> Expr | None:
        """A symbol or a constant for a parameter."""
        rng, wanted = self.rng, parameter.type
        symbols = [variable(name) for name, kind in self.types.items() if wanted.accepts(kind)]
        if parameter.direction != "in":
            return rng.choice(symbols) if symbols else None
        namesake = variable(parameter.name)
        if namesake in symbols and rng.random() < 0.8:
            return namesake
        if wanted.choices and wanted in self.types.values():
            chance_of_a_symbol = 0.3
        elif wanted.values or parameter.range:
            chance_of_a_symbol = 0.05
        else:  # The first parameter tends to be what a leaf works on, and later ones how it works.
            chance_of_a_symbol = 0.9 if position == 0 else 0.2
        symbols += [s.expr for s in self.subjects if s.expr.op != "name" and wanted.accepts(_type_of(s))]
        if symbols and rng.random() < chance_of_a_symbol:
            return rng.choice(symbols)
        if constant := self.constant(wanted, parameter.range, parameter.default):
            return constant
        return rng.choice(symbols) if symbols else None

    def constant(self, wanted: Type, bounds: Range | None = None, usual: Any = None) -> Expr | None:
        """A value of a type: mostly one that the case has, or that the tree already holds."""
        rng = self.rng
        if wanted.values:
            return literal(rng.choice(wanted.values))
        if wanted in (INT, FLOAT):
            return literal(self._number(wanted == INT, bounds or Range(), usual))
        if wanted.item:
            item = self.constant(wanted.item)
            return Expr("list", (item,)) if item else None
        found = [value for _, value in scalars_in(self._search.cases[self.case])]
        if not found or rng.random() < 0.2:
            found = found + self._written
        found = [value for value in found if wanted == ANY or (wanted == STR and isinstance(value, str))]
        if not found:
            return None
        value = rng.choice(found)
        if not isinstance(value, str):
            return literal(value) if math.isfinite(value) else None
        words = words_in(value)
        if len(words) > 1 and (len(value) > 30 or rng.random() < 0.7):
            return literal(rng.choice(words))
        return literal(value)

    def _number(self, whole: bool, bounds: Range, usual: Any) -> float:
        rng, low, high = self.rng, bounds.low, bounds.high
        if low is not None and high is not None:
            margin = 0.5 if whole else 0.0  # So that the ends are as likely as any other whole number.
            return rounded(rng.uniform(low - margin, high + margin), high - low, whole, bounds)
        seen = [value for value in (usual, *self._written) if is_number(value)]
        seen += [rng.choice(subject.values) for subject in self._numeric]
        seen += [value for _, value in scalars_in(self._search.cases[self.case]) if is_number(value)]
        number = rng.choice(seen) if seen and rng.random() < 0.6 else rng.choice((0, 1, 2, 3, 5, 10, -1, 0.5))
        return rounded(number, abs(number), whole, bounds)

    def _set(self) -> Node | None:
        rng = self.rng
        name = rng.choice(self._settable)
        wanted = self.types[name]
        value = self.value(Parameter("", wanted))
        if wanted in (INT, FLOAT) and value and self._numeric and rng.random() < 0.5:
            value = Expr(rng.choice("+-*"), (rng.choice(self._numeric).expr, value))
        return Node("set", expr=value, targets=(name,)) if value and value != variable(name) else None

    def _check(self) -> Node | None:
        expr = self.comparison()
        return Node("check", expr=expr) if expr else None

    def comparison(self) -> Expr | None:
        """A test of one subject, mostly against the value that it has on the case."""
        rng = self.rng
        if not self.subjects:
            return None
        subject = rng.choice(self.subjects)
        expr, values = subject
        is_per_case = len(values) == len(self._search.cases)
        value = values[self.case] if is_per_case and rng.random() < 0.7 else rng.choice(values)
        if isinstance(value, bool):
            return expr if rng.random() < 0.5 else Expr("not", (expr,))
        is_category = expr.op == "name" and self.types[expr.value].choices
        if any(subject is other for other in self._numeric) and not is_category:
            return self._threshold(subject, value)
        if isinstance(value, list | tuple):
            items = [item for item in value if isinstance(item, str | int)]
            return Expr("in", (literal(rng.choice(items)), expr)) if items else None
        if isinstance(value, str) and len(words := words_in(value)) > 2:
            if "mentions" in self.signatures:  # That condition does it better.
                return None
            return Expr("in", (literal(rng.choice(words)), Expr("call", (expr,), "lower")))
        if value != value:  # NaN
            return None
        return Expr(rng.choice(("==", "==", "!=")), (expr, literal(value)))

    def _threshold(self, subject: Subject, value: float) -> Expr:
        rng = self.rng
        expr, values = subject
        whole = isinstance(value, int)
        roll = rng.random()
        op = rng.choice("<>")
        if roll < 0.25 and len(self._numeric) > 1:
            other = rng.choice([other for other in self._numeric if other is not subject])
            if whole:
                return Expr(rng.choice((op, op, "==")), (expr, other.expr))
            if roll < 0.05:
                return Expr(op, (expr, other.expr))
            return Expr(op, (self.with_term(expr, subject, other), literal(0)))
        if whole and roll < 0.45:
            return Expr("==", (expr, literal(value)))
        if min(values) <= 0 <= max(values) and roll > 0.7:
            return Expr(op, (expr, literal(0)))
        threshold = literal(rounded(value, _spread(values), whole, Range()))
        return Expr(f"{op}=" if whole else op, (expr, threshold))

    def with_term(self, expr: Expr, beside: Subject | None = None, other: Subject | None = None) -> Expr:
        """The expression plus or minus a multiple of a symbol, of about the same size."""
        rng = self.rng
        unused = [subject for subject in self._numeric if subject.expr not in expr.walk()]
        if not unused:
            return expr
        beside = beside or next((s for s in self._numeric if s.expr in expr.walk()), self._numeric[0])
        other = other or rng.choice(unused)
        weight = _spread(beside.values) / _spread(other.values) * rng.lognormvariate(-0.3, 0.8)
        weight = float(f"{weight:.1g}")
        term = other.expr
        if weight != 1:
            term = Expr("*", (literal(rounded(weight, weight, False, Range())), term))
        return Expr(rng.choice("+-"), (expr, term))

    def spread_of(self, expr: Expr) -> float | None:
        """How far apart the values of the first numeric symbol in an expression are."""
        for part in expr.walk():
            for subject in self._numeric:
                if subject.expr == part:
                    return _spread(subject.values)
        return None

    def _calls(self, leaves: Sequence[Signature], kind: str) -> list[Maker]:
        """A leaf with choices is several leaves in one, and is drawn more often."""
        makers: list[Maker] = []
        for leaf in leaves:
            if leaf.kind == kind:
                ways = math.prod(len(parameter.type.choices) or 1 for parameter in leaf.parameters)
                makers += [partial(self._call, leaf)] * min(4, ways)
        return makers

    def _can_call(self, leaf: Signature) -> bool:
        """A prompt cannot be drawn at random, and a pure test of constants tells nothing."""
        if any(parameter.template and parameter.required for parameter in leaf.parameters):
            return False
        if leaf.pure and leaf.kind == "condition" and leaf.parameters and not leaf.needs:
            kinds = [*self.types.values(), *map(_type_of, self.subjects)]
            return any(
                p.type.accepts(kind)
                for p in leaf.parameters
                for kind in kinds
                if not kind.choices or p.type.choices
            )
        return True

    def _find_subjects(self, is_entry: bool) -> list[Subject]:
        """What tests may read, with the values that runs have shown or, failing that, typical ones."""
        outcomes = [outcome for outcome in self._sensors.outcomes if outcome.symbols] if is_entry else []
        found = subjects_of([outcome.symbols or {} for outcome in outcomes], self._search.labels.row_numbers)
        # A tree that is ticked many times sees far more values than those that it ends with.
        samples = [sample for outcome in outcomes[:SAMPLED_CASES] for sample in outcome.samples]
        rows = ([{name: sample[name]} for sample in samples if name in sample] for name in self.types)
        more = {expr: values for column in rows for expr, values in subjects_of(column)}
        found = [Subject(expr, [*more.get(expr, ()), *values]) for expr, values in found]
        names = names_in(*(subject.expr for subject in found))
        for name, kind in self.types.items():
            if name in self._search.labels.row_numbers:
                continue
            usual = kind.values or {INT: (0, 1, 2, 3), FLOAT: (-1.0, 0.0, 0.5, 1.0)}.get(kind, ())
            if usual and (kind.values or name not in names):
                found = [s for s in found if s.expr != variable(name)] + [Subject(variable(name), usual)]
        # What a tree answers is seldom worth testing, unless it is also memory that it starts with.
        preset = {
            *self._inputs,
            *(symbol.name for symbol in self._tree.symbols if symbol.default is not None),
        }
        answers = {name for name in self._tree.outputs if name not in preset and not self._is_computed(name)}
        return [subject for subject in found if answers.isdisjoint(names_in(subject.expr))]

    def _is_computed(self, name: str) -> bool:
        return any(name in node.targets and node.kind != "set" for _, node in self._tree.root.walk())


def _callees(search: SearchView, spec: Spec, tree: int) -> list[Signature]:
    """The trees that one tree may call without a cycle: the library's, and those written after it."""
    trees = {name: other.entry for name, other in search.library.specs.items() if other.entry.name == name}
    trees |= {other.name: other for other in spec.trees[tree + 1 :]}
    signatures = []
    for name, callee in trees.items():
        returns = callee.types()[callee.outputs[0]] if callee.outputs else None
        signatures.append(Signature("call", name, tuple(map(Parameter.of, callee.inputs)), returns))
    return signatures


def _type_of(subject: Subject) -> Type:
    return _TYPES.get(type(subject.values[0]), Type("list", ANY))


def _spread(values: Sequence[float]) -> float:
    sample = values[:SAMPLED_CASES]
    return max(max(sample) - min(sample) or abs(sample[0]) or 1, 1e-100)
