"""A spec walked through every world at once, with no leaf called, for the structural heuristic.

It takes the likeliest reading of what it cannot know: a leaf gives the same arguments the same result, and
nothing raises outside a `try`. `search/constraints/paths.py` has to assume the worst, so it walks by itself.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from copy import copy
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from bt_harness.spec import Checker, Expr, Node, Signature, Type, literal
from bt_harness.spec.kinds import options
from bt_harness.spec.scope import scope_arguments
from bt_harness.spec.signatures import bind
from bt_harness.spec.types import ANY
from meta_harness.evaluation.syntax import call_arguments, names_in, starting_values
from meta_harness.evaluation.worlds import EVERY, Coin, Truths, sources, substitute, union, unknown

Values = dict[Expr, int]
"""The terms that a symbol may hold, each with its worlds."""

_UNSET = unknown("unset")
_MAX_COMBINATIONS = 64
_LOOPS_RUN_TWICE = 2


class Variation(NamedTuple):
    """What one execution does differently: a source's value, the checks on it, or a condition's answers."""

    what: Literal["value", "checks", "condition"]
    source: str


class SymbolicExecution:
    """One walk through a checked spec, in some `worlds`. A *source* is an input, or a call as it is written.

    Attributes:
        reached: By the id of a node, the worlds in which it runs.
        passed: Likewise, those in which it succeeds.
        leaves: By source, the first node of each distinct call.
        effects: By source, the worlds in which an action is called only for what it does.
        succeeds: The worlds in which the tree does.
        unset: By output, those of them in which it is not set.
    """

    def __init__(self, checker: Checker, coin: Coin, worlds: int) -> None:
        self.truths = Truths(coin)
        self._checker, self._coin, self._worlds = checker, coin, worlds
        self._variation: Variation | None = None
        self._sources_of_calls: dict[str, str] = {}
        self._execute()
        self.unset: dict[str, int] = {}
        for name in self._tree.outputs:
            is_set = union(part for term, part in self._symbols.get(name, {}).items() if term != _UNSET)
            self.unset[name] = self.succeeds & ~is_set

    def is_changed_by(self, variation: Variation) -> bool:
        """Whether a variation shows from outside: in the status, the actions taken, or the outputs."""
        varied = copy(self)
        varied._variation = variation
        varied._sources_of_calls = dict(self._sources_of_calls)
        varied.truths = self.truths.varying(variation.source if variation.what == "checks" else None)
        varied._execute()
        if varied.succeeds != self.succeeds or varied._acted != self._acted:
            return True
        # What an output holds where the tree fails does not count.
        rewritten = [
            name for name in self._tree.outputs if varied._symbols.get(name) != self._symbols.get(name)
        ]
        return any(varied._read(name, self.succeeds) != self._read(name, self.succeeds) for name in rewritten)

    def _execute(self) -> None:
        self.reached: dict[int, int] = defaultdict(int)
        self.passed: dict[int, int] = defaultdict(int)
        self.leaves: dict[str, Node] = {}
        self.effects: dict[str, int] = defaultdict(int)
        self._tree = self._checker.spec.entry
        self._acted: dict[str, int] = defaultdict(int)
        # By name: the values that were last stored, and all their worlds.
        self._stored: dict[str, tuple[Values, int]] = {}
        self._may_break = 0
        """The worlds in which an impure leaf has been called, since the innermost `try` or `timeout`."""
        self._loop_depth = 0
        self._symbols = starting_values(self._tree, EVERY)
        for symbol in self._tree.inputs:
            origin = symbol.name, self._variation == ("value", symbol.name)
            self._symbols[symbol.name] = {unknown(origin, symbol.type, (symbol.name,)): EVERY}
        self.succeeds: int = self._run(self._tree.root, self._worlds)

    def _run(self, node: Node, worlds: int) -> int:
        """The worlds in which the node succeeds."""
        if not worlds:
            return 0
        step: Callable[[Node, int], int] = getattr(self, f"_{node.kind}", self._sequence)
        passed = step(node, worlds)
        self.reached[id(node)] |= worlds
        self.passed[id(node)] |= passed
        return passed

    def _sequence(self, node: Node, worlds: int) -> int:
        for child in node.children:
            worlds = self._run(child, worlds)
        return worlds

    def _selector(self, node: Node, worlds: int) -> int:
        left = worlds
        for child in node.children:
            left &= ~self._run(child, left)
        return worlds & ~left

    def _branch(self, node: Node, worlds: int) -> int:
        yes = self._run(node.children[0], worlds)
        passed = self._run(node.children[1], yes)
        if len(node.children) > 2:
            passed |= self._run(node.children[2], worlds & ~yes)
        return passed

    def _switch(self, node: Node, worlds: int) -> int:
        passed = 0
        for case in node.children:
            taken = worlds
            if node.expr and case.expr:
                taken = self._where(Expr("==", (node.expr, case.expr)), worlds)
            passed |= self._run(case, taken)
            worlds &= ~taken
        return passed

    def _parallel(self, node: Node, worlds: int) -> int:
        need = options(node).get("need")
        needed = need.value if need and need.op == "const" else len(node.children)
        at_least = [worlds] + [0] * needed  # By number, the worlds in which so many have succeeded.
        for child in node.children:
            passed = self._run(child, worlds)
            for count in range(len(at_least) - 1, 0, -1):
                at_least[count] |= at_least[count - 1] & passed
        return at_least[-1]

    def _invert(self, node: Node, worlds: int) -> int:
        return worlds & ~self._sequence(node, worlds)

    def _optional(self, node: Node, worlds: int) -> int:
        self._sequence(node, worlds)
        return worlds

    def _loop(self, node: Node, worlds: int) -> int:
        """A second pass shows what one pass leaves for the next."""
        until, most = options(node).get("until"), options(node)["max"]
        self._loop_depth += 1
        is_once = most == literal(1) or self._loop_depth > _LOOPS_RUN_TWICE
        done = 0
        for _ in range(1 if is_once else 2):
            worlds = self._sequence(node, worlds)
            if until:
                done |= self._where(until, worlds)
                worlds &= ~done
        self._loop_depth -= 1
        if not until:
            return worlds
        if most not in (literal(1), literal(2)):  # A counter may reach its end in a pass that is not walked.
            done |= worlds & self._coin("later pass")
        return done

    def _timeout(self, node: Node, worlds: int) -> int:
        """Only a body that calls a leaf can raise or run out of time. A `try` hands that to its handler."""
        outer = self._may_break
        self._may_break = 0
        passed = self._run(node.children[0], worlds)
        broken = self._may_break & self._coin("broken")
        self._may_break |= outer
        passed &= ~broken
        if node.kind == "try":
            self._store("error", {unknown("error"): broken})
            passed |= self._run(node.children[1], broken)
        return passed

    _try = _timeout

    def _check(self, node: Node, worlds: int) -> int:
        return self._where(_subject(node), worlds)

    def _set(self, node: Node, worlds: int) -> int:
        self._store(node.targets[0], self._values(_subject(node), worlds))
        return worlds

    def _each(self, node: Node, worlds: int) -> int:
        """One pass, for an unknown item, stands for them all."""
        items: Values = {}
        for term, part in self._values(_subject(node), worlds).items():
            if term != literal([]):
                items[unknown(("item", term), ANY, sources(term))] = part
        with_items = union(items.values())
        without_items = worlds & ~with_items
        outer = self._symbols
        inner = self._symbols = outer | {str(node.name): items}
        passed = self._sequence(node, with_items)
        collect = options(node).get("collect")
        written = [name for name in inner if inner[name] is not outer.get(name) and name != node.name]
        collected = self._read(collect.value if collect else min(written, default=""), passed)
        self._symbols = outer
        for target in node.targets:
            self._store(target, {Expr("list", (term,)): part for term, part in collected.items()})
            self._store(target, {literal([]): without_items})
        return passed | without_items

    def _scope(self, node: Node, worlds: int) -> int:
        return self._apart(node, node.children[0], scope_arguments(node), node.targets, worlds)

    def _call(self, node: Node, worlds: int) -> int:
        caller = self._checker, self._tree
        self._checker, callee = self._checker.callee(node)
        self._tree = callee
        passed = self._apart(node, callee.root, call_arguments(node, callee), callee.outputs, worlds)
        self._checker, self._tree = caller
        return passed

    def _apart(
        self, node: Node, body: Node, given: dict[str, Expr], results: Iterable[str], worlds: int
    ) -> int:
        """Run a body on symbols of its own, and copy its `results` to the node's targets."""
        arguments = {name: self._values(value, worlds) for name, value in given.items()}
        outer = self._symbols
        self._symbols = starting_values(self._tree, EVERY) | arguments
        passed = self._run(body, worlds)
        found = [self._read(name, passed) for name in results]
        self._symbols = outer
        for target, values in zip(node.targets, found, strict=False):
            self._store(target, {term: part for term, part in values.items() if term != _UNSET})
        return passed

    def _action(self, node: Node, worlds: int) -> int:
        signature = self._checker.signature(node)
        written = _as_written(node, signature)
        types = self._checker.scopes[self._tree.name].types
        results = written.ports + [(target, "", types.get(target, ANY)) for target in node.targets]
        passed = 0
        for arguments, part in self._values(written.arguments, worlds).items():
            # Another name for the same values makes no new call, and nor do new values under the same name.
            call = repr((signature.name, written.parameters, arguments))
            source = self._sources_of_calls.setdefault(call, written.source)
            self.leaves.setdefault(source, node)
            for target, port, kind in results:
                origin = call, port, self._variation == ("value", source)
                self._store(target, {unknown(origin, kind, (source,)): part})
            if node.kind == "condition":
                answer = self._constant_answer(signature, written.parameters, arguments)
                part &= self._open_answer(signature, call, source) if answer is None else answer
            elif not (signature.pure or results or _only_answers(signature)):
                self.effects[source] |= part
                self._acted[call] |= part
            passed |= part
        if not signature.pure:
            self._may_break |= worlds
        if node.kind == "action" and signature.can_fail:
            passed &= self._coin(signature.name)
        return passed

    _condition = _action

    def _constant_answer(
        self, signature: Signature, parameters: Iterable[str], arguments: Expr
    ) -> int | None:
        """The worlds in which a pure condition holds, if its arguments are all constants."""
        leaf = getattr(self._checker.catalog, "leaves", {}).get(signature.name)
        if leaf and signature.pure and arguments.is_literal:
            with suppress(Exception):
                holds = leaf.function(**dict(zip(parameters, arguments.to_python(), strict=True)))
                return EVERY if holds else 0
        return None

    def _open_answer(self, signature: Signature, call: str, source: str) -> int:
        """The worlds in which any other condition holds."""
        question = repr((call, self._variation == ("condition", source)))
        answer = self._coin(question)
        if not signature.pure:  # An action may have changed what it looks at.
            for effect, taken in islice(self.effects.items(), _MAX_COMBINATIONS):
                answer ^= taken & self._coin(question + effect)
        return answer

    def _composite(self, node: Node, worlds: int) -> int:
        """Nothing is known of it, so every child runs and every child's outcome counts."""
        arguments = self._values(Expr("list", tuple(node.expressions())), worlds)
        passed = union(part & self._coin(repr((node.name, term))) for term, part in arguments.items())
        for child in node.children:
            passed ^= self._run(child, worlds)
        return passed

    _decorator = _composite

    def _where(self, test: Expr, worlds: int) -> int:
        """Those of the worlds in which a test holds."""
        return union(self.truths.of(term) & part for term, part in self._values(test, worlds).items())

    def _values(self, expr: Expr, worlds: int) -> Values:
        """The terms of an expression: one for each combination of the terms that its symbols may hold."""
        if expr.is_literal:
            return {expr: worlds}
        combinations: list[tuple[dict[str, Expr], int]] = [({}, worlds)]
        for name in names_in(expr):
            combinations = [
                (terms | {name: term}, both)
                for terms, part in combinations
                for term, both in self._read(name, part).items()
            ]
            if len(combinations) > _MAX_COMBINATIONS:
                unknowns = dict.fromkeys(combinations[0][0], unknown("rest"))
                rest = union(part for _, part in combinations[_MAX_COMBINATIONS:])
                combinations[_MAX_COMBINATIONS:] = [(unknowns, rest)]
        values: Values = defaultdict(int)
        for terms, part in combinations:
            values[substitute(expr, terms)] |= part
        return values

    def _read(self, name: str, worlds: int) -> Values:
        values = {term: both for term, part in self._symbols.get(name, {}).items() if (both := part & worlds)}
        held = union(values.values())
        if held != worlds:
            values[_UNSET] = values.get(_UNSET, 0) | (worlds & ~held)
        return values

    def _store(self, name: str, new: Values) -> None:
        values = self._symbols.get(name, {})
        worlds = union(new.values())
        stored, taken = self._stored.get(name, (None, 0))
        if stored is not values:
            taken = union(values.values())
        # The rules of a selector each write in worlds of their own, and then no old value loses any.
        if worlds & taken:
            others = ~worlds
            values = {term: kept for term, part in values.items() if (kept := part & others)}
        added = {term: part | values.get(term, 0) for term, part in new.items() if part}
        self._symbols[name] = values | added
        self._stored[name] = self._symbols[name], taken | worlds


