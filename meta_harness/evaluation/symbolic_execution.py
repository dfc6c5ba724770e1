"""A spec walked through every world at once, with no leaf called."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Literal, NamedTuple

from bt_harness.spec import Checker, Expr, Node, Signature, Tree, Type, literal
from bt_harness.spec.kinds import options
from bt_harness.spec.scope import scope_arguments
from bt_harness.spec.signatures import bind
from bt_harness.spec.types import ANY
from meta_harness.evaluation.worlds import EVERY, Tests, coin, sources, substitute, unknown

Values = dict[Expr, int]
"""The terms that a symbol may hold, each with its worlds."""

_UNSET = unknown("unset")
_MAX_COMBINATIONS = 64
_LOOPS_RUN_TWICE = 2


class Change(NamedTuple):
    """What one rehearsal does differently: a source's value, the checks on it, or a condition's answers."""

    what: Literal["value", "checks", "condition", "nothing"] = "nothing"
    source: str = ""


class SymbolicExecution:
    """`behavior` is all that the outside sees. A leaf is taken to give the same arguments the same result."""

    def __init__(self, checker: Checker, change: Change) -> None:
        self._checker, self._change = checker, change
        self._tree = checker.spec.entry
        self.tests = Tests(change.source if change.what == "checks" else None)
        self.reached: dict[int, int] = defaultdict(int)
        self.passed: dict[int, int] = defaultdict(int)
        self.leaves: dict[str, Node] = {}
        """The first node of each distinct call, under the source name of its result."""
        self.effects: dict[str, int] = defaultdict(int)
        self._first_names: dict[str, str] = {}
        self._acted: dict[str, int] = defaultdict(int)
        # By name: the values that were last stored, and all their worlds.
        self._stored: dict[str, tuple[Values, int]] = {}
        self._called = self._loops = 0
        self._symbols = _starting_values(self._tree)
        for symbol in self._tree.inputs:
            name = symbol.name
            self._symbols[name] = {unknown((name, change == ("value", name)), symbol.type, (name,)): EVERY}
        self.succeeds = self._run(self._tree.root, EVERY)
        self.outputs = {name: self._read(name, self.succeeds) for name in self._tree.outputs}
        self.behavior = self.succeeds, self.outputs, self._acted

    def unset(self, output: str) -> int:
        return self.outputs[output].get(_UNSET, 0)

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
            left ^= self._run(child, left)
        return worlds ^ left

    def _branch(self, node: Node, worlds: int) -> int:
        yes = self._run(node.children[0], worlds)
        return sum(map(self._run, node.children[1:], (yes, worlds ^ yes)))

    def _switch(self, node: Node, worlds: int) -> int:
        passed = 0
        for case in node.children:
            taken = (
                self._where(Expr("==", (node.expr, case.expr)), worlds) if node.expr and case.expr else worlds
            )
            passed, worlds = passed | self._run(case, taken), worlds ^ taken
        return passed

    def _parallel(self, node: Node, worlds: int) -> int:
        need = options(node).get("need")
        at_least = [worlds] + [0] * (need.value if need and need.op == "const" else len(node.children))
        for child in node.children:
            passed = self._run(child, worlds)
            for count in range(len(at_least) - 1, 0, -1):
                at_least[count] |= at_least[count - 1] & passed
        return at_least[-1]

    def _invert(self, node: Node, worlds: int) -> int:
        return worlds ^ self._sequence(node, worlds)

    def _optional(self, node: Node, worlds: int) -> int:
        self._sequence(node, worlds)
        return worlds

    def _loop(self, node: Node, worlds: int) -> int:
        """A second pass shows what one pass leaves for the next."""
        given, done = options(node), 0
        self._loops += 1
        is_once = given["max"] == literal(1) or self._loops > _LOOPS_RUN_TWICE
        for _ in range(1 if is_once else 2):
            worlds = self._sequence(node, worlds)
            if "until" in given:
                done |= self._where(given["until"], worlds)
                worlds &= ~done
        self._loops -= 1
        goes_on = given["max"] not in (literal(1), literal(2))
        # A counter reaches its end in passes that are not rehearsed.
        return worlds if "until" not in given else done | (worlds & coin("later pass") if goes_on else 0)

    def _timeout(self, node: Node, worlds: int) -> int:
        """Only a body that calls a leaf can raise or run out of time. A `try` hands that to its handler."""
        outer, self._called = self._called, 0
        passed = self._run(node.children[0], worlds)
        broken, self._called = self._called & coin("broken"), self._called | outer
        if node.kind == "try":
            self._write("error", unknown("error"), broken)
        return passed & ~broken | sum(self._run(handler, broken) for handler in node.children[1:])

    _try = _timeout

    def _check(self, node: Node, worlds: int) -> int:
        return self._where(_subject(node), worlds)

    def _set(self, node: Node, worlds: int) -> int:
        self._store(node.targets[0], self._values(_subject(node), worlds))
        return worlds

    def _each(self, node: Node, worlds: int) -> int:
        lists = self._values(_subject(node), worlds)
        items = {
            unknown(("item", term), ANY, sources(term)): lists[term] for term in lists if term != literal([])
        }
        outer, inside = self._symbols, sum(items.values())
        inner = self._symbols = outer | {str(node.name): items}
        passed = self._sequence(node, inside)
        collect = options(node).get("collect")
        written = [name for name in inner if inner[name] is not outer.get(name) and name != node.name]
        collected = self._read(collect.value if collect else min(written, default=""), passed)
        self._symbols = outer
        for target in node.targets:
            self._store(target, {Expr("list", (term,)): part for term, part in collected.items()})
            self._write(target, literal([]), worlds ^ inside)
        return passed | (worlds ^ inside)

    def _scope(self, node: Node, worlds: int) -> int:
        return self._apart(node, self._tree, node.children[0], scope_arguments(node), node.targets, worlds)

    def _call(self, node: Node, worlds: int) -> int:
        checker, tree = self._checker.callee(node)
        names = [argument.name or tree.inputs[index].name for index, argument in enumerate(node.arguments)]
        given = {name: argument.value for name, argument in zip(names, node.arguments, strict=True)}
        outer, self._checker, self._tree = (self._checker, self._tree), checker, tree
        passed = self._apart(node, tree, tree.root, given, tree.outputs, worlds)
        self._checker, self._tree = outer
        return passed

    def _apart(
        self, node: Node, tree: Tree, body: Node, given: dict[str, Expr], results: Iterable[str], worlds: int
    ) -> int:
        inner = _starting_values(tree) | {name: self._values(value, worlds) for name, value in given.items()}
        outer, self._symbols = self._symbols, inner
        passed = self._run(body, worlds)
        found = [self._read(name, passed) for name in results]
        self._symbols = outer
        for target, values in zip(node.targets, found, strict=False):
            self._store(target, {term: part for term, part in values.items() if term != _UNSET})
        return passed

    def _action(self, node: Node, worlds: int) -> int:
        signature = self._checker.signature(node)
        given, ports, written = _as_written(node, signature)
        types = self._checker.scopes[self._tree.name].types
        results = ports + [(target, "", types.get(target, ANY)) for target in node.targets]
        passed = 0
        for arguments, part in self._values(Expr("list", tuple(given.values())), worlds).items():
            # Another name for the same values makes no new call, and nor do new values under the same name.
            call = repr((signature.name, list(given), arguments))
            source = self._first_names.setdefault(call, written)
            self.leaves.setdefault(source, node)
            for target, port, kind in results:
                origin = call, port, self._change == ("value", source)
                self._write(target, unknown(origin, kind, (source,)), part)
            if node.kind == "condition":
                part &= self._answer(
                    signature, call, source, dict(zip(given, arguments.operands, strict=True))
                )
            elif not (signature.pure or results or _only_answers(signature)):
                self.effects[source] |= part
                self._acted[call] |= part
            passed |= part
        self._called |= 0 if signature.pure else worlds
        return passed & coin(signature.name) if node.kind == "action" and signature.can_fail else passed

    _condition = _action

    def _answer(self, signature: Signature, call: str, source: str, arguments: dict[str, Expr]) -> int:
        leaf = getattr(self._checker.catalog, "leaves", {}).get(signature.name)
        if leaf and signature.pure and all(term.is_literal for term in arguments.values()):
            with suppress(Exception):
                return EVERY if leaf.function(**{k: term.to_python() for k, term in arguments.items()}) else 0
        question = repr((call, self._change == ("condition", source)))
        answer = coin(question)
        # An action may have changed what the condition looks at.
        for effect, taken in islice(self.effects.items(), 0 if signature.pure else _MAX_COMBINATIONS):
            answer ^= taken & coin(question + effect)
        return answer

    def _composite(self, node: Node, worlds: int) -> int:
        """Nothing is known of it, so every child runs and every child's outcome counts."""
        passed = worlds & coin(
            repr((node.name, self._values(Expr("list", tuple(node.expressions())), worlds).keys()))
        )
        for child in node.children:
            passed ^= self._run(child, worlds)
        return passed

    _decorator = _composite

    def _where(self, test: Expr, worlds: int) -> int:
        return sum(self.tests.truth(term) & part for term, part in self._values(test, worlds).items())

    def _values(self, expr: Expr, worlds: int) -> Values:
        if expr.is_literal:
            return {expr: worlds}
        combinations: list[tuple[dict[str, Expr], int]] = [({}, worlds)]
        for name in dict.fromkeys(part.value for part in expr.walk() if part.op == "name"):
            combinations = [
                (terms | {name: term}, both)
                for terms, part in combinations
                for term, both in self._read(name, part).items()
            ]
            if len(combinations) > _MAX_COMBINATIONS:
                rest = sum(part for _, part in combinations[_MAX_COMBINATIONS:])
                combinations[_MAX_COMBINATIONS:] = [
                    (dict.fromkeys(combinations[0][0], unknown("rest")), rest)
                ]
        values: Values = defaultdict(int)
        for terms, part in combinations:
            values[substitute(expr, terms)] |= part
        return values

    def _read(self, name: str, worlds: int) -> Values:
        values = {term: both for term, part in self._symbols.get(name, {}).items() if (both := part & worlds)}
        missing = worlds ^ sum(values.values())
        return values | {_UNSET: missing | values.get(_UNSET, 0)} if missing else values

    def _write(self, name: str, term: Expr, worlds: int) -> None:
        self._store(name, {term: worlds})

    def _store(self, name: str, new: Values) -> None:
        values, worlds = self._symbols.get(name, {}), sum(new.values())
        stored, taken = self._stored.get(name, (None, 0))
        if stored is not values:
            taken = sum(values.values())
        # The rules of a selector each write in worlds of their own, and then no old value loses any.
        if worlds & taken:
            others = ~worlds
            values = {term: kept for term, part in values.items() if (kept := part & others)}
        added = {term: part | values.get(term, 0) for term, part in new.items() if part}
        self._symbols[name] = values | added
        self._stored[name] = self._symbols[name], taken | worlds


@lru_cache(maxsize=4096)
def _as_written(node: Node, signature: Signature) -> tuple[dict[str, Expr], list[tuple[str, str, Type]], str]:
    """A call's arguments but for defaults, its ports, and its name. Every rehearsal needs them."""
    given, ports = {}, []
    bound = bind(node, signature.parameters, signature.name)
    for parameter in sorted(bound, key=lambda parameter: parameter.name):
        value = bound[parameter]
        if parameter.direction != "out" and (value.op, value.value) != ("const", parameter.default):
            given[parameter.name] = value
        if parameter.direction != "in":
            ports.append((value.value, parameter.name, parameter.type))
    return given, ports, repr((signature.name, given))


def _starting_values(tree: Tree) -> dict[str, Values]:
    return {s.name: {s.default: EVERY} for s in tree.inputs + tree.symbols if s.default is not None}


def _only_answers(signature: Signature) -> bool:
    """Whether a call is pointless when its result is thrown away. With no annotation, it may do anything."""
    return signature.calls_model or signature.returns not in (None, ANY)


def _subject(node: Node) -> Expr:
    assert node.expr is not None
    return node.expr