class _WrittenCall(NamedTuple):
    """A call of a leaf, without the arguments that only repeat a default."""

    source: str
    parameters: tuple[str, ...]
    arguments: Expr
    """A list, with an item for each of `parameters`."""
    ports: list[tuple[str, str, Type]]
    """Each symbol that it writes through a parameter, with that parameter's name and type."""


@lru_cache(maxsize=4096)  # Each variation asks again.
def _as_written(node: Node, signature: Signature) -> _WrittenCall:
    given, ports = {}, []
    bound = bind(node, signature.parameters, signature.name)
    for parameter in sorted(bound, key=lambda parameter: parameter.name):
        value = bound[parameter]
        if parameter.direction != "out" and (value.op, value.value) != ("const", parameter.default):
            given[parameter.name] = value
        if parameter.direction != "in":
            ports.append((value.value, parameter.name, parameter.type))
    return _WrittenCall(
        repr((signature.name, given)), tuple(given), Expr("list", tuple(given.values())), ports
    )


def _only_answers(signature: Signature) -> bool:
    """Whether a call is pointless when its result is thrown away. With no annotation, it may do anything."""
    return signature.calls_model or signature.returns not in (None, ANY)


def _subject(node: Node) -> Expr:
    assert node.expr is not None
    return node.expr
